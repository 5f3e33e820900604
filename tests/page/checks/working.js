// The jobs that a reader does on the page, by mouse and by keyboard.
import assert from 'node:assert/strict';
import { AT_END, assertNear, nanoseconds } from '../reader.js';

export async function navigation(reader) {
  const { page } = reader;
  const opening = await reader.picture();
  await reader.press('r');
  const openingLength = await reader.viewLength();
  await reader.press('w');
  assert.ok(await reader.viewLength() < openingLength);
  await reader.press('s');
  assertNear(await reader.viewLength(), openingLength);
  await reader.press('0');
  const whole = await reader.viewLength();

  await page.hover('#chart');
  const rangeBefore = await reader.text('#range');
  await page.mouse.wheel({ deltaY: -500 });
  await page.waitForFunction((text) => document.getElementById('range').textContent !== text, {}, rangeBefore);
  assertNear(await reader.viewLength(), whole / 4);
  const viewportLeft = async () => (await reader.box('#viewport')).x;
  const before = await viewportLeft();
  await reader.press('a');
  assert.ok(await viewportLeft() < before);
  await reader.press('d');
  assertNear(await viewportLeft(), before);
  await reader.drag('#chart', 800, 400);
  assertNear(await viewportLeft(), before + 100);

  const { width } = await reader.box('#chart');
  await reader.drag('#axis', 100, 100 + width / 2);
  assertNear(nanoseconds(await reader.text('#measured')), whole / 8);
  await page.keyboard.down('Shift');
  await reader.drag('#chart', 100, 100 + width / 4);
  await page.keyboard.up('Shift');
  await reader.press('f');
  assertNear(await reader.viewLength(), (1.1 * whole) / 16);
  await reader.press('Escape', 'c');
  assert.ok(await reader.picture() === opening, 'C did not bring back the opening view');

  for (const [key, name] of [['ArrowLeft', 'parse_order'], ['ArrowDown', 'checksum'], ['ArrowUp', 'parse_order'], ['ArrowRight', 'price_of']]) {
    await reader.press(key);
    assert.equal(await reader.text('#about h2'), name);
  }
}

export async function aDoubleClickFitsTheMeasurement(reader) {
  for (const target of ['#chart', '#axis']) {
    await reader.press('c', 'r', '0');
    await reader.drag('#axis', 300, 600);
    const measured = await reader.text('#measured');
    await reader.page.mouse.click(450, (await reader.box(target)).y + (target === '#chart' ? 45 : 10), { count: 2 });
    assert.equal(await reader.text('#measured'), measured);
    assertNear(await reader.viewLength(), 1.1 * nanoseconds(measured));
  }
}

export async function theOverviewReachesTheCrashAndItsBoxMoves(reader) {
  await reader.press('r', '0');
  const [whole, { width }] = [await reader.viewLength(), await reader.box('#overview')];
  await reader.drag('#overview', 0.25 * width, 0.5 * width);
  assertNear(await reader.viewLength(), whole / 4);
  await reader.drag('#overview', 0.4 * width, 0.6 * width);
  assertNear((await reader.box('#viewport')).x, 0.45 * width);
  assertNear(await reader.viewLength(), whole / 4);
  await reader.press(...'w'.repeat(24));
  await reader.drag('#overview', width - 1, width - 1);
  assert.ok((await reader.labels('#axis')).some(({ text }) => text === 'crash: SIGSEGV'));
}

export async function themesAndWidths(reader) {
  const { page } = reader;
  const point = await reader.pointAt('serve', 0.5);
  const light = await reader.coloursAt(point);
  await reader.press('t');
  assert.notDeepEqual(await reader.coloursAt(point), light);
  await reader.press('t');
  assert.deepEqual(await reader.coloursAt(point), light);

  await page.setViewport({ width: 800, height: 600 });
  await reader.press('c');
  assert.deepEqual(await page.$eval('html', (root) => [root.scrollWidth, root.scrollHeight]), [800, 600]);
  await reader.pointAt('handle_order', AT_END);
  await reader.press('?');
  assert.ok(await reader.isInSight('#help dt', 'Wheel'));
  await page.setViewport({ width: 1366, height: 768 });
}

export async function search(reader) {
  const plain = await reader.picture();
  await reader.type('/', 'VALIDATE_pr');
  assert.equal(await reader.text('#matches'), '4 calls');
  assert.ok(await reader.picture() !== plain, 'the search changed nothing on the chart');
  const ages = [];
  for (const position of [1, 2, 3, 4, 1]) {
    await reader.press('Enter');
    assert.equal(await reader.text('#matches'), `${position} of 4 calls`);
    ages.push(nanoseconds((await reader.text('#about')).split('started')[1]));
  }
  assert.ok(ages[0] < ages[1] && ages[1] < ages[2] && ages[2] < ages[3] && ages[4] === ages[0], `${ages}`);
  await reader.press('Shift+Enter', 'Shift+Enter', 'f');
  assert.equal(await reader.text('#matches'), '3 of 4 calls');
  const match = await reader.coloursAt(await reader.pointAt('validate_prices', 0.5));
  assert.notDeepEqual(await reader.coloursAt(await reader.pointAt('reload_prices', 0.5)), match);

  await reader.click('#functions-tab');
  assert.deepEqual((await reader.rows('#function-rows')).map((row) => row.slice(0, 2)), [['validate_prices', '4']]);
  await reader.type('/', 'no such name');
  assert.equal(await reader.text('#matches'), '0 calls');
  await reader.press('Escape');
  assert.equal(await reader.text('#matches'), '');
}

export async function aLinkGivesTheSamePicture(reader) {
  const seen = async () => [await reader.picture(), ...await Promise.all(['#about', '#frames', '#range', '#matches', '#measured'].map((id) => reader.text(id)))];
  await reader.type('/', 'parse_prices');
  await reader.press('Enter', 'Enter', 'p', 'w', 'a');
  await reader.drag('#axis', 200, 500);
  for (const [keys, part] of [[[], 'measured='], [['r'], 'axis=true']]) {
    await reader.press(...keys);
    await reader.click('#threads-tab');
    const before = await seen();
    await reader.followOwnLink(part);
    await reader.page.waitForFunction(() => location.hash.includes('tab=threads'));
    const after = await seen();
    assert.deepEqual(after.slice(1), before.slice(1));
    assert.ok(after[0] === before[0], 'the chart differs');
  }
  await reader.page.evaluate(() => (location.hash = '#view=-1e30_7&thread=0&call=1e9&frame=-1&clue=x&pinned=99&only=pinned&cuts=0_1_99_5&tab=constructor'));
  await reader.page.waitForFunction(() => document.getElementById('matches').textContent === '');
  await reader.press('0', 'ArrowLeft', 'c');
  await reader.reads('price_of');
}

export async function copying(reader) {
  await reader.click('#findings li:first-child .copy');
  assert.match(await reader.pasted(), /^Cause: the global current is null \(certain\)\nprice_of read [^\n`]*\n {2}read {2}0 {2}\d+ "worker-.".*shop.c:29\n$/);
  await reader.click('#stack .copy');
  assert.match(await reader.pasted(), /^Stack of worker-. \(\d+\)\n#0 {2}price_of {2}shop.c:29 {2}item = \d+\n#1 {2}handle_order /);
  await reader.click('#event-rows tr:not(.evidence)', 'price_of');
  await reader.press('Control+c');
  assert.match(await reader.pasted(), /^−[\d.]+ .?s {2}worker-. {2}→ price_of \[open\] {2}≤?[\d.]+ .?s$/);
}

export async function everythingWorksByKeyboard(reader) {
  const { page } = reader;
  const focused = () => page.evaluate(() => document.activeElement.id || document.activeElement.parentElement.id);
  await page.focus('#stack .copy');
  await reader.press('Tab', 'ArrowDown', 'Enter');
  assert.deepEqual([await focused(), await reader.text('#about h2')], ['frames', 'handle_order']);
  await reader.press('Tab');
  assert.equal(await focused(), 'upper-splitter');
  for (const [splitter, panel, key] of [['#upper-splitter', '#top', 'ArrowUp'], ['#lower-splitter', '#panels', 'ArrowDown']]) {
    const { height } = await reader.box(panel);
    await page.focus(splitter);
    await reader.press(key);
    assert.ok((await reader.box(panel)).height < height - 10);
  }
  await reader.press('Tab', 'ArrowRight');
  assert.ok(await focused() === 'functions-tab' && await reader.isInSight('#functions-note'));
  await reader.press('ArrowLeft');

  await page.focus('#event-rows tr:last-child');
  for (let step = 0; step < 15; step++) {
    await reader.press('ArrowUp');
    assert.ok(await reader.isInSight('#event-rows :focus'), 'the focused row is covered');
  }
  assert.equal(await reader.text('#about h2'), 'handle_order');
}

export async function marks(reader) {
  const events = (await reader.rows('#event-rows')).map((row) => row[2]);
  assert.deepEqual(events.filter((text) => text.startsWith('◆')).slice(-2), ['◆ request 42', '◆ balance = -42']);
  assert.ok(events.some((text) => text.startsWith('◆ </script>')));
  await reader.click('#event-rows tr', 'serve one 42');
  await reader.sees('#about', 'serve one', '42', 'open');
  assert.equal(await reader.page.$('#frames [aria-current]'), null);
  await reader.click('#event-rows tr', 'request 41');
  await reader.sees('#about', 'request 41', 'Mark logged', 'during parse');
  await reader.sees('#source .current', 'CORETRACE_MARK("request"');
  for (const [text, matches, found] of [['request', '1 of 3 marks', 'request 42'], ['balance = -40', '1 of 1 mark', 'balance = -40'], ['one 41', '1 of 1 call', 'serve one 41']]) {
    await reader.press('Escape', 'Escape');
    await reader.type('/', text);
    await reader.press('Enter');
    assert.deepEqual([await reader.text('#matches'), await reader.text('#about h2')], [matches, found]);
  }
  await reader.press('c');
  await reader.pointAt('balance', AT_END);
  await reader.sees('#tooltip', '-42');
}

/** The page has 160 threads. */
export async function twoOfManyThreadsCanBeCompared(reader) {
  const titles = async () => (await reader.labels()).map(({ text }) => text.match(/^worker-\d+/)?.[0]).filter(Boolean);
  await reader.type('g', 'worker-77');
  const tid = (await reader.text('#thread-rows')).match(/worker-77 \((\d+)\)/)[1];
  await reader.press('Enter', 'p');
  await reader.type('g', 'worker-1');
  await reader.press('Enter');
  await reader.sees('#stack-thread :checked', 'worker-1 (');
  await reader.press('p');
  assert.deepEqual((await titles()).slice(0, 2), ['worker-77', 'worker-1']);
  await reader.press('o', '0');
  assert.deepEqual(await titles(), ['worker-77', 'worker-1']);
  await reader.click('#events-tab');
  await reader.sees('#events-note', '(hidden)', '157 more threads');
  await reader.type('g', tid);
  await reader.click('#thread-rows .pin', 'Pin');
  await reader.click('#only-pinned');
  await reader.click('#fold-all');
  assert.ok((await titles()).length > 5 && (await titles())[0] === 'worker-1');
  await reader.sees('#fold-all', 'Unfold all');
}

export async function panelsFollowAPickedThread(reader) {
  const index = await reader.page.$eval('#stack-thread', ({ options }) => [...options].findIndex(({ text }) => text.startsWith('worker-99 ')));
  await reader.page.select('#stack-thread', await reader.text(`#stack-thread :nth-child(${index + 1})`));
  await reader.press('Shift');
  await reader.reads(/^worker-99 \(/);
  await reader.sees('#about', 'worker-99');
}

export async function keysLeaveAloneWhatIsOffScreen(reader) {
  const ticks = async () => (await reader.labels('#axis')).map(({ text }) => text).join();
  const before = await ticks();
  await reader.press(...'jjjjjjk');
  assert.equal(await ticks(), before);
  assert.ok(!(await reader.text('#stack-thread :checked')).includes('crashed'));
  await reader.press('c', 'PageDown', 'PageDown', 'PageDown');
  const picture = await reader.picture();
  await reader.press('x', 'f');
  assert.ok(await reader.picture() === picture && await reader.text('#events-note') === '');
  await reader.press('c', ...'a'.repeat(9));
  const panned = await ticks();
  await reader.press('f');
  assert.equal(await ticks(), panned);
}

export async function interpretedFrameHasItsSource(reader) {
  assert.doesNotMatch(await reader.text('#frames'), /PyEval|more frames/);
  assert.ok(await reader.isInSight('#culprit code', 'shop.lookup(len(token))'));
  await reader.click('#frames tr', 'one_caller');
  await reader.sees('#source', 'shop.lookup(len(token))');
}
