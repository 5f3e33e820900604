// Everything about the selection: a call, a frame of a stack, a mark, a piece of evidence or a thread.
import { badges, byId, element, linkButton, withCode } from './dom.js';
import { formatAge, formatCallDuration, formatDuration, formatTime, threadTitle } from './format.js';
import { functionOf, isFrameOf, isUnsureAt, kindOf, model, valuesOf } from './model.js';
import { goTo } from './navigation.js';
import { lineOfMark, showSource } from './source.js';
import { state, update, watch } from './state.js';
import { setUpTabs, showTabs } from './tabs.js';

/** @import { CallRef, Clue, Code, Frame, Mark, NamedValue, Thread } from './model.js' */
/** @import { Selection } from './state.js' */
/** `frame` is the one whose values go with the selection, and `lack` says why there is no code.
 * @typedef {{parts: HTMLElement[], code?: Pick<Code, 'file' | 'line'>, lack?: string, frame?: Frame}} Description */

export const DETAILS_TABS = ['source', 'values', 'registers'];

/** @param {string} name @param {Pick<Code, 'file' | 'line'>} [code] */
function nameLine(name, code) {
  const title = element('div', 'title', element('h2', '', name));
  if (code?.file) title.append(Object.assign(element('span', 'faint', code.file.replace(/.*\//, '') + (code.line ? `:${code.line}` : '')), { title: code.file }));
  return title;
}

/** @param {string} id @param {NamedValue[]} values */
function listValues(id, values) {
  byId(id).replaceChildren(...values.map(([name, value]) => element('div', '', element('dt', '', name), element('dd', '', value))));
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
  const unsureFrom = thread.unsureFrom[call];
  if (unsureFrom !== undefined) timing.append(...badges([`may have returned from ${formatAge(unsureFrom)} on`]));
  return { code, frame, parts: [nameLine(functionOf(ref).name + valuesOf(ref), code), timing, ...callersLine(ref)] };
}

/** @param {Thread} thread @param {Frame} frame @returns {Description} */
function describeFrame(thread, frame) {
  const where = element('p', '', `Frame #${frame.number} of ${threadTitle(thread)}${frame.file ? '' : `, in ${frame.location}`}`, ...badges(frame.remarks));
  return { code: frame, frame, parts: [nameLine(frame.name, frame), where] };
}

/** @param {Thread} thread @param {Mark} mark @returns {Description} */
function describeMark(thread, { name, text, time, isCounter }) {
  let call = thread.calls.lastRunning(time, time);
  while (call !== undefined && isUnsureAt({ thread, call }, time)) call = thread.calls.callerOf(call);
  const ref = call === undefined ? undefined : { thread, call };
  const within = ref ? [', during ', linkButton(functionOf(ref).shortName, () => goTo(ref))] : [];
  const when = element('p', '', `${isCounter ? 'Counter set' : 'Mark logged'} at ${formatTime(time)} in ${threadTitle(thread)}`, ...within);
  const code = lineOfMark(model.functions[name].name);
  return { code, lack: 'The record does not say which line logged this.', parts: [nameLine(text, code), when] };
}

/** @param {Clue} clue @returns {Description} */
function describeClue(clue) {
  const { thread, time, cells: [role, , otherThread, functions] } = clue;
  const who = thread ? threadTitle(thread) : otherThread;
  const moment = time === null ? (thread ? ' at an unknown time' : '') : ` at ${time < 0 ? formatTime(time) : model.endName}`;
  const when = element('p', '', element('strong', '', role), `${moment}${who && ` in ${who}`}: `, element('code', '', ...withCode(functions)));
  if (clue.absence) when.append(...badges([clue.absence]));
  const frame = time ? undefined : thread?.stack?.frames.find(({ functionId, line }) => functionId === clue.functionId && line === clue.line);
  return { code: clue, frame, parts: [nameLine(clue.name, clue), when, element('p', 'faint', ...withCode(clue.finding.heading))] };
}

/** @param {Selection | undefined} selection @returns {Description} */
function describeSelection(selection) {
  if (!selection) return { parts: [element('p', 'faint', 'Click a call to see its duration, callers and source.')] };
  const { thread, call, frame, mark, clue } = selection;
  if (clue) return describeClue(clue);
  if (mark) return describeMark(thread, mark);
  if (call !== undefined) return describeCall({ thread, call });
  if (frame) return describeFrame(thread, frame);
  return { parts: [nameLine(threadTitle(thread)), element('p', '', [thread.status, thread.coverage].filter(Boolean).join('; '))] };
}

/** Values and registers each get the whole panel. A tab with nothing to show is hidden, and stays chosen for the next frame. */
function showDetails() {
  const { parts, code, lack, frame } = describeSelection(state.selected);
  const [variables, registers] = [frame?.variables ?? [], (frame && state.selected?.thread.stack?.registers) ?? []];
  listValues('variables', variables);
  listValues('registers', registers);
  byId('values-tab').hidden = variables.length === 0;
  byId('registers-tab').hidden = registers.length === 0;
  const tab = byId(`${state.detailsTab}-tab`).hidden ? 'source' : state.detailsTab;
  showTabs(DETAILS_TABS, tab);
  byId('details-tabs').hidden = variables.length + registers.length === 0;
  byId('about').replaceChildren(...parts.slice(0, tab === 'source' ? Infinity : 1));
  showSource(code, lack);
}

export function setUpDetails() {
  setUpTabs(DETAILS_TABS, (detailsTab) => update({ detailsTab }));
  watch(['selected', 'detailsTab'], showDetails);
}
