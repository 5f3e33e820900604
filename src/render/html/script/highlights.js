// Chooses the calls that the page opens on: those of the evidence, and the last ones of the threads that matter.
import { focusThread, functionOf, isFinding, markedClues, model, placedClues, threads } from './model.js';

/** @import { CallRef, Thread } from './model.js' */
/** `until` is the time up to which its name must fit. A key call is one that must be readable whatever else is not.
 * @typedef {CallRef & {until: number, isKey: boolean}} Highlight */

const MAX_THREADS_IN_FIRST_VIEW = 3;
const MAX_CLUES_IN_FIRST_VIEW = 5;
const LETTER_PIXELS = 6.8;
const MAX_LETTERS = 30;

/** @param {CallRef} ref */
export function labelPixels(ref) {
  return Math.min(functionOf(ref).shortName.length, MAX_LETTERS) * LETTER_PIXELS + 18;
}

/** The calls that may have been running at the end, outermost first. @param {Thread} thread */
function openCalls(thread) {
  const lastOfRows = thread.calls.rows.map((row) => ({ thread, call: row[row.length - 1] }));
  return lastOfRows.filter(({ call }) => thread.calls.ends[call] === 0);
}

/** The first rounds of the crashed thread's recursion, and the call that began it. @param {Thread} thread */
function startOfRecursion(thread) {
  const open = openCalls(thread);
  const repeats = open.map((ref) => open.filter((other) => functionOf(other) === functionOf(ref)).length);
  // A shallow recursion may lead into the endless one.
  const least = Math.max(10, Math.max(...repeats) / 4);
  const first = repeats.findIndex((count) => count >= least);
  return first < 0 ? [] : open.slice(Math.max(first - 2, 0), first + 3);
}

/** Where no finding has evidence before the end, a lead's is the next best, and then the latest unusual call. */
function leadingClues() {
  const hints = placedClues.filter(({ finding }) => !isFinding(finding));
  const needsHint = !model.isStackOverflow && !markedClues.some((clue) => clue.time < 0);
  return [...markedClues, ...hints.slice(0, Number(needsHint))].filter((clue) => clue.time >= model.start).slice(0, MAX_CLUES_IN_FIRST_VIEW);
}

/** Those of the findings, or if these are all in one thread, also the one that was active last. */
export function involvedThreads() {
  const named = new Set([focusThread, ...markedClues.map((clue) => clue.thread)]);
  const involved = threads.filter((thread) => named.has(thread) && thread.callCount > 0);
  const next = threads.filter((thread) => !named.has(thread) && thread.callCount > 0).slice(0, involved.length > 1 ? 0 : 2 - involved.length);
  return [...involved, ...next].slice(0, MAX_THREADS_IN_FIRST_VIEW);
}

/** @param {CallRef} ref @param {boolean} isKey @param {number} [time] @returns {Highlight} */
function highlight(ref, isKey, time = 0) {
  const { calls, delivery } = ref.thread;
  return { ...ref, isKey, until: Math.min(calls.ends[ref.call], time < 0 ? time : delivery?.start ?? 0) };
}

/** The most important come first. As many are chosen as have room in `width`.
 * @param {Thread[]} shown @param {number} width */
export function chooseHighlights(shown, width) {
  const leads = leadingClues().flatMap(({ thread, call, time }) => (call !== null ? [highlight({ thread, call }, true, time)] : []));
  const involved = involvedThreads();
  const [first, ...others] = involved.some((thread) => shown.includes(thread)) ? involved : shown.filter((thread) => thread.callCount > 0).slice(0, 2);
  if (!first) return [];
  const isRecursion = model.isStackOverflow && first.hasCrashed;
  const innermost = openCalls(first).slice(-1).map((ref) => highlight(ref, true));
  const recursion = isRecursion ? startOfRecursion(first).map((ref) => highlight(ref, true)) : [];
  const lastOfOthers = others.map((thread) => highlight({ thread, call: thread.callCount - 1 }, false));
  const recent = Array.from({ length: Math.min(first.callCount, recursion.length > 0 ? 2 : 24) }, (_, back) => (
    highlight({ thread: first, call: first.callCount - 1 - back }, false)));
  let used = 0;
  const all = [...innermost, ...recursion, ...leads, ...recent.slice(0, 2), ...lastOfOthers, ...recent.slice(2)].filter((each) => shown.includes(each.thread));
  return all.filter((each, index) => {
    if (all.findIndex(({ thread, call, until }) => thread === each.thread && call === each.call && until === each.until) < index) return false;
    used += 45 + (each.isKey || each.thread.calls.lastCalleeOf(each.call) === undefined ? labelPixels(each) : 0);
    return each.isKey || used < width;
  });
}

/** The times that the first view must include, beside those of its calls. @param {Thread[]} shown */
export function highlightedTimes(shown) {
  const marks = (focusThread?.marks ?? []).slice(focusThread?.callCount ? -2 : -8);
  const ofThreads = shown.flatMap(({ delivery }) => (delivery ? [delivery.start] : []));
  return [...leadingClues().map((clue) => clue.time), ...marks.map((mark) => mark.time), ...ofThreads];
}
