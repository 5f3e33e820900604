// How often and how long each function ran. Only time in which every call was recorded counts, since elsewhere the
// time of a dropped call would pass for its caller's own.
import { firstWhere } from './calls.js';
import { model, switchedOff, threads } from './model.js';

/** @import { CallRef, Thread } from './model.js' */
/** The true value may be higher, lower or either.
 * @typedef {{value: number, mayBeMore: boolean, mayBeLess: boolean}} Figure
 * @typedef {{id: number, count: Figure, total: Figure, self: Figure, longest: Figure, longestCall: CallRef | undefined}} Totals */

/** Returns how much of a thread's time up to a moment is counted. @param {Thread} thread @returns {(time: number) => number} */
function countedTimeOf({ gaps, delivery }) {
  const holes = [...gaps, ...(delivery ? [{ start: Math.max(delivery.start, gaps.at(-1)?.end ?? model.start), end: 0 }] : [])];
  const lostBefore = [0];
  for (const { start, end } of holes) lostBefore.push(lostBefore[lostBefore.length - 1] + end - start);
  return (wanted) => {
    const time = Math.max(wanted, model.start);
    const next = firstWhere(0, holes.length, (index) => holes[index].end > time);
    return Math.min(time, holes[next]?.start ?? 0) - model.start - lostBefore[next];
  };
}

/** The counted time of each thread that has calls. */
export function countedTimes() {
  return threads.filter((thread) => thread.callCount > 0).map((thread) => countedTimeOf(thread)(0));
}

/** @param {Figure} figure @param {string} bound @param {1 | -1} [sign] Whether the doubtful time was added or taken away. */
function doubt(figure, bound, sign = 1) {
  figure.mayBeMore ||= bound === '~' || bound === (sign > 0 ? '≥' : '≤');
  figure.mayBeLess ||= bound === '~' || bound === (sign > 0 ? '≤' : '≥');
}

/** @param {Totals[]} all @param {Thread} thread */
function addCalls(all, thread) {
  const { starts, ends, depths, functions, kinds, count } = thread.calls;
  const counted = countedTimeOf(thread);
  const offFrom = model.switches.reduce((first, { start }) => Math.min(first, start), Infinity);
  const offUntil = model.switches.reduce((last, { end }) => Math.max(last, end), -Infinity);
  const switched = new Set(switchedOff);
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
    // A call that ended unseen while its function was off is like a dropped one: its time goes to its caller.
    if (countedBound === '≤' && switched.has(totals.id) && caller) {
      callers[depths[call]] = caller;
      continue;
    }
    // How much of the signal's delivery was still the call's own time is unknown.
    if (thread.delivery && ends[call] === 0) [totals.total.mayBeMore, totals.self.mayBeMore] = [true, totals.self.mayBeMore || isInnermost(call)];
    totals.self.value += length;
    if (caller) caller.self.value -= length;
    if (countedBound) for (const figure of [totals.total, totals.self]) doubt(figure, countedBound);
    if (countedBound && caller) doubt(caller.self, countedBound, -1);
    // Any call may have called a function that was off, whose time then counts as the caller's own.
    totals.self.mayBeLess ||= ends[call] > offFrom && starts[call] < offUntil;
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
