// usage: node measure.js PAGE. Prints the milliseconds that the page takes to draw, as JSON.
import { withPage } from './browser.js';

/** Times each frame up to its last pixel: a canvas only records commands until something reads it. */
function timeFrames() {
  const request = requestAnimationFrame;
  window.timedFrames = [];
  window.requestAnimationFrame = (draw) => request((time) => {
    const start = performance.now();
    draw(time);
    const copy = new OffscreenCanvas(1, 1).getContext('2d');
    for (const canvas of document.querySelectorAll('#chart, #axis')) copy.drawImage(canvas, 0, 0);
    copy.getImageData(0, 0, 1, 1);
    window.timedFrames.push({ start, end: performance.now() });
  });
  window.afterFrame = () => new Promise((resolve) => request(() => setTimeout(resolve)));
}

/** Doubles the view about its middle until it is the whole window. */
async function redrawAtEveryZoom() {
  const [chart, range, scroller] = ['chart', 'range', 'scroller'].map((id) => document.getElementById(id));
  const turn = (options) => chart.dispatchEvent(new WheelEvent('wheel', options));
  const zooms = [];
  for (let shown; shown !== range.textContent;) {
    shown = range.textContent;
    const times = [];
    for (let round = 0; round < 9; round++) {
      turn({ deltaX: round % 2 ? 1 : -1 });
      await window.afterFrame();
      const { start, end } = window.timedFrames.at(-1);
      times.push(end - start);
    }
    zooms.push({ shown, times });
    turn({ deltaY: 250, clientX: scroller.clientWidth / 2 });
  }
  return zooms;
}

await withPage(process.argv[2], { beforeLoad: timeFrames, width: 1920, height: 1080 }, async (page) => {
  // From the start of the navigation until two frames after the page is ready, so that it has been painted.
  const firstDraw = await page.evaluate(() => window.timedFrames.at(-1).end);
  const zooms = [];
  // On each axis it starts at the shortest view, on a call of the busiest function, so that every zoom has calls to draw.
  await page.click('#functions-tab');
  await page.click('#by-count button');
  for (let axis = 0; axis < 2; axis++) {
    await page.click('#function-rows tr');
    await page.keyboard.type(`f${'w'.repeat(50)}`);
    zooms.push(...await page.evaluate(redrawAtEveryZoom));
    await page.keyboard.press('r');
  }
  console.log(JSON.stringify({ firstDraw, zooms }));
});
