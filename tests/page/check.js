// usage: node check.js CHECK[,CHECK...] PAGE [ARGUMENT...]. Runs functions of checks/ in every browser.
import { BROWSERS, withPage } from './browser.js';
import * as figures from './checks/figures.js';
import * as firstView from './checks/first_view.js';
import * as switched from './checks/switched.js';
import * as working from './checks/working.js';
import { Reader, noteChartLabels } from './reader.js';

const checks = { ...firstView, ...figures, ...switched, ...working };
const [names, file, ...rest] = process.argv.slice(2);
for (const browser of BROWSERS) {
  await withPage(file, { name: browser, width: 1366, height: 768, beforeLoad: noteChartLabels }, async (page) => {
    const reader = new Reader(page);
    for (const [index, name] of names.split(',').entries()) {
      console.error(`${name} in ${browser}`);
      if (index > 0) await reader.open(file);
      await checks[name](reader, ...rest);
    }
  });
}
