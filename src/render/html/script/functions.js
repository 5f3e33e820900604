// The table of functions.
import { badges, byId, element, linkButton } from './dom.js';
import { formatCount, formatDuration } from './format.js';
import { gapLabels } from './looks.js';
import { model, switchedOff, threads, windowLength } from './model.js';
import { goTo } from './navigation.js';
import { findsFunction } from './search.js';
import { state, update, watch } from './state.js';
import { followSelection, markRows, pickableRow } from './tables.js';
import { boundOf, completeTimes, sumCalls, unattributedTime } from './totals.js';

/** @import { Totals } from './totals.js' */

const FUNCTIONS_PER_PAGE = 200;
export const FUNCTION_COLUMNS = /** @type {const} */ ([['count', 'Calls'], ['total', 'Total'], ['self', 'Self'], ['longest', 'Longest']]);

/** @param {Totals} totals */
function functionRow({ id, count, total, self, longest, longestCall }) {
  const remarks = [
    switchedOff.includes(id) && 'switched off',
    threads.some(({ folds }) => folds.some(({ counts }) => counts.some(([folded]) => folded === id))) && 'partly folded',
    count.value === 0 && longestCall && 'only in gaps',
  ];
  const name = element('td', 'name', model.functions[id].shortName, ...badges(remarks.flatMap((remark) => remark || [])));
  name.title = model.functions[id].name;
  const counted = [boundOf(count) + formatCount(count.value), ...[total, self].map((time) => (time.value === 0 && time.mayBeMore ? '–' : boundOf(time) + formatDuration(time.value)))];
  const figures = [...counted.map((text) => (count.value > 0 ? text : '–')), longestCall ? boundOf(longest) + formatDuration(longest.value) : '–'];
  return pickableRow([name, ...figures.map((figure) => element('td', 'number', figure))], () => longestCall && goTo(longestCall), (
    { thread, call }) => call !== undefined && thread.calls.functions[call] === id);
}

/** @param {number} time */
function unattributedRow(time) {
  const name = element('td', 'name', 'not attributed', ...badges(gapLabels));
  name.title = 'In this time calls went unrecorded, so it may belong to any function.';
  return element('tr', 'note', name, ...['–', '–', formatDuration(time), '–'].map((figure) => element('td', 'number', figure)));
}

function describeCoverage() {
  const times = completeTimes();
  const [least, most] = [Math.min, Math.max].map((pick) => formatDuration(times.reduce((a, b) => pick(a, b), times[0] ?? 0)));
  const share = `the time in which every call was recorded: ${least === most ? least : `${least} to ${most}, by thread,`} of ${formatDuration(windowLength)}.`;
  const hasOff = threads.some(({ gaps }) => gaps.some(({ isOff }) => isOff));
  byId('functions-note').textContent = hasOff ? `Self covers ${share} Calls and Total also cover the time with hot functions off.` : `Calls, Total and Self cover ${share}`;
}

/** perf's samples, by the function that was running. */
function listSamples() {
  const found = model.samples.rows.filter(({ id }) => findsFunction(state.search?.text ?? '', model.functions[id]));
  byId('samples').hidden = found.length === 0;
  byId('sample-rows').replaceChildren(...found.slice(0, functionsListed).map(({ id, cells }) => (
    element('tr', '', element('td', 'name', model.functions[id].shortName), ...cells.map((cell) => element('td', 'number', cell))))));
}

/** Summed when the table is first shown. @type {Totals[] | undefined} */
let functionTotals;
let functionsListed = FUNCTIONS_PER_PAGE;

export function listFunctions() {
  if (byId('functions-panel').hidden) return;
  listSamples();
  functionTotals ??= sumCalls();
  const { sortedBy } = state;
  const found = functionTotals.filter(({ id }) => findsFunction(state.search?.text ?? '', model.functions[id]))
    .sort((a, b) => b[sortedBy].value - a[sortedBy].value || b.count.value - a.count.value);
  const listed = found.slice(0, functionsListed);
  const [rows, unattributed] = [listed.map(functionRow), state.search ? 0 : unattributedTime()];
  const rank = listed.filter(({ self }) => sortedBy !== 'self' || self.value > unattributed).length;
  if (unattributed >= 1) rows.splice(rank, 0, unattributedRow(unattributed));
  byId('function-rows').replaceChildren(...rows);
  markRows(byId('function-rows'));
  byId('more-functions').hidden = found.length <= functionsListed;
  for (const [key] of FUNCTION_COLUMNS) byId(`by-${key}`).ariaSort = key === sortedBy ? 'descending' : null;
}

export function setUpFunctions() {
  for (const [key, title] of FUNCTION_COLUMNS) {
    const sort = linkButton(title, () => update({ sortedBy: key }));
    byId('function-columns').append(Object.assign(element('th', 'number', sort), { id: `by-${key}` }));
  }
  byId('more-functions').addEventListener('click', () => {
    functionsListed += FUNCTIONS_PER_PAGE;
    listFunctions();
  });
  byId('sample-columns').append(...model.samples.headings.map((heading) => element('th', 'number', heading[0].toUpperCase() + heading.slice(1))));
  describeCoverage();
  watch(['search', 'sortedBy'], listFunctions);
  followSelection(byId('function-rows'));
}
