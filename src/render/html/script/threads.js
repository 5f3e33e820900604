// The list of threads: finds one by name or id, and pins, hides and folds them on the chart.
import { fitRows } from './cuts.js';
import { byId, element } from './dom.js';
import { threadTitle } from './format.js';
import { threads } from './model.js';
import { goToThread, showTimes } from './navigation.js';
import { threadDot } from './palette.js';
import { scroller } from './scale.js';
import { shownThreads, state, update, watch } from './state.js';
import { followSelection, markRows, pickableRow } from './tables.js';

/** @import { Thread } from './model.js' */

export const threadFilter = /** @type {HTMLInputElement} */ (byId('thread-filter'));

/** Shares the chart among the pinned threads, around the calls that each was in at the right of the view.
 * @param {Partial<Pick<typeof state, 'pinned' | 'onlyPinned'>>} changes */
function rearrange(changes) {
  const { pinned, onlyPinned } = { ...state, ...changes };
  update({ pinned, onlyPinned: onlyPinned && pinned.length > 0 });
  // Hidden threads take no room on the compressed axis, so the same times now have other places.
  // Threads that are compared alone must each have something in view, however long ago they fell silent.
  const lastStarts = onlyPinned ? pinned.flatMap(({ calls }) => (calls.count > 0 ? [calls.starts[calls.count - 1] - 1] : [])) : [];
  showTimes({ start: Math.min(state.view.start, ...lastStarts), end: state.view.end });
  const calls = pinned.flatMap((thread) => {
    const call = thread.calls.lastRunning(state.view.end, state.view.start);
    return call === undefined ? [] : [{ thread, call }];
  });
  fitRows(pinned.length > 1 ? pinned : [], calls);
  scroller.scrollTop = 0;
}

/** @param {Thread} thread */
export function togglePin(thread) {
  const others = state.pinned.filter((each) => each !== thread);
  rearrange({ pinned: others.length < state.pinned.length ? others : [...others, thread] });
}

export function toggleOnlyPinned() {
  rearrange({ onlyPinned: !state.onlyPinned });
}

/** Folds every thread that is not pinned, or unfolds all if that is done already. */
export function toggleAllFolds() {
  const unpinned = threads.filter((thread) => !state.pinned.includes(thread));
  update({ folded: new Set(unpinned.every((thread) => state.folded.has(thread)) ? [] : unpinned) });
}

/** An exact name or id comes first, so that `worker-1` is not hidden among `worker-10` and its like. */
function foundThreads() {
  const wanted = threadFilter.value.trim().toLowerCase();
  const isExact = (/** @type {Thread} */ { name, tid }) => Number(name.toLowerCase() === wanted || String(tid) === wanted);
  return threads.filter((thread) => threadTitle(thread).toLowerCase().includes(wanted)).sort((a, b) => isExact(b) - isExact(a));
}

/** @param {Thread} thread */
function threadRow(thread) {
  const pin = Object.assign(element('button', 'pin', 'Pin'), { tabIndex: -1, ariaLabel: `Pin ${threadTitle(thread)}` });
  pin.dataset.thread = String(thread.index);
  pin.addEventListener('click', (event) => {
    event.stopPropagation();
    togglePin(thread);
  });
  const status = [thread.hasCrashed && 'crashed', thread.status, thread.coverage].filter(Boolean).join('; ');
  const cells = [element('td', '', pin), element('td', '', threadDot(thread), threadTitle(thread)), Object.assign(element('td', 'name faint', status), { title: status })];
  const row = pickableRow(cells, () => goToThread(thread), (selection) => selection.thread === thread);
  // The row with the focus is the one that the reader means, whichever thread is selected.
  row.addEventListener('keydown', (event) => {
    if (event.key.toLowerCase() !== 'p' || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    togglePin(thread);
  });
  return row;
}

function showArrangement() {
  for (const pin of byId('thread-rows').querySelectorAll('button')) pin.ariaPressed = String(state.pinned.includes(threads[Number(pin.dataset.thread)]));
  byId('only-pinned').ariaPressed = String(state.onlyPinned);
  byId('only-pinned').toggleAttribute('disabled', state.pinned.length === 0);
  byId('fold-all').textContent = state.folded.size > 0 && shownThreads().every((thread) => state.folded.has(thread) || state.pinned.includes(thread)) ? 'Unfold all' : 'Fold all';
}

export function listThreads() {
  byId('thread-rows').replaceChildren(...foundThreads().map(threadRow));
  markRows(byId('thread-rows'));
  showArrangement();
}

export function setUpThreads() {
  threadFilter.addEventListener('input', listThreads);
  threadFilter.addEventListener('keydown', (event) => {
    const [thread] = event.key === 'Enter' ? foundThreads() : [];
    if (!thread) return;
    goToThread(thread);
    scroller.focus();
  });
  byId('only-pinned').addEventListener('click', toggleOnlyPinned);
  byId('fold-all').addEventListener('click', toggleAllFolds);
  watch(['pinned', 'onlyPinned', 'folded'], showArrangement);
  followSelection(byId('thread-rows'));
}
