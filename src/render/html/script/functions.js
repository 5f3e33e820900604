// The table of functions.
import { badges, byId, element, linkButton } from './dom.js';
import { formatCount, formatDuration } from './format.js';
import { model, switchedOff, threads, windowLength } from './model.js';
import { goTo } from './navigation.js';
import { findsFunction } from './search.js';
import { state, watch } from './state.js';
import { followSelection, markRows, pickableRow } from './tables.js';
import { boundOf, countedTimes, sumCalls } from './totals.js';

/** @import { Totals } from './totals.js' */

const FUNCTIONS_PER_PAGE = 200;
const COLUMNS = /** @type {const} */ ([['count', 'Calls'], ['total', 'Total'], ['self', 'Self'], ['longest', 'Longest']]);

/** @param {Totals} totals */
function functionRow({ id, count, total, self, longest, longestCall }) {
  const remarks = [
    switchedOff.includes(id) && 'switched off',
    threads.some(({ folds }) => folds.some(({ counts }) => counts.some(([folded]) => folded === id))) && 'partly folded',
    count.value === 0 && longestCall && 'only in gaps',
  ];
  const name = element('td', 'name', model.functions[id].shortName, ...badges(remarks.flatMap((remark) => remark || [])));
  name.title = model.functions[id].name;
  const counted = [boundOf(count) + formatCount(count.value), ...[total, self].map((time) => boundOf(time) + formatDuration(time.value))];
  const figures = [...counted.map((text) => (count.value > 0 ? text : '–')), longestCall ? boundOf(longest) + formatDuration(longest.value) : '–'];
  return pickableRow([name, ...figures.map((figure) => element('td', 'number', figure))], () => longestCall && goTo(longestCall), (
    { thread, call }) => call !== undefined && thread.calls.functions[call] === id);
}

function describeCoverage() {
  const times = countedTimes();
  const [least, most] = [Math.min, Math.max].map((pick) => formatDuration(times.reduce((a, b) => pick(a, b), times[0] ?? 0)));
  const share = least === most ? least : `${least} to ${most}, by thread,`;
  const exception = switchedOff.length > 0 ? ' The calls of a function that was switched off count as its callers’ own time.' : '';
  byId('functions-note').textContent = `Calls, Total and Self cover the time in which every call was recorded: ${share} of ${formatDuration(windowLength)}.${exception}`;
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
/** @type {typeof COLUMNS[number][0]} */
let sortedBy = 'self';
let functionsListed = FUNCTIONS_PER_PAGE;

export function listFunctions() {
  if (byId('functions').hidden) return;
  listSamples();
  functionTotals ??= sumCalls();
  const found = functionTotals.filter(({ id }) => findsFunction(state.search?.text ?? '', model.functions[id]))
    .sort((a, b) => b[sortedBy].value - a[sortedBy].value);
  byId('function-rows').replaceChildren(...found.slice(0, functionsListed).map(functionRow));
  markRows(byId('function-rows'));
  byId('more-functions').hidden = found.length <= functionsListed;
  for (const [key] of COLUMNS) byId(`by-${key}`).ariaSort = key === sortedBy ? 'descending' : null;
}

export function setUpFunctions() {
  for (const [key, title] of COLUMNS) {
    const sort = linkButton(title, () => {
      sortedBy = key;
      listFunctions();
    });
    byId('function-columns').append(Object.assign(element('th', 'number', sort), { id: `by-${key}` }));
  }
  byId('more-functions').addEventListener('click', () => {
    functionsListed += FUNCTIONS_PER_PAGE;
    listFunctions();
  });
  byId('sample-columns').append(...model.samples.headings.map((heading) => element('th', 'number', heading[0].toUpperCase() + heading.slice(1))));
  describeCoverage();
  watch(['search'], listFunctions);
  followSelection(byId('function-rows'));
}
