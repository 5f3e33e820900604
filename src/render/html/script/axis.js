// The time axis, which counts back from the end.
import { canvasById, clearedContext } from './dom.js';
import { formatTime } from './format.js';
import { paintSqueeze } from './looks.js';
import { model } from './model.js';
import { palette } from './palette.js';
import { measurementText } from './ruler.js';
import { state } from './state.js';

/** @import { Scale } from './scale.js' */

const AXIS_HEIGHT = 22;
const TICK_PIXELS = 110;
/** A column is squeezed if it has this many times the time of the middling column. */
const SQUEEZE_FACTOR = 6;

/** Round times on the true axis. On the compressed one no time is round, so ticks are evenly spaced and say where they are.
 * @param {Scale} scale @returns {{x: number, label: string}[]} */
export function ticksOf({ width, perPixel, columnOf, timeAt }) {
  if (!state.isTrueTime) {
    const right = Math.min(columnOf(0), width);
    const columns = Array.from({ length: Math.floor(right / TICK_PIXELS) }, (_, index) => right - (index + 1) * TICK_PIXELS);
    const step = (/** @type {number} */ x) => Math.min(timeAt(x + TICK_PIXELS) - timeAt(x), timeAt(x) - timeAt(x - TICK_PIXELS), -timeAt(x) / 10);
    return columns.map((x) => ({ x, label: formatTime(timeAt(x), step(x)) }));
  }
  const least = Math.max(1, TICK_PIXELS * perPixel);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((digit) => digit * power >= least) ?? 10);
  const first = Math.ceil(state.view.start / step);
  const count = Math.min(Math.floor(state.view.end / step), -1) - first + 1;
  return Array.from({ length: count }, (_, index) => (first + index) * step).map((time) => ({ x: columnOf(time), label: formatTime(time, step) }));
}

/** The stretches of columns in which time passes much faster than in most. @param {Float64Array} edges */
export function squeezesIn(edges) {
  const rates = edges.subarray(1).map((time, x) => (time > 0 ? 0 : time - edges[x]));
  const threshold = SQUEEZE_FACTOR * rates.toSorted()[rates.length >> 1];
  /** @type {{x: number, width: number}[]} */
  const squeezes = [];
  rates.forEach((rate, x) => {
    const last = squeezes.at(-1);
    if (rate <= threshold) return;
    if (last && last.x + last.width >= x - 2) last.width = x + 1 - last.x;
    else squeezes.push({ x, width: 1 });
  });
  const length = Math.min(edges[edges.length - 1], 0) - edges[0];
  const worthMarking = squeezes.filter(({ x, width }) => width > 3 || edges[x + width] - edges[x] > length / 20);
  return state.isTrueTime ? [] : worthMarking.map(({ x, width }) => (width > 3 ? { x, width } : { x: x - 2, width: width + 4 }));
}

export function endColour() {
  return model.hasSignal ? palette.alarm : palette.accent;
}

/** @param {CanvasRenderingContext2D} context @param {string} text @param {number} left @param {string} colour */
function drawFlag(context, text, left, colour) {
  context.fillStyle = colour;
  context.fillRect(left, 3, context.measureText(text).width + 12, AXIS_HEIGHT - 3);
  context.fillStyle = palette.paper;
  context.fillText(text, left + 6, 13);
}

/** @param {Scale} scale @param {ReturnType<typeof squeezesIn>} squeezes */
export function drawAxis(scale, squeezes) {
  const { width, columnOf } = scale;
  const canvas = canvasById('axis');
  canvas.style.width = `${width}px`;
  const context = clearedContext(canvas, width, AXIS_HEIGHT);
  for (const squeeze of squeezes) paintSqueeze(context, { ...squeeze, y: 0, height: AXIS_HEIGHT });
  context.font = palette.textFont;
  const flagLeft = state.view.end >= 0 ? columnOf(0) - context.measureText(model.endLabel).width - 10 : Infinity;
  context.fillStyle = palette.faint;
  for (const { x, label } of ticksOf(scale)) {
    context.fillRect(x, 3, 1, AXIS_HEIGHT);
    if (x + context.measureText(label).width + 8 < flagLeft) context.fillText(label, x + 4, 9);
  }
  if (state.view.end >= 0) drawFlag(context, model.endLabel, flagLeft, endColour());
  if (state.measured && state.measured.end > state.view.start && state.measured.start < state.view.end) {
    const { start, end } = state.measured;
    const label = measurementText(state.measured);
    context.fillStyle = palette.accent;
    context.fillRect(columnOf(start), AXIS_HEIGHT - 3, columnOf(end) - columnOf(start) + 1, 3);
    drawFlag(context, label, (columnOf(start) + columnOf(end) - context.measureText(label).width) / 2 - 6, palette.accent);
  }
}
