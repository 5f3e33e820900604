// Draws a thread's marks and counters, in time that depends on the pixels and not on their number.
import { firstWhere } from './calls.js';
import { palette } from './palette.js';
import { state } from './state.js';
import { BAND_HEIGHT, COUNTER_HEIGHT, counterAt } from './tracks.js';

/** @import { Counter } from './model.js' */
/** @import { Scale } from './scale.js' */
/** @import { Track } from './tracks.js' */

const DIAMOND = 4;

/** @param {CanvasRenderingContext2D} context @param {number} x @param {number} y @param {number} [size] */
export function paintMark(context, x, y, size = DIAMOND) {
  context.fillStyle = palette.accent;
  context.beginPath();
  for (const [right, down] of [[-1, 0], [0, -1], [1, 0], [0, 1]]) context.lineTo(x + right * size, y + down * size);
  context.fill();
}

/** A label stands to the left of its mark, so that the last one before the end has room.
 * @param {CanvasRenderingContext2D} context @param {Track} track @param {Scale} scale */
function drawMoments(context, { thread: { moments }, marksTop }, { width, timeAt, columnOf }) {
  const y = marksTop + BAND_HEIGHT / 2;
  for (let at = 0, free = 0; free < width; at++) {
    const from = timeAt(free);
    at = firstWhere(at, moments.length, (index) => moments[index].time >= from);
    if (at === moments.length) return;
    const x = columnOf(moments[at].time);
    paintMark(context, x, y);
    const length = x - free > 30 ? context.measureText(moments[at].text).width + 2 * DIAMOND : Infinity;
    context.fillStyle = palette.ink;
    if (length < x - free && x <= width) context.fillText(moments[at].text, x - length, y);
    free = Math.max(x, free) + DIAMOND;
  }
}

/** @type {WeakMap<Counter, number[]>} */
const counterShares = new WeakMap();

/** Each value's place between the least and the greatest. Integers are subtracted exactly, as they may need 64 bits.
 * @param {Counter} counter */
function sharesOf(counter) {
  if (!counterShares.has(counter)) {
    const { values } = counter;
    const areIntegers = values.every((value) => /^-?\d+$/.test(value));
    const offsets = values.map((value) => (areIntegers ? Number(BigInt(value) - BigInt(values[0])) : Number(value)));
    const [least, most] = [offsets.reduce((a, b) => Math.min(a, b)), offsets.reduce((a, b) => Math.max(a, b))];
    counterShares.set(counter, offsets.map((offset) => (offset - least) / (most - least || 1)));
  }
  return counterShares.get(counter) ?? [];
}

/** Each column shows the value at its right edge.
 * @param {CanvasRenderingContext2D} context @param {Counter} counter @param {number} top @param {Scale} scale */
function drawCounter(context, counter, top, { width, timeAt, columnOf }) {
  const [{ times }, shares] = [counter, sharesOf(counter)];
  const right = Math.min(columnOf(0), width);
  context.fillStyle = palette.accentWash;
  for (let x = 0, next = 0; x < right;) {
    const until = timeAt(x + 1);
    next = firstWhere(next, times.length, (index) => times[index] > until);
    const end = Math.max(next < times.length ? Math.min(columnOf(times[next]), right) : right, x + 1);
    const height = 2 + Math.round((COUNTER_HEIGHT - 4) * shares[next - 1]);
    if (next > 0) context.fillRect(x, top + COUNTER_HEIGHT - 1 - height, end - x, height);
    x = end;
  }
  const label = counterAt(counter, timeAt(right + 1));
  context.fillStyle = palette.ink;
  context.fillText(label, right - context.measureText(label).width - 6, top + COUNTER_HEIGHT / 2);
}

/** @param {CanvasRenderingContext2D} context @param {Track} track @param {Scale} scale */
export function drawMarks(context, track, scale) {
  context.font = palette.textFont;
  track.thread.counters.forEach((counter, index) => drawCounter(context, counter, track.countersTop + index * COUNTER_HEIGHT, scale));
  drawMoments(context, track, scale);
  const mark = state.selected?.thread === track.thread ? state.selected.mark : undefined;
  if (!mark) return;
  const counter = track.thread.counters.findIndex(({ name }) => mark.isCounter && mark.text.startsWith(`${name} = `));
  const y = counter < 0 ? track.marksTop + BAND_HEIGHT / 2 : track.countersTop + (counter + 0.5) * COUNTER_HEIGHT;
  paintMark(context, scale.columnOf(mark.time), y, DIAMOND + 3);
}
