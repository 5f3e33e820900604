// A list of tabs, of which each shows one panel. The tab `name` is the button `name-tab` and the panel `name-panel`.
import { byId } from './dom.js';

/** @param {string[]} names @param {string} current */
export function showTabs(names, current) {
  for (const name of names) {
    byId(`${name}-panel`).hidden = name !== current;
    Object.assign(byId(`${name}-tab`), { ariaSelected: String(name === current), tabIndex: name === current ? 0 : -1 });
  }
}

/** @param {string[]} names @param {(name: string) => void} choose */
export function setUpTabs(names, choose) {
  for (const name of names) {
    byId(`${name}-tab`).addEventListener('click', () => choose(name));
    byId(`${name}-tab`).addEventListener('keydown', (event) => {
      const usable = names.filter((each) => !byId(`${each}-tab`).hidden);
      const index = usable.indexOf(name);
      const next = { ArrowLeft: index - 1, ArrowRight: (index + 1) % usable.length, Home: 0, End: -1 }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      const chosen = usable.at(next) ?? name;
      choose(chosen);
      byId(`${chosen}-tab`).focus();
    });
  }
}
