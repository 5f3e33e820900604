// Draws the part of the flame chart that is in sight, at most once a frame.
import { drawAxis, endColour, squeezesIn, ticksOf } from './axis.js';
import { firstWhere } from './calls.js';
import { drawClues } from './clues.js';
import { cutLabel, unrecordedLabel } from './cuts.js';
import { byId, canvasById, clearedContext } from './dom.js';
import { formatDuration, threadTitle } from './format.js';
import { gapFill, paintDelivery, stateFill } from './looks.js';
import { drawMarks } from './marks.js';
import { hasCalls, model, windowLength } from './model.js';
import { palette } from './palette.js';
import { drawNames, drawRows } from './rows.js';
import { measurementText } from './ruler.js';
import { columnTimes, currentScale, scroller } from './scale.js';
import { selectedCall, state, watch } from './state.js';
import { BAND_HEIGHT, ROW_HEIGHT, TITLE_HEIGHT, isInSight, titleTop, tracks } from './tracks.js';

/** @import { LabelledSpan } from './model.js' */
/** @import { Scale } from './scale.js' */
/** @import { Track } from './tracks.js' */

/** The spans in sight, less those that share a pixel with an earlier one. @param {LabelledSpan[]} spans @param {Scale} scale */
function* spansOnScreen(spans, { width, timeAt, columnOf }) {
  for (let at = 0, painted = 0; painted < width; at++) {
    const from = timeAt(painted);
    at = firstWhere(at, spans.length, (index) => spans[index].end > from);
    if (at === spans.length) return;
    const x = Math.max(columnOf(spans[at].start), painted);
    painted = Math.max(columnOf(spans[at].end), x + 1);
    yield { x, length: painted - x, label: spans[at].label };
  }
}

/** Centres a label over a stretch, if it has room. Labels have a band to themselves, so that calls can lie on a gap.
 * @param {CanvasRenderingContext2D} context @param {string} label @param {number} x @param {number} length @param {number} top */
function drawStretchLabel(context, label, x, length, top) {
  context.font = palette.textFont;
  const textWidth = length > 40 ? context.measureText(label).width + 8 : Infinity;
  if (textWidth > length) return;
  const left = Math.round(x + (length - textWidth) / 2);
  context.fillStyle = palette.paper;
  context.fillRect(left, top, textWidth, BAND_HEIGHT - 1);
  context.fillStyle = palette.faint;
  context.fillText(label, left + 4, top + 7);
}

/** @param {CanvasRenderingContext2D} context @param {Track} track @param {Scale} scale */
function drawDelivery(context, { thread: { delivery }, labelsTop, bottom }, { width, columnOf }) {
  if (!delivery) return;
  const [x, right] = [Math.max(columnOf(delivery.start), 0), Math.min(columnOf(0), width)];
  if (right <= x) return;
  paintDelivery(context, { x, y: labelsTop, width: right - x, height: bottom - labelsTop });
  drawStretchLabel(context, 'signal delivery', x, right - x, labelsTop);
}

/** @param {CanvasRenderingContext2D} context @param {Track} track @param {number} width */
function drawCuts(context, { thread, cuts }, width) {
  context.font = palette.textFont;
  for (const cut of cuts) {
    context.fillStyle = palette.shade;
    context.fillRect(0, cut.top, width, BAND_HEIGHT - 1);
    context.fillStyle = palette.accent;
    context.fillText(cutLabel(thread, cut), 12, cut.top + 7);
  }
}

/** The frames are known only at the end, so their label stands there.
 * @param {CanvasRenderingContext2D} context @param {Track} track @param {Scale} scale */
function drawUnrecorded(context, { thread: { unrecorded }, unrecordedTop }, { columnOf }) {
  if (!unrecorded || state.view.end < 0) return;
  context.font = palette.textFont;
  const label = unrecordedLabel(unrecorded);
  const left = Math.max(columnOf(0) - context.measureText(label).width - 12, 0);
  context.fillStyle = palette.paper;
  context.fillRect(left, unrecordedTop, columnOf(0) - left, BAND_HEIGHT - 1);
  context.fillStyle = palette.notice;
  context.fillText(label, left + 6, unrecordedTop + 7);
}

/** @param {CanvasRenderingContext2D} context @param {Track} track @param {Scale} scale */
function drawBands(context, { thread, statesTop, labelsTop, bottom }, scale) {
  context.font = palette.textFont;
  for (const { x, length, label } of spansOnScreen(thread.states, scale)) {
    context.fillStyle = stateFill(label);
    context.fillRect(x, statesTop, length, BAND_HEIGHT - 2);
    context.fillStyle = palette.ink;
    if (length > 40 && length > context.measureText(label).width + 8) context.fillText(label, x + 4, statesTop + 7);
  }
  for (const { x, length, label } of spansOnScreen(thread.gaps, scale)) {
    context.fillStyle = gapFill(label);
    context.fillRect(x, labelsTop, length, bottom - labelsTop);
    drawStretchLabel(context, label, x, length, labelsTop);
  }
}

/** @param {CanvasRenderingContext2D} context @param {Track} track @param {number} y @param {number} width */
function drawTitle(context, { thread }, y, width) {
  context.fillStyle = palette.shade;
  context.fillRect(0, y, width, TITLE_HEIGHT);
  context.fillStyle = palette.rule;
  context.fillRect(0, y, width, 1);
  context.fillStyle = palette.accent;
  if (state.selected?.thread === thread) context.fillRect(0, y, 4, TITLE_HEIGHT);
  const parts = [
    [state.folded.has(thread) ? '▶' : '▼', palette.threads[thread.index % palette.threads.length], palette.textFont],
    [threadTitle(thread), palette.ink, palette.titleFont],
    [thread.hasCrashed && 'crashed', palette.alarm, palette.titleFont],
    [state.pinned.includes(thread) && 'pinned', palette.accent, palette.textFont],
    [thread.status, palette.notice, palette.textFont],
    [thread.coverage, palette.faint, palette.textFont],
  ];
  let x = 12;
  for (const [text, fillStyle, font] of parts) {
    if (!text) continue;
    Object.assign(context, { fillStyle, font });
    const length = context.measureText(text).width;
    // The tooltip has it when there is no room.
    if (text === thread.coverage && x + length > width) break;
    context.fillText(text, x, y + TITLE_HEIGHT / 2 + 1);
    x += length + 9;
  }
}

/** @param {CanvasRenderingContext2D} context @param {Scale} scale */
function drawSelection(context, { columnOf }) {
  const ref = selectedCall();
  if (!ref) return;
  const [{ call }, { starts, ends, depths }] = [ref, ref.thread.calls];
  const top = tracks.get(ref.thread)?.rowTops[depths[call]];
  if (top === undefined) return;
  const x = columnOf(starts[call]);
  context.strokeStyle = palette.accent;
  context.lineWidth = 2;
  context.strokeRect(x, top, Math.max(columnOf(ends[call]) - x - 1, 1), ROW_HEIGHT - 1);
  context.lineWidth = 1;
}

/** @param {Track} track @param {number} top @param {number} bottom */
function rowsBetween({ thread, rowTops }, top, bottom) {
  const found = state.search?.calls[thread.index];
  return rowTops.flatMap((y, depth) => (y !== undefined && y + ROW_HEIGHT > top && y < bottom ? [{ thread, found, row: thread.calls.rows[depth], y }] : []));
}

function drawChart() {
  const scale = currentScale();
  const { width, columnOf } = scale;
  const [top, height] = [Math.round(scroller.scrollTop), scroller.clientHeight];
  const canvas = canvasById('chart');
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = clearedContext(canvas, width, height);
  context.translate(0, -top);
  const edges = columnTimes(scale);
  const squeezes = hasCalls ? squeezesIn(edges) : [];
  context.fillStyle = palette.squeezed;
  for (const squeeze of squeezes) context.fillRect(squeeze.x, top, squeeze.width, height);
  context.fillStyle = palette.grid;
  if (hasCalls) for (const { x } of ticksOf(scale)) context.fillRect(x, top, 1, height);

  const inSight = [...tracks.values()].filter((track) => isInSight(track.top, track.bottom));
  const unfolded = inSight.filter((track) => !state.folded.has(track.thread));
  for (const track of unfolded) drawBands(context, track, scale);
  for (const track of unfolded) drawMarks(context, track, scale);
  const bars = drawRows(context, unfolded.flatMap((track) => rowsBetween(track, top, top + height)), edges);
  for (const track of unfolded) drawDelivery(context, track, scale);
  for (const track of unfolded) drawCuts(context, track, width);
  drawSelection(context, scale);
  for (const track of unfolded) if (hasCalls) drawClues(context, track, scale);
  for (const track of unfolded) drawUnrecorded(context, track, scale);
  drawNames(context, bars);
  for (const track of inSight) drawTitle(context, track, titleTop(track, top), width);

  if (state.measured) {
    const [left, right] = [state.measured.start, state.measured.end].map(columnOf);
    context.fillStyle = palette.accentWash;
    context.fillRect(left, top, right - left, height);
    context.fillStyle = palette.accent;
    for (const x of [left, right]) context.fillRect(x, top, 1, height);
  }
  context.fillStyle = endColour();
  if (hasCalls) context.fillRect(columnOf(0), top, 2, height);
  drawAxis(scale, squeezes);
}

function describeView() {
  const { view, measured } = state;
  const shown = Math.min(view.end, 0) - Math.max(view.start, model.start);
  byId('range').textContent = `${formatDuration(shown)} of ${formatDuration(windowLength)}`;
  byId('true-time').ariaPressed = String(state.isTrueTime);
  byId('measured').textContent = measured ? `measured ${measurementText(measured)}` : '';
}

let pendingFrame = 0;

function drawSoon() {
  cancelAnimationFrame(pendingFrame);
  pendingFrame = requestAnimationFrame(drawChart);
}

export function setUpChart() {
  watch(['view', 'selected', 'measured', 'search', 'folded', 'pinned', 'onlyPinned', 'cuts', 'isDark'], drawSoon);
  watch(['view', 'measured'], describeView);
  scroller.addEventListener('scroll', drawSoon);
  new ResizeObserver(drawSoon).observe(scroller);
}
