// The view that the page opens on.
import { fitRows } from './cuts.js';
import { involvedThreads } from './highlights.js';
import { culpritOf, focusThread, markedClues, model } from './model.js';
import { END_MARGIN, scrollTo, selectionOfFrame, showRange } from './navigation.js';
import { compressedAxis, scroller } from './scale.js';
import { state, update } from './state.js';
import { tracks } from './tracks.js';

/** A title, a band of flags, and a row between two cuts. */
const LEAST_TRACK_HEIGHT = 86;

/** Threads stay pinned and folded, as far as that does not hide the crash. */
export function showOpening() {
  const [involved, { pinned }] = [involvedThreads(), state];
  const folded = new Set([...state.folded].filter((thread) => thread !== focusThread && !involved.includes(thread)));
  update({ isTrueTime: false, onlyPinned: state.onlyPinned && pinned.some((thread) => thread === focusThread), folded, cuts: new Map() });
  const { opening, highlights } = compressedAxis();
  showRange(0, -opening / (1 - END_MARGIN));
  scroller.scrollTop = 0;
  const wanted = new Set([...involved.slice(0, 1), ...pinned, ...involved].filter((thread) => tracks.has(thread) && !folded.has(thread)));
  const group = [...wanted].slice(0, Math.max(1, Math.floor(scroller.clientHeight / LEAST_TRACK_HEIGHT)));
  // One thread alone keeps all its rows and is scrolled, unless that would hide its evidence or its recursion's start.
  const isShared = group.length > 1 || model.isStackOverflow || markedClues.length > 0;
  if (isShared) fitRows(group, highlights);
  if (highlights.length > 0 && (!isShared || pinned.length > 0)) scrollTo(highlights[0]);
  update({ selected: focusThread && selectionOfFrame(focusThread, culpritOf(focusThread)) });
}
