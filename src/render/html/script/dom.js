// Builds and finds elements. Strings only ever become text nodes.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function canvasById(id) {
  return /** @type {HTMLCanvasElement} */ (byId(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} text @param {() => void} onClick */
export function linkButton(text, onClick) {
  const button = element('button', 'link', text);
  button.addEventListener('click', onClick);
  return button;
}

/** @param {string[]} remarks */
export function badges(remarks) {
  return remarks.map((remark) => element('span', 'badge', remark));
}

/** A file's name may be cut short, and its line never is. @param {string} location Such as `shop.c:29`. */
export function placeLabel(location) {
  const [, file, line] = location.match(/^(.*?)(:\d+)?$/s) ?? [];
  return Object.assign(element('span', 'place', element('span', '', file), line ?? ''), { title: location });
}

/** The report's sentences put code between backticks, and glibc's between a backtick and a quote. @param {string} text */
export function withCode(text) {
  return text.split(/`([^`]*?)(?:`|'(?= failed))/).map((part, index) => (index % 2 ? element('code', '', part) : part));
}

/** @param {string} text */
export function withoutBackticks(text) {
  return withCode(text).map((part) => (typeof part === 'string' ? part : part.textContent)).join('');
}

/** A context that counts in CSS pixels. @param {HTMLCanvasElement} canvas @param {number} width @param {number} height */
export function clearedContext(canvas, width, height) {
  const [columns, lines] = [width, height].map((size) => Math.max(1, Math.round(size * devicePixelRatio)));
  if (canvas.width !== columns || canvas.height !== lines) Object.assign(canvas, { width: columns, height: lines });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  context.imageSmoothingEnabled = false;
  context.textBaseline = 'middle';
  return context;
}

/**
 * A press that hardly moves is a click.
 * @param {HTMLElement} target
 * @param {(press: PointerEvent) => (move: PointerEvent) => void} startDrag
 * @param {(press: PointerEvent) => void} [onClick]
 */
export function onDrag(target, startDrag, onClick) {
  target.addEventListener('pointerdown', (press) => {
    if (press.button !== 0) return;
    const follow = startDrag(press);
    const dragging = new AbortController();
    const { signal } = dragging;
    let hasMoved = false;
    target.setPointerCapture(press.pointerId);
    target.addEventListener('pointermove', (move) => {
      hasMoved ||= Math.hypot(move.clientX - press.clientX, move.clientY - press.clientY) > 3;
      if (hasMoved) follow(move);
    }, { signal });
    target.addEventListener('pointerup', () => hasMoved || onClick?.(press), { signal });
    target.addEventListener('lostpointercapture', () => dragging.abort(), { signal });
  });
}
