// Where each thread lies on the chart, and what is at a point of it.
import { firstWhere } from './calls.js';
import { byId } from './dom.js';
import { markedClues } from './model.js';
import { currentScale, scroller } from './scale.js';
import { shownThreads, state, update, watch } from './state.js';

/** @import { Counter, LabelledSpan, Mark, Span, Thread } from './model.js' */
/** Its parts from top to bottom. A band that the thread has no use for has no height, and a row that is cut has no top.
 * @typedef {{thread: Thread, top: number, statesTop: number, countersTop: number, marksTop: number, labelsTop: number,
 *   rowsTop: number, rowTops: (number | undefined)[], cuts: (Span & {top: number})[], unrecordedTop: number,
 *   bottom: number}} Track */

export const TITLE_HEIGHT = 20;
export const BAND_HEIGHT = 15;
export const ROW_HEIGHT = 17;
export const COUNTER_HEIGHT = 26;

/** The threads that are shown, from top to bottom. @type {Map<Thread, Track>} */
export const tracks = new Map();

/** The rows of a thread's calls, from `top` down. @param {Thread} thread @param {number} top */
function layOutRows(thread, top) {
  /** @type {Pick<Track, 'rowTops' | 'cuts' | 'unrecordedTop' | 'bottom'>} */
  const rows = { rowTops: [], cuts: [], unrecordedTop: top, bottom: top };
  if (state.folded.has(thread)) return rows;
  for (let depth = 0; depth < thread.calls.rows.length;) {
    const cut = state.cuts.get(thread)?.find(({ start }) => start === depth);
    if (cut) rows.cuts.push({ ...cut, top: rows.bottom });
    else rows.rowTops[depth] = rows.bottom;
    rows.bottom += cut ? BAND_HEIGHT : ROW_HEIGHT;
    depth = cut ? cut.end : depth + 1;
  }
  rows.unrecordedTop = rows.bottom;
  rows.bottom += (thread.unrecorded ? BAND_HEIGHT : 0) + 2;
  return rows;
}

function layOutTracks() {
  let top = 0;
  tracks.clear();
  for (const thread of shownThreads()) {
    const unfolded = Number(!state.folded.has(thread));
    const hasLabels = thread.gaps.length > 0 || thread.delivery !== null || markedClues.some((clue) => clue.thread === thread);
    const statesTop = top + TITLE_HEIGHT + unfolded;
    const countersTop = statesTop + unfolded * (thread.states.length && BAND_HEIGHT);
    const marksTop = countersTop + unfolded * thread.counters.length * COUNTER_HEIGHT;
    const labelsTop = marksTop + unfolded * (thread.moments.length && BAND_HEIGHT);
    const rowsTop = labelsTop + unfolded * Number(hasLabels) * BAND_HEIGHT;
    const rows = layOutRows(thread, rowsTop);
    tracks.set(thread, { thread, top, statesTop, countersTop, marksTop, labelsTop, rowsTop, ...rows });
    top = rows.bottom;
  }
  byId('tracks').style.height = `${top}px`;
}

export function setUpTracks() {
  layOutTracks();
  watch(['folded', 'pinned', 'onlyPinned', 'cuts'], layOutTracks);
}

/** @param {Thread} thread */
export function toggleFold(thread) {
  const folded = new Set(state.folded);
  if (!folded.delete(thread)) folded.add(thread);
  update({ folded });
  scroller.scrollTop = Math.min(scroller.scrollTop, tracks.get(thread)?.top ?? Infinity);
}

/** Whether any of the heights between two is in sight. @param {number} top @param {number} bottom */
export function isInSight(top, bottom) {
  return bottom > scroller.scrollTop && top < scroller.scrollTop + scroller.clientHeight;
}

/** A title stays in sight for as long as its track is. @param {Track} track @param {number} scrollTop */
export function titleTop(track, scrollTop) {
  return Math.min(Math.max(track.top, scrollTop), track.bottom - TITLE_HEIGHT);
}

/** @template {LabelledSpan} Each @param {Each[]} spans @param {number} time */
export function spanAt(spans, time) {
  const span = spans.at(firstWhere(0, spans.length, (index) => spans[index].end > time));
  return span && span.start <= time ? span : undefined;
}

/** @param {Counter} counter @param {number} time */
export function counterAt({ name, times, values }, time) {
  const value = values[firstWhere(0, times.length, (index) => times[index] > time) - 1];
  return value === undefined ? name : `${name} = ${value}`;
}

/** The last mark within a span. @param {Mark[]} marks @param {Span} span @returns {Mark | undefined} */
function markWithin(marks, { start, end }) {
  const mark = marks[firstWhere(0, marks.length, (index) => marks[index].time > end) - 1];
  return mark?.time >= start ? mark : undefined;
}

/**
 * @param {number} x @param {number} y From the top of the canvas.
 * @returns {{thread?: Thread, isTitle?: boolean, isLabel?: boolean, cut?: Span, call?: number, mark?: Mark, span?: LabelledSpan, text?: string}}
 */
export function whatIsAt(x, y) {
  const level = y + scroller.scrollTop;
  const track = [...tracks.values()].find(({ bottom }) => level < bottom);
  if (!track) return {};
  const { thread } = track;
  if (level < titleTop(track, scroller.scrollTop) + TITLE_HEIGHT) return { thread, isTitle: true };
  const { timeAt } = currentScale();
  const within = (/** @type {number} */ pixels) => ({ start: timeAt(x - pixels), end: timeAt(x + pixels) });
  if (level >= track.countersTop && level < track.marksTop) {
    return { thread, text: counterAt(thread.counters[Math.floor((level - track.countersTop) / COUNTER_HEIGHT)], timeAt(x)) };
  }
  if (level >= track.marksTop && level < track.labelsTop) return { thread, mark: markWithin(thread.moments, within(2)) ?? markWithin(thread.moments, within(5)) };
  const depth = track.rowTops.findIndex((top) => top !== undefined && level >= top && level < top + ROW_HEIGHT);
  return {
    thread,
    isLabel: level >= track.labelsTop && level < track.rowsTop,
    cut: track.cuts.find(({ top }) => level >= top && level < top + BAND_HEIGHT),
    call: thread.calls.near(depth, timeAt(x), within(1.5)),
    span: spanAt(level < track.labelsTop ? thread.states : thread.gaps, timeAt(x)),
  };
}
