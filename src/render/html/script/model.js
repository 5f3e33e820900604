// Unpacks the data that the page carries. Times are nanoseconds from the end, so never above zero.
import { Calls, Varints } from './calls.js';
import { byId } from './dom.js';

/**
 * @typedef {'inferred' | 'unwound' | 'open' | 'uncertain'} Look
 * @typedef {{bound: string, remarks: string[], looks: Look[]}} Kind
 * @typedef {{start: number, end: number}} Span
 * @typedef {Span & {label: string}} LabelledSpan
 * @typedef {{name: string, shortName: string, file: string | null, line: number | null}} Code
 * @typedef {Code & {number: number, repeats: number, location: string, start: number | null, age: string | null,
 *   remarks: string[], variables: NamedValue[]}} Frame
 * @typedef {[name: string, value: string]} NamedValue
 * @typedef {{frames: Frame[], culprit: number | null, cutBecause: string | null, registers: NamedValue[]}} Stack
 * @typedef {{time: number, text: string, isCounter: boolean}} Mark
 * @typedef {{name: string, times: number[], values: number[]}} Counter
 * @typedef {{name: string, tid: number, hasCrashed: boolean, status: string | null, coverage: string,
 *   callCount: number, gaps: LabelledSpan[], states: LabelledSpan[], stack: Stack | null, hasOwnClock: boolean,
 *   marks: Mark[], counters: Counter[], values: Record<number, string>}} ThreadFacts
 * @typedef {ThreadFacts & {index: number, calls: Calls, moments: Mark[]}} Thread
 * @typedef {{thread: Thread, call: number}} CallRef
 * @typedef {{heading: string, isCertain: boolean, message: string, evidence: string[][]}} Finding
 *
 * @typedef {object} Model
 * @property {string} program
 * @property {number | null} pid
 * @property {string | null} command
 * @property {string | null} time
 * @property {string | null} signal
 * @property {string} withoutSignal
 * @property {string[]} alarms
 * @property {Finding[]} findings
 * @property {string} endName
 * @property {string} endLabel
 * @property {number} start
 * @property {{message: string, remedy: string}[]} diagnostics
 * @property {string[]} switches One sentence for each function that the budget switched off.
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
  ...facts, index, calls: new Calls(callData, facts.callCount), moments: facts.marks.filter((mark) => !mark.isCounter),
}));
export const sources = new Map(Object.entries(model.sources));
export const hasCalls = threads.some((thread) => thread.callCount + thread.marks.length > 0);
export const crashedThread = threads.find((thread) => thread.hasCrashed);

/** Never zero, as the scales divide by it. */
export const windowLength = Math.max(-model.start, 1);

/** The thread that the page opens on. @type {Thread | undefined} */
export const focusThread = crashedThread ?? threads.find((thread) => thread.callCount > 0) ?? threads[0];

/** @param {Thread | undefined} thread */
export function culpritOf(thread) {
  return thread?.stack?.frames[thread.stack.culprit ?? -1];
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

/** Whether a frame of the final stack is this call. @param {Frame} frame @param {CallRef} ref */
export function isFrameOf(frame, ref) {
  return frame.start === ref.thread.calls.starts[ref.call] && kindOf(ref).looks.includes('open')
    && frame.shortName === functionOf(ref).shortName;
}

/** @param {Thread} thread @param {Frame} frame @returns {CallRef | undefined} */
export function callOfFrame(thread, frame) {
  return thread.calls.rows.map((row) => ({ thread, call: row[row.length - 1] })).findLast((ref) => isFrameOf(frame, ref));
}
