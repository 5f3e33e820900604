// The rows of the page's tables. Each table is one stop for Tab, and marks the rows that show the selection.
import { copyText, rowText } from './copy.js';
import { element } from './dom.js';
import { state, watch } from './state.js';

/** @import { Selection } from './state.js' */

/** @type {WeakMap<Element, (selection: Selection) => boolean>} */
const selectionTests = new WeakMap();

/** @param {Element} body */
function pickableRowsOf(body) {
  return /** @type {HTMLTableRowElement[]} */ ([...body.querySelectorAll('tr.pickable')]);
}

/** @param {HTMLTableRowElement} row @param {KeyboardEvent} event */
function useKey(row, event) {
  const rows = pickableRowsOf(/** @type {Element} */ (row.parentElement));
  const at = rows.indexOf(row);
  const next = { ArrowUp: Math.max(at - 1, 0), ArrowDown: Math.min(at + 1, rows.length - 1), Home: 0, End: rows.length - 1 }[event.key];
  if (next !== undefined) rows[next].focus();
  else if (event.key === 'Enter') row.click();
  else if (event.key === 'c' && (event.ctrlKey || event.metaKey) && !getSelection()?.toString()) copyText(rowText(row));
  else return;
  event.preventDefault();
}

/** @param {HTMLTableRowElement} row */
function becomeTabStop(row) {
  for (const other of row.parentElement?.querySelectorAll('tr[tabindex="0"]') ?? []) other.setAttribute('tabindex', '-1');
  row.tabIndex = 0;
}

/** A row that a click or Enter picks. @param {HTMLElement[]} cells @param {() => void} onPick @param {(selection: Selection) => boolean} shows */
export function pickableRow(cells, onPick, shows) {
  const row = element('tr', 'pickable', ...cells);
  row.tabIndex = -1;
  selectionTests.set(row, shows);
  row.addEventListener('click', onPick);
  row.addEventListener('keydown', (event) => useKey(row, event));
  row.addEventListener('focus', () => {
    becomeTabStop(row);
    // The rows' scroll margin keeps them clear of the sticky heading.
    row.scrollIntoView({ block: 'nearest' });
  });
  return row;
}

/** Marks the rows of a table that show the selection, and returns the last. Call it after changing the table's rows.
 * @param {Element} body @param {0 | -1} [stop] The row that Tab stops at, if none is selected or has had the focus. */
export function markRows(body, stop = 0) {
  const rows = pickableRowsOf(body);
  for (const row of rows) row.ariaCurrent = state.selected && selectionTests.get(row)?.(state.selected) ? 'true' : null;
  const current = rows.findLast((row) => row.ariaCurrent);
  const tabStop = current ?? rows.find((row) => row.tabIndex === 0) ?? rows.at(stop);
  if (tabStop && !body.contains(document.activeElement)) becomeTabStop(tabStop);
  return current;
}

/** Gives the focus to the row that Tab would stop at. @param {Element} table */
export function focusTable(table) {
  const rows = pickableRowsOf(table);
  (rows.find((row) => row.ariaCurrent && row.tabIndex === 0) ?? rows.find((row) => row.tabIndex === 0) ?? rows[0])?.focus();
}

/** Keeps a table's marks with the selection, and scrolls to them unless the reader is at work in it. @param {Element} body */
export function followSelection(body) {
  watch(['selected'], () => {
    const current = markRows(body);
    if (!body.contains(document.activeElement)) current?.scrollIntoView({ block: 'nearest' });
  });
}
