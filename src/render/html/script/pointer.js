// The mouse on the chart and its axis.
import { clueAt } from './clues.js';
import { uncut } from './cuts.js';
import { badges, byId, element, onDrag, withCode } from './dom.js';
import { formatAge, formatCallDuration, formatDuration } from './format.js';
import { functionOf, isUnsureAt, kindOf, model, valuesOf } from './model.js';
import { fitChoice, goToClue, panBy, showRange, viewLength, zoomBy } from './navigation.js';
import { measure } from './ruler.js';
import { currentScale, scroller } from './scale.js';
import { selectedCall, state, update, watch } from './state.js';
import { toggleFold, whatIsAt } from './tracks.js';

/** Where the pointer is over the chart, if it is. @type {number | undefined} */
let pointerColumn;

/** What the keys zoom about: the pointer, or else the selected call, the end or the middle. */
export function zoomAnchor() {
  if (pointerColumn !== undefined) return currentScale().timeAt(pointerColumn);
  const [selected, { view }] = [selectedCall(), state];
  const candidates = [selected?.thread.calls.ends[selected.call] ?? 0, 0];
  return candidates.find((time) => time >= view.start && time <= view.end) ?? (view.start + view.end) / 2;
}

/** @param {PointerEvent} event */
function timeUnder(event) {
  return Math.max(model.start, Math.min(0, currentScale().timeAt(event.pageX)));
}

/** The start is kept as a time, so that it stays put if the view moves meanwhile. @param {PointerEvent} press */
function startMeasuring(press) {
  const [from, y] = [timeUnder(press), press.clientY - byId('chart').getBoundingClientRect().top];
  return (/** @type {PointerEvent} */ move) => update({ measured: measure(Math.min(from, timeUnder(move)), Math.max(from, timeUnder(move)), y) });
}

/** @param {PointerEvent} press */
function startPanning(press) {
  const [{ start, perPixel }, { scrollTop }] = [currentScale(), scroller];
  return (/** @type {PointerEvent} */ move) => {
    showRange(start + press.pageX * perPixel - move.pageX * currentScale().perPixel, viewLength());
    scroller.scrollTop = scrollTop + press.clientY - move.clientY;
  };
}

/** A click within the measurement keeps it, since it may be the first of a double click. @param {PointerEvent} press */
function dropMeasurement(press) {
  const [{ measured }, time] = [state, timeUnder(press)];
  if (measured && (time < measured.start || time > measured.end)) update({ measured: undefined });
}

/** @param {MouseEvent} event */
function underPointer({ offsetX, offsetY }) {
  const found = whatIsAt(offsetX, offsetY);
  return { ...found, clue: found.thread && found.isLabel ? clueAt(found.thread, offsetX) : undefined };
}

/** @param {PointerEvent} press */
function pick(press) {
  const { thread, isTitle, cut, call, mark, clue } = underPointer(press);
  // The keys that act on a thread must mean the one that was clicked last.
  if (thread && (isTitle || cut) && state.selected?.thread !== thread) update({ selected: { thread } });
  if (thread && isTitle) return toggleFold(thread);
  if (thread && cut) return uncut(thread, cut.start);
  if (clue) return goToClue(clue);
  dropMeasurement(press);
  update({ selected: thread && { thread, call, mark } });
}

/** @param {WheelEvent} event */
function turnWheel(event) {
  event.preventDefault();
  const { timeAt, perPixel } = currentScale();
  const [across, down] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode === event.DOM_DELTA_PIXEL ? 1 : 30));
  // Some systems turn a shifted wheel sideways.
  if (event.shiftKey) scroller.scrollTop += down + across;
  else if (Math.abs(across) > Math.abs(down)) panBy(across * perPixel);
  else zoomBy(2 ** (down / 250), timeAt(event.pageX));
}

/** @param {ReturnType<typeof underPointer>} found @param {number} time */
function tooltipFor({ thread, isTitle, isLabel, cut, call, mark, clue, span, text }, time) {
  if (text ?? mark) return [text ?? mark?.text ?? ''];
  if (clue) return withCode(clue.finding.heading);
  if (cut) return ['Click to show these rows.'];
  if (isLabel && thread?.delivery && time >= thread.delivery.start) {
    return [`signal delivery for up to ${formatDuration(-thread.delivery.start)}: the thread stopped somewhere in this time, and the kernel took the rest.`];
  }
  if (thread && isTitle) return [[thread.status, thread.coverage].filter(Boolean).join('; ')];
  if (!thread || call === undefined) return span ? [`${span.label} for ${formatDuration(span.end - span.start)}`] : [];
  const ref = { thread, call };
  const doubt = isUnsureAt(ref, time) ? [`may have returned from ${formatAge(thread.unsureFrom[call] ?? 0)} on`] : [];
  return [element('code', '', functionOf(ref).shortName + valuesOf(ref)), ' ', element('strong', '', formatCallDuration(ref)), ...badges([...kindOf(ref).remarks, ...doubt])];
}

/** @param {PointerEvent} event */
function hover(event) {
  const [tooltip, found] = [byId('tooltip'), underPointer(event)];
  pointerColumn = event.offsetX;
  byId('chart').style.cursor = found.isTitle || found.call !== undefined || found.cut || found.clue || found.mark ? 'pointer' : 'grab';
  tooltip.replaceChildren(...tooltipFor(found, timeUnder(event)));
  tooltip.hidden = event.buttons !== 0 || !tooltip.hasChildNodes();
  const isOnLeft = event.clientX < innerWidth / 2;
  tooltip.style.left = isOnLeft ? `${event.clientX + 12}px` : '';
  tooltip.style.right = isOnLeft ? '' : `${innerWidth - event.clientX + 12}px`;
  tooltip.style.top = `${event.clientY + 14}px`;
}

function hideTooltip() {
  byId('tooltip').hidden = true;
}

export function setUpPointer() {
  const [chart, axis] = [byId('chart'), byId('axis')];
  onDrag(chart, (press) => (press.shiftKey ? startMeasuring(press) : startPanning(press)), pick);
  onDrag(axis, startMeasuring, dropMeasurement);
  axis.addEventListener('dblclick', fitChoice);
  for (const target of [chart, axis]) target.addEventListener('wheel', turnWheel, { passive: false });
  chart.addEventListener('dblclick', (event) => underPointer(event).isTitle || fitChoice());
  chart.addEventListener('pointermove', hover);
  chart.addEventListener('pointerleave', () => {
    pointerColumn = undefined;
    hideTooltip();
  });
  scroller.addEventListener('scroll', hideTooltip);
  watch(['view'], hideTooltip);
}
