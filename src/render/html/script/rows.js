// Draws the rows of calls. The work follows the number of pixels, not of calls: each row is one line of
// an image, which is then stretched, and calls that share a pixel are stepped over.
import { firstWhere } from './calls.js';
import { element } from './dom.js';
import { LOOKS, paintUnsure } from './looks.js';
import { model } from './model.js';
import { palette } from './palette.js';
import { OVERHANG } from './scale.js';
import { state, watch } from './state.js';
import { ROW_HEIGHT } from './tracks.js';

/** @import { Box } from './looks.js' */
/** @import { Thread } from './model.js' */
/** @typedef {{thread: Thread, found: Uint8Array | undefined, row: Uint32Array, y: number}} RowOnScreen */
/** @typedef {Box & {id: number, kind: number, unsureFrom: number | undefined}} Bar */

const LABELLED_PIXELS = 30;
const linesCanvas = element('canvas', '');

/** The calls of each row that the search finds. @type {Map<Uint32Array, Uint32Array>} */
const matchingRows = new Map();
watch(['search'], () => matchingRows.clear());

/** @param {Uint32Array} row @param {Uint8Array} found */
function matchesIn(row, found) {
  const matches = matchingRows.get(row) ?? row.filter((call) => found[call]);
  matchingRows.set(row, matches);
  return matches;
}

/**
 * @param {Uint32Array} line
 * @param {RowOnScreen} onScreen
 * @param {Float64Array} edges The time at which each column starts.
 * @param {Uint32Array} colours Functions take them in turn.
 * @param {Bar[]} bars Gets the calls that have room for more than a colour.
 */
function paintLine(line, { thread: { calls, unsureFrom }, row, y }, edges, colours, bars) {
  const { starts, ends, functions, kinds } = calls;
  const width = line.length;
  let painted = 0;
  for (let at = calls.firstEndingAfter(row, 0, edges[0]); at < row.length;) {
    const call = row[at];
    let left = painted;
    while (left < width && edges[left + 1] <= starts[call]) left++;
    if (left >= width) break;
    painted = left + 1;
    while (painted < width + OVERHANG && edges[painted + 1] <= ends[call]) painted++;
    const length = painted - left > 2 ? painted - left - 1 : painted - left;
    const colour = colours[functions[call] % colours.length];
    for (let x = left, end = Math.min(left + length, width); x < end; x++) line[x] = colour;
    if (length >= (kinds[call] ? 4 : LABELLED_PIXELS)) {
      bars.push({ x: left, y, width: length, height: ROW_HEIGHT - 1, id: functions[call], kind: kinds[call], unsureFrom: unsureFrom[call] });
    }
    at = calls.firstEndingAfter(row, at + 1, edges[painted]);
  }
}

/** @param {CanvasRenderingContext2D} context @param {Bar[]} bars */
export function drawNames(context, bars) {
  context.font = palette.codeFont;
  context.fillStyle = palette.ink;
  const letterWidth = context.measureText('m').width;
  for (const { x, y, width, id, kind } of bars) {
    if (width < LABELLED_PIXELS) continue;
    const room = width - (kind ? 11 : 6);
    const letters = Math.floor(room / letterWidth);
    const name = model.functions[id].shortName;
    context.fillText(name.length > letters ? `${name.slice(0, letters - 1)}…` : name, x + 4, y + ROW_HEIGHT / 2, room);
  }
}

/** Returns the bars that have room for a name, which is drawn over whatever else covers them.
 * @param {CanvasRenderingContext2D} context @param {RowOnScreen[]} rows @param {Float64Array} edges */
export function drawRows(context, rows, edges) {
  if (rows.length === 0) return [];
  const width = edges.length - OVERHANG - 1;
  const image = new ImageData(width, rows.length);
  /** @type {Bar[]} */
  const bars = [];
  rows.forEach((onScreen, index) => {
    const line = new Uint32Array(image.data.buffer, 4 * width * index, width);
    paintLine(line, onScreen, edges, state.search ? Uint32Array.of(palette.dimmedPixel) : palette.callPixels, bars);
    // On top, so that a match shows however short it is.
    if (onScreen.found) paintLine(line, { ...onScreen, row: matchesIn(onScreen.row, onScreen.found) }, edges, Uint32Array.of(palette.matchPixel), []);
  });
  if (linesCanvas.width !== width || linesCanvas.height < rows.length) Object.assign(linesCanvas, { width, height: rows.length });
  linesCanvas.getContext('2d')?.putImageData(image, 0, 0);
  rows.forEach(({ y }, index) => context.drawImage(linesCanvas, 0, index, width, 1, 0, y, width, ROW_HEIGHT - 1));
  for (const bar of bars) {
    const { x, unsureFrom } = bar;
    if (unsureFrom !== undefined) {
      const from = firstWhere(x, x + bar.width, (column) => edges[column + 1] > unsureFrom);
      paintUnsure(context, { ...bar, x: from, width: x + bar.width - from });
    }
    for (const look of model.kinds[bar.kind].looks) LOOKS[look].paint(context, bar);
  }
  return bars;
}
