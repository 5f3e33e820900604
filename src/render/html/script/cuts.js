// Lets a thin band stand for some of a thread's rows, so that several deep threads fit on the chart together.
import { firstWhere } from './calls.js';
import { formatChain, formatCount, formatCounted } from './format.js';
import { functionOf, markedClues } from './model.js';
import { scroller } from './scale.js';
import { state, update } from './state.js';
import { BAND_HEIGHT, ROW_HEIGHT, tracks } from './tracks.js';

/** @import { CallRef, Span, Thread } from './model.js' */

/** The cuts that leave a thread `height`: for the rows of `wanted` in their order, and then those around them.
 * @param {Thread} thread @param {number[]} wanted Depths. @param {number} height */
function cutsAround(thread, wanted, height) {
  const count = thread.calls.rows.length;
  const cutsFor = (/** @type {Set<number>} */ kept) => {
    const edges = [-1, ...[...kept].sort((a, b) => a - b), count];
    // A band for one row would take as much room as the row.
    return edges.slice(1).map((end, index) => ({ start: edges[index] + 1, end })).filter(({ start, end }) => end - start > 1);
  };
  const heightWith = (/** @type {Span[]} */ cuts) => cuts.reduce((sum, { start, end }) => sum + BAND_HEIGHT - (end - start) * ROW_HEIGHT, count * ROW_HEIGHT);
  const nearby = Array.from({ length: 30 }, (_, distance) => wanted.flatMap((depth) => [depth - distance, depth + distance])).flat();
  /** @type {Set<number>} */
  const kept = new Set();
  for (const depth of nearby.filter((each) => each >= 0 && each < count)) {
    if (kept.size === 0 || heightWith(cutsFor(new Set([...kept, depth]))) <= height) kept.add(depth);
  }
  return count * ROW_HEIGHT <= height ? [] : cutsFor(kept);
}

/** Shares the chart's height among `group`. A thread that needs less than its share leaves the rest to the others.
 * @param {Thread[]} group @param {CallRef[]} calls Those to keep in sight, the most important first. */
export function fitRows(group, calls) {
  const cuts = new Map();
  let room = scroller.clientHeight;
  group.toSorted((a, b) => a.calls.rows.length - b.calls.rows.length).forEach((thread, index) => {
    const { top = 0, rowsTop = 0 } = tracks.get(thread) ?? {};
    const [share, bands] = [room / (group.length - index), rowsTop - top + (thread.unrecorded ? BAND_HEIGHT : 0) + 2];
    const depths = calls.filter((ref) => ref.thread === thread).map(({ call }) => thread.calls.depths[call]);
    cuts.set(thread, cutsAround(thread, depths.length > 0 ? depths : [0], share - bands));
    room -= Math.min(share, bands + thread.calls.rows.length * ROW_HEIGHT);
  });
  update({ cuts });
}

/** Shows the rows of the cut that holds a depth. @param {Thread} thread @param {number} depth */
export function uncut(thread, depth) {
  const all = state.cuts.get(thread) ?? [];
  const left = all.filter(({ start, end }) => depth < start || depth >= end);
  if (left.length < all.length) update({ cuts: new Map([...state.cuts, [thread, left]]) });
}

/** The call in view under a cut that the reader is likeliest to want the callers of. @param {Thread} thread @param {Span} cut */
function callUnder(thread, { end }) {
  const [{ calls }, { view, selected }] = [thread, state];
  const picked = [selected, ...markedClues].flatMap((each) => (each?.thread === thread ? each.call ?? [] : []));
  const last = calls.lastBefore(end, firstWhere(0, calls.count, (call) => calls.starts[call] > view.end));
  return [...picked, last ?? -1].find((call) => calls.depths[call] >= end && calls.ends[call] >= view.start && calls.starts[call] <= view.end);
}

/** Such as `⋯ 37,412 more levels above fail: main › descend`. It names the calls of one moment that is in view. A row
 * that stands for a folded recursion counts as all its calls.
 * @param {Thread} thread @param {Span} cut */
export function cutLabel(thread, cut) {
  const { calls, folds } = thread;
  const [under, edge] = [callUnder(thread, cut), Math.min(state.view.end, 0)];
  /** @type {number[]} */
  const ids = [];
  for (let call = under ?? calls.lastRunning(edge, edge); call !== undefined && calls.depths[call] >= cut.start; call = calls.callerOf(call)) {
    if (calls.depths[call] < cut.end) ids.unshift(calls.functions[call]);
  }
  const folded = folds.filter(({ standIn }) => ids.includes(standIn));
  const levels = folded.reduce((sum, { counts }) => counts.reduce((total, [, count]) => total + count, sum - 1), cut.end - cut.start);
  const chain = formatChain(ids.filter((id) => !folded.some(({ standIn }) => standIn === id)));
  const moment = `, at the ${edge < 0 ? 'right edge' : 'end'} in`;
  const where = under === undefined ? moment : ids.includes(calls.functions[under]) ? ':' : ` above ${functionOf({ thread, call: under }).shortName}:`;
  const lacksLevels = thread.unrecorded?.functions.some((id) => ids.includes(id));
  return `⋯ ${formatCount(levels)} more ${lacksLevels ? 'recorded ' : ''}levels${chain && `${where} ${chain}`}`;
}

/** What stands under a thread's calls for the frames whose functions were off. @param {NonNullable<Thread['unrecorded']>} frames */
export function unrecordedLabel({ count, functions }) {
  return `${formatCounted(count, 'more frame')} on the final stack, not recorded: ${formatChain(functions)}`;
}
