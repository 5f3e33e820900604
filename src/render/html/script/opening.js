// The view that the page opens on.
import { fitRows } from './cuts.js';
import { involvedThreads } from './highlights.js';
import { culpritOf, focusThread, markedClues, model } from './model.js';
import { END_MARGIN, scrollTo, selectionOfFrame, showRange } from './navigation.js';
import { compressedAxis, scroller } from './scale.js';
import { update } from './state.js';

/** A title, a band of flags, and a row between two cuts. */
const LEAST_TRACK_HEIGHT = 86;

export function showOpening() {
  update({ isTrueTime: false, pinned: [], onlyPinned: false, folded: new Set(), cuts: new Map() });
  const { opening, highlights } = compressedAxis();
  showRange(0, -opening / (1 - END_MARGIN));
  scroller.scrollTop = 0;
  const involved = involvedThreads().slice(0, Math.max(1, Math.floor(scroller.clientHeight / LEAST_TRACK_HEIGHT)));
  // One thread alone keeps all its rows and is scrolled, unless that would hide its evidence or its recursion's start.
  if (involved.length > 1 || model.isStackOverflow || markedClues.length > 0) fitRows(involved, highlights);
  else if (highlights.length > 0) scrollTo(highlights[0]);
  update({ selected: focusThread && selectionOfFrame(focusThread, culpritOf(focusThread)) });
}
