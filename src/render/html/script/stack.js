// The top right of the page: the final stack of the selected thread.
import { copyButton } from './copy.js';
import { badges, byId, element, placeLabel } from './dom.js';
import { formatCount, threadTitle } from './format.js';
import { culpritOf, focusThread, isFrameOf, threads } from './model.js';
import { goTo, goToThread, selectionOfFrame } from './navigation.js';
import { repeatsOf, stackNote, stackText } from './report.js';
import { state, watch } from './state.js';
import { followSelection, pickableRow } from './tables.js';

/** @import { Frame, Thread } from './model.js' */

const threadPicker = /** @type {HTMLSelectElement} */ (byId('stack-thread'));

/** @type {Thread | undefined} */
let stackThread;

/** @param {Thread} thread @param {Frame} frame */
function frameRow(thread, frame) {
  const label = element(frame === culpritOf(thread) ? 'strong' : 'span', '', frame.shortName + repeatsOf(frame));
  const values = frame.briefValues ? [element('span', 'inline-values', ` ${frame.briefValues}`)] : [];
  const name = element('td', 'name', element('div', values.length > 0 && frame !== culpritOf(thread) ? 'two-lines brief' : 'two-lines', label, ...badges(frame.remarks), ...values));
  name.title = frame.name;
  const cells = [element('td', 'faint', `#${frame.number}`), name, element('td', 'faint', placeLabel(frame.location)), element('td', 'number', frame.age ?? '')];
  return pickableRow(cells, () => goTo(selectionOfFrame(thread, frame)), (selection) => {
    if (selection.frame) return selection.frame === frame;
    // A span is in a lane of its own, where the same index means something else.
    return selection.thread === thread && selection.call !== undefined && isFrameOf(frame, { thread, call: selection.call });
  });
}

function showStack() {
  const lane = state.selected?.thread ?? stackThread ?? focusThread;
  // A thread's spans and further rings have lanes of their own, and only its first lane has the stack.
  const thread = lane?.stack ? lane : threads.find((each) => each.tid === lane?.tid && each.stack) ?? lane;
  if (!thread || thread === stackThread) return;
  stackThread = thread;
  threadPicker.selectedIndex = thread.index;
  const frames = thread.stack?.frames ?? [];
  byId('frames').replaceChildren(...frames.flatMap((frame) => {
    const omitted = frame.omittedBefore;
    const ellipsis = element('tr', 'faint', element('td', '', '…'), element('td', '', `${formatCount(omitted)} more frames`));
    return omitted ? [ellipsis, frameRow(thread, frame)] : [frameRow(thread, frame)];
  }));
  byId('stack-note').textContent = stackNote(thread);
  byId('stack-hint').hidden = !frames.some((frame) => frame.age);
}

export function setUpStack() {
  byId('stack').hidden = !focusThread;
  for (const thread of threads) threadPicker.add(new Option(threadTitle(thread) + (thread.hasCrashed ? ', crashed' : '')));
  threadPicker.addEventListener('change', () => goToThread(threads[threadPicker.selectedIndex]));
  byId('stack-hint').before(copyButton('the stack', () => (stackThread ? stackText(stackThread) : '')));
  watch(['selected'], showStack);
  followSelection(byId('frames'));
}
