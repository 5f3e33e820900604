// The theme's colours and fonts, in the forms that a canvas takes.
import { byId, element } from './dom.js';
import { state, update, watch } from './state.js';

/** @import { Thread } from './model.js' */

/** No red, which is the crash's. Neighbours differ most, as a caller and its callee often have neighbouring numbers. */
const HUES = [212, 38, 150, 272, 188, 78, 316, 232, 22, 118, 292, 170];

/** @param {string} name @param {number} [hue] */
function themeColour(name, hue = 0) {
  const probe = byId('colour-probe');
  probe.style.setProperty('--hue', String(hue));
  probe.style.color = `var(--${name})`;
  return getComputedStyle(probe).color;
}

/** The colour as one element of an image's data. @param {string} colour */
function pixelOf(colour) {
  const [red, green, blue] = Array.from(colour.matchAll(/\d+/g), ([digits]) => Number(digits));
  return new Uint32Array(Uint8Array.of(red, green, blue, 255).buffer)[0];
}

/** @param {string} colour @param {number} slant 1 or -1 @param {number} spacing */
function hatching(colour, slant, spacing) {
  const tile = Object.assign(element('canvas', ''), { width: spacing, height: spacing });
  const context = /** @type {CanvasRenderingContext2D} */ (tile.getContext('2d'));
  context.fillStyle = colour;
  for (let x = 0; x < spacing; x++) context.fillRect(x, slant > 0 ? spacing - 1 - x : x, 1, 1);
  return /** @type {CanvasPattern} */ (context.createPattern(tile, 'repeat'));
}

function readPalette() {
  const style = getComputedStyle(document.documentElement);
  const [sans, mono] = ['--sans', '--mono'].map((name) => style.getPropertyValue(name));
  const calls = HUES.map((hue) => themeColour('call', hue));
  return {
    paper: themeColour('paper'),
    shade: themeColour('shade'),
    rule: themeColour('rule'),
    grid: themeColour('grid'),
    ink: themeColour('ink'),
    faint: themeColour('faint'),
    accent: themeColour('accent'),
    accentWash: themeColour('accent-wash'),
    alarm: themeColour('alarm'),
    notice: themeColour('notice'),
    activity: themeColour('activity'),
    calls,
    threads: HUES.map((hue) => themeColour('thread', hue)),
    states: new Map(['running', 'runnable', 'sleeping'].map((label) => [label, themeColour(label)])),
    callPixels: Uint32Array.from(calls, pixelOf),
    dimmedPixel: pixelOf(themeColour('dimmed-call')),
    matchPixel: pixelOf(themeColour('match')),
    gapHatchings: [215, 35, 280, 150, 190, 330].map((hue, index) => hatching(themeColour('hatch', hue), index % 2 ? -1 : 1, 6 + (index & 6))),
    deliveryHatching: hatching(themeColour('alarm').replace(')', ', 0.4)'), 1, 7),
    veil: themeColour('paper').replace(')', ', 0.72)'),
    squeezed: themeColour('squeezed'),
    unwoundHatching: hatching(themeColour('alarm').replace(')', ', 0.55)'), -1, 5),
    textFont: `11.5px ${sans}`,
    titleFont: `600 12px ${sans}`,
    codeFont: `11px ${mono}`,
  };
}

export const palette = readPalette();

/** @param {Thread} thread */
export function threadDot(thread) {
  const dot = element('span', 'dot');
  dot.style.setProperty('--hue', String(HUES[thread.index % HUES.length]));
  return dot;
}

export function switchTheme() {
  update({ isDark: !state.isDark });
}

export function setUpTheme() {
  const preference = matchMedia('(prefers-color-scheme: dark)');
  state.isDark = preference.matches;
  preference.addEventListener('change', () => update({ isDark: preference.matches }));
  byId('theme').addEventListener('click', switchTheme);
  watch(['isDark'], () => {
    document.documentElement.style.colorScheme = state.isDark ? 'dark' : 'light';
    Object.assign(palette, readPalette());
  });
}
