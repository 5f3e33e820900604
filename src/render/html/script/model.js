// Unpacks the data that the page carries. Times are nanoseconds from the end, so never above zero.
// ../data.rs has the same types.
import { Calls, Varints } from './calls.js';
import { byId, withoutBackticks } from './dom.js';

/**
 * @typedef {'inferred' | 'outlasts' | 'unwound' | 'open' | 'uncertain'} Look
 * @typedef {{bound: string, countedBound: string, lacksEnd: boolean, remarks: string[], looks: Look[]}} Kind
 * @typedef {{start: number, end: number}} Span
 * @typedef {Span & {label: string}} LabelledSpan
 * @typedef {LabelledSpan & {lacksEvents: boolean, isOff: boolean}} Gap
 * @typedef {{name: string, shortName: string, file: string | null, line: number | null}} Code
 * @typedef {Code & {functionId: number | null, number: number, repeats: number, location: string, start: number | null,
 *   omittedBefore: number, age: string | null, remarks: string[], variables: NamedValue[], briefValues: string}} Frame
 * @typedef {[name: string, value: string]} NamedValue
 * @typedef {{frames: Frame[], culprit: number | null, interpretedCaller: number | null, cutBecause: string | null,
 *   registers: NamedValue[]}} Stack
 * @typedef {{time: number, name: number, text: string, isCounter: boolean}} Mark
 * @typedef {{name: string, times: number[], values: string[]}} Counter
 * @typedef {{standIn: number, counts: [id: number, count: number][]}} Fold The middle of a deep recursion.
 * @typedef {{name: string, tid: number, process: string, hasCrashed: boolean, status: string | null, coverage: string,
 *   callCount: number, gaps: Gap[], states: LabelledSpan[], stack: Stack | null, hasOwnClock: boolean,
 *   marks: Mark[], counters: Counter[], values: Record<number, string>, folds: Fold[],
 *   unsureFrom: Record<number, number | undefined>, unrecorded: {count: number, functions: number[]} | null,
 *   delivery: Span | null}} ThreadFacts
 * @typedef {ThreadFacts & {index: number, calls: Calls, moments: Mark[]}} Thread
 * @typedef {{thread: Thread, call: number}} CallRef
 * @typedef {{cells: string[], threadIndex: number | null, time: number | null, call: number | null, functionId: number | null,
 *   name: string, file: string | null, line: number | null, absence: string | null}} Evidence Its cells are the role, the time, the
 *   thread, the functions and the line. `absence` says why its call is not on the chart.
 * @typedef {{heading: string, weight: 'certain' | 'suspect' | 'lead' | 'unusual', message: string, evidence: Evidence[]}} Finding
 * @typedef {Evidence & {finding: Finding, thread: Thread | undefined}} Clue
 * @typedef {Clue & {thread: Thread, time: number}} PlacedClue
 *
 * @typedef {object} Model
 * @property {string} program
 * @property {number | null} pid
 * @property {string | null} command
 * @property {string | null} test
 * @property {string[]} otherProcesses
 * @property {string | null} time
 * @property {string} headline
 * @property {boolean} hasSignal
 * @property {boolean} isStackOverflow
 * @property {string[]} alarms
 * @property {Finding[]} findings
 * @property {string[]} runs
 * @property {string} endName
 * @property {string} endLabel
 * @property {number} start
 * @property {{message: string, remedy: string}[]} diagnostics
 * @property {(LabelledSpan & {id: number})[]} switches For each function that the budget switched off, when it may have been off.
 * @property {{headings: string[], rows: {id: number, cells: string[]}[]}} samples perf's samples, by function.
 * @property {Kind[]} kinds
 * @property {Code[]} functions
 * @property {Record<string, {text: string, isNewer: boolean}>} sources
 * @property {ThreadFacts[]} threads
 */

/** @param {string} id */
function unpacked(id) {
  const binary = atob(byId(id).textContent ?? '');
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream('gzip')));
}

/** @type {Model} */
export const model = await unpacked('model-data').json();
const callData = new Varints(new Uint8Array(await unpacked('call-data').arrayBuffer()));

/** @type {Thread[]} */
export const threads = model.threads.map((facts, index) => ({
  ...facts, status: facts.status && withoutBackticks(facts.status), index, calls: new Calls(callData, facts.callCount), moments: facts.marks.filter((mark) => !mark.isCounter),
}));
export const sources = new Map(Object.entries(model.sources));
export const hasCalls = threads.some((thread) => thread.callCount + thread.marks.length > 0);
export const crashedThread = threads.find((thread) => thread.hasCrashed);

/** @type {Clue[]} */
export const clues = model.findings.flatMap((finding) => finding.evidence.map((evidence) => ({ ...evidence, finding, thread: threads[evidence.threadIndex ?? -1] })));

/** Leads and unusual calls are listed like findings, but accuse nobody. @param {Finding} finding */
export function isFinding({ weight }) {
  return weight === 'certain' || weight === 'suspect';
}

/** Evidence with no time or no thread has no place on the chart. */
export const placedClues = /** @type {PlacedClue[]} */ (clues.filter((clue) => clue.thread && clue.time !== null));

/** The clues that the chart marks. Findings often rest on the same event, which is marked once. */
export const markedClues = placedClues.filter((clue) => isFinding(clue.finding)
  && placedClues.find(({ cells, thread, time }) => cells[0] === clue.cells[0] && thread === clue.thread && time === clue.time) === clue);

/** The functions that the budget had switched off during some of the window. */
export const switchedOff = model.switches.filter(({ end }) => end > model.start).map(({ id }) => id);

/** Never zero, as the scales divide by it. */
export const windowLength = Math.max(-model.start, 1);

/** The thread that the page opens on. @type {Thread | undefined} */
export const focusThread = crashedThread ?? threads.find((thread) => thread.callCount > 0) ?? threads[0];

/** @param {Thread | undefined} thread */
export function culpritOf(thread) {
  return thread?.stack?.frames[thread.stack.culprit ?? -1];
}

/** The interpreted frame that led to a native culprit. @param {Thread | undefined} thread */
export function interpretedCallerOf(thread) {
  return thread?.stack?.frames[thread.stack.interpretedCaller ?? -1];
}

/** @param {CallRef} ref */
export function functionOf({ thread, call }) {
  return model.functions[thread.calls.functions[call]];
}

/** @param {CallRef} ref */
export function kindOf({ thread, call }) {
  return model.kinds[thread.calls.kinds[call]];
}

/** What was logged with a span, after a space. @param {CallRef} ref */
export function valuesOf({ thread, call }) {
  return thread.values[call] ?? '';
}

/** Whether a call may have been over by a time at which it is still drawn. @param {CallRef} ref @param {number} time */
export function isUnsureAt({ thread, call }, time) {
  return time >= (thread.unsureFrom[call] ?? Infinity);
}

/** Whether a frame of the final stack is this call. @param {Frame} frame @param {CallRef} ref */
export function isFrameOf(frame, ref) {
  return frame.start === ref.thread.calls.starts[ref.call] && kindOf(ref).looks.includes('open')
    && frame.functionId === ref.thread.calls.functions[ref.call];
}

/** @param {Thread} thread @param {Frame} frame @returns {CallRef | undefined} */
export function callOfFrame(thread, frame) {
  return thread.calls.rows.map((row) => ({ thread, call: row[row.length - 1] })).findLast((ref) => isFrameOf(frame, ref));
}
