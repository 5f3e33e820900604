// The "last events" table: every thread's calls and returns in one time order, read back from the end.
import { badges, byId, element } from './dom.js';
import { formatCallDuration, formatCounted, formatDuration, formatTime, shortThreadTitle, threadTitle } from './format.js';
import { crashedThread, culpritOf, focusThread, functionOf, kindOf, model, switchedOff, threads, valuesOf } from './model.js';
import { goTo, goToMark } from './navigation.js';
import { threadDot } from './palette.js';
import { shownThreads, state, watch } from './state.js';
import { followSelection, markRows, pickableRow } from './tables.js';

/** @import { CallRef, Gap, Mark, Thread } from './model.js' */
/** @import { Selection } from './state.js' */
/** @typedef {CallRef & {time: number, step: 'enters' | 'leaves' | 'runs'}} CallEvent */
/** @typedef {{thread: Thread, time: number, call?: undefined}} OtherEvent */
/** @typedef {CallEvent | OtherEvent & ({mark: Mark} | {gap: Gap})} TraceEvent */

const EVENTS_PER_PAGE = 100;
const ARROWS = { enters: '→', leaves: '←', runs: '↔' };
const DEEPEST_INDENT = 10;

/** In the ring's order, newest first. An inferred start and an open end are no events.
 * @param {Thread} thread @returns {Generator<TraceEvent, undefined>} */
function* eventsOf(thread) {
  const { calls } = thread;
  /** The calls whose end has been passed and whose start has not. @type {number[]} */
  const inside = [];
  for (let call = calls.count - 1; call >= 0; call--) {
    const ending = [];
    /** @type {number | undefined} */
    let outer = call;
    for (; outer !== undefined && outer !== inside.at(-1); outer = calls.callerOf(outer)) ending.push(outer);
    for (const each of ending.reverse()) {
      inside.push(each);
      if (!kindOf({ thread, call: each }).looks.includes('open')) yield { thread, call: each, time: calls.ends[each], step: 'leaves' };
    }
    inside.pop();
    const time = calls.starts[call];
    if (time >= model.start && !kindOf({ thread, call }).looks.includes('inferred')) yield { thread, call, time, step: 'enters' };
  }
}

/** Newest first. @param {Thread} thread @returns {Generator<TraceEvent, undefined>} */
function* markEventsOf(thread) {
  for (let index = thread.marks.length - 1; index >= 0; index--) yield { thread, time: thread.marks[index].time, mark: thread.marks[index] };
}

/** A gap is listed at its end, where a reader who goes back in time meets it. @param {Thread} thread @returns {Generator<TraceEvent, undefined>} */
function* gapEventsOf(thread) {
  for (const gap of thread.gaps.toReversed()) if (gap.lacksEvents) yield { thread, time: gap.end, gap };
}

/** A call is one event if nothing happens in any thread between its start and its end.
 * @param {Thread[]} shown @returns {Generator<TraceEvent, undefined>} */
function* interleavedEvents(shown) {
  const streams = [eventsOf, markEventsOf, gapEventsOf].flatMap((streamOf) => shown.map(streamOf));
  const heads = streams.map((stream) => stream.next().value);
  const takeNewest = () => {
    const newest = heads.reduce((best, head, index) => ((head?.time ?? -Infinity) > (heads[best]?.time ?? -Infinity) ? index : best), 0);
    const event = heads[newest];
    heads[newest] = streams[newest]?.next().value;
    return event;
  };
  for (let event = takeNewest(); event;) {
    const earlier = takeNewest();
    const isWhole = earlier?.thread === event.thread && earlier.call !== undefined && earlier.call === event.call;
    yield isWhole ? /** @type {CallEvent} */ ({ ...earlier, step: 'runs' }) : event;
    event = isWhole ? takeNewest() : earlier;
  }
}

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
  const name = element('td', 'name note', `⋯ ${gap.label} before this`);
  return eventRow(event, name, formatDuration(gap.end - gap.start), () => goTo({ thread }, gap.end), () => false);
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

/** Those that the table does not have yet. */
let earlierEvents = interleavedEvents([]);

function addEarlierEvents() {
  const panel = byId('event-list');
  const fromBottom = panel.scrollHeight - panel.scrollTop;
  for (let count = 0; count < EVENTS_PER_PAGE; count++) {
    const event = earlierEvents.next().value;
    byId('earlier-events').hidden = !event;
    if (!event) break;
    byId('event-rows').prepend('mark' in event ? markRow(event) : 'gap' in event ? gapRow(event) : callRow(event));
  }
  markRows(byId('event-rows'), -1);
  panel.scrollTop = panel.scrollHeight - fromBottom;
}

export function scrollToLastEvent() {
  byId('event-list').scrollTop = byId('event-list').scrollHeight;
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
  byId('events-note').textContent = parts.length > 0 ? `Not listed: ${parts.join('; ')}.` : '';
}

function listEvents() {
  const listed = shownThreads().filter((thread) => !state.folded.has(thread) && !thread.hasOwnClock);
  describeOmissions(listed);
  earlierEvents = interleavedEvents(listed);
  byId('event-rows').replaceChildren();
  addEarlierEvents();
  scrollToLastEvent();
}

export function setUpEvents() {
  if (crashedThread) byId('end-thread').append(threadDot(crashedThread), shortThreadTitle(crashedThread));
  byId('end-event').append(element('span', model.hasSignal ? 'alarm' : '', model.endLabel));
  byId('earlier-events').addEventListener('click', addEarlierEvents);
  watch(['folded', 'pinned', 'onlyPinned'], listEvents);
  followSelection(byId('event-rows'));
  // The blamed frame stands for the end, however long ago its call was entered.
  watch(['selected'], () => state.selected?.frame && state.selected.frame === culpritOf(focusThread) && scrollToLastEvent());
}
