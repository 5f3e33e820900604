// The source around a line, with the crashing line marked.
import { byId, element } from './dom.js';
import { crashedThread, culpritOf, sources } from './model.js';

/** @import { Code } from './model.js' */

/** An amalgamated file has too many lines to list them all. */
const LINES_AROUND = 300;

/** @param {string | null} file */
export function sourceLines(file) {
  return sources.get(file ?? '')?.text.trimEnd().split(/\r?\n/);
}

/** The line that logs a mark, if only one in the page's sources can. The ring has a mark's name, and not its address.
 * @param {string} name @returns {Pick<Code, 'file' | 'line'> | undefined} */
export function lineOfMark(name) {
  const literal = JSON.stringify(name);
  const found = [...sources].filter(([, { text }]) => text.includes(literal)).flatMap(([file]) => (
    (sourceLines(file) ?? []).flatMap((text, index) => (/CORETRACE_(MARK|COUNTER)/.test(text) && text.includes(literal) ? [{ file, line: index + 1 }] : []))));
  return found.length === 1 ? found[0] : undefined;
}

/** @param {Pick<Code, 'file' | 'line'> | undefined} code @param {string} [lack] What to say if there is no code. */
export function showSource(code, lack = '') {
  const panel = byId('source');
  const lines = code && sourceLines(code.file);
  if (!code?.line || !lines) {
    panel.replaceChildren(element('p', 'faint', code ? 'The page has no source for this function.' : lack));
    return;
  }
  const crash = culpritOf(crashedThread);
  const skipped = Math.max(0, code.line - LINES_AROUND);
  const items = lines.slice(skipped, code.line + LINES_AROUND).map((text, index) => {
    const item = element('li', '', text);
    item.value = skipped + index + 1;
    item.classList.toggle('current', item.value === code.line);
    item.classList.toggle('crashing', item.value === crash?.line && code.file === crash.file);
    return item;
  });
  panel.replaceChildren(element('ol', '', ...items));
  if (sources.get(code.file ?? '')?.isNewer) {
    panel.prepend(element('p', 'note', 'The file is newer than the binary, so the line may have moved.'));
  }
  panel.scrollTo(0, (items[code.line - skipped - 1]?.offsetTop ?? 0) - panel.clientHeight / 3);
}
