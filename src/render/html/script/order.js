// Puts the events of several threads in one time order, which is read backwards from any moment.
import { firstWhere } from './calls.js';
import { crashedThread, kindOf, markedClues, model } from './model.js';

/** @import { CallRef, Gap, Mark, PlacedClue, Thread } from './model.js' */
/** @typedef {CallRef & {time: number, step: 'enters' | 'leaves' | 'runs'}} CallEvent */
/** @typedef {{thread: Thread, time: number, call?: undefined}} OtherEvent */
/** @typedef {CallEvent | OtherEvent & ({mark: Mark} | {gap: Gap} | {clue: PlacedClue})} TraceEvent */
/** @typedef {Generator<TraceEvent, undefined>} NewestFirst */

/** What the crashed thread did in crashing belongs to the end itself. @param {PlacedClue} clue */
export function isOfCrash({ thread, time }) {
  return thread === crashedThread && time === 0;
}

/** @param {CallRef} ref */
function hasEntry(ref) {
  return ref.thread.calls.starts[ref.call] >= model.start && !kindOf(ref).looks.includes('inferred');
}

/** The time of a call's first event, if it has any. @param {CallRef} ref */
export function firstEventOf(ref) {
  const { starts, ends } = ref.thread.calls;
  if (hasEntry(ref)) return starts[ref.call];
  return kindOf(ref).lacksEnd ? undefined : ends[ref.call];
}

/** In the ring's order. A start or an end that was not seen is no event. @param {Thread} thread @param {number} until @returns {NewestFirst} */
function* callEventsOf(thread, until) {
  const { calls } = thread;
  /** The calls whose end has been passed and whose start has not. @type {number[]} */
  const inside = [];
  for (let call = firstWhere(0, calls.count, (each) => calls.starts[each] > until) - 1; call >= 0; call--) {
    const ending = [];
    /** @type {number | undefined} */
    let outer = call;
    for (; outer !== undefined && outer !== inside.at(-1); outer = calls.callerOf(outer)) ending.push(outer);
    for (const each of ending.reverse()) {
      inside.push(each);
      if (!kindOf({ thread, call: each }).lacksEnd && calls.ends[each] <= until) yield { thread, call: each, time: calls.ends[each], step: 'leaves' };
    }
    inside.pop();
    if (hasEntry({ thread, call })) yield { thread, call, time: calls.starts[call], step: 'enters' };
  }
}

/** @param {Thread} thread @param {number} until @returns {NewestFirst} */
function* markEventsOf(thread, until) {
  const { marks } = thread;
  for (let index = firstWhere(0, marks.length, (each) => marks[each].time > until) - 1; index >= 0; index--) yield { thread, time: marks[index].time, mark: marks[index] };
}

/** Evidence and gaps. A gap is listed at its end, where a reader who goes back in time meets it. Functions go off in all
 * threads at once, so that is listed once, at its start.
 * @param {Thread[]} shown @param {number} until @returns {TraceEvent[]} Newest first. */
function asidesOf(shown, until) {
  const evidence = markedClues.filter((clue) => shown.includes(clue.thread) && !isOfCrash(clue)).map((clue) => ({ thread: clue.thread, time: clue.time, clue }));
  const gaps = shown.flatMap((thread) => thread.gaps.map((gap) => ({ thread, time: gap.isOff ? gap.start : gap.end, gap })));
  const switchTimes = new Set(model.switches.map(({ start }) => start));
  const switches = new Map(gaps.filter(({ gap, time }) => gap.isOff && switchTimes.has(time)).map((event) => [event.time, event]));
  const all = [...evidence.reverse(), ...gaps.filter(({ gap }) => gap.lacksEvents), ...switches.values()];
  return all.filter(({ time }) => time <= until).sort((a, b) => b.time - a.time);
}

/** A call is one event if nothing happens in any thread between its start and its end.
 * @param {Thread[]} shown @param {number} until @returns {NewestFirst} */
export function* interleavedEvents(shown, until) {
  const asides = asidesOf(shown, until);
  // At one moment the earlier stream counts as the later. Evidence follows the return that dates it, and a gap precedes what ends it.
  const streams = [
    asides.filter((event) => 'clue' in event).values(),
    ...[callEventsOf, markEventsOf].flatMap((streamOf) => shown.map((thread) => streamOf(thread, until))),
    asides.filter((event) => 'gap' in event).values(),
  ];
  /** @type {(TraceEvent | undefined)[]} */
  const heads = streams.map((stream) => stream.next().value);
  const takeNewest = () => {
    const newest = heads.reduce((best, head, index) => ((head?.time ?? -Infinity) > (heads[best]?.time ?? -Infinity) ? index : best), 0);
    const event = heads[newest];
    heads[newest] = streams[newest].next().value;
    return event;
  };
  for (let event = takeNewest(); event;) {
    const earlier = takeNewest();
    const isWhole = earlier?.thread === event.thread && earlier.call !== undefined && earlier.call === event.call;
    yield isWhole ? /** @type {CallEvent} */ ({ ...earlier, step: 'runs' }) : event;
    event = isWhole ? takeNewest() : earlier;
  }
}

/** The moment by which `count` calls or marks have followed `time`, or `Infinity` if there are fewer.
 * @param {Thread[]} shown @param {number} time @param {number} count */
export function timeAfterEvents(shown, time, count) {
  const later = shown.flatMap(({ calls: { starts }, marks }) => {
    const [call, mark] = [firstWhere(0, starts.length, (each) => starts[each] > time), firstWhere(0, marks.length, (each) => marks[each].time > time)];
    return [...starts.subarray(call, call + count), ...marks.slice(mark, mark + count).map((each) => each.time)];
  });
  return later.sort((a, b) => a - b)[count - 1] ?? Infinity;
}
