// Explains the looks, gaps and states that occur in this timeline.
import { byId, clearedContext, element } from './dom.js';
import { LOOKS, gapFill, gapLabels, paintDelivery, paintSqueeze, paintUnsure, stateFill, stateLabels } from './looks.js';
import { paintMark } from './marks.js';
import { model, threads } from './model.js';
import { palette } from './palette.js';
import { state, watch } from './state.js';

/** @import { Painter } from './looks.js' */

/** @param {string} label @param {string | CanvasPattern} fill @param {Painter} [paint] */
function legendItem(label, fill, paint) {
  const box = { x: 0, y: 0, width: 30, height: 13 };
  const swatch = element('canvas', '');
  const context = clearedContext(swatch, box.width, box.height);
  context.fillStyle = fill;
  context.fillRect(0, 0, box.width, box.height);
  paint?.(context, box);
  return element('li', '', swatch, label);
}

/** @type {Painter} */
function paintBorder(context, { width, height }) {
  context.strokeStyle = palette.rule;
  context.strokeRect(0.5, 0.5, width - 1, height - 1);
}

function showLegend() {
  const used = new Set(model.kinds.flatMap((kind) => kind.looks).map((look) => LOOKS[look]));
  byId('legend').replaceChildren(
    legendItem('call', palette.calls[0]),
    ...Object.values(LOOKS).filter((look) => used.has(look)).map(({ label, paint }) => legendItem(label, palette.calls[0], paint)),
    ...(threads.some((thread) => Object.keys(thread.unsureFrom).length > 0) ? [legendItem('may have returned', palette.calls[0], paintUnsure)] : []),
    legendItem('no traced call', palette.paper, paintBorder),
    ...(threads.some((thread) => thread.moments.length > 0) ? [legendItem('mark', palette.paper, (context) => paintMark(context, 15, 6.5))] : []),
    ...(state.isTrueTime ? [] : [legendItem('compressed time', palette.paper, paintSqueeze)]),
    ...(threads.some((thread) => thread.delivery) ? [legendItem('signal delivery', palette.calls[0], paintDelivery)] : []),
    ...gapLabels.map((label) => legendItem(label, gapFill(label), paintBorder)),
    ...stateLabels.map((label) => legendItem(label, stateFill(label))),
    element('li', '', '≥ at least, ≤ at most, ~ an estimate'),
  );
}

export function setUpLegend() {
  showLegend();
  watch(['isDark', 'isTrueTime'], showLegend);
}
