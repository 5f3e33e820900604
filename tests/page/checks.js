// What the page must do. tests/suite/page.rs and src/render/html/tests.rs make the pages.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { drawn } from './browser.js';
import { assertNear, nanoseconds } from './reader.js';

/** The share of the chart's width at which open calls end. */
const AT_END = 0.984;

export async function demoStory(reader) {
  await reader.sees('#summary', 'shop', 'SIGSEGV', 'access through a null pointer', 'current->cents[item]');
  assert.deepEqual((await reader.rows('#frames')).slice(0, 3).map((row) => row[1]), ['price_of', 'handle_order', 'serve']);
  await reader.sees('#source .crashing', 'STEP long price_of');

  await reader.pointAt('handle_order', AT_END);
  await reader.clickHere();
  await reader.sees('#about', 'handle_order', 'open', 'called from serve', 'shop.c:33');
  await reader.sees('#source .current', 'STEP void handle_order');
  await reader.page.click('#about .link');
  assert.equal(await reader.text('#about h2'), 'serve');

  const ages = (await reader.rows('#event-rows')).map(([time]) => nanoseconds(time));
  assert.deepEqual(ages, ages.toSorted((a, b) => b - a));
  const discard = reader.page.locator('#event-rows tr', { hasText: 'discard_prices' }).first();
  while (await discard.count() === 0) await reader.page.click('#earlier-events');
  assert.match(await discard.textContent(), /reloader/);
  await discard.click();
  await reader.sees('#about', 'discard_prices', 'reloader', 'called from reload_prices ‹ watch_prices');

  await reader.page.selectOption('#stack-thread', { label: await reader.text('option:has-text("reloader")') });
  await reader.page.click('#frames tr:has-text("watch_prices")');
  assert.equal(await reader.text('#about h2'), 'watch_prices');
}

export async function navigation(reader) {
  const { page } = reader;
  const [opening, openingLength] = [await reader.picture(), await reader.viewLength()];
  await reader.press('w');
  assert.ok(await reader.viewLength() < openingLength);
  await reader.press('s');
  assertNear(await reader.viewLength(), openingLength);
  await reader.press('0');
  const whole = await reader.viewLength();
  assert.ok(whole > openingLength);

  await page.hover('#chart');
  const rangeBefore = await reader.text('#range');
  await page.mouse.wheel(0, -500);
  await page.waitForFunction((text) => document.getElementById('range').textContent !== text, rangeBefore);
  assertNear(await reader.viewLength(), whole / 4);
  const viewportLeft = async () => (await page.locator('#viewport').boundingBox()).x;
  const before = await viewportLeft();
  await reader.press('a');
  assert.ok(await viewportLeft() < before);
  await reader.press('d');
  assertNear(await viewportLeft(), before);
  await reader.drag('#chart', 800, 400);
  assertNear(await viewportLeft(), before + 100);

  await reader.drag('#overview', 320, 960);
  assertNear(await reader.viewLength(), whole / 2);
  const { width } = await page.locator('#chart').boundingBox();
  await reader.drag('#axis', 100, 100 + width / 2);
  assertNear(nanoseconds(await reader.text('#measured')), whole / 4);
  await page.keyboard.down('Shift');
  await reader.drag('#chart', 100, 100 + width / 4);
  await page.keyboard.up('Shift');
  await reader.press('f');
  assertNear(await reader.viewLength(), (1.1 * whole) / 8);
  await reader.press('Escape', 'c');
  assert.ok(await reader.picture() === opening, 'C did not bring back the opening view');

  for (const [key, name] of [['ArrowLeft', 'parse_order'], ['ArrowDown', 'checksum'], ['ArrowUp', 'parse_order'], ['ArrowRight', 'price_of']]) {
    await reader.press(key);
    assert.equal(await reader.text('#about h2'), name);
  }
  const threadNames = async () => new Set((await reader.rows('#event-rows')).map((row) => row[1]));
  const crashed = await reader.text('#end-thread');
  assert.ok((await threadNames()).has(crashed));
  await reader.press('x');
  assert.ok(!(await threadNames()).has(crashed));
  await reader.press('j');
  assert.ok(!(await reader.text('#about')).includes(crashed));
}

export async function themesAndWidths(reader) {
  const { page } = reader;
  const point = await reader.pointAt('serve', 0.5);
  const light = await reader.coloursAt(point);
  await page.emulateMedia({ colorScheme: 'dark' });
  await drawn(page);
  assert.notDeepEqual(await reader.coloursAt(point), light);
  await reader.press('t');
  assert.deepEqual(await reader.coloursAt(point), light);

  await page.setViewportSize({ width: 800, height: 600 });
  await drawn(page);
  assert.deepEqual(await page.$eval('html', (root) => [root.scrollWidth, root.scrollHeight]), [800, 600]);
  await reader.pointAt('handle_order', AT_END);
  await reader.press('?');
  assert.ok(await page.isVisible('#help'));
}

export async function search(reader) {
  const plain = await reader.picture();
  await reader.search('VALIDATE_pr');
  assert.equal(await reader.text('#matches'), '4 calls');
  assert.ok(await reader.picture() !== plain, 'the search changed nothing on the chart');
  const ages = [];
  for (const position of [1, 2, 3, 4, 1]) {
    await reader.press('Enter');
    assert.equal(await reader.text('#matches'), `${position} of 4 calls`);
    ages.push(nanoseconds((await reader.text('#about')).split('started')[1]));
  }
  assert.ok(ages[0] < ages[1] && ages[1] < ages[2] && ages[2] < ages[3] && ages[4] === ages[0], `${ages}`);
  await reader.press('Shift+Enter', 'Shift+Enter');
  assert.equal(await reader.text('#matches'), '3 of 4 calls');
  await reader.press('Tab', 'f');
  const match = await reader.coloursAt(await reader.pointAt('validate_prices', 0.5));
  assert.notDeepEqual(await reader.coloursAt(await reader.pointAt('reload_prices', 0.5)), match);

  await reader.page.click('#functions-tab');
  assert.deepEqual((await reader.rows('#function-rows')).map((row) => row.slice(0, 2)), [['validate_prices', '4']]);
  await reader.search('no such name');
  assert.equal(await reader.text('#matches'), '0 calls');
  await reader.press('Escape');
  assert.equal(await reader.text('#matches'), '');
}

/** Sums the Chrome JSON of the same crash, which needs a program without recursion. */
export async function totalsAgreeWith(reader, trace) {
  const calls = JSON.parse(readFileSync(trace, 'utf8')).traceEvents.filter((event) => event.ph === 'X');
  const lengthsOf = (name) => calls.filter((call) => call.name.split(' ')[0] === name).map((call) => call.dur * 1000);
  const totalOf = (name) => lengthsOf(name).reduce((sum, length) => sum + length);
  await reader.page.click('#functions-tab');
  await reader.page.click('#by-count button');
  const rows = await reader.rows('#function-rows');
  const counts = rows.map((row) => Number(row[1].replaceAll(',', '')));
  assert.deepEqual(counts, rows.map(([name]) => lengthsOf(name).length).sort((a, b) => b - a));
  assert.equal(counts.reduce((sum, count) => sum + count), calls.length);
  for (const [name, , total, , longest] of rows) {
    assertNear(nanoseconds(total), totalOf(name));
    assertNear(nanoseconds(longest), Math.max(...lengthsOf(name)));
  }
  const probing = rows.find(([name]) => name === 'probe_bucket');
  assertNear(nanoseconds(probing[3]), totalOf('probe_bucket') - totalOf('hash_key'));
  await reader.page.click('#function-rows tr:has-text("probe_bucket")');
  await reader.sees('#about', 'probe_bucket', probing[4].replace('~', ''), 'called from lookup');
  await reader.sees('#legend', 'only slow calls kept');
}

export async function earlierEvents(reader) {
  const events = await reader.rows('#event-rows');
  await reader.page.click('#earlier-events');
  const more = await reader.rows('#event-rows');
  assert.deepEqual(more.slice(events.length), events);
  const ages = more.map(([time]) => nanoseconds(time));
  assert.deepEqual(ages, ages.toSorted((a, b) => b - a));
}

export async function valuesOfFrames(reader) {
  await reader.sees('#variables', 'share', '0.25', '{left = -1, right = 2}');
  await reader.page.click('#frames tr:nth-child(3)');
  await reader.sees('#variables', 'CROSS', 'label = "tea"');
  await reader.page.click('#about summary');
  await reader.sees('#registers', 'rip', 'rsp', '0x');
}

export async function markupIsText(reader, markup) {
  await reader.sees('#stack-thread', '</script><!--');
  await reader.sees('#event-rows', '</script><!--');
  await reader.sees('#culprit', markup, '<b>&amp;.c');
  await reader.sees('#source .crashing', markup);
  assert.match(await reader.page.title(), /^<i>program: SIGSEGV/);
  assert.equal(await reader.page.locator('img, b, i').count(), 0);
}

export async function longNames(reader) {
  await reader.pointAt('Table::put ', AT_END);
  await reader.clickHere();
  assert.equal(await reader.text('#about h2'), 'store::Table<int>::put(int)');
  await reader.sees('#end-thread', (await reader.text('#stack-thread option')).match(/\d+/)[0]);
  await reader.page.click('#frames tr:has-text("poke")');
  await reader.sees('#about', 'inlined');
  await reader.sees('#source .crashing', 'void poke');
}

export async function stackOverflow(reader) {
  await reader.sees('#summary', 'stack overflow', 'deep recursion are folded');
  assert.match(await reader.text('#frames'), /descend ×[\d,]{5,}.*start.*main/);
  assert.ok(await reader.page.$eval('#scroller', (scroller) => scroller.scrollTop > 0), 'the innermost call is out of sight');
  await reader.pointAt('descend', AT_END);
  await reader.clickHere();
  await reader.sees('#about', 'descend ×', 'nested calls folded]', '‹ main');
}

export async function stacksOnly(reader) {
  await reader.sees('#summary', 'SIGSEGV', 'No trace rings were found', 'coretrace cc');
  await reader.sees('#frames', 'main');
  await reader.sees('#source .crashing', 'FAULT()');
  assert.ok(await reader.page.isHidden('#overview'));
}

export async function findingsComeFirst(reader) {
  await reader.sees('#findings li:first-child', 'Cause: the global `settings.codec` is null (certain)', 'block_size read');
  const suspect = reader.page.locator('#findings li', { hasText: 'Suspect: unload_codec' });
  assert.equal(await suspect.locator('table').isVisible(), false);
  await suspect.locator('summary').click();
  assert.match(await suspect.locator('table').innerText(), /stored.*"admin".*unload_codec ‹ reconfigure.*cleared_setting.c:15/s);
  await reader.sees('#findings', 'Unusual before the crash');
}

export async function nothingAtAll(reader) {
  await reader.press(...'wsadc0fjkxt', 'ArrowLeft', 'Escape');
  await reader.sees('#summary', 'the process', 'No fatal signal');
}

export async function everyLook(reader) {
  await reader.sees('#alarms', 'Deadlock: thread 12 waits for 13, which waits for 12');
  await reader.sees('#stack-note', 'waits in pthread_mutex_lock for mutex 0x5a10, held by thread 13; silent for 4.00 s');
  await reader.sees('#legend', 'open', 'start inferred', 'unwound', 'uncertain', 'history overwritten', 'events missing', 'runnable');
  await reader.press('0');
  const places = [
    ['running for 4.00 s', 0.2], ['runnable for 2.00 s', 0.5], ['sleeping for 4.00 s', 0.8], ['history overwritten for 1.00 s', 0.005],
    ['events missing for 3.00 s', 0.22], ['parse ≤2.00 sunwound', 0.25], ['parse ≥1.00 send not recorded', 0.36], ['commit 1.00 s', 0.56],
  ];
  const looks = new Set();
  for (const [label, share] of places) looks.add(String((await reader.coloursAt(await reader.pointAt(label, share))).sort()));
  assert.equal(looks.size, places.length);
  await reader.clickHere();
  await reader.sees('#about', 'started at −5.000000001 s');
  await reader.press('ArrowUp');
  await reader.sees('#about', '≥17280000 s', 'started before the ring');
  const events = (await reader.rows('#event-rows')).filter((row) => row[1] === 'thread 13').map((row) => row[2].split(' ')[0]);
  assert.equal(events.join(''), '→←→←→←');
}

export async function marks(reader) {
  const events = (await reader.rows('#event-rows')).map((row) => row[2]);
  assert.deepEqual(events.filter((text) => text.startsWith('◆')).slice(-2), ['◆ request 42', '◆ balance = -42']);
  assert.ok(events.some((text) => text.startsWith('◆ </script>')));
  await reader.page.click('#event-rows tr:has-text("serve one 42")');
  await reader.sees('#about', 'serve one', '42', 'open');
  await reader.press('c');
  await reader.pointAt('balance', AT_END);
  await reader.sees('#tooltip', '-42');
}
