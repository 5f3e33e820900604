// Keeps the view and the selection in the URL's fragment, so that a reload or a link gives the same picture.
import { DETAILS_TABS } from './details.js';
import { FUNCTION_COLUMNS } from './functions.js';
import { clues, threads } from './model.js';
import { isScrolledTo, scrollTo, showTimes } from './navigation.js';
import { showOpening } from './opening.js';
import { TABS } from './panels.js';
import { scroller } from './scale.js';
import { searchFor } from './search.js';
import { state, update, watch } from './state.js';

/** @import { Span, Thread } from './model.js' */
/** @import { Selection } from './state.js' */

/** Browsers refuse to change the address more than about twenty times a second. */
const QUIET_MS = 100;

/** Threads, frames, marks and clues go by their index. An empty value is left out. */
function fragmentOfState() {
  const { view, measured, selected } = state;
  const indexIn = (/** @type {unknown[]} */ list, /** @type {unknown} */ item) => (item ? list.indexOf(item) : undefined);
  const values = {
    view: [view.start, view.end],
    axis: state.isTrueTime ? 'true' : undefined,
    measured: measured && [measured.start, measured.end],
    rough: measured?.isRough ? 'yes' : undefined,
    search: state.search?.text,
    pinned: state.pinned.map((thread) => thread.index),
    only: state.onlyPinned ? 'pinned' : undefined,
    folded: [...state.folded].map((thread) => thread.index),
    cuts: [...state.cuts].flatMap(([thread, cuts]) => cuts.flatMap(({ start, end }) => [thread.index, start, end])),
    scroll: Math.round(scroller.scrollTop),
    away: selected && !isScrolledTo(selected) ? 'yes' : undefined,
    tab: state.tab,
    sort: state.sortedBy,
    details: state.detailsTab,
    thread: selected?.thread.index,
    call: selected?.call,
    frame: indexIn(selected?.thread.stack?.frames ?? [], selected?.frame),
    mark: indexIn(selected?.thread.marks ?? [], selected?.mark),
    clue: indexIn(clues, selected?.clue),
  };
  const pairs = Object.entries(values).map(([key, value]) => [key, Array.isArray(value) ? value.join('_') : String(value ?? '')]);
  return `#${new URLSearchParams(pairs.filter(([, text]) => text))}`;
}

/** A fragment may be cut short, or be that of another crash's page, so whatever leads nowhere is dropped. */
function showFragment() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const numbers = (/** @type {string} */ key) => (fields.get(key)?.split('_') ?? []).map(Number).filter(Number.isFinite);
  const threadsAt = (/** @type {string} */ key) => [...new Set(numbers(key))].flatMap((index) => threads[index] ?? []);
  const spanIn = (/** @type {string} */ key) => ((/** @type {number[]} */ [start, end]) => (start < end ? { start, end } : undefined))(numbers(key));
  const view = spanIn('view');
  if (!view) return showOpening();

  /** @type {Map<Thread, Span[]>} */
  const cuts = new Map();
  for (const rest = numbers('cuts').map(Math.floor); rest.length >= 3;) {
    const [index, start, end] = rest.splice(0, 3);
    if (threads[index] && start < end) cuts.set(threads[index], [...cuts.get(threads[index]) ?? [], { start, end }]);
  }
  const [[thread], [call], pinned] = [threadsAt('thread'), numbers('call'), threadsAt('pinned')];
  /** @type {Selection | undefined} */
  const selected = thread && {
    thread,
    call: call in thread.calls.starts ? call : undefined,
    frame: thread.stack?.frames[numbers('frame')[0]],
    mark: thread.marks[numbers('mark')[0]],
    clue: clues[numbers('clue')[0]],
  };
  const tab = Object.keys(TABS).find((name) => name === fields.get('tab')) ?? 'events';
  const detailsTab = DETAILS_TABS.find((name) => name === fields.get('details')) ?? 'source';
  const [sortedBy] = FUNCTION_COLUMNS.find(([key]) => key === fields.get('sort')) ?? [/** @type {const} */ ('self')];
  const measured = spanIn('measured');
  update({ sortedBy, detailsTab, isTrueTime: fields.has('axis'), pinned, onlyPinned: fields.has('only') && pinned.length > 0, folded: new Set(threadsAt('folded')), cuts, tab });
  searchFor(fields.get('search') ?? '');
  showTimes(view);
  update({ selected, measured: measured && { ...measured, isRough: fields.has('rough') } });
  scroller.scrollTop = numbers('scroll')[0] ?? 0;
  // This window may be lower than the one that the link came from.
  if (selected && !fields.has('away') && !isScrolledTo(selected)) scrollTo(selected);
}

/** Shows what the address asks for, and from then on keeps the address up to date. */
export function setUpLink() {
  showFragment();
  let [written, isResting] = [fragmentOfState(), false];
  const write = () => {
    if (isResting || fragmentOfState() === written) return;
    history.replaceState(null, '', (written = fragmentOfState()));
    isResting = true;
    setTimeout(() => {
      isResting = false;
      write();
    }, QUIET_MS);
  };
  // One action makes several changes, and the address waits for the last.
  const writeAfterAction = () => queueMicrotask(write);
  watch(['view', 'selected', 'measured', 'search', 'pinned', 'folded', 'cuts', 'tab', 'sortedBy', 'detailsTab'], writeAfterAction);
  scroller.addEventListener('scroll', write);
  addEventListener('hashchange', showFragment);
}
