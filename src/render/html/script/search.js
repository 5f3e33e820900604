// Finds calls, spans, marks and counters by their text, and steps through them in time order across the threads.
import { firstWhere } from './calls.js';
import { byId } from './dom.js';
import { formatCount, formatCounted } from './format.js';
import { model, threads } from './model.js';
import { goTo, goToMark } from './navigation.js';
import { scroller } from './scale.js';
import { state, update, watch } from './state.js';

/** @import { Code, Thread } from './model.js' */
/** @import { Search } from './state.js' */
/** One thread's calls or its marks, with which of them are found.
 * @typedef {{thread: Thread, isOfMarks: boolean, rank: number, found: Uint8Array, timeOf: (index: number) => number}} Stream
 * @typedef {{stream: Stream, index: number}} Hit */

export const searchBox = /** @type {HTMLInputElement} */ (byId('search'));

/** @param {Search} search @returns {Stream[]} */
function streamsOf(search) {
  return threads.flatMap((thread) => [
    { thread, isOfMarks: false, rank: 2 * thread.index, found: search.calls[thread.index], timeOf: (/** @type {number} */ call) => thread.calls.starts[call] },
    { thread, isOfMarks: true, rank: 2 * thread.index + 1, found: search.marks[thread.index], timeOf: (/** @type {number} */ mark) => thread.marks[mark].time },
  ]);
}

/** Below zero if `a` comes first. @param {Hit} a @param {Hit} b */
function compareHits(a, b) {
  return a.stream.timeOf(a.index) - b.stream.timeOf(b.index) || a.stream.rank - b.stream.rank || a.index - b.index;
}

/** The first index of a stream that is not before `hit`. @param {Stream} stream @param {Hit} hit */
function boundaryAt(stream, hit) {
  return firstWhere(0, stream.found.length, (index) => compareHits({ stream, index }, hit) >= 0);
}

/** @param {Stream[]} streams @param {Hit} [from] */
function countHits(streams, from) {
  return streams.reduce((sum, stream) => stream.found.subarray(from ? boundaryAt(stream, from) : 0).reduce((a, b) => a + b, sum), 0);
}

/** Without `from`, it starts at the far side. @param {Stream[]} streams @param {-1 | 1} step @param {Hit} [from] */
function nearestHit(streams, step, from) {
  const nearest = streams.flatMap((stream) => {
    const boundary = from ? boundaryAt(stream, from) : step < 0 ? stream.found.length : 0;
    const index = step < 0 ? stream.found.subarray(0, boundary).lastIndexOf(1) : stream.found.indexOf(1, boundary + Number(stream === from?.stream));
    return index < 0 ? [] : [{ stream, index }];
  });
  return nearest.sort(compareHits).at(step < 0 ? -1 : 0);
}

/** The match that was selected last. It outlasts a look at its callers. @type {{search: Search, rank: number, index: number} | undefined} */
let lastMatch;

/** @param {Stream[]} streams @returns {Hit | undefined} */
function currentHit(streams) {
  const { search, selected } = state;
  if (search && selected) {
    const { thread, call, mark } = selected;
    const [rank, index] = [2 * thread.index + Number(Boolean(mark)), mark ? thread.marks.indexOf(mark) : call ?? -1];
    if (streams[rank].found[index]) lastMatch = { search, rank, index };
  }
  return lastMatch && lastMatch.search === search ? { stream: streams[lastMatch.rank], index: lastMatch.index } : undefined;
}

/** Returns whether there is a match. @param {-1 | 1} step */
export function goToMatch(step) {
  const streams = state.search ? streamsOf(state.search) : [];
  const hit = nearestHit(streams, step, currentHit(streams)) ?? nearestHit(streams, step);
  if (hit?.stream.isOfMarks) goToMark(hit.stream.thread, hit.stream.thread.marks[hit.index]);
  else if (hit) goTo({ thread: hit.stream.thread, call: hit.index });
  return hit !== undefined;
}

/** @param {string} text What was typed. @param {string} name */
function holds(text, name) {
  return name.toLowerCase().includes(text.trim().toLowerCase());
}

/** @param {string} text @param {Code} code */
export function findsFunction(text, { name, shortName }) {
  return holds(text, name) || holds(text, shortName);
}

/** Why there may have been more than were found, if there is a reason. @param {Search} search */
function shortfallOf({ text }) {
  if (model.switches.some(({ id, end }) => end > model.start && findsFunction(text, model.functions[id]))) return 'not counted while switched off';
  return threads.some(({ gaps }) => gaps.some((gap) => gap.lacksEvents)) ? 'not counted in the gaps' : undefined;
}

/** Matches are numbered back from the end, like time. @param {Search} search @param {Stream[]} streams */
function matchesText(search, streams) {
  const [calls, marks] = [false, true].map((isOfMarks) => countHits(streams.filter((stream) => stream.isOfMarks === isOfMarks)));
  const folded = threads.flatMap(({ folds }) => folds.flatMap(({ counts }) => counts))
    .reduce((sum, [id, count]) => sum + (findsFunction(search.text, model.functions[id]) ? count : 0), 0);
  const [current, shortfall] = [currentHit(streams), shortfallOf(search)];
  const found = [(calls > 0 || marks === 0) && formatCounted(calls, 'call'), marks > 0 && formatCounted(marks, 'mark')].filter(Boolean).join(' and ');
  const position = current ? `${formatCount(countHits(streams, current))} of ` : '';
  return `${position}${shortfall ? '≥' : ''}${found}${folded > 0 ? `, and ${formatCount(folded)} folded` : ''}${shortfall ? ` (${shortfall})` : ''}`;
}

function describeMatches() {
  const streams = state.search ? streamsOf(state.search) : [];
  byId('matches').textContent = byId('matches').title = state.search ? matchesText(state.search, streams) : '';
  for (const id of ['earlier-match', 'later-match']) byId(id).toggleAttribute('disabled', !streams.some(({ found }) => found.includes(1)));
}

/** @param {string} text */
export function searchFor(text) {
  searchBox.value = text;
  if (!text.trim()) return update({ search: undefined });
  const ofFunctions = Uint8Array.from(model.functions, (code) => Number(findsFunction(text, code)));
  const calls = threads.map(({ calls: { functions }, values }) => {
    const found = new Uint8Array(functions.length).map((_, call) => ofFunctions[functions[call]]);
    for (const [span, logged] of Object.entries(values)) found[Number(span)] |= Number(holds(text, model.functions[functions[Number(span)]].name + logged));
    return found;
  });
  update({ search: { text, calls, marks: threads.map(({ marks }) => Uint8Array.from(marks, (mark) => Number(holds(text, mark.text)))) } });
}

export function setUpSearch() {
  searchBox.addEventListener('input', () => searchFor(searchBox.value));
  searchBox.addEventListener('keydown', (event) => {
    // On the chart, Enter goes on through the matches, and every other key works too. With no match, typing goes on.
    if (event.key === 'Enter' && goToMatch(event.shiftKey ? 1 : -1)) scroller.focus();
  });
  byId('earlier-match').addEventListener('click', () => goToMatch(-1));
  byId('later-match').addEventListener('click', () => goToMatch(1));
  watch(['search', 'selected'], describeMatches);
}
