// What the page must show before any input. tests/suite/page.rs and src/render/html/tests.rs make the pages.
import assert from 'node:assert/strict';
import { AT_END, nanoseconds } from '../reader.js';

/** `others` are the pages of further crashes. */
export async function theDemoShowsItsCulprit(reader, ...others) {
  for (const file of [undefined, ...others]) {
    if (file) await reader.open(file);
    const [culprit, crash] = await reader.reads('discard_prices', 'price_of', 'stored', 'read');
    assert.ok(culprit.x < crash.x, `the store must come before the crash in ${file}`);
    assert.ok(await reader.isInSight('#findings tr', 'stored'));
  }
}

export async function demoStory(reader) {
  await reader.sees('#summary', 'shop', 'SIGSEGV', 'access through a null pointer', 'current->cents[item]');
  assert.ok(!(await reader.page.$eval('body', (body) => body.innerText + document.title)).includes('`'));
  assert.deepEqual((await reader.rows('#frames')).slice(0, 3).map((row) => row[1].split(' ')[0]), ['price_of', 'handle_order', 'serve']);
  assert.match(await reader.text('#frames tr'), /price_of item = \d+/);
  await reader.sees('#source .crashing', 'STEP long price_of');

  await reader.pointAt('handle_order', AT_END);
  await reader.clickHere();
  await reader.sees('#about', 'handle_order', 'open', 'called from serve', 'shop.c:33');
  await reader.sees('#source .current', 'STEP void handle_order');
  await reader.sees('#frames [aria-current]', 'handle_order');
  await reader.click('#about .link');
  assert.equal(await reader.text('#about h2'), 'serve');

  await reader.press('c');
  const ages = (await reader.rows('#event-rows')).map(([time]) => nanoseconds(time));
  assert.deepEqual(ages, ages.toSorted((a, b) => b - a));
  await reader.sees('#event-rows .evidence', 'stored', 'discard_prices', 'shop.c:');
  await reader.click('#event-rows tr:not(.evidence)', 'discard_prices');
  await reader.sees('#about', 'discard_prices', 'reloader', 'called from reload_prices ‹ watch_prices');
  await reader.click('#frames tr', 'watch_prices');
  assert.equal(await reader.text('#about h2'), 'watch_prices');
}

export async function timeIsCompressedVisiblyAndTrueTimeIsOneKeyAway(reader) {
  await reader.sees('#legend', 'compressed time');
  const steps = async () => {
    const ticks = (await reader.labels('#axis')).filter(({ text }) => text.startsWith('−')).sort((a, b) => a.x - b.x);
    const lengths = ticks.slice(1).map(({ text }, index) => nanoseconds(ticks[index].text) - nanoseconds(text));
    return Math.max(...lengths) / Math.min(...lengths);
  };
  const length = await reader.viewLength();
  assert.ok(await steps() > 3);
  await reader.press('r');
  assert.ok(await steps() < 1.001 && !(await reader.text('#legend')).includes('compressed'));
  assert.equal(await reader.viewLength(), length);
}

/** The page is of a call that began 30 µs before the signal arrived. */
export async function deliveryIsNotTheCallsTime(reader) {
  const [call, delivery] = await reader.reads('commit', 'signal delivery');
  assert.ok(call.x < delivery.x && delivery.x > 0.85 * (await reader.box('#chart')).width);
  await reader.pointAt('signal delivery for up to 30.0 µs', 0.97);
  await reader.pointAt('commit ≤30.0 µs', 0.97);
  await reader.click('#functions-tab');
  assert.deepEqual((await reader.rows('#function-rows')).find(([name]) => name === 'commit'), ['commit', '1', '≥1 ns', '≥1 ns', '≤30.0 µs']);
}

export async function evidenceIsMarkedAndOneClickAway(reader) {
  await reader.sees('#findings li', 'Cause: use after free (certain)');
  const [, , , crashed, involved] = await reader.reads('allocated', 'freed', 'sell_out', /^program \(/, /^closer \(/, 'cents_of');
  assert.ok(crashed.y < involved.y);
  await reader.press('0', ...'w'.repeat(12));
  await reader.reads('◂ allocated');
  await reader.click('#findings tr', 'freed');
  await reader.reads('freed', 'sell_out');
  await reader.sees('#about', 'sell_out', 'freed at', 'closer');
  await reader.sees('#source .current', 'free(item)');
  await reader.sees('#stack-thread :checked', 'closer');
  await reader.press('c');
  await reader.clickLabel('allocated');
  await reader.sees('#source .current', 'calloc');
  await reader.sees('#findings [aria-current]', 'allocated');
}

export async function findingsComeFirst(reader) {
  await reader.sees('#findings li', 'Cause: the global settings.codec is null (certain)', 'block_size read');
  assert.match((await reader.rows('#findings')).join('\n'), /stored.*"admin".*unload_codec ‹ reconfigure.*cleared_setting.c:15/);
  const words = 'has code to store';
  assert.ok(!await reader.isInSight('#findings p', words));
  await reader.click('#findings summary', 'Suspect: unload_codec');
  assert.ok(await reader.isInSight('#findings p', words));
  await reader.sees('#findings', 'Unusual before the crash');
}

export async function aDeadlockIsTheHeadline(reader) {
  const headline = await reader.text('#headline');
  assert.match(headline, /^Deadlock: .*"debit" waits for the mutex locks\[1\]/);
  assert.match(headline, /"credit" waits for the mutex locks\[0\]/);
  await reader.reads(/^debit \(/, /^credit \(/, 'locked', 'waits');
  for (const width of [800, 1366]) {
    await reader.resize(width, 768);
    const rows = (await reader.rows('#findings')).map(([role, , thread, what]) => `${thread.split('"')[1]} ${role} ${what.split(' in ')[0]}`);
    assert.deepEqual(rows.sort(), ['credit locked the mutex locks[1]', 'credit waits for the mutex locks[0]', 'debit locked the mutex locks[0]', 'debit waits for the mutex locks[1]']);
    for (const part of [['#findings td.capped', '"debit"'], ['#findings code', 'locks[1]'], ['#findings .place', 'deadlock.c:7'], ['.evidence code', 'locks[1]'], ['.evidence .place', 'deadlock.c:7']]) {
      assert.ok(await reader.isWhole(...part), `${part} at ${width}`);
    }
  }
}

export async function stackOverflow(reader) {
  await reader.sees('#summary', 'stack overflow', 'The recursion began where start called descend');
  const depth = Number((await reader.text('#findings')).match(/([\d,]+) frames deep/)[1].replaceAll(',', ''));
  const [, , , cut] = await reader.reads('main', 'start', 'descend', /more levels: descend/);
  const drawn = (await reader.labels()).filter(({ text }) => text === 'descend').length;
  // The innermost frame may have had no room to log its call.
  assert.ok([0, 1].includes(depth - drawn - Number(cut.text.replace(/\D/g, ''))), `${depth} frames, ${drawn} rows, ${cut.text}`);
  await reader.press('r', '0');
  await reader.reads('main', 'start', 'descend');

  await reader.type('/', 'descend');
  const [kept, folded] = (await reader.text('#matches')).match(/[\d,]{2,}/g).map((count) => Number(count.replaceAll(',', '')));
  assert.ok([0, 1].includes(depth - kept - folded), await reader.text('#matches'));
  await reader.click('#functions-tab');
  assert.match((await reader.rows('#function-rows')).join('\n'), /^descendpartly folded,≥/m);
  await reader.clickLabel(/more levels/);
  assert.ok(await reader.page.$eval('#scroller', (scroller) => scroller.scrollHeight > 10 * scroller.clientHeight));
}

export async function deepThreadsShareTheFirstView(reader) {
  await reader.reads('stored', 'clear_table', 'read_table', /more levels.*: main › nest/, /more levels.*: other › nest/);
}

export async function theEvidenceOfOneDeepThreadIsInTheFirstView(reader) {
  await reader.reads('freed', 'drop', 'use', /more levels/);
}

export async function lastEventsOpenOnTheEnd(reader) {
  assert.ok(await reader.isInSight('#end-event'));
}

export async function theEndlessRecursionIsNamed(reader) {
  await reader.sees('#summary', 'The recursion began where wrap called parse_value');
  await reader.reads('parse_value', 'parse_list');
  await reader.click('#functions-tab');
  assert.ok(!(await reader.text('#function-rows')).includes('nested calls folded'));
}

export async function evidenceInAGapSelectsNoOtherCall(reader) {
  await reader.click('#findings tr', 'freed');
  await reader.sees('#about', 'freed at', 'only slow calls kept');
}

export async function valuesOfFrames(reader) {
  for (const width of [1366, 800]) {
    await reader.page.setViewport({ width, height: 768 });
    await reader.press('c');
    assert.ok(await reader.isInSight('#frames .inline-values', 'share = 0.25'));
    assert.ok(await reader.isInSight('#frames strong', 'fault'));
    await reader.click('#values-tab');
    await reader.sees('#variables', 'share', '0.25', '{left = -1, right = 2}');
    assert.ok((await reader.box('#variables dd')).width > 200);
  }
  await reader.click('#frames tr:nth-child(3)');
  await reader.sees('#variables', 'CROSS', 'label = "tea"');
  await reader.click('#registers-tab');
  await reader.sees('#registers', 'rip', 'rsp', '0x');
}

export async function markupIsText(reader, markup) {
  await reader.sees('#stack-thread', '</script><!--');
  await reader.sees('#event-rows', '</script><!--');
  await reader.sees('#culprit', markup, '<b>&amp;.c');
  await reader.sees('#source .crashing', markup);
  assert.match(await reader.page.title(), /^<i>program: SIGSEGV/);
  assert.equal(await reader.page.$('img, b, i'), null);
}

export async function longNames(reader) {
  await reader.pointAt('Table::put ', AT_END);
  await reader.clickHere();
  assert.equal(await reader.text('#about h2'), 'store::Table<int>::put(int)');
  await reader.sees('#end-thread', (await reader.text('#stack-thread option')).match(/\d+/)[0]);
  await reader.click('#frames tr', 'poke');
  await reader.sees('#about', 'inlined');
  await reader.sees('#source .crashing', 'void poke');
}

export async function overloadsDiffer(reader) {
  await reader.reads('put(int)', 'put(double)', 'get');
  await reader.click('#functions-tab');
  assert.deepEqual((await reader.rows('#function-rows')).map(([name]) => name).sort(), ['get', 'main', 'put(double)', 'put(int)']);
  await reader.sees('#legend', '~ an estimate');
}

export async function stacksOnly(reader) {
  await reader.sees('#summary', 'SIGSEGV', 'No trace rings were found', 'coretrace cc');
  await reader.sees('#frames', 'main');
  await reader.sees('#source .crashing', 'FAULT()');
  assert.equal((await reader.box('#overview')).height, 0);
}

export async function nothingAtAll(reader) {
  await reader.press(...'wsadc0fjkxtrpo', 'Shift+X', 'Enter', 'ArrowLeft', 'g', 'Enter', 'Escape');
  await reader.sees('#summary', 'the process', 'No fatal signal');
}

export async function everyLook(reader) {
  await reader.sees('#headline', 'Deadlock: thread 12 waits for the mutex at 0x5a10; thread 13 waits');
  await reader.sees('#stack-note', 'waits in pthread_mutex_lock for the mutex at 0x5a10, held by thread 13; silent for 4.00 s');
  await reader.sees('#legend', 'open', 'start inferred', 'unwound', 'uncertain', 'history overwritten', 'events missing', 'runnable');
  await reader.press('r', '0');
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
  assert.equal(events.join(''), '⋯→←→→⋯←');
  await reader.sees('#event-rows', 'events missing before this', 'history overwritten before this');
}
