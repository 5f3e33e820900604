// The top left of the page: what happened and why, and the diagnostics.
import { copyButton } from './copy.js';
import { byId, element, linkButton, placeLabel, withCode, withoutBackticks } from './dom.js';
import { formatCounted } from './format.js';
import { clues, crashedThread, culpritOf, hasCalls, interpretedCallerOf, isFinding, model } from './model.js';
import { goToClue } from './navigation.js';
import { bugReport, findingText, sourceLineOf } from './report.js';
import { watch } from './state.js';
import { markRows, pickableRow } from './tables.js';

/** @import { Clue, Finding, Frame } from './model.js' */

/** The share of the window's height up to which the summary grows for its findings. */
const TALLEST_SUMMARY = 0.38;

/** @param {Clue} clue */
function clueRow(clue) {
  const [role, time, thread, functions, location] = clue.cells;
  const cells = [
    element('td', '', role),
    element('td', 'faint number', time),
    Object.assign(element('td', 'faint capped', thread), { title: thread }),
    Object.assign(element('td', 'name', element('span', 'two-lines', ...withCode(functions))), { title: withoutBackticks(functions) }),
    element('td', 'faint', placeLabel(location)),
  ];
  return pickableRow(cells, () => goToClue(clue), (selection) => selection.clue === clue);
}

/** The first finding's words show, and the others' on a click. Evidence always shows, unless it is merely unusual.
 * @param {Finding} finding @param {number} rank */
function findingItem(finding, rank) {
  const title = element('summary', { certain: 'alarm', suspect: 'note', lead: 'faint', unusual: 'faint' }[finding.weight], ...withCode(finding.heading));
  const details = element('details', '', title, element('p', '', ...withCode(finding.message)));
  details.toggleAttribute('open', rank === 0);
  const body = element('tbody', '', ...clues.filter((clue) => clue.finding === finding).map(clueRow));
  watch(['selected'], () => markRows(body));
  const item = element('li', isFinding(finding) ? 'finding' : finding.weight, copyButton('this finding', () => findingText(finding)), details);
  (finding.weight === 'unusual' ? details : item).append(element('table', '', body));
  return item;
}

function showRuns() {
  if (model.runs.length === 0) return;
  const caveat = 'Evidence that names a run is not on the chart, and its time counts back from the end of that run.';
  byId('runs').append(...[...model.runs, caveat].map((line) => element('li', '', ...withCode(line))));
  byId('process').append(' · ', element('span', 'note', linkButton('several runs', () => byId('runs').scrollIntoView())));
}

/** The findings matter more than the chart's last rows. Without any, the first lead does. */
function makeRoomForFindings() {
  const last = [...document.querySelectorAll('#findings > .finding')].at(-1) ?? document.querySelector('#findings > .lead');
  const needed = Math.min((last?.getBoundingClientRect().bottom ?? 0) + 4, TALLEST_SUMMARY * innerHeight);
  if (hasCalls && needed > byId('top').offsetHeight) byId('top').style.height = `${(100 * needed) / innerHeight}vh`;
}

function showDiagnostics() {
  const list = byId('diagnostics');
  for (const { message, remedy } of model.diagnostics) {
    list.append(element('li', '', element('span', 'note', ...withCode(message)), ' ', element('span', 'faint', ...withCode(remedy))));
  }
  if (model.switches.length) {
    const lines = model.switches.map(({ label }) => element('div', 'faint', label));
    list.append(element('li', '', element('details', '', element('summary', '', 'Functions that were off'), ...lines)));
  }
  if (model.diagnostics.length === 0) return;
  // They may lie below the findings, out of sight.
  byId('process').append(' · ', element('span', 'note', linkButton(formatCounted(model.diagnostics.length, 'note'), () => list.scrollIntoView())));
}

/** @param {string} relation @param {Frame} frame */
function crashingLine(relation, frame) {
  const text = sourceLineOf(frame);
  const where = element('span', '', `${relation} `, element('strong', '', frame.shortName), ' ', element('span', 'faint', placeLabel(frame.location)));
  return element('p', '', where, text ? Object.assign(element('code', '', text), { title: text }) : '');
}

function showCulprit() {
  const [culprit, interpreted] = [culpritOf(crashedThread), interpretedCallerOf(crashedThread)];
  if (culprit) byId('culprit').append(crashingLine('in', culprit), interpreted ? crashingLine('from', interpreted) : '');
}

export function setUpSummary() {
  const facts = [model.pid && `pid ${model.pid}`, model.test && `test ${model.test}`, ...model.otherProcesses.map((other) => `with ${other}`), model.time];
  document.title = `${model.program}: ${withoutBackticks(model.headline)}`;
  byId('process').append(
    Object.assign(copyButton('a whole bug report', bugReport, 'Copy report'), { id: 'copy-report' }),
    element('strong', '', model.program),
    element('span', 'faint', facts.filter(Boolean).map((fact) => ` · ${fact}`).join('')),
  );
  byId('process').title = model.command ?? '';
  const isAlarm = model.hasSignal || model.findings.some(({ weight }) => weight === 'certain');
  byId('headline').append(element('span', isAlarm ? 'alarm' : '', ...withCode(model.headline)));
  byId('alarms').append(...model.alarms.map((alarm) => element('p', 'alarm', ...withCode(alarm))));
  byId('findings').append(...model.findings.map(findingItem));
  showCulprit();
  showRuns();
  showDiagnostics();
  makeRoomForFindings();
}
