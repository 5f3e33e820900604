// Everything about the selection: a call, a frame of a stack, a mark, a piece of evidence or a thread.
import { badges, byId, element, linkButton, withCode } from './dom.js';
import { formatCallDuration, formatDuration, formatTime, threadTitle } from './format.js';
import { functionOf, isFrameOf, kindOf, valuesOf } from './model.js';
import { goTo } from './navigation.js';
import { showSource } from './source.js';
import { state, watch } from './state.js';

/** @import { CallRef, Clue, Code, Frame, Mark, NamedValue, Thread } from './model.js' */
/** @import { Selection } from './state.js' */
/** @typedef {{parts: HTMLElement[], code?: Pick<Code, 'file' | 'line'>}} Description */

/** @param {string} name @param {Pick<Code, 'file' | 'line'>} [code] */
function nameLine(name, code) {
  const place = code?.file ? [element('span', 'faint', code.line ? `${code.file}:${code.line}` : code.file)] : [];
  return element('div', 'title', element('h2', '', name), ...place);
}

/** @param {string} id @param {NamedValue[]} values */
function valueList(id, values) {
  const list = element('dl', 'values', ...values.flatMap(([name, value]) => [element('dt', '', name), element('dd', '', value)]));
  list.id = id;
  return list;
}

/** A frame's variables, and the registers that its thread stopped with. @param {Thread} thread @param {Frame | undefined} frame */
function valuesOfFrame(thread, frame) {
  if (!frame) return [];
  const registers = thread.stack?.registers ?? [];
  const folded = element('details', '', element('summary', 'faint', 'Registers of frame #0'), valueList('registers', registers));
  return [...(frame.variables.length > 0 ? [valueList('variables', frame.variables)] : []), ...(registers.length > 0 ? [folded] : [])];
}

/** Innermost first. A function that calls itself is listed once, with a count. @param {CallRef} ref */
function callersLine({ thread, call }) {
  /** @type {{ref: CallRef, repeats: number}[]} */
  const runs = [];
  for (let caller = thread.calls.callerOf(call); caller !== undefined; caller = thread.calls.callerOf(caller)) {
    const [ref, last] = [{ thread, call: caller }, runs.at(-1)];
    if (last && functionOf(last.ref) === functionOf(ref)) last.repeats++;
    else runs.push({ ref, repeats: 1 });
  }
  const links = runs.flatMap(({ ref, repeats }, index) => [
    index === 0 ? 'called from ' : ' ‹ ',
    linkButton(functionOf(ref).shortName + (repeats > 1 ? ` ×${repeats}` : ''), () => goTo(ref)),
  ]);
  return links.length > 0 ? [element('p', 'faint callers', ...links)] : [];
}

/** An open call is shown at the line that it had reached. @param {CallRef} ref @returns {Description} */
function describeCall(ref) {
  const { thread, call } = ref;
  const kind = kindOf(ref);
  const frame = thread.stack?.frames.find((each) => isFrameOf(each, ref));
  const code = frame ?? functionOf(ref);
  const start = `${kind.looks.includes('inferred') ? 'by' : 'at'} ${formatTime(thread.calls.starts[call])}`;
  const delivery = thread.delivery && kind.looks.includes('open') ? ` with up to ${formatDuration(-thread.delivery.start)} of signal delivery` : '';
  const timing = element('p', '', element('strong', '', formatCallDuration(ref)), `${delivery}, started ${start} in ${threadTitle(thread)}`, ...badges(kind.remarks));
  return { code, parts: [nameLine(functionOf(ref).name + valuesOf(ref), code), timing, ...callersLine(ref), ...valuesOfFrame(thread, frame)] };
}

/** @param {Thread} thread @param {Frame} frame @returns {Description} */
function describeFrame(thread, frame) {
  const where = element('p', '', `Frame #${frame.number} of ${threadTitle(thread)}${frame.file ? '' : `, in ${frame.location}`}`, ...badges(frame.remarks));
  return { code: frame, parts: [nameLine(frame.name, frame), where, ...valuesOfFrame(thread, frame)] };
}

/** The source is that of the call in which the mark was logged. @param {Thread} thread @param {Mark} mark @returns {Description} */
function describeMark(thread, { text, time, isCounter }) {
  const call = thread.calls.lastRunning(time, time);
  const within = call === undefined ? [] : [', during ', linkButton(functionOf({ thread, call }).shortName, () => goTo({ thread, call }))];
  const when = element('p', '', `${isCounter ? 'Counter set' : 'Mark logged'} at ${formatTime(time)} in ${threadTitle(thread)}`, ...within);
  return { code: call === undefined ? undefined : functionOf({ thread, call }), parts: [nameLine(text), when] };
}

/** @param {Thread} thread @param {Clue} clue @returns {Description} */
function describeClue(thread, clue) {
  const [role, , , functions] = clue.cells;
  const when = element('p', '', element('strong', '', role), `${clue.time < 0 ? ` at ${formatTime(clue.time)}` : ''} in ${threadTitle(thread)}: `, element('code', '', functions));
  if (clue.absence) when.append(...badges([clue.absence]));
  const frame = clue.time < 0 ? undefined : thread.stack?.frames.find(({ functionId, line }) => functionId === clue.functionId && line === clue.line);
  return { code: clue, parts: [nameLine(clue.name, clue), when, element('p', 'faint', ...withCode(clue.finding.heading)), ...valuesOfFrame(thread, frame)] };
}

/** @param {Selection | undefined} selection @returns {Description} */
function describeSelection(selection) {
  if (!selection) return { parts: [element('p', 'faint', 'Click a call to see its duration, callers and source.')] };
  const { thread, call, frame, mark, clue } = selection;
  if (clue) return describeClue(thread, clue);
  if (mark) return describeMark(thread, mark);
  if (call !== undefined) return describeCall({ thread, call });
  if (frame) return describeFrame(thread, frame);
  return { parts: [nameLine(threadTitle(thread)), element('p', '', [thread.status, thread.coverage].filter(Boolean).join('; '))] };
}

export function setUpDetails() {
  watch(['selected'], () => {
    const { parts, code } = describeSelection(state.selected);
    byId('about').replaceChildren(...parts);
    showSource(code);
  });
}
