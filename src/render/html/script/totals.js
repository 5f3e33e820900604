// How often and how long each function ran. Time in a gap is left out, since there a dropped call's time would pass for
// its caller's own. So is a call's own time while hot functions were off.
import { firstWhere } from './calls.js';
import { model, switchedOff, threads } from './model.js';

/** @import { CallRef, Span, Thread } from './model.js' */
/** The true value may be higher, lower or either.
 * @typedef {{value: number, mayBeMore: boolean, mayBeLess: boolean}} Figure
 * @typedef {{id: number, count: Figure, total: Figure, self: Figure, longest: Figure, longestCall: CallRef | undefined}} Totals */

/** Returns how much of the window up to a moment lies outside some gaps and the signal's delivery.
 * @param {Span[]} gaps @param {Span | null} delivery @returns {(time: number) => number} */
function timeOutside(gaps, delivery) {
  const holes = [...gaps, ...(delivery ? [{ start: Math.max(delivery.start, gaps.at(-1)?.end ?? model.start), end: 0 }] : [])];
  const lostBefore = [0];
  for (const { start, end } of holes) lostBefore.push(lostBefore[lostBefore.length - 1] + end - start);
  return (wanted) => {
    const time = Math.max(wanted, model.start);
    const next = firstWhere(0, holes.length, (index) => holes[index].end > time);
    return Math.min(time, holes[next]?.start ?? 0) - model.start - lostBefore[next];
  };
}

/** For each thread that has calls, the time in which all of them were recorded. */
export function completeTimes() {
  return threads.filter((thread) => thread.callCount > 0).map(({ gaps, delivery }) => timeOutside(gaps, delivery)(0));
}

/** The time within calls that is no function's own in the table, over all threads. */
export function unattributedTime() {
  let sum = 0;
  for (const { calls: { rows, starts, ends }, gaps, delivery } of threads.filter((thread) => thread.gaps.length > 0)) {
    const [all, complete] = [timeOutside([], delivery), timeOutside(gaps, delivery)];
    for (const call of rows[0] ?? []) sum += all(ends[call]) - all(starts[call]) - (complete(ends[call]) - complete(starts[call]));
  }
  return sum;
}

/** @param {Figure} figure @param {string} bound @param {1 | -1} [sign] Whether the doubtful time was added or taken away. */
function doubt(figure, bound, sign = 1) {
  figure.mayBeMore ||= bound === '~' || bound === (sign > 0 ? '≥' : '≤');
  figure.mayBeLess ||= bound === '~' || bound === (sign > 0 ? '≤' : '≥');
}

/** @param {Totals[]} all @param {Thread} thread */
function addCalls(all, thread) {
  const { starts, ends, depths, functions, kinds, count } = thread.calls;
  const { gaps, delivery } = thread;
  const [counted, complete] = [timeOutside(gaps.filter(({ isOff }) => !isOff), delivery), timeOutside(gaps, delivery)];
  const hasOff = gaps.some(({ isOff }) => isOff);
  const switchesOn = gaps.filter(({ isOff, end }) => isOff && end < 0).map(({ end }) => end);
  /** By depth. @type {Totals[]} */
  const callers = [];
  // A recursive call adds nothing to the total, which has that time already.
  const countedUntil = new Float64Array(all.length).fill(-Infinity);
  const isInnermost = (/** @type {number} */ call) => (ends[thread.calls.lastCalleeOf(call) ?? -1] ?? -1) < 0;
  for (let call = 0; call < count; call++) {
    const [totals, caller] = [all[functions[call]], callers[depths[call] - 1]];
    const length = counted(ends[call]) - counted(starts[call]);
    const { countedBound } = model.kinds[kinds[call]];
    callers[depths[call]] = totals;
    if (ends[call] - starts[call] > totals.longest.value) [totals.longest.value, totals.longestCall] = [ends[call] - starts[call], { thread, call }];
    if (length <= 0) continue;
    totals.count.value++;
    // How much of the signal's delivery was still the call's own time is unknown.
    if (thread.delivery && ends[call] === 0) [totals.total.mayBeMore, totals.self.mayBeMore] = [true, totals.self.mayBeMore || isInnermost(call)];
    const attributed = hasOff ? complete(ends[call]) - complete(starts[call]) : length;
    totals.self.value += attributed;
    totals.self.mayBeMore ||= attributed < length;
    if (caller) caller.self.value -= attributed;
    if (countedBound) for (const figure of [totals.total, totals.self]) doubt(figure, countedBound);
    if (countedBound && caller) doubt(caller.self, countedBound, -1);
    // A callee that began while its function was off stays unrecorded after that is on again.
    if (hasOff) totals.self.mayBeLess ||= switchesOn.some((time) => starts[call] < time && time < ends[call]);
    if (ends[call] <= countedUntil[totals.id]) continue;
    totals.total.value += length;
    countedUntil[totals.id] = ends[call];
  }
  // The calls in the middle of a deep recursion have no times of their own, and may lie in a gap.
  for (const [id] of thread.folds.flatMap(({ counts }) => counts)) all[id].count.mayBeMore = all[id].self.mayBeMore = true;
  for (const { standIn } of thread.folds) all[standIn].longestCall = undefined;
}

export function sumCalls() {
  const figure = () => ({ value: 0, mayBeMore: false, mayBeLess: false });
  /** @type {Totals[]} */
  const all = model.functions.map((_, id) => ({ id, count: figure(), total: figure(), self: figure(), longest: figure(), longestCall: undefined }));
  for (const thread of threads) addCalls(all, thread);
  for (const { count, total, self } of switchedOff.map((id) => all[id])) count.mayBeMore = total.mayBeMore = self.mayBeMore = true;
  for (const { longest, longestCall: ref } of all) if (ref) doubt(longest, model.kinds[ref.thread.calls.kinds[ref.call]].bound);
  return all.filter((totals) => totals.longestCall ?? totals.count.mayBeMore);
}

/** @param {Figure} figure */
export function boundOf({ mayBeMore, mayBeLess }) {
  return ['', '≥', '≤', '~'][Number(mayBeMore) + 2 * Number(mayBeLess)];
}
