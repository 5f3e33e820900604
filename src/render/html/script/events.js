// The "last events" table: every thread's calls and returns in one time order, read back from the end.
import { badges, byId, element, placeLabel, withCode } from './dom.js';
import { formatCallDuration, formatCounted, formatDuration, formatTime, shortThreadTitle, threadTitle } from './format.js';
import { crashedThread, culpritOf, focusThread, functionOf, kindOf, markedClues, model, switchedOff, threads, valuesOf } from './model.js';
import { goTo, goToClue, goToMark } from './navigation.js';
import { firstEventOf, interleavedEvents, isOfCrash, timeAfterEvents } from './order.js';
import { threadDot } from './palette.js';
import { shownThreads, state, watch } from './state.js';
import { markRows, pickableRow } from './tables.js';

/** @import { Clue, Gap, Mark, PlacedClue, Thread } from './model.js' */
/** @import { CallEvent, OtherEvent, TraceEvent } from './order.js' */
/** @import { Selection } from './state.js' */

const EVENTS_PER_PAGE = 100;
/** How many calls the table goes on for after the place that it has to show. */
const LATER_CALLS = 25;
/** A recursion may return for thousands of rows between two calls. */
const MOST_PAGES_AT_ONCE = 20;
const ARROWS = { enters: '→', leaves: '←', runs: '↔' };
const DEEPEST_INDENT = 10;

const [eventList, eventRows] = [byId('event-list'), byId('event-rows')];

/** @type {WeakMap<Element, number>} */
const rowTimes = new WeakMap();

/** @param {TraceEvent} event @param {HTMLElement} name @param {string} duration @param {() => void} onPick
 * @param {(selection: Selection) => boolean} shows */
function eventRow({ time, thread }, name, duration, onPick, shows) {
  const who = element('td', 'capped', threadDot(thread), shortThreadTitle(thread));
  return pickableRow([element('td', 'number faint', formatTime(time)), who, name, element('td', 'number', duration)], onPick, shows);
}

/** @param {OtherEvent & {mark: Mark}} event */
function markRow(event) {
  const { thread, mark } = event;
  const name = Object.assign(element('td', 'name', element('span', 'faint', '◆ '), mark.text), { title: mark.text });
  return eventRow(event, name, '', () => goToMark(thread, mark), (selection) => selection.mark === mark);
}

/** @param {OtherEvent & {gap: Gap}} event */
function gapRow(event) {
  const { thread, gap } = event;
  const name = element('td', 'name note', `⋯ ${gap.label} ${gap.isOff ? 'after' : 'before'} this`);
  const row = eventRow(event, name, formatDuration(gap.end - gap.start), () => goTo({ thread }, event.time), () => false);
  if (gap.isOff) row.cells[1].replaceChildren('all');
  return row;
}

/** The same flag as on the chart. @param {Clue} clue */
function clueFlag({ cells: [role], finding }) {
  return element('span', `flag ${finding.weight}`, role);
}

/** @param {OtherEvent & {clue: PlacedClue}} event */
function evidenceRow(event) {
  const { clue } = event;
  const [, , , functions, location] = clue.cells;
  const name = Object.assign(element('td', 'name', clueFlag(clue), ' ', ...withCode(functions.split(' ‹ ')[0]), ' ', element('span', 'faint', placeLabel(location))), { colSpan: 2 });
  const row = eventRow(event, name, '', () => goToClue(clue), (selection) => selection.clue === clue);
  row.deleteCell(3);
  row.classList.add('evidence');
  return row;
}

/** @param {CallEvent} event */
function callRow(event) {
  const { thread, call, step } = event;
  const name = element('td', 'name', element('span', 'faint', `${ARROWS[step]} `), functionOf(event).shortName + valuesOf(event), ...badges(kindOf(event).remarks));
  name.title = `${threadTitle(thread)} ${step} ${functionOf(event).name}`;
  // There is room only for the depths around that of the thread's last call.
  const { depths, count } = thread.calls;
  const indent = depths[call] - Math.max(0, depths[count - 1] - DEEPEST_INDENT / 2);
  name.style.textIndent = `${Math.min(Math.max(indent, 0), DEEPEST_INDENT)}ch`;
  return eventRow(event, name, formatCallDuration(event), () => goTo({ thread, call }), (selection) => selection.thread === thread && selection.call === call);
}

/** @param {TraceEvent} event */
function rowOf(event) {
  if ('mark' in event) return markRow(event);
  if ('clue' in event) return evidenceRow(event);
  return 'gap' in event ? gapRow(event) : callRow(event);
}

/** The table holds a stretch of the events of `listed`. It ends at `until`, and `earlier` has those before it.
 * `until` is undefined while the rows are out of date.
 * @type {{listed: Thread[], until: number | undefined, earlier: ReturnType<typeof interleavedEvents>}} */
const stretch = { listed: [], until: undefined, earlier: interleavedEvents([], 0) };

/** The time of a row, and how far below the top of the list it lies. Undefined stands for the end.
 * @type {{time: number, offset: number} | undefined} */
let readersPlace;

function addEarlierEvents() {
  const fromBottom = eventList.scrollHeight - eventList.scrollTop;
  for (let count = 0; count < EVENTS_PER_PAGE; count++) {
    const event = stretch.earlier.next().value;
    byId('earlier-events').hidden = !event;
    if (!event) break;
    const row = rowOf(event);
    rowTimes.set(row, event.time);
    eventRows.prepend(row);
  }
  markRows(eventRows, -1);
  eventList.scrollTop = eventList.scrollHeight - fromBottom;
}

/** @param {number} until */
function listUntil(until) {
  Object.assign(stretch, { until, earlier: interleavedEvents(stretch.listed, until) });
  byId('later-events').hidden = until === Infinity;
  byId('end-row').hidden = until < Infinity;
  eventRows.replaceChildren();
  addEarlierEvents();
}

/** @param {Element} row */
function offsetInList(row) {
  return row.getBoundingClientRect().top - eventList.getBoundingClientRect().top;
}

function notePlace() {
  if (byId('events-panel').hidden || stretch.until === undefined) return;
  const isAtEnd = stretch.until === Infinity && eventList.scrollTop + eventList.clientHeight > eventList.scrollHeight - 2;
  const row = isAtEnd ? undefined : [...eventRows.children].find((each) => offsetInList(each) >= 0);
  readersPlace = row && { time: rowTimes.get(row) ?? 0, offset: offsetInList(row) };
}

/** @param {number} time */
function reachesBackTo(time) {
  return byId('earlier-events').hidden || (rowTimes.get(eventRows.children[0]) ?? 0) <= time;
}

/** Lists the events around the reader's place, and scrolls there. */
export function showEvents() {
  if (byId('events-panel').hidden) return;
  if (!readersPlace) {
    if (stretch.until !== Infinity) listUntil(Infinity);
    eventList.scrollTop = eventList.scrollHeight;
    return;
  }
  const { time, offset } = readersPlace;
  if (stretch.until === undefined || time > stretch.until || !reachesBackTo(time)) listUntil(timeAfterEvents(stretch.listed, time, LATER_CALLS));
  for (let pages = 1; pages < MOST_PAGES_AT_ONCE && !reachesBackTo(time); pages++) addEarlierEvents();
  const row = [...eventRows.children].find((each) => (rowTimes.get(each) ?? 0) >= time);
  eventList.scrollTop = row ? eventList.scrollTop + offsetInList(row) - offset : eventList.scrollHeight;
}

function showLaterEvents() {
  notePlace();
  listUntil(timeAfterEvents(stretch.listed, stretch.until ?? 0, 2 * LATER_CALLS));
  showEvents();
}

/** When the selection happened: 0 for the end, and undefined if the table has no row for it. @param {Selection} selection */
function selectedTime({ thread, call, frame, mark, clue }) {
  // The blamed frame stands for the end, however long ago its call was entered.
  if (frame && frame === culpritOf(focusThread)) return 0;
  if (!stretch.listed.includes(thread)) return undefined;
  return markedClues.find((each) => each === clue)?.time ?? mark?.time ?? (call === undefined ? undefined : firstEventOf({ thread, call }));
}

function followSelectedEvent() {
  const current = markRows(eventRows, -1);
  const time = state.selected && selectedTime(state.selected);
  const wasPickedHere = eventRows.contains(document.activeElement) && document.activeElement?.ariaCurrent;
  if (time === undefined || wasPickedHere) return;
  if (time < 0 && current && !byId('events-panel').hidden) return current.scrollIntoView({ block: 'nearest' });
  readersPlace = time < 0 ? { time, offset: byId('panels').clientHeight / 3 } : undefined;
  showEvents();
}

/** Such as `Not listed: worker-1 (folded).` @param {Thread[]} listed */
function describeOmissions(listed) {
  const [shown, kept] = [new Set(shownThreads()), new Set(listed)];
  const reasonFor = (/** @type {Thread} */ thread) => (thread.hasOwnClock ? 'own clock' : shown.has(thread) ? 'folded' : 'hidden');
  const omitted = threads.filter((thread) => !kept.has(thread) && thread.callCount + thread.marks.length > 0);
  const names = omitted.slice(0, 2).map((thread) => `${shortThreadTitle(thread)} (${reasonFor(thread)})`);
  const rest = omitted.length > names.length ? ` and ${formatCounted(omitted.length - names.length, 'more thread')}` : '';
  const [first, ...others] = switchedOff.map((id) => model.functions[id].shortName);
  const functions = `calls of ${first}${others.length > 0 ? ` and ${formatCounted(others.length, 'more function')}` : ''} while switched off`;
  const parts = [omitted.length > 0 && names.join(', ') + rest, first && functions].filter(Boolean);
  const isEmpty = omitted.length === 0 && interleavedEvents(listed, Infinity).next().done;
  const notes = [isEmpty && 'No event lies in the window, which --last widens.', parts.length > 0 && `Not listed: ${parts.join('; ')}.`];
  byId('events-note').textContent = notes.filter(Boolean).join(' ');
}

function listEvents() {
  const listed = shownThreads().filter((thread) => !state.folded.has(thread) && !thread.hasOwnClock);
  notePlace();
  describeOmissions(listed);
  if (listed.length !== stretch.listed.length || listed.some((thread) => !stretch.listed.includes(thread))) Object.assign(stretch, { listed, until: undefined });
  showEvents();
}

/** The last row, which says where the process crashed. */
function describeEnd() {
  const culprit = culpritOf(crashedThread);
  const flags = markedClues.filter(isOfCrash).flatMap((clue) => [' ', clueFlag(clue)]);
  if (crashedThread) byId('end-thread').append(threadDot(crashedThread), shortThreadTitle(crashedThread));
  byId('end-event').append(element('span', model.hasSignal ? 'alarm' : '', model.endLabel), ...flags);
  if (culprit) byId('end-event').append(` in ${culprit.shortName} `, placeLabel(culprit.location));
}

export function setUpEvents() {
  describeEnd();
  byId('earlier-events').addEventListener('click', addEarlierEvents);
  byId('later-events').addEventListener('click', showLaterEvents);
  watch(['folded', 'pinned', 'onlyPinned'], listEvents);
  // A hidden list forgets how far it was scrolled. This runs before the panels hear of the new tab.
  watch(['tab'], notePlace);
  watch(['selected'], followSelectedEvent);
}
