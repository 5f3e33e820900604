// How doubt, gaps and thread states are drawn. The chart and its legend share it.
import { threads } from './model.js';
import { palette } from './palette.js';

/** @import { Look } from './model.js' */
/** @typedef {{x: number, y: number, width: number, height: number}} Box */
/** @typedef {(context: CanvasRenderingContext2D, box: Box) => void} Painter */

/** Fades a call out towards one of its edges.
 * @param {CanvasRenderingContext2D} context @param {Box} box @param {number} edge @param {1 | -1} inwards */
function paintFade(context, { y, width, height }, edge, inwards) {
  const length = inwards * Math.min(90, width * 0.8);
  const fade = context.createLinearGradient(edge, 0, edge + length, 0);
  fade.addColorStop(0, palette.paper);
  fade.addColorStop(1, palette.paper.replace(')', ', 0)'));
  context.fillStyle = fade;
  context.fillRect(edge, y, length, height);
}

/** The part of a call in which it may have been over. @type {Painter} */
export function paintUnsure(context, { x, y, width, height }) {
  context.fillStyle = palette.veil;
  context.fillRect(x, y, width, height);
}

/** Each paints over a call's colour. @type {Record<Look, {label: string, paint: Painter}>} */
export const LOOKS = {
  open: {
    label: 'open at the end',
    paint(context, { x, y, width, height }) {
      const tip = Math.min(6, width);
      context.fillStyle = palette.faint;
      context.fillRect(x, y + height - 2, width, 2);
      context.beginPath();
      context.moveTo(x + width - tip, y + 2);
      context.lineTo(x + width, y + height / 2 - 1);
      context.lineTo(x + width - tip, y + height - 4);
      context.fill();
    },
  },
  inferred: {
    label: 'start inferred',
    paint: (context, box) => paintFade(context, box, box.x, 1),
  },
  outlasts: {
    label: 'ran on, unrecorded',
    paint: (context, box) => paintFade(context, box, box.x + box.width, -1),
  },
  unwound: {
    label: 'unwound',
    paint(context, { x, y, width, height }) {
      context.fillStyle = palette.unwoundHatching;
      context.fillRect(x, y, width, height);
      context.fillStyle = palette.alarm;
      context.fillRect(x + width - 2, y, 2, height);
    },
  },
  uncertain: {
    label: 'uncertain',
    paint(context, { x, y, width, height }) {
      context.strokeStyle = palette.ink;
      context.setLineDash([2, 2]);
      context.strokeRect(x + 0.5, y + 0.5, width - 1, height - 1);
      context.setLineDash([]);
    },
  },
};

/** @param {'gaps' | 'states'} band */
function labelsIn(band) {
  return [...new Set(threads.flatMap((thread) => thread[band].map((span) => span.label)))];
}

export const gapLabels = labelsIn('gaps');
export const stateLabels = labelsIn('states');

/** @param {string} label */
export function gapFill(label) {
  return palette.gapHatchings[gapLabels.indexOf(label) % palette.gapHatchings.length];
}

/** @param {string} label */
export function stateFill(label) {
  return palette.states.get(label) ?? palette.rule;
}

/** Pales the calls under it, since this time is mostly not theirs. @type {Painter} */
export function paintDelivery(context, { x, y, width, height }) {
  for (const fill of [palette.veil, palette.deliveryHatching]) {
    context.fillStyle = fill;
    context.fillRect(x, y, width, height);
  }
}

/** A stretch of the axis in which much time takes little room. @type {Painter} */
export function paintSqueeze(context, { x, y, width, height }) {
  context.fillStyle = palette.squeezed;
  context.fillRect(x, y, width, height);
  context.strokeStyle = palette.faint;
  context.beginPath();
  for (let step = 0; step * 3 <= width; step++) context.lineTo(x + step * 3, y + height - (step % 2 ? 5 : 1));
  context.stroke();
}
