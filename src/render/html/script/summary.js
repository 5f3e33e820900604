// The top of the page: what happened and why, the diagnostics, and a thread's final stack.
import { showFrame } from './details.js';
import { byId, element, badges, pickableRow } from './dom.js';
import { formatCount, threadTitle } from './format.js';
import { callOfFrame, crashedThread, culpritOf, focusThread, model, threads } from './model.js';
import { goToCall } from './navigation.js';
import { sourceLines } from './source.js';
import { update } from './state.js';

/** @import { Finding, Frame, Thread } from './model.js' */

/** The strongest finding is open, and the others open on a click. @param {Finding} finding @param {number} rank */
function findingItem({ heading, isCertain, message, evidence }, rank) {
  const rows = evidence.map((cells) => element('tr', '', ...cells.map((cell, column) => element('td', column === 3 ? 'name' : 'faint', cell))));
  const title = element('summary', isCertain ? 'alarm' : 'note', heading);
  const details = element('details', '', title, element('p', '', message), element('table', '', element('tbody', '', ...rows)));
  details.toggleAttribute('open', rank === 0);
  return element('li', '', details);
}

function showHeadline() {
  const headline = model.signal ?? model.withoutSignal;
  const facts = [model.pid && `pid ${model.pid}`, model.time].filter(Boolean).map((fact) => ` · ${fact}`).join('');
  document.title = `${model.program}: ${headline}`;
  byId('process').append(element('strong', '', model.program), element('span', 'faint', facts));
  byId('process').title = model.command ?? '';
  byId('headline').append(element('span', model.signal ? 'alarm' : '', headline));
  byId('alarms').append(...model.alarms.map((alarm) => element('p', 'alarm', alarm)));
  byId('findings').append(...model.findings.map(findingItem));
  for (const { message, remedy } of model.diagnostics) {
    byId('diagnostics').append(element('li', '', element('span', 'note', message), ' ', element('span', 'faint', remedy)));
  }
  if (model.switches.length) {
    const lines = model.switches.map((sentence) => element('div', 'faint', sentence));
    byId('diagnostics').append(element('li', '', element('details', '', element('summary', '', 'Functions that were off'), ...lines)));
  }
  const culprit = culpritOf(crashedThread);
  if (!culprit) return;
  const text = sourceLines(culprit.file)?.[(culprit.line ?? 0) - 1];
  byId('culprit').append('in ', element('strong', '', culprit.shortName), element('span', 'faint', ` ${culprit.location}`));
  if (text) byId('culprit').append(element('code', '', text.trim()));
}

/** @param {Thread} thread @param {Frame} frame */
function frameRow(thread, frame) {
  const label = frame.shortName + (frame.repeats > 1 ? ` ×${formatCount(frame.repeats)}` : '');
  const name = element('td', 'name', element(frame === culpritOf(thread) ? 'strong' : 'span', '', label), ...badges(frame.remarks));
  name.title = frame.name;
  const cells = [element('td', 'faint', `#${frame.number}`), name, element('td', 'faint capped', frame.location)];
  return pickableRow([...cells, element('td', 'number', frame.age ?? '')], () => {
    const ref = callOfFrame(thread, frame);
    if (ref) return goToCall(ref);
    update({ selected: undefined });
    showFrame(thread, frame);
  });
}

/** @param {Thread} thread */
function showStack(thread) {
  const { stack, status } = thread;
  const frames = stack?.frames ?? [];
  byId('frames').replaceChildren(...frames.flatMap((frame, index) => {
    const omitted = index && frame.number - frames[index - 1].number - frames[index - 1].repeats;
    const ellipsis = element('tr', 'faint', element('td', '', '…'), element('td', '', `${formatCount(omitted)} more frames`));
    return omitted ? [ellipsis, frameRow(thread, frame)] : [frameRow(thread, frame)];
  }));
  const cut = stack?.cutBecause && `It ends here: ${stack.cutBecause}.`;
  byId('stack-note').textContent = [status && `The thread ${status}.`, stack ? cut : 'It has no stack.'].filter(Boolean).join(' ');
  byId('stack-hint').hidden = !frames.some((frame) => frame.age);
}

export function setUpSummary() {
  showHeadline();
  byId('stack').hidden = !focusThread;
  if (!focusThread) return;
  const picker = /** @type {HTMLSelectElement} */ (byId('stack-thread'));
  for (const thread of threads) picker.add(new Option(threadTitle(thread) + (thread.hasCrashed ? ', crashed' : '')));
  picker.selectedIndex = focusThread.index;
  picker.addEventListener('change', () => showStack(threads[picker.selectedIndex]));
  showStack(focusThread);
}
