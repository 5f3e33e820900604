// The strip that shows the whole window: how many calls start when, and where history is missing.
import { firstWhere } from './calls.js';
import { byId, canvasById, clearedContext, onDrag } from './dom.js';
import { gapFill, gapLabels } from './looks.js';
import { threads, windowLength } from './model.js';
import { showTimes } from './navigation.js';
import { palette } from './palette.js';
import { state, watch } from './state.js';
import { spanAt } from './tracks.js';

const recordedThreads = threads.filter((thread) => thread.callCount > 0 || thread.gaps.length > 0);

/** The last pixel is the end. @param {number} x */
function overviewTimeAt(x) {
  return Math.min(x / (byId('overview').clientWidth - 1) - 1, 0) * windowLength;
}

/** @param {number} time */
function callsStartedBefore(time) {
  return recordedThreads.reduce((sum, { calls }) => sum + firstWhere(0, calls.count, (call) => calls.starts[call] >= time), 0);
}

function drawOverview() {
  const canvas = canvasById('activity');
  const { clientWidth: width, clientHeight: height } = canvas;
  const context = clearedContext(canvas, width, height);
  const edges = Array.from({ length: Math.ceil(width / 2) + 1 }, (_, column) => (2 * column / width - 1) * windowLength);
  const totals = edges.map(callsStartedBefore);
  const counts = totals.slice(1).map((total, column) => total - totals[column]);
  const most = Math.max(1, ...counts);
  counts.forEach((count, column) => {
    // A hatching is as high as the share of the threads that have such a gap.
    const gaps = recordedThreads.map((thread) => spanAt(thread.gaps, edges[column])?.label);
    let y = 0;
    for (const label of gapLabels) {
      const share = (height * gaps.filter((each) => each === label).length) / gaps.length;
      context.fillStyle = gapFill(label);
      context.fillRect(2 * column, y, 2, share);
      y += share;
    }
    const bar = Math.ceil(Math.sqrt(count / most) * (height - 4));
    context.fillStyle = palette.activity;
    context.fillRect(2 * column, height - bar, 2, bar);
  });
}

function placeViewport() {
  const { style } = byId('viewport');
  const end = Math.min(state.view.end, 0);
  style.right = `min(${(-100 * end) / windowLength}%, 100% - 9px)`;
  style.width = `${(100 * (end - state.view.start)) / windowLength}%`;
}

/** A box that covers nearly all has nowhere to go, and would leave no place to pick a range. @param {PointerEvent} press */
function isOnBox({ target }) {
  return target === byId('viewport') && byId('viewport').offsetWidth < 0.9 * byId('overview').clientWidth;
}

/** @param {PointerEvent} press */
function startMovingBox(press) {
  const [start, end] = [state.view.start, Math.min(state.view.end, 0)];
  return (/** @type {PointerEvent} */ move) => {
    const shift = Math.min(Math.max(overviewTimeAt(move.pageX) - overviewTimeAt(press.pageX), -windowLength - start), -end);
    const distance = overviewTimeAt(move.pageX) === 0 ? -end : shift;
    showTimes({ start: start + distance, end: end + distance });
  };
}

/** @param {PointerEvent} press */
function startPickingRange(press) {
  return (/** @type {PointerEvent} */ move) => {
    const [from, to] = [press, move].map((event) => overviewTimeAt(event.pageX));
    showTimes({ start: Math.min(from, to), end: Math.max(from, to) });
  };
}

/** The share of the window that a click shows at most. */
const CLICKED_SHARE = 0.1;

/** The view's length is taken in true time, since that on the compressed axis may cover the whole window elsewhere.
 * @param {PointerEvent} press */
function goToClick(press) {
  const length = Math.min(Math.min(state.view.end, 0) - state.view.start, CLICKED_SHARE * windowLength);
  const start = Math.min(Math.max(overviewTimeAt(press.pageX) - length / 2, -windowLength), -length);
  showTimes({ start, end: start + length });
}

export function setUpOverview() {
  new ResizeObserver(drawOverview).observe(byId('overview'));
  watch(['isDark'], drawOverview);
  watch(['view'], placeViewport);
  onDrag(byId('overview'), (press) => (isOnBox(press) ? startMovingBox(press) : startPickingRange(press)), goToClick);
}
