// Marks the findings' evidence on the chart: a flag above the thread's calls, and a line down to the call.
import { markedClues } from './model.js';
import { palette } from './palette.js';
import { state } from './state.js';
import { BAND_HEIGHT, ROW_HEIGHT } from './tracks.js';

/** @import { Clue, PlacedClue, Thread } from './model.js' */
/** @import { Scale } from './scale.js' */
/** @import { Track } from './tracks.js' */

/** Where each thread's flags were drawn last. @type {Map<Thread, {clue: Clue, left: number, right: number}[]>} */
const drawnFlags = new Map();

/** @param {Thread} thread @param {number} x */
export function clueAt(thread, x) {
  return drawnFlags.get(thread)?.find(({ left, right }) => x >= left && x < right)?.clue;
}

/** What the crashed thread did last happened before its signal was delivered. @param {PlacedClue} clue */
function drawnTime({ time, thread }) {
  return time === 0 ? thread.delivery?.start ?? 0 : time;
}

/** A flag stands to the left of its moment, and of any later flag. One whose moment is off the screen waits at the edge.
 * @param {CanvasRenderingContext2D} context @param {Track} track @param {Scale} scale */
export function drawClues(context, { thread, labelsTop, rowTops, unrecordedTop }, { width, columnOf }) {
  context.font = palette.textFont;
  const flags = markedClues.filter((clue) => clue.thread === thread).sort((a, b) => b.time - a.time).map((clue) => {
    const x = columnOf(drawnTime(clue));
    const text = `${x < 0 ? '◂ ' : ''}${clue.cells[0]}${x > width ? ' ▸' : ''}`;
    const length = Math.ceil(context.measureText(text).width) + 10;
    return { clue, x, text, length, left: 0, right: 0 };
  });
  let [free, needed] = [width, flags.reduce((sum, { length }) => sum + length + 2, 0)];
  for (const flag of flags) {
    const { clue, x, text, length } = flag;
    flag.right = Math.max(Math.min(x + 1, free), needed);
    flag.left = flag.right - length;
    [free, needed] = [flag.left - 2, needed - length - 2];
    const isCertain = clue.finding.weight === 'certain';
    context.fillStyle = state.selected?.clue === clue ? palette.accent : isCertain ? palette.alarm : palette.notice;
    const rowTop = clue.call === null ? undefined : rowTops[thread.calls.depths[clue.call]];
    context.fillRect(flag.left, labelsTop, length, BAND_HEIGHT - 1);
    const isInUnrecorded = clue.time === 0 && clue.call === null && thread.unrecorded;
    const lineBottom = rowTop === undefined ? (isInUnrecorded ? unrecordedTop : labelsTop + BAND_HEIGHT + 4) : rowTop + ROW_HEIGHT - 1;
    context.fillRect(x - 1, labelsTop, 2, lineBottom - labelsTop);
    if (rowTop !== undefined && clue.call !== null) {
      const [left, right] = [thread.calls.starts[clue.call], Math.min(thread.calls.ends[clue.call], thread.delivery?.start ?? 0)].map(columnOf);
      context.fillRect(left, rowTop + ROW_HEIGHT - 3, right - left, 2);
    }
    context.fillStyle = palette.paper;
    context.fillText(text, flag.left + 5, labelsTop + 7);
  }
  drawnFlags.set(thread, flags);
}
