// What the reader has chosen to see, and who is told when that changes.
import { threads, windowLength } from './model.js';

/** @import { CallRef, Clue, Frame, Mark, Span, Thread } from './model.js' */

/**
 * A thread, and at most one thing in it. A frame or a clue comes with its call, if the chart has that.
 * @typedef {{thread: Thread, call?: number, frame?: Frame, mark?: Mark, clue?: Clue}} Selection
 * @typedef {{text: string, calls: Uint8Array[], marks: Uint8Array[]}} Search For each thread, which of these it finds.
 * @typedef {Span & {isRough: boolean}} Measurement It is rough if a pixel more or less would change it much.
 *
 * @typedef {object} State
 * @property {Span} view
 * @property {boolean} isTrueTime Whether the axis is linear. If not, it is compressed.
 * @property {Selection | undefined} selected
 * @property {Measurement | undefined} measured
 * @property {Search | undefined} search
 * @property {Set<Thread>} folded
 * @property {Thread[]} pinned They come first on the chart, in this order.
 * @property {boolean} onlyPinned
 * @property {Map<Thread, Span[]>} cuts The ranges of depths for which one thin band stands.
 * @property {string} tab
 * @property {string} detailsTab
 * @property {'count' | 'total' | 'self' | 'longest'} sortedBy The column that orders the table of functions.
 * @property {boolean} isDark
 */

/** @type {State} */
export const state = {
  view: { start: -windowLength, end: 0 },
  isTrueTime: false,
  selected: undefined,
  measured: undefined,
  search: undefined,
  folded: new Set(),
  pinned: [],
  onlyPinned: false,
  cuts: new Map(),
  tab: 'events',
  detailsTab: 'source',
  sortedBy: 'self',
  isDark: false,
};

/** @type {{keys: (keyof State)[], listener: () => void}[]} */
const watchers = [];

/** @param {(keyof State)[]} keys @param {() => void} listener */
export function watch(keys, listener) {
  watchers.push({ keys, listener });
}

/** @param {Partial<State>} changes */
export function update(changes) {
  Object.assign(state, changes);
  for (const { keys, listener } of watchers) if (keys.some((key) => key in changes)) listener();
}

/** @returns {CallRef | undefined} */
export function selectedCall() {
  const { selected } = state;
  return selected?.call === undefined ? undefined : { thread: selected.thread, call: selected.call };
}

/** The threads on the chart, from top to bottom. */
export function shownThreads() {
  const { pinned, onlyPinned } = state;
  return onlyPinned ? pinned : [...pinned, ...threads.filter((thread) => !pinned.includes(thread))];
}
