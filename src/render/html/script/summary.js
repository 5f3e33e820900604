// The top left of the page: what happened and why, and the diagnostics.
import { copyButton } from './copy.js';
import { byId, element, linkButton, withCode, withoutBackticks } from './dom.js';
import { formatCounted } from './format.js';
import { clues, crashedThread, culpritOf, isFinding, model } from './model.js';
import { goToClue } from './navigation.js';
import { sourceLines } from './source.js';
import { watch } from './state.js';
import { markRows, pickableRow } from './tables.js';

/** @import { Clue, Finding } from './model.js' */

const CLUE_COLUMNS = ['', 'faint number', 'faint capped', 'name', 'faint capped'];

/** A clue whose thread is not on the chart cannot be picked. @param {Clue} clue */
function clueRow(clue) {
  const cells = clue.cells.map((cell, column) => Object.assign(element('td', CLUE_COLUMNS[column], cell), { title: cell }));
  return clue.thread ? pickableRow(cells, () => goToClue(clue), (selection) => selection.clue === clue) : element('tr', '', ...cells);
}

/** @param {Finding} finding */
function findingText({ heading, message, evidence }) {
  const rows = evidence.map(({ cells }) => `  ${cells.filter(Boolean).join('  ')}\n`);
  return withoutBackticks(`${heading}\n`) + withoutBackticks(`${message}\n`) + rows.join('');
}

/** The evidence always shows. The strongest finding's words do too, and the others' on a click.
 * @param {Finding} finding @param {number} rank */
function findingItem(finding, rank) {
  const title = element('summary', { certain: 'alarm', suspect: 'note', lead: 'faint', unusual: 'faint' }[finding.weight], ...withCode(finding.heading));
  const details = element('details', '', title, element('p', '', ...withCode(finding.message)));
  details.toggleAttribute('open', rank === 0 && isFinding(finding));
  const body = element('tbody', '', ...clues.filter((clue) => clue.finding === finding).map(clueRow));
  watch(['selected'], () => markRows(body));
  return element('li', '', copyButton('this finding', () => findingText(finding)), details, element('table', '', body));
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

function showCulprit() {
  const culprit = culpritOf(crashedThread);
  if (!culprit) return;
  const text = sourceLines(culprit.file)?.[(culprit.line ?? 0) - 1];
  byId('culprit').append('in ', element('strong', '', culprit.shortName), element('span', 'faint', ` ${culprit.location}`));
  if (text) byId('culprit').append(element('code', '', text.trim()));
}

export function setUpSummary() {
  const facts = [model.pid && `pid ${model.pid}`, model.time].filter(Boolean).map((fact) => ` · ${fact}`).join('');
  document.title = `${model.program}: ${withoutBackticks(model.headline)}`;
  byId('process').append(element('strong', '', model.program), element('span', 'faint', facts));
  byId('process').title = model.command ?? '';
  const isAlarm = model.hasSignal || model.findings.some(({ weight }) => weight === 'certain');
  byId('headline').append(element('span', isAlarm ? 'alarm' : '', ...withCode(model.headline)));
  byId('alarms').append(...model.alarms.map((alarm) => element('p', 'alarm', ...withCode(alarm))));
  byId('findings').append(...model.findings.map(findingItem));
  showDiagnostics();
  showCulprit();
}
