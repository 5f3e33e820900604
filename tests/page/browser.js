// Opens a page in the system's Chromium or Firefox, and fails if it logs anything or asks for anything.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { pathToFileURL } from 'node:url';
import puppeteer from 'puppeteer-core';

/** Nothing listens at this proxy, so the browser's own requests never leave the machine. */
const DEAD_PROXY = { host: '127.0.0.1', port: 9 };

function onPath(...names) {
  return execFileSync('sh', ['-c', names.map((name) => `command -v ${name}`).join(' || ')], { encoding: 'utf8' }).trim();
}

/** Puppeteer's options for each browser, given whether the system is to prefer the dark theme. */
const LAUNCHES = {
  chromium: (isDark) => ({
    executablePath: onPath('chromium'),
    ignoreDefaultArgs: ['--hide-scrollbars'],
    args: [
      `--proxy-server=${DEAD_PROXY.host}:${DEAD_PROXY.port}`,
      `--blink-settings=preferredColorScheme=${isDark ? 0 : 1}`,
      ...(process.getuid?.() === 0 ? ['--no-sandbox'] : []),
    ],
  }),
  firefox: (isDark) => ({
    browser: 'firefox',
    executablePath: onPath('firefox-esr', 'firefox'),
    extraPrefsFirefox: {
      'layout.css.prefers-color-scheme.content-override': isDark ? 0 : 1,
      'network.proxy.type': 1,
      'network.proxy.http': DEAD_PROXY.host,
      'network.proxy.http_port': DEAD_PROXY.port,
      'network.proxy.ssl': DEAD_PROXY.host,
      'network.proxy.ssl_port': DEAD_PROXY.port,
      'network.proxy.allow_bypass': false,
      'network.proxy.failover_direct': false,
    },
  }),
};

export const BROWSERS = Object.keys(LAUNCHES);

/** Resolves once everything that was asked for so far is drawn. */
export function drawn(page) {
  return page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))));
}

/** Loads a file afresh, which may have a fragment after it, and resolves once it is drawn. */
export async function load(page, file, fragment = '') {
  await page.goto('about:blank');
  await page.goto(pathToFileURL(file).href + fragment);
  await page.waitForSelector('body:not([aria-busy])');
  await drawn(page);
}

/** `beforeLoad` runs in the page ahead of its own script. */
export async function withPage(file, { name = 'chromium', isDark = false, width = 1280, height = 800, beforeLoad }, use) {
  const browser = await puppeteer.launch({ ...LAUNCHES[name](isDark), defaultViewport: { width, height } });
  try {
    const page = await browser.newPage();
    const complaints = [];
    page.on('console', (message) => complaints.push(message.text()));
    page.on('pageerror', (error) => complaints.push(error.stack));
    page.on('request', (request) => /^(file:.*\.html(#|$)|data:|about:)/.test(request.url()) || complaints.push(`requested ${request.url()}`));
    if (beforeLoad) await page.evaluateOnNewDocument(beforeLoad);
    try {
      await load(page, file);
      await use(page);
      await drawn(page);
    } finally {
      assert.deepEqual(complaints, []);
    }
  } finally {
    await browser.close();
  }
}
