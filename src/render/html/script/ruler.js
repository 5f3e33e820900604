// Measures between two places on the chart. On the compressed axis one pixel may hold a nanosecond and the next a
// second, so there the ends snap to events.
import { firstWhere } from './calls.js';
import { formatCallDuration, formatDuration } from './format.js';
import { functionOf, model, threads } from './model.js';
import { currentScale, scroller } from './scale.js';
import { state } from './state.js';
import { ROW_HEIGHT, isInSight, tracks } from './tracks.js';

/** @import { Thread } from './model.js' */
/** @import { Scale } from './scale.js' */
/** @import { Measurement } from './state.js' */
/** `distance` is in pixels. An edge of a call has that call and the top of its row.
 * @typedef {{time: number, distance: number, thread?: Thread, call?: number, top?: number}} Edge */

const SNAP_PIXELS = 6;
/** The edges of a narrower call cannot be aimed at. */
const AIMABLE_PIXELS = 3;
/** A measurement is rough if the doubt about its ends is more than this share of it. */
const ROUGH_SHARE = 0.02;

/** What can be seen to begin, end or happen near a column, nearest first. @param {number} x @param {Scale} scale */
function edgesNear(x, { timeAt, xOf }) {
  const around = Array.from({ length: 2 * SNAP_PIXELS + 1 }, (_, step) => timeAt(x - SNAP_PIXELS + step));
  /** @type {Omit<Edge, 'distance'>[]} */
  const edges = [{ time: 0 }];
  for (const { thread, rowTops } of [...tracks.values()].filter(({ top, bottom }) => isInSight(top, bottom))) {
    const { calls, marks } = thread;
    const nextMark = firstWhere(0, marks.length, (index) => marks[index].time >= timeAt(x));
    edges.push(...marks.slice(Math.max(nextMark - 1, 0), nextMark + 1).map(({ time }) => ({ time })));
    rowTops.forEach((top, depth) => {
      if (top === undefined || !isInSight(top, top + ROW_HEIGHT)) return;
      for (const call of new Set(around.flatMap((time) => calls.near(depth, time, { start: time, end: time }) ?? []))) {
        const ends = [calls.starts[call], calls.ends[call]];
        if (xOf(ends[1]) - xOf(ends[0]) >= AIMABLE_PIXELS) edges.push(...ends.map((time) => ({ time, thread, call, top })));
      }
    });
  }
  return edges.map((edge) => ({ ...edge, distance: Math.abs(xOf(edge.time) - x) }))
    .filter(({ time, distance }) => distance <= SNAP_PIXELS && time >= model.start).sort((a, b) => a.distance - b.distance);
}

/** Where one end of a measurement lands, and how far off that may be. @param {number} time @param {Edge[]} edges @param {Scale} scale */
function landing(time, edges, { timeAt, xOf }) {
  if (edges.length === 0) return { time, doubt: Math.min(timeAt(xOf(time) + 1), 0) - timeAt(xOf(time) - 1) };
  const rivals = edges.filter(({ distance }) => distance < edges[0].distance + 2).map((edge) => edge.time);
  return { time: edges[0].time, doubt: Math.max(...rivals) - Math.min(...rivals) };
}

/** If both ends lie at the edges of one call, that call is measured.
 * @param {number} start @param {number} end @param {number} y Where the drag began, from the top of the chart. @returns {Measurement} */
export function measure(start, end, y) {
  const scale = currentScale();
  const [left, right] = [start, end].map((time) => (state.isTrueTime ? [] : edgesNear(scale.xOf(time), scale)));
  const isPointedAt = (/** @type {Edge} */ { top = -Infinity }) => y + scroller.scrollTop >= top && y + scroller.scrollTop < top + ROW_HEIGHT;
  const [wholeCall] = left.flatMap((from) => right
    .filter((to) => from.thread && to.thread === from.thread && to.call === from.call && from.time < to.time)
    .map((to) => ({ start: from.time, end: to.time, miss: isPointedAt(from) ? -1 : from.distance + to.distance })))
    .sort((a, b) => a.miss - b.miss);
  if (wholeCall) return { start: wholeCall.start, end: wholeCall.end, isRough: false };
  const [from, to] = [landing(start, left, scale), landing(end, right, scale)];
  if (from.time >= to.time) return { start, end, isRough: true };
  return { start: from.time, end: to.time, isRough: from.doubt + to.doubt > ROUGH_SHARE * (to.time - from.time) };
}

/** Such as `~7.80 ms`, or `39.0 µs: parse` for a whole call. @param {Measurement} measurement */
export function measurementText({ start, end, isRough }) {
  for (const thread of isRough ? [] : threads) {
    const { starts, ends, count } = thread.calls;
    const ref = { thread, call: firstWhere(0, count, (call) => starts[call] >= start) };
    if (starts[ref.call] === start && ends[ref.call] === end) return `${formatCallDuration(ref)}: ${functionOf(ref).shortName}`;
  }
  return (isRough ? '~' : '') + formatDuration(end - start);
}
