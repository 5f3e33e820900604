// Does to the page what a reader does, and sees only what a reader sees.
import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { drawn, load } from './browser.js';

const NS_PER_UNIT = { ns: 1, µs: 1e3, ms: 1e6, s: 1e9 };

/** The share of the chart's width at which open calls end. */
export const AT_END = 0.982;

/** The first duration in a text. An event at the very end, such as a second thread's fault, has the time 0. */
export function nanoseconds(text) {
  if (text === '0') return 0;
  const [, value, unit] = text.match(/([\d.]+) (ns|µs|ms|s)\b/);
  return Number(value) * NS_PER_UNIT[unit];
}

/** Both figures may be rounded to three digits, and a view's length leaves out the 1.5% of it that lie after the end. */
export function assertNear(actual, expected) {
  assert.ok(Math.abs(actual / expected - 1) < 0.03, `${actual} is not near ${expected}`);
}

/** Runs in the page, and keeps the words that each canvas shows, since a canvas has no text to ask for. */
export function noteChartLabels() {
  const { fillText, clearRect } = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.clearRect = function (...area) {
    this.canvas.labels = [];
    clearRect.apply(this, area);
  };
  CanvasRenderingContext2D.prototype.fillText = function (text, x, y, ...rest) {
    const at = this.getTransform().transformPoint({ x, y });
    const isInside = at.x >= 0 && at.x + this.measureText(text).width <= this.canvas.width && at.y >= 6 && at.y <= this.canvas.height - 6;
    if (isInside) this.canvas.labels?.push({ text, x: at.x, y: at.y });
    fillText.call(this, text, x, y, ...rest);
  };
}

export class Reader {
  constructor(page) {
    this.page = page;
  }

  open(file, fragment) {
    return load(this.page, file, fragment);
  }

  /** Opens the present address anew, as whoever was sent it as a link does. `part` is awaited in it first. */
  async followOwnLink(part) {
    await this.page.waitForFunction((wanted) => location.hash.includes(wanted), {}, part);
    const link = new URL(await this.page.evaluate(() => location.href));
    await this.open(fileURLToPath(link), link.hash);
  }

  text(selector) {
    return this.page.$eval(selector, (found) => found.textContent);
  }

  async sees(selector, ...parts) {
    const text = await this.text(selector);
    for (const part of parts) assert.ok(text.includes(part), `no "${part}" in ${selector}: ${text}`);
  }

  /** A key may follow modifiers, as in `Shift+Enter`. */
  async press(...keys) {
    const { keyboard } = this.page;
    for (const chord of keys) {
      const [key, ...modifiers] = chord.split(/(?<=\w)\+/).reverse();
      for (const modifier of modifiers) await keyboard.down(modifier);
      await keyboard.press(key);
      for (const modifier of modifiers) await keyboard.up(modifier);
    }
    await drawn(this.page);
  }

  /** The last element that matches and holds `text`. */
  async find(selector, text = '') {
    const found = await this.page.evaluateHandle((css, part) => [...document.querySelectorAll(css)].findLast((each) => each.textContent.includes(part)), selector, text);
    assert.ok(found.asElement(), `no ${selector} with "${text}"`);
    return found.asElement();
  }

  async click(selector, text) {
    const found = await this.find(selector, text);
    await found.evaluate((each) => each.scrollIntoView({ block: 'nearest' }));
    await found.click();
    await drawn(this.page);
  }

  /** Whether the whole of an element's first line can be seen without scrolling, and nothing covers it. */
  async isInSight(selector, text) {
    return (await this.find(selector, text)).evaluate((found) => {
      const { left, top, height } = found.getClientRects()[0] ?? {};
      return height > 0 && [top + 3, top + Math.min(height, 18) - 3].every((y) => found.contains(document.elementFromPoint(left + 14, y)));
    });
  }

  async viewLength() {
    return nanoseconds(await this.text('#range'));
  }

  box(selector) {
    return this.page.$eval(selector, (found) => found.getBoundingClientRect().toJSON());
  }

  rows(selector) {
    return this.page.$$eval(`${selector} tr`, (rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));
  }

  async type(key, text) {
    await this.press(key);
    await this.page.keyboard.type(text);
    await drawn(this.page);
  }

  /** `midway` runs while the button is down. */
  async drag(selector, fromX, toX, midway) {
    const { y, height } = await this.box(selector);
    await this.page.mouse.move(fromX, y + height / 2);
    await this.page.mouse.down();
    await this.page.mouse.move((fromX + toX) / 2, y + height / 2, { steps: 2 });
    await midway?.();
    await this.page.mouse.move(toX, y + height / 2, { steps: 2 });
    await this.page.mouse.up();
    await drawn(this.page);
  }

  /** Moves the mouse down the chart at a share of its width, until the tooltip starts with `label`. */
  async pointAt(label, share) {
    const box = await this.box('#chart');
    const x = Math.round(share * box.width);
    for (let y = 2; y < box.height; y += 6) {
      await this.page.mouse.move(x, box.y + y);
      if ((await this.text('#tooltip')).startsWith(label)) return { x, y: y + 4 };
    }
    assert.fail(`no "${label}" at ${share} of the chart`);
  }

  /** The tooltips from the top of the chart to its bottom at a share of its width, each once. */
  async tooltipsAt(share) {
    const [box, found] = [await this.box('#chart'), new Set()];
    for (let y = 2; y < box.height; y += 12) {
      await this.page.mouse.move(Math.round(share * box.width), box.y + y);
      found.add(await this.text('#tooltip'));
    }
    return [...found];
  }

  async resize(width, height) {
    await this.page.setViewport({ width, height });
    await drawn(this.page);
  }

  /** Whether an element is displayed, and neither it nor its row of a table cuts it short. */
  async isWhole(selector, text) {
    return (await this.find(selector, text)).evaluate((found) => {
      const [own, cell] = [found, found.closest('td')].map((each) => each.getBoundingClientRect());
      return own.width > 0 && found.scrollWidth <= Math.ceil(own.width) && own.right <= cell.right + 1 && own.bottom <= cell.bottom + 1;
    });
  }

  async clickHere() {
    await this.page.mouse.down();
    await this.page.mouse.up();
    await drawn(this.page);
  }

  /** The words that are drawn whole and within sight, each with its place. */
  labels(canvas = '#chart') {
    return this.page.$eval(canvas, (found) => found.labels);
  }

  /** Each of `wanted` is a whole label, or a pattern for one. Returns the rightmost label for each. */
  async reads(...wanted) {
    const labels = (await this.labels()).sort((a, b) => b.x - a.x);
    return wanted.map((each) => {
      const found = labels.find(({ text }) => (each instanceof RegExp ? each.test(text) : text === each));
      assert.ok(found, `${each} cannot be read on the chart: ${labels.map(({ text }) => text).join(' | ')}`);
      return found;
    });
  }

  async clickLabel(wanted) {
    const [[{ x, y }], box] = [await this.reads(wanted), await this.box('#chart')];
    await this.page.mouse.move(box.x + x + 5, box.y + y);
    await this.clickHere();
  }

  /** What pasting gives. */
  async pasted() {
    const field = await this.page.evaluateHandle(() => document.body.appendChild(document.createElement('textarea')));
    await field.focus();
    await this.press('Control+v');
    return field.evaluate((area) => (area.remove(), area.value));
  }

  picture() {
    return this.page.$eval('#chart', (canvas) => canvas.toDataURL());
  }

  /** The distinct colours of 12 pixels in a line. */
  coloursAt(point) {
    return this.page.$eval('#chart', (canvas, { x, y }) => {
      const copy = new OffscreenCanvas(12, 1).getContext('2d');
      copy.drawImage(canvas, -x, -y);
      return [...new Set(new Uint32Array(copy.getImageData(0, 0, 12, 1).data.buffer))];
    }, point);
  }
}
