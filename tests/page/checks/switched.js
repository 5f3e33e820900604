// Recordings that `record` made with its default budget, which switches hot functions off.
import assert from 'node:assert/strict';
import { AT_END, assertNear, nanoseconds } from '../reader.js';

/** The page is of hot_server.c. */
export async function noThreadIsDrawnInACallThatItHasLeft(reader) {
  await reader.reads('wrote', '2 more frames on the final stack, not recorded: handle › reply');
  await reader.click('#findings tr', 'wrote');
  await reader.sees('#about', 'reply', 'wrote at the crash', 'its function was switched off');
  await reader.press('0');
  for (const [name, open] of [['program', 'main'], ['sleeper-2', 'sleeper']]) {
    await reader.type('g', name);
    await reader.press('Enter', 'p', 'o');
    const calls = (await reader.tooltipsAt(AT_END)).flatMap((text) => text.match(/^(main|sleeper|handle|reply) /)?.[1] ?? []);
    assert.deepEqual(calls, [open]);
    await reader.press('p');
  }
}

export async function anUnseenEndIsNoEvent(reader) {
  const rows = await reader.rows('#event-rows');
  assert.ok(rows.length > 10);
  assert.deepEqual(rows.filter(([time, , event]) => time === '0' || /^[←↔].*not recorded/.test(event)), []);
}

export async function theChartAndTheOverviewShowWhereFunctionsWereOff(reader) {
  await reader.press('0');
  await reader.reads('hot functions off', /^covers .* with hot functions off/);
  assert.ok(!(await reader.labels()).some(({ text }) => text.includes('whole window')));
  // The bars leave the overview's top rows free, so only a hatching colours those.
  assert.ok(await reader.page.$eval('#activity', (canvas) => canvas.getContext('2d').getImageData(canvas.width - 12, 1, 10, 1).data.some(Boolean)));
  await reader.sees('#legend', 'hot functions off');
}

export async function theWholeWindowAndTheOverviewAreInTrueTime(reader) {
  const { width } = await reader.box('#overview');
  for (const share of [0.3, 0.7]) {
    await reader.drag('#overview', share * width, share * width);
    const box = await reader.box('#viewport');
    assert.ok(box.left <= share * width && share * width <= box.right && box.width < 0.11 * width, JSON.stringify(box));
  }
  await reader.click('#to-window');
  assert.ok(!(await reader.text('#legend')).includes('compressed'));
  const [shown, whole] = (await reader.text('#range')).split(' of ');
  assert.equal(shown, whole);
}

/** `audit` is short, and has a wait of 8 ms on each side. */
export async function aMeasurementSnapsToACallOrIsRough(reader) {
  await reader.type('/', 'audit');
  await reader.press('Enter', 'f', 's', 's');
  const length = await reader.text('#about strong');
  await reader.press('Escape');
  const [{ x, y }] = await reader.reads('audit');
  const [left, right] = await reader.page.$eval('#chart', (canvas, at) => {
    const line = new Uint32Array(canvas.getContext('2d').getImageData(0, at.y + 6, canvas.width, 1).data.buffer);
    return [at.x - 4, line.findIndex((pixel, column) => column > at.x && pixel !== line[at.x])];
  }, { x, y });
  for (const miss of [-3, 0, 3]) {
    await reader.drag('#axis', left + miss, right - miss);
    assert.equal(await reader.text('#measured'), `measured ${length}: audit`);
  }
  await reader.drag('#axis', left - 40, left - 15);
  assert.match(await reader.text('#measured'), /^measured ~/);
}

export async function anOverflowHasAllItsLevelsAndNoFalseMoment(reader) {
  const figure = (text) => Number(text.match(/[\d,]+/)[0].replaceAll(',', ''));
  const depth = figure((await reader.text('#findings')).match(/[\d,]+ frames deep/)[0]);
  const [, cut, rest] = await reader.reads('overflowed', /more recorded levels: descend$/, /more frames on the final stack, not recorded: descend$/);
  const labels = (await reader.labels()).map(({ text }) => text);
  assert.equal(labels.filter((text) => text === 'descend').length + figure(cut.text) + figure(rest.text), depth);
  assert.ok(!labels.some((text) => text.includes('began')));
  await reader.click('#findings tr', 'began');
  await reader.sees('#about', 'began at an unknown time');

  await reader.press('c');
  const [label] = await reader.reads('descend');
  const unsure = await reader.pointAt('descend', 0.9);
  await reader.sees('#tooltip', 'may have returned from');
  assert.notDeepEqual(await reader.coloursAt({ x: label.x - 2, y: label.y }), await reader.coloursAt(unsure));
}

/** This and the checks down to `valuesAndRegistersHaveRoom` are of Lua. */
export async function theCrashingLineComesFirst(reader) {
  for (const width of [800, 1366]) {
    await reader.resize(width, 768);
    await reader.press('c');
    assert.ok(await reader.isInSight('#culprit code', '*(volatile int *)8 = 1'));
    assert.ok(await reader.isInSight('#findings tr', 'wrote'));
    assert.deepEqual(await reader.page.$eval('html', (root) => [root.scrollWidth, root.scrollHeight]), [width, 768]);
  }
  await reader.sees('#end-event', 'SIGSEGV', 'wrote', 'in finish lua_host.c:19');
}

export async function timeWithFunctionsOffIsNobodysOwn(reader) {
  await reader.click('#functions-tab');
  const rows = await reader.rows('#function-rows');
  const [complete, whole] = (await reader.text('#functions-note')).split('recorded: ')[1].split(' of ').map(nanoseconds);
  const unattributed = nanoseconds(rows.find(([name]) => name === 'not attributedhot functions off')[3]);
  assertNear(complete + unattributed, whole);
  const own = rows.filter(([name, , , self]) => !name.startsWith('not attributed') && self !== '–').map((row) => nanoseconds(row[3]));
  assert.ok(own.reduce((a, b) => a + b) < 1.01 * complete && unattributed > whole / 10);
}

export async function lastEventsFollowTheSelectionAndKeepTheirPlace(reader) {
  const isAtSelection = () => reader.isInSight('#event-rows [aria-current]', 'luaL_openlibs');
  await reader.type('/', 'luaL_openlibs');
  await reader.press('Enter');
  assert.ok(await isAtSelection());
  await reader.click('#functions-tab');
  await reader.click('#events-tab');
  await reader.press('p');
  assert.ok(await isAtSelection());
  const lastAge = async () => nanoseconds((await reader.rows('#event-rows')).at(-1)[0]);
  const before = await lastAge();
  await reader.click('#later-events');
  assert.ok(await lastAge() < before);
  await reader.press('c');
  assert.ok(await reader.isInSight('#end-event'));
}

export async function aSearchKeepsItsPlaceAndItsTyping(reader) {
  await reader.type('/', 'luaL_requiref');
  await reader.press('Enter', 'Enter', 'Enter');
  await reader.click('#about .link', 'luaL_openlibs');
  await reader.click('#earlier-match');
  assert.match(await reader.text('#matches'), /^4 of /);

  await reader.type('/', 'no such');
  await reader.press('Enter', 't', 'r');
  assert.equal(await reader.page.$eval('#search', ({ value }) => value), 'no suchtr');
}

export async function keysGoToTheTablesAndALinkKeepsTheSort(reader) {
  const focused = () => reader.page.evaluate(() => document.activeElement.closest('[id]').id);
  for (const [index, table] of ['findings', 'frames', 'event-rows', 'function-rows', 'thread-rows'].entries()) {
    await reader.press(String(index + 1));
    assert.equal(await focused(), table);
  }
  await reader.press('Escape');
  assert.deepEqual([await focused(), await reader.text('#about h2')], ['scroller', 'finish']);
  await reader.press('4');
  await reader.click('#by-count button');
  const first = await reader.text('#function-rows tr');
  await reader.followOwnLink('sort=count');
  assert.equal(await reader.text('#function-rows tr'), first);
}

export async function oneButtonCopiesABugReport(reader) {
  await reader.click('#copy-report');
  const parts = ['^SIGSEGV at 0x8', '\nprogram, pid \\d+', '\nCause: ', '\nIn finish at lua_host.c:19\n {4}if \\(!getenv', '\nStack of program', '\n#0 {2}finish', ' main {2}lua_host.c'];
  assert.match(await reader.pasted(), new RegExp(parts.join('[^`]*')));
}

export async function valuesAndRegistersHaveRoom(reader) {
  await reader.click('#frames tr', 'luaD_precall');
  await reader.click('#values-tab');
  await reader.sees('#variables', 'nresults');
  assert.ok((await reader.box('#variables')).height > 130);
  await reader.click('#registers-tab');
  for (const name of ['rax', 'rsp', 'rip']) assert.ok(await reader.isInSight('#registers dt', name), name);
}

/** The page is of busy.c with 160 threads and small rings. */
export async function pinsGoToTheClickedThreadAndStay(reader) {
  const pinned = () => reader.page.$$eval('#thread-rows [aria-pressed="true"]', (pins) => pins.map((pin) => pin.ariaLabel.slice('Pin '.length)));
  await reader.sees('#legend', 'hot functions off', 'only slow calls kept');
  await reader.press('5', 'Escape', 'PageDown');
  const clicked = (await reader.labels()).findLast(({ text }) => /^worker-\d+ \(/.test(text)).text;
  await reader.clickLabel(clicked);
  await reader.press('p');
  assert.deepEqual(await pinned(), [clicked]);
  await (await reader.find('#thread-rows tr', 'program (')).focus();
  await reader.press('p', 'o');
  const both = await pinned();
  assert.ok(both.length === 2 && both.some((title) => title.startsWith('program (')), `${both}`);
  await reader.click('#to-end');
  assert.deepEqual(await pinned(), both);
  await reader.reads('crashed', 'pinned');
}

export async function aLinkShowsItsSelectionInALowerWindow(reader) {
  await reader.resize(1366, 1400);
  await reader.type('g', 'worker-77');
  await reader.press('Enter');
  const [{ y }] = await reader.reads(/^worker-77 \(/);
  await reader.page.$eval('#scroller', (scroller, by) => scroller.scrollBy(0, by), y - 350);
  const top = await reader.page.$eval('#scroller', ({ scrollTop }) => Math.round(scrollTop));
  await reader.page.waitForFunction((part) => location.hash.includes(part), {}, `scroll=${top}&`);
  const link = new URL(await reader.page.evaluate(() => location.href));
  await reader.resize(1366, 768);
  await reader.open('page.html', link.hash);
  await reader.reads(/^worker-77 \(/);
}

/** The page is of `why`. The others have a lead, and two processes. */
export async function laterRunsLeadsAndOtherProcesses(reader) {
  await reader.sees('#runs', 'Run 1', 'is not on the chart');
  await reader.click('#findings tr', 'wrote 4242');
  await reader.sees('#about', 'culprit_note', 'in run ', 'in a later run');
  await reader.sees('#source .current', 'culprit_note');
  assert.ok(!(await reader.labels()).some(({ text }) => text.includes('4242')));

  await reader.open('lead.html');
  assert.ok(await reader.isInSight('#findings .lead summary', 'Lead, which may be unrelated'));
  assert.ok(!(await reader.labels()).some(({ text }) => text.includes('may store')));

  await reader.open('processes.html');
  await reader.sees('#process', 'with processes, pid', 'which sent the signal');
  await reader.reads(/^processes \(\d+\), another process$/);
}
