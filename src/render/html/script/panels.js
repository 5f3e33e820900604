// The tabs under the chart, and the splitters above and below it.
import { byId, onDrag } from './dom.js';
import { scrollToLastEvent } from './events.js';
import { listFunctions } from './functions.js';
import { state, update, watch } from './state.js';
import { listThreads } from './threads.js';

/** What each tab does when it is shown. @type {Record<string, () => void>} */
export const TABS = { events: scrollToLastEvent, functions: listFunctions, threads: listThreads };
const SPLITTER_STEP = 24;

function showTab() {
  for (const name of Object.keys(TABS)) {
    byId(name).hidden = name !== state.tab;
    Object.assign(byId(`${name}-tab`), { ariaSelected: String(name === state.tab), tabIndex: name === state.tab ? 0 : -1 });
  }
  TABS[state.tab]();
}

function setUpTabs() {
  const names = Object.keys(TABS);
  names.forEach((tab, index) => {
    byId(`${tab}-tab`).addEventListener('click', () => update({ tab }));
    byId(`${tab}-tab`).addEventListener('keydown', (event) => {
      const next = { ArrowLeft: index - 1, ArrowRight: (index + 1) % names.length, Home: 0, End: -1 }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      update({ tab: names.at(next) });
      byId(`${state.tab}-tab`).focus();
    });
  });
  watch(['tab'], showTab);
}

/** @param {HTMLElement} splitter @param {HTMLElement} panel @param {1 | -1} growth What moving down does to the panel. */
function setUpSplitter(splitter, panel, growth) {
  const resize = (/** @type {number} */ height) => {
    panel.style.height = `${height}px`;
    splitter.ariaValueNow = String(Math.round((100 * panel.offsetHeight) / innerHeight));
  };
  onDrag(splitter, (press) => {
    const height = panel.offsetHeight;
    return (move) => resize(height + growth * (move.clientY - press.clientY));
  });
  splitter.addEventListener('keydown', (event) => {
    const direction = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    resize(panel.offsetHeight + growth * direction * SPLITTER_STEP);
  });
}

export function setUpPanels() {
  setUpTabs();
  setUpSplitter(byId('upper-splitter'), byId('top'), 1);
  setUpSplitter(byId('lower-splitter'), byId('panels'), -1);
}
