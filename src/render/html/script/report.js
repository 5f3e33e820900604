// The page's findings and stacks as plain text, for pasting into a bug report.
import { withoutBackticks } from './dom.js';
import { formatCount, threadTitle } from './format.js';
import { crashedThread, culpritOf, focusThread, markedClues, model } from './model.js';
import { sourceLines } from './source.js';

/** @import { Finding, Frame, Thread } from './model.js' */

const MAX_STACKS_IN_REPORT = 4;

/** @param {(string | false | null | undefined)[]} lines Empty ones are left out. */
function paragraph(lines) {
  return lines.filter(Boolean).map((line) => `${line}\n`).join('');
}

/** @param {Frame} frame */
export function repeatsOf({ repeats }) {
  return repeats > 1 ? ` ×${formatCount(repeats)}` : '';
}

/** @param {Frame} frame */
export function sourceLineOf({ file, line }) {
  return sourceLines(file)?.[(line ?? 0) - 1]?.trim();
}

/** @param {Finding} finding */
export function findingText({ heading, message, evidence }) {
  return paragraph([heading, message, ...evidence.map(({ cells }) => `  ${cells.filter(Boolean).join('  ')}`)].map(withoutBackticks));
}

/** @param {Thread} thread */
export function stackNote({ stack, status }) {
  const cut = stack?.cutBecause && `Unwinding ended because ${stack.cutBecause}.`;
  return [status && `The thread ${status}.`, stack ? cut : 'It has no stack.'].filter(Boolean).join(' ');
}

/** With whole names. @param {Thread} thread */
export function stackText(thread) {
  const lines = (thread.stack?.frames ?? []).flatMap((frame) => {
    const values = frame.variables.map(([name, value]) => `${name} = ${value}`).join(', ');
    const parts = [`#${frame.number}`, frame.name + repeatsOf(frame), frame.location, ...frame.remarks.map((remark) => `[${remark}]`), values];
    return [frame.omittedBefore > 0 && `… ${formatCount(frame.omittedBefore)} more frames`, parts.filter(Boolean).join('  ')];
  });
  return paragraph([`Stack of ${threadTitle(thread)}`, ...lines, stackNote(thread)]);
}

/** The stacks are the crashed thread's, and those of the threads that a finding says are stuck. */
export function bugReport() {
  const culprit = culpritOf(crashedThread);
  const line = culprit && sourceLineOf(culprit);
  const atEnd = markedClues.filter(({ time }) => time === 0).map(({ thread }) => thread);
  const withStacks = [...new Set([crashedThread ?? atEnd[0] ?? focusThread, ...atEnd])].flatMap((thread) => thread ?? []);
  return [
    paragraph([
      ...[model.headline, ...model.alarms].map(withoutBackticks),
      [model.program, model.pid && `pid ${model.pid}`, model.time].filter(Boolean).join(', '),
      model.command && `Command: ${model.command}`,
      model.test && `Test: ${model.test}`,
      ...model.otherProcesses.map((other) => `With ${other}`),
    ]),
    ...model.findings.filter(({ weight }) => weight !== 'unusual').map(findingText),
    paragraph([culprit && `In ${culprit.name} at ${culprit.location}`, line && `    ${line}`]),
    ...withStacks.slice(0, MAX_STACKS_IN_REPORT).map(stackText),
    paragraph(model.runs.map(withoutBackticks)),
  ].filter(Boolean).join('\n');
}
