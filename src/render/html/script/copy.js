// Puts text on the clipboard.
import { element } from './dom.js';

/** This way works in a page that came over plain HTTP too, as from a CI server, where navigator.clipboard does not.
 * @param {string} text */
export function copyText(text) {
  const fill = (/** @type {ClipboardEvent} */ event) => {
    event.clipboardData?.setData('text/plain', text);
    event.preventDefault();
  };
  document.addEventListener('copy', fill);
  document.execCommand('copy');
  document.removeEventListener('copy', fill);
}

/** @param {string} what For those who do not see the button. @param {() => string} textOf */
export function copyButton(what, textOf, label = 'Copy') {
  const button = Object.assign(element('button', 'copy', label), { ariaLabel: `Copy ${what}` });
  button.addEventListener('click', () => {
    copyText(textOf());
    button.textContent = 'Copied';
  });
  button.addEventListener('blur', () => (button.textContent = label));
  return button;
}

/** A row on one line, with its badges in brackets and without its buttons. @param {HTMLTableRowElement} row */
export function rowText(row) {
  /** @param {Node} node @returns {string} */
  const textOf = (node) => {
    if (!(node instanceof Element)) return node.textContent ?? '';
    if (node.matches('.badge')) return ` [${node.textContent}]`;
    return node.matches('button') ? '' : Array.from(node.childNodes, textOf).join('');
  };
  return Array.from(row.cells, (cell) => textOf(cell).trim()).filter(Boolean).join('  ');
}
