// Everything about the selected call, or about a frame of a stack.
import { byId, element, linkButton, badges } from './dom.js';
import { formatCallDuration, formatTime, threadTitle } from './format.js';
import { culpritOf, focusThread, functionOf, isFrameOf, kindOf, valuesOf } from './model.js';
import { goToCall } from './navigation.js';
import { showSource } from './source.js';
import { state, watch } from './state.js';

/** @import { CallRef, Code, Frame, NamedValue, Thread } from './model.js' */

/** @param {Code} code */
function locationLine({ file, line }) {
  return file ? [element('p', 'faint', line ? `${file}:${line}` : file)] : [];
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
    linkButton(functionOf(ref).shortName + (repeats > 1 ? ` ×${repeats}` : ''), () => goToCall(ref)),
  ]);
  return links.length > 0 ? [element('p', 'faint callers', ...links)] : [];
}

/** An open call is shown at the line that it had reached. @param {CallRef} ref */
function showCall(ref) {
  const { thread, call } = ref;
  const kind = kindOf(ref);
  const frame = thread.stack?.frames.find((each) => isFrameOf(each, ref));
  const code = frame ?? functionOf(ref);
  const start = `${kind.looks.includes('inferred') ? 'by' : 'at'} ${formatTime(thread.calls.starts[call])}`;
  const timing = [element('strong', '', formatCallDuration(ref)), `, started ${start} in ${threadTitle(thread)}`];
  byId('about').replaceChildren(
    element('h2', '', functionOf(ref).name + valuesOf(ref)),
    element('p', '', ...timing, ...badges(kind.remarks)),
    ...callersLine(ref),
    ...locationLine(code),
    ...valuesOfFrame(thread, frame),
  );
  showSource(code);
}

/** @param {Thread} thread @param {Frame} frame */
export function showFrame(thread, frame) {
  byId('about').replaceChildren(
    element('h2', '', frame.name),
    element('p', '', `Frame #${frame.number} of ${threadTitle(thread)}`, ...badges(frame.remarks)),
    ...(frame.file ? locationLine(frame) : [element('p', 'faint', frame.location)]),
    ...valuesOfFrame(thread, frame),
  );
  showSource(frame);
}

function showSelection() {
  const culprit = culpritOf(focusThread);
  document.querySelector('tr[aria-current]')?.removeAttribute('aria-current');
  if (state.selected) showCall(state.selected);
  else if (focusThread && culprit) showFrame(focusThread, culprit);
  else {
    byId('about').replaceChildren(element('p', 'faint', 'Click a call to see its duration, callers and source.'));
    showSource(undefined);
  }
}

export function setUpDetails() {
  watch(['selected'], showSelection);
}
