// Every figure on the page is true, or says that it is a bound.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { AT_END, assertNear, nanoseconds } from '../reader.js';

/** The rows of the function table by their names, without badges. */
async function functionRows(reader) {
  await reader.click('#functions-tab');
  const rows = await reader.page.$$eval('#function-rows tr', (all) => all.map(({ cells }) => [cells[0].firstChild.textContent, [...cells].map((cell) => cell.textContent)]));
  return Object.fromEntries(rows.map(([name, [label, calls, total, self, longest]]) => [name, { label, calls, total, self, longest }]));
}

/** Sums the Chrome JSON of the same crash, which needs a program without recursion and rings that have not wrapped. */
export async function totalsAgreeWith(reader, trace) {
  const calls = JSON.parse(readFileSync(trace, 'utf8')).traceEvents.filter((event) => event.ph === 'X');
  const lengthsOf = (name) => calls.filter((call) => call.name.split(' ')[0] === name).map((call) => call.dur * 1000);
  const totalOf = (name) => lengthsOf(name).reduce((sum, length) => sum + length);
  const rows = await functionRows(reader);
  for (const name of ['checksum', 'parse_order', 'charge', 'parse_prices', 'validate_prices']) {
    assert.equal(Number(rows[name].calls.replaceAll(',', '')), lengthsOf(name).length, name);
    assertNear(nanoseconds(rows[name].total), totalOf(name));
    assertNear(nanoseconds(rows[name].longest), Math.max(...lengthsOf(name)));
  }
  assert.equal(rows.checksum.self, rows.checksum.total);
  await reader.click('#by-count button');
  await reader.sees('#function-rows tr', 'checksum');
  await reader.click('#function-rows tr', 'parse_prices');
  await reader.sees('#about', 'parse_prices', rows.parse_prices.longest, 'called from reload_prices');
}

/** The page is of 100 ms in which `dispatcher` only loops over `hot_leaf`. Of the first 68 ms, only slow calls are kept. */
export async function droppedCallsAreNotTheCallersOwnTime(reader) {
  const { dispatcher, hot_leaf: leaf } = await functionRows(reader);
  assert.deepEqual([dispatcher.self, leaf.self, leaf.calls, dispatcher.longest], ['320 µs', '31.7 ms', '3,200', '100 ms']);
  await reader.sees('#functions-note', 'every call was recorded: 32.0 ms of 100 ms');
  await reader.type('/', 'hot_leaf');
  assert.equal(await reader.text('#matches'), '≥3,200 calls (not counted in the gaps)');
}

export async function switchedFunctionsAreBounds(reader) {
  const { hot, main } = await functionRows(reader);
  assert.match([hot.label, hot.calls, hot.total, main.self].join(), /^hotswitched off,≥[\d,]+,[≥~].*,[≥~]/);
  await reader.sees('#functions-note', 'hot functions off');
  await reader.sees('#events-note', 'while switched off');
  await reader.type('/', 'hot');
  assert.match(await reader.text('#matches'), /^≥.*switched off/);
}

export async function lastEventsSayWhatTheyLack(reader) {
  const events = (await reader.rows('#event-rows')).map((row) => row[2].replace(/open$/, ''));
  assert.deepEqual(events.slice(-3), ['↔ before', '⋯ recording paused before this', '→ after']);
  await reader.press('x');
  await reader.sees('#events-note', 'Not listed:', '(folded)');
}

export async function earlierEvents(reader) {
  const events = await reader.rows('#event-rows');
  await reader.click('#earlier-events');
  const more = await reader.rows('#event-rows');
  assert.deepEqual(more.slice(events.length), events);
  const ages = more.map(([time]) => nanoseconds(time));
  assert.deepEqual(ages, ages.toSorted((a, b) => b - a));
}

export async function aMeasurementKeepsItsStart(reader) {
  await reader.press('r', '0', 'w', 'w', 'w');
  const [length, { width }] = [await reader.viewLength(), await reader.box('#chart')];
  await reader.drag('#axis', 0.75 * width, 0.5 * width, () => reader.press('a'));
  assertNear(nanoseconds(await reader.text('#measured')), length / 4 + length / 8);
}

export async function hugeCountersAreExact(reader) {
  const text = 'offset = 9007199254740993';
  await reader.sees('#event-rows', text);
  await reader.reads(text);
  await reader.pointAt(text, AT_END);
}

/** `misses` are those that the table must give for `checksum`. */
export async function samplesAreCountersAndATable(reader, misses) {
  await reader.reads(/^cache misses = \d+/, /^branch misses = \d+/);
  await reader.click('#functions-tab');
  await reader.sees('#sample-columns', 'Samples', 'Cache misses', 'Branch misses');
  const [name, , cacheMisses] = (await reader.rows('#sample-rows'))[0];
  assert.deepEqual([name, cacheMisses], ['checksum', misses]);
}
