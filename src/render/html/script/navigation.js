// Moves the view: zooms, pans, and goes to what is picked. Lengths are on the axis in use, and so not always times.
import { uncut } from './cuts.js';
import { callOfFrame, culpritOf, focusThread, model, windowLength } from './model.js';
import { currentAxis, currentScale, scroller } from './scale.js';
import { selectedCall, state, update } from './state.js';
import { ROW_HEIGHT, TITLE_HEIGHT, isInSight, toggleFold, tracks } from './tracks.js';

/** @import { CallRef, Clue, Frame, Mark, Span, Thread } from './model.js' */
/** @import { Selection } from './state.js' */

/** On the true axis and on the compressed one. */
const SHORTEST_VIEW = { true: 20, compressed: 1e-5 };
/** The share of the view that may lie after the end, so that the end can be seen. */
export const END_MARGIN = 0.015;
const READABLE_PIXELS = 120;

/** @param {Span} span */
function positionsOf({ start, end }) {
  const { positionOf } = currentAxis();
  return { start: positionOf(start), end: positionOf(end) };
}

/** @param {number} length */
function allowedLength(length) {
  const longest = -currentAxis().positionOf(-windowLength) / (1 - END_MARGIN);
  return Math.max(Math.min(length, longest), state.isTrueTime ? SHORTEST_VIEW.true : SHORTEST_VIEW.compressed);
}

/** @param {number} wantedStart @param {number} wantedLength */
export function showRange(wantedStart, wantedLength) {
  const { positionOf, timeAt } = currentAxis();
  const length = allowedLength(wantedLength);
  const start = Math.min(Math.max(wantedStart, positionOf(-windowLength)), -length * (1 - END_MARGIN));
  update({ view: { start: timeAt(start), end: timeAt(start + length) } });
}

/** A span that reaches the end gets the margin after it. @param {Span} span */
export function showTimes(span) {
  const { start, end } = positionsOf(span);
  showRange(start, end >= 0 ? -start / (1 - END_MARGIN) : end - start);
}

export function viewLength() {
  const { start, end } = positionsOf(state.view);
  return end - start;
}

/** Zooming in ends where the view is a few nanoseconds long. @param {number} factor @param {number} anchor The time that stays where it is. */
export function zoomBy(factor, anchor) {
  if (factor < 1 && Math.min(state.view.end, 0) - state.view.start < SHORTEST_VIEW.true / 4) return;
  const length = allowedLength(viewLength() * factor);
  const fixed = currentAxis().positionOf(Math.min(anchor, 0));
  showRange(fixed - ((fixed - currentScale().start) / viewLength()) * length, length);
}

/** @param {number} distance */
export function panBy(distance) {
  showRange(currentScale().start + distance, viewLength());
}

/** On the compressed axis, the calls of a busy start-up would fill the chart and pass for the last ones. */
export function showWholeWindow() {
  update({ isTrueTime: true });
  showRange(-Infinity, Infinity);
}

/** The view keeps its times. */
export function switchAxis() {
  update({ isTrueTime: !state.isTrueTime });
  showTimes(state.view);
}

/** @param {Span} span In times. @param {number} length */
function centreOn(span, length) {
  const { start, end } = positionsOf(span);
  showRange((start + end - allowedLength(length)) / 2, length);
}

/** The part of a call that is in the window. @param {CallRef} ref */
export function spanOf({ thread, call }) {
  return { start: Math.max(thread.calls.starts[call], model.start), end: thread.calls.ends[call] };
}

/** @param {Span} span */
function isInView({ start, end }) {
  return end >= state.view.start && start <= state.view.end;
}

/** @param {CallRef} ref */
function rowTopOf({ thread, call }) {
  return tracks.get(thread)?.rowTops[thread.calls.depths[call]];
}

/** Fits the measurement, or else the selected call, but neither if it is off the screen. */
export function fitChoice() {
  const ref = selectedCall();
  const top = ref && rowTopOf(ref);
  const call = ref && top !== undefined && isInSight(top, top + ROW_HEIGHT) ? spanOf(ref) : undefined;
  const span = [state.measured, call].find((each) => each && isInView(each));
  if (span) centreOn(span, (positionsOf(span).end - positionsOf(span).start) * 1.1);
}

/** Whether the selection's row, or else its thread, is among the heights in sight. @param {Selection} selection */
export function isScrolledTo({ thread, call }) {
  const [track, top] = [tracks.get(thread), call === undefined ? undefined : rowTopOf({ thread, call })];
  return track !== undefined && (top === undefined ? isInSight(track.top, track.bottom) : isInSight(top, top + ROW_HEIGHT));
}

/** Brings a thread into sight, and the row of its call if it has one. @param {Selection} selection */
export function scrollTo({ thread, call }) {
  if (!tracks.has(thread)) update({ pinned: [...state.pinned, thread] });
  if (state.folded.has(thread)) toggleFold(thread);
  if (call !== undefined) uncut(thread, thread.calls.depths[call]);
  const track = /** @type {import('./tracks.js').Track} */ (tracks.get(thread));
  const top = (call === undefined ? undefined : rowTopOf({ thread, call })) ?? track.top + TITLE_HEIGHT;
  if (top >= scroller.scrollTop + TITLE_HEIGHT && top + ROW_HEIGHT <= scroller.scrollTop + scroller.clientHeight) return;
  scroller.scrollTop = Math.max(track.top, top + 3 * ROW_HEIGHT - scroller.clientHeight);
}

/** Moves the view no more than it takes to see a call. @param {CallRef} ref @param {number} leastPixels */
function bringIntoView(ref, leastPixels) {
  const { start, end } = positionsOf(spanOf(ref));
  const { width, perPixel, start: left } = currentScale();
  if (end - start < leastPixels * perPixel) centreOn(spanOf(ref), ((end - start) * width) / READABLE_PIXELS);
  else if (end < left + 8 * perPixel || start > left + (width - 8) * perPixel) centreOn(spanOf(ref), Math.max(viewLength(), (end - start) * 1.2));
}

/** Selects something, and brings its call and its moment into sight. @param {Selection} selection @param {number} [time] */
export function goTo(selection, time) {
  scrollTo(selection);
  if (selection.call !== undefined) bringIntoView({ thread: selection.thread, call: selection.call }, selection.clue ? READABLE_PIXELS / 2 : 8);
  if (time !== undefined && !isInView({ start: time, end: time })) centreOn({ start: time, end: time }, viewLength());
  update({ selected: selection });
}

/** @param {Thread} thread @param {Mark} mark */
export function goToMark(thread, mark) {
  goTo({ thread, mark }, mark.time);
}

/** A clue that is in none of the threads, as from a later run, still has its source to show. @param {Clue} clue */
export function goToClue(clue) {
  const thread = state.selected?.thread ?? focusThread;
  if (clue.thread) goTo({ thread: clue.thread, call: clue.call ?? undefined, clue }, clue.time === null ? undefined : Math.max(clue.time, model.start));
  else if (thread) update({ selected: { thread, clue } });
}

/** @param {Thread} thread @param {Frame | undefined} frame @returns {Selection} */
export function selectionOfFrame(thread, frame) {
  return { thread, frame, call: frame && callOfFrame(thread, frame)?.call };
}

/** Goes to where a thread was at the end. @param {Thread} thread */
export function goToThread(thread) {
  goTo(selectionOfFrame(thread, culpritOf(thread)));
}
