// Times, counts and threads as text.
import { kindOf, model, threads } from './model.js';

/** @import { CallRef, Thread } from './model.js' */

/** @param {number} ns @returns {[number, string]} */
function unitFor(ns) {
  if (ns < 999.5) return [1, 'ns'];
  if (ns < 999_500) return [1e3, 'µs'];
  return ns < 999_500_000 ? [1e6, 'ms'] : [1e9, 's'];
}

/** Three significant digits, as in the other outputs. @param {number} ns */
export function formatDuration(ns) {
  const [size, unit] = unitFor(ns);
  const value = ns / size;
  return `${value.toFixed(size === 1 ? 0 : Number(value < 99.95) + Number(value < 9.995))} ${unit}`;
}

/** With enough digits to tell it from a time `resolution` away. @param {number} time @param {number} [resolution] */
export function formatTime(time, resolution = 1) {
  if (time > -0.5) return '0';
  const [size, unit] = unitFor(-time);
  const decimals = Math.max(0, Math.ceil(Math.log10(size / Math.max(resolution, 1)) - 1e-9));
  return `−${(-time / size).toFixed(decimals)} ${unit}`;
}

/** A time to three digits. @param {number} time */
export function formatAge(time) {
  return time < 0 ? `−${formatDuration(-time)}` : '0';
}

/** @param {CallRef} ref */
export function formatCallDuration(ref) {
  const { starts, ends } = ref.thread.calls;
  return kindOf(ref).bound + formatDuration(ends[ref.call] - starts[ref.call]);
}

/** @param {number} count */
export function formatCount(count) {
  return count.toLocaleString('en-US');
}

/** Such as `1 call` or `1,024 calls`. @param {number} count @param {string} noun */
export function formatCounted(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;
}

/** Such as `main › … › parse › fail`. @param {number[]} ids Functions, outermost first. */
export function formatChain(ids) {
  const names = [...new Set(ids)].map((id) => model.functions[id].shortName);
  return (names.length > 4 ? [...names.slice(0, 2), '…', ...names.slice(-2)] : names).join(' › ');
}

/** For a narrow column. Threads that were never named all have the program's name. @param {Thread} thread */
export function shortThreadTitle(thread) {
  return threads.some((other) => other !== thread && other.name === thread.name) ? `${thread.tid} ${thread.name}` : thread.name;
}

/** With its tid, unless the name has it already. @param {Thread} thread */
export function threadTitle({ name, tid, process }) {
  return (tid === 0 || name.startsWith(`thread ${tid}`) || name.includes(`(tid ${tid})`) ? name : `${name} (${tid})`) + process;
}
