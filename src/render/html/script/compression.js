// The compressed axis, on which the room between two events hardly depends on the time between them.
// It keeps the order of all threads' events. A position on it is about a pixel of the first view, and 0 is the end.
import { firstWhere } from './calls.js';
import { chooseHighlights, highlightedTimes, labelPixels } from './highlights.js';
import { focusThread, model, windowLength } from './model.js';

/** @import { Thread } from './model.js' */

/** The most room that a stretch gets in which nothing is highlighted, however many events it has. */
const UNEVENTFUL_PIXELS = 56;
const DELIVERY_PIXELS = 110;
const UNRECORDED_PIXELS = 240;
const MARGIN_PIXELS = 24;

/** Every time at which something begins or ends, in order and without repeats. @param {Thread[]} shown @param {number[]} extra */
function eventTimes(shown, extra) {
  const lists = shown.flatMap(({ calls, marks, gaps }) => [
    calls.starts, calls.ends, marks.map((mark) => mark.time), gaps.flatMap(({ start, end }) => [start, end]),
  ]);
  lists.push([-windowLength, 0, ...extra]);
  const times = new Float64Array(lists.reduce((count, list) => count + list.length, 0));
  lists.reduce((offset, list) => (times.set(list, offset), offset + list.length), 0);
  times.sort();
  let kept = 0;
  for (let at = 0; at < times.length; at++) {
    if (times[at] >= -windowLength && (kept === 0 || times[at] > times[kept - 1])) times[kept++] = times[at];
  }
  return times.subarray(0, kept);
}

/** Gives each need the room that it asks for, as a share of the first view, by widening the stretches that it spans.
 * @param {number[]} stretches @param {{from: number, to: number, pixels: number, isKey: boolean}[]} needs @param {number} width */
function widen(stretches, needs, width) {
  const sum = (/** @type {number} */ from, /** @type {number} */ to) => stretches.slice(from, to).reduce((a, b) => a + b, 0);
  needs.sort((a, b) => a.to - a.from - (b.to - b.from));
  // Where the whole is too wide, the view shrinks it, so the key calls ask again for that much more.
  for (let round = 0; round < 8; round++) {
    const shrinking = round === 0 ? 1 : Math.max(1, (sum(0, Infinity) + 2 * MARGIN_PIXELS) / width);
    for (const { from, to, pixels } of needs.filter(({ isKey }) => isKey || round === 0)) {
      const factor = Math.max(1, (pixels * shrinking) / sum(from, to));
      for (let at = from; at < to; at++) stretches[at] *= factor;
    }
  }
}

/** @param {Float64Array} from @param {Float64Array} to @param {number} value */
function interpolate(from, to, value) {
  if (value >= 0) return value;
  const at = Math.max(firstWhere(0, from.length, (index) => from[index] > value), 1);
  return to[at - 1] + ((value - from[at - 1]) / (from[at] - from[at - 1])) * (to[at] - to[at - 1]);
}

/** Since when a thread has run on with functions off and logged nothing. Squeezed, that time would make the calls before
 * it look like the last ones. @param {Thread} thread */
function unrecordedSince({ calls, gaps, delivery }) {
  const [gap, last] = [gaps.at(-1), calls.count - 1];
  if (!gap?.isOff || gap.end < 0 || delivery || last < 0) return 0;
  return Math.max(gap.start, calls.ends[last] < 0 ? calls.ends[last] : calls.starts[last]);
}

/** @param {Thread[]} shown @param {number} width */
export function compress(shown, width) {
  const highlights = chooseHighlights(shown, width);
  const wanted = [...highlightedTimes(shown), ...highlights.map(({ until }) => until)].map((time) => Math.max(time, model.start));
  const times = eventTimes(shown, wanted);
  const indexOf = (/** @type {number} */ time) => firstWhere(0, times.length - 1, (index) => times[index] >= time);
  const spans = highlights.map((each) => {
    const to = Math.max(indexOf(each.until), 1);
    const from = Math.min(indexOf(each.thread.calls.starts[each.call]), to - 1);
    // A call that began before the window is drawn from the left edge, wherever the view starts.
    return { from: from === 0 && to > 2 ? to - 1 : from, to, pixels: labelPixels(each), isKey: each.isKey };
  });
  const last = times.length - 1;
  const deliveryStart = indexOf(shown.find(({ delivery }) => delivery)?.delivery?.start ?? 0);
  if (deliveryStart < last) spans.push({ from: deliveryStart, to: last, pixels: DELIVERY_PIXELS, isKey: true });
  const silenceStart = indexOf(focusThread && shown.includes(focusThread) ? unrecordedSince(focusThread) : 0);
  if (silenceStart < last) spans.push({ from: silenceStart, to: last, pixels: UNRECORDED_PIXELS, isKey: true });
  const anchors = [...new Set([...wanted.map(indexOf), ...spans.flatMap(({ from, to }) => [from, to]), last])].sort((a, b) => a - b);

  // `positions` first holds the room between each event and the next.
  const positions = new Float64Array(times.length);
  for (let at = 0; at < last; at++) positions[at] = 4 + 3 * Math.log10(1 + (times[at + 1] - times[at]) / 10);
  const parts = anchors.slice(1).map((anchor, index) => positions.subarray(anchors[index], anchor));
  const natural = parts.map((part) => part.reduce((a, b) => a + b));
  const stretches = natural.map((room) => Math.min(room, UNEVENTFUL_PIXELS));
  widen(stretches, spans.map((span) => ({ ...span, from: anchors.indexOf(span.from), to: anchors.indexOf(span.to) })), width);
  // The calls share the room that is left over. The signal's delivery gets none of it.
  const ofCalls = stretches.filter((_, index) => anchors[index] < deliveryStart).reduce((a, b) => a + b, 0);
  const spare = Math.max(0, width - 2 * MARGIN_PIXELS - stretches.reduce((a, b) => a + b, 0));
  stretches.forEach((room, index) => (stretches[index] += anchors[index] < deliveryStart ? (spare * room) / ofCalls : 0));
  parts.forEach((part, index) => part.forEach((room, at) => (part[at] = (room * stretches[index]) / natural[index])));
  for (let at = last - 1; at >= 0; at--) positions[at] = positions[at + 1] - positions[at];

  return {
    highlights,
    /** Where the first view starts. */
    opening: anchors.length > 1 ? positions[anchors[0]] - MARGIN_PIXELS : -Infinity,
    positionOf: (/** @type {number} */ time) => interpolate(times, positions, time),
    timeAt: (/** @type {number} */ position) => interpolate(positions, times, position),
  };
}
