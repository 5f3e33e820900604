// The scale between times and the chart's columns, on whichever axis is in use.
import { compress } from './compression.js';
import { byId } from './dom.js';
import { shownThreads, state, watch } from './state.js';

export const scroller = byId('scroller');
/** A call that goes on beyond the right edge must not show the mark of its end there. */
export const OVERHANG = 8;

const TRUE_AXIS = { positionOf: (/** @type {number} */ time) => time, timeAt: (/** @type {number} */ position) => position };

/** Made when it is first needed, for the threads that are not hidden. @type {ReturnType<typeof compress> | undefined} */
let compression;
let compressedFor = '';
watch(['pinned', 'onlyPinned'], () => {
  const wanted = state.onlyPinned ? state.pinned.map((thread) => thread.index).join() : '';
  if (wanted !== compressedFor) [compression, compressedFor] = [undefined, wanted];
});

export function compressedAxis() {
  // Without the scroll bar, which comes and goes with the threads.
  return (compression ??= compress(shownThreads(), scroller.offsetWidth - 20));
}

/** Zooming and panning work on positions, which only on the true axis are times. */
export function currentAxis() {
  return state.isTrueTime ? TRUE_AXIS : compressedAxis();
}

export function currentScale() {
  const axis = currentAxis();
  const [start, end] = [state.view.start, state.view.end].map(axis.positionOf);
  const width = Math.max(scroller.clientWidth, 1);
  const perPixel = (end - start) / width;
  return {
    width,
    start,
    perPixel,
    /** @param {number} x */
    timeAt: (x) => axis.timeAt(start + x * perPixel),
    /** Exact, and so for comparing and not for drawing. @param {number} time */
    xOf: (time) => (axis.positionOf(time) - start) / perPixel,
    /** Kept near the canvas, which draws huge shapes badly. @param {number} time */
    columnOf: (time) => Math.floor(Math.min(Math.max((axis.positionOf(time) - start) / perPixel, -4), width + 4)),
  };
}

/** @typedef {ReturnType<typeof currentScale>} Scale */

/** The time at the left edge of each column. @param {Scale} scale */
export function columnTimes({ width, timeAt }) {
  return Float64Array.from({ length: width + OVERHANG + 1 }, (_, x) => timeAt(x));
}
