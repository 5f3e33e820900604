// The tabs under the chart, and the splitters above and below it.
import { byId, onDrag } from './dom.js';
import { showEvents } from './events.js';
import { listFunctions } from './functions.js';
import { state, update, watch } from './state.js';
import { setUpTabs, showTabs } from './tabs.js';
import { listThreads } from './threads.js';

/** What each tab does when it is shown. @type {Record<string, () => void>} */
export const TABS = { events: showEvents, functions: listFunctions, threads: listThreads };
const SPLITTER_STEP = 24;

function showTable() {
  showTabs(Object.keys(TABS), state.tab);
  TABS[state.tab]();
}

/** @param {HTMLElement} splitter @param {HTMLElement} panel @param {1 | -1} growth What moving down does to the panel. */
function setUpSplitter(splitter, panel, growth) {
  const resize = (/** @type {number} */ height) => {
    panel.style.height = `${height}px`;
    splitter.ariaValueNow = String(Math.round((100 * panel.offsetHeight) / innerHeight));
  };
  splitter.ariaValueNow = String(Math.round((100 * panel.offsetHeight) / innerHeight));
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
  setUpTabs(Object.keys(TABS), (tab) => update({ tab }));
  watch(['tab'], showTable);
  setUpSplitter(byId('upper-splitter'), byId('top'), 1);
  setUpSplitter(byId('lower-splitter'), byId('panels'), -1);
}
