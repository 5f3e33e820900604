// The keyboard, and the buttons that do the same.
import { byId } from './dom.js';
import { model } from './model.js';
import { fitChoice, goTo, panBy, scrollTo, showWholeWindow, switchAxis, viewLength, zoomBy } from './navigation.js';
import { showOpening } from './opening.js';
import { switchTheme } from './palette.js';
import { zoomAnchor } from './pointer.js';
import { scroller } from './scale.js';
import { goToMatch, searchBox, searchFor } from './search.js';
import { selectedCall, shownThreads, state, update } from './state.js';
import { focusTable } from './tables.js';
import { threadFilter, toggleAllFolds, toggleOnlyPinned, togglePin } from './threads.js';
import { isInSight, toggleFold, tracks } from './tracks.js';

/** @import { Thread } from './model.js' */

const helpDialog = /** @type {HTMLDialogElement} */ (byId('help'));

/** Selects a thread and its last call in the view, which stays as it is. @param {Thread | undefined} thread */
function selectWithinView(thread) {
  if (!thread) return;
  const selected = { thread, call: thread.calls.lastRunning(state.view.end, state.view.start) };
  scrollTo(selected);
  update({ selected });
}

/** @param {-1 | 1} step */
function stepThread(step) {
  const shown = shownThreads();
  selectWithinView(shown[state.selected ? shown.indexOf(state.selected.thread) + step : 0]);
}

/** @param {'previousOf' | 'nextOf' | 'callerOf' | 'lastCalleeOf'} relation */
function stepCall(relation) {
  const from = selectedCall();
  if (!from) return selectWithinView(state.selected?.thread ?? shownThreads()[0]);
  const call = from.thread.calls[relation](from.call);
  if (call !== undefined) goTo({ thread: from.thread, call });
}

/** Acts on the selected thread, unless that is off the screen. @param {(thread: Thread) => void} action */
function withThreadInSight(action) {
  const track = state.selected && tracks.get(state.selected.thread);
  if (track && isInSight(track.top, track.bottom)) action(track.thread);
}

function findThread() {
  update({ tab: 'threads' });
  threadFilter.select();
}

/** @param {string} tab */
function enterTab(tab) {
  update({ tab });
  focusTable(byId(`${tab}-panel`));
}

/** From a table it only leads back to the chart, so that what was picked there stays. @param {KeyboardEvent} event */
function backOut({ target }) {
  if (!(target instanceof Element && target.closest('table'))) {
    searchFor('');
    update({ selected: undefined, measured: undefined });
  }
  scroller.focus();
}

/** @type {Record<string, ((event: KeyboardEvent) => unknown) | undefined>} */
const KEYS = {
  w: () => zoomBy(1 / 1.4, zoomAnchor()),
  s: () => zoomBy(1.4, zoomAnchor()),
  a: () => panBy(-viewLength() / 8),
  d: () => panBy(viewLength() / 8),
  r: switchAxis,
  c: showOpening,
  0: showWholeWindow,
  1: () => focusTable(byId('findings')),
  2: () => focusTable(byId('frames')),
  3: () => enterTab('events'),
  4: () => enterTab('functions'),
  5: () => enterTab('threads'),
  f: fitChoice,
  j: () => stepThread(1),
  k: () => stepThread(-1),
  x: ({ shiftKey }) => (shiftKey ? toggleAllFolds() : withThreadInSight(toggleFold)),
  g: findThread,
  p: () => withThreadInSight(togglePin),
  o: toggleOnlyPinned,
  t: switchTheme,
  arrowleft: () => stepCall('previousOf'),
  arrowright: () => stepCall('nextOf'),
  arrowup: () => stepCall('callerOf'),
  arrowdown: () => stepCall('lastCalleeOf'),
  pageup: () => scroller.scrollBy(0, -scroller.clientHeight * 0.9),
  pagedown: () => scroller.scrollBy(0, scroller.clientHeight * 0.9),
  enter: ({ shiftKey }) => goToMatch(shiftKey ? 1 : -1),
  escape: backOut,
  '/': () => searchBox.select(),
  '?': () => helpDialog.showModal(),
};

/** Fields keep their typing, controls the keys that work them, and panels those that scroll them. @param {KeyboardEvent} event */
function isForChart({ key, target, ctrlKey, metaKey, altKey, defaultPrevented }) {
  if (ctrlKey || metaKey || altKey || defaultPrevented || helpDialog.open || !(target instanceof Element)) return false;
  if (target.matches('input, select')) return key === 'Escape';
  if (key === 'Enter') return target === scroller || target === document.body;
  return !(/^(Arrow|Page)/.test(key) && target.closest('.scrolls, #summary, #about'));
}

export function setUpKeys() {
  addEventListener('keydown', (event) => {
    const action = KEYS[event.key.toLowerCase()];
    if (!action || !isForChart(event)) return;
    event.preventDefault();
    action(event);
  });
  byId('to-end').textContent = `Go to ${model.endName}`;
  byId('to-end').addEventListener('click', showOpening);
  byId('true-time').addEventListener('click', switchAxis);
  byId('to-window').addEventListener('click', showWholeWindow);
  byId('keys').addEventListener('click', () => helpDialog.showModal());
}
