// One thread's calls as columns, and the ways to get about in them. A call is an index into the columns.

/** The first index from `low` on that passes, or `high`. Those that pass come last.
 * @param {number} low @param {number} high @param {(index: number) => boolean} passes */
export function firstWhere(low, high, passes) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (passes(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

export class Varints {
  #bytes;
  #at = 0;

  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.#bytes = bytes;
  }

  /** Multiplies, because shifts stop at 32 bits.
   * @template {Float64Array | Uint32Array | Uint16Array} Column @param {Column} column */
  fill(column) {
    const bytes = this.#bytes;
    let at = this.#at;
    for (let index = 0; index < column.length; index++) {
      let value = 0;
      let weight = 1;
      for (; bytes[at] >= 128; weight *= 128) value += (bytes[at++] - 128) * weight;
      column[index] = value + bytes[at++] * weight;
    }
    this.#at = at;
    return column;
  }
}

export class Calls {
  /** @param {Varints} varints @param {number} count */
  constructor(varints, count) {
    this.count = count;
    this.starts = varints.fill(new Float64Array(count));
    this.ends = varints.fill(new Float64Array(count));
    this.depths = varints.fill(new Uint32Array(count));
    this.functions = varints.fill(new Uint32Array(count));
    this.kinds = varints.fill(new Uint16Array(count));
    for (let call = count - 1, time = 0; call >= 0; call--) {
      time -= this.starts[call];
      this.starts[call] = time;
      this.ends[call] += time;
    }
    /** The calls at each depth, in order. */
    this.rows = rowsByDepth(this.depths);
  }

  /** The first position in `row`, from `from` on, whose call ends after `time`. It gallops, as that is usually near.
   * @param {Uint32Array} row @param {number} from @param {number} time */
  firstEndingAfter(row, from, time) {
    const { ends } = this;
    let high = from;
    for (let step = 1; high < row.length && ends[row[high]] <= time; step *= 2) {
      from = high + 1;
      high += step;
    }
    high = Math.min(high, row.length);
    while (from < high) {
      const middle = (from + high) >>> 1;
      if (ends[row[middle]] > time) high = middle;
      else from = middle + 1;
    }
    return from;
  }

  /** The call at `time`, or else one that reaches into `slack`.
   * @param {number} depth @param {number} time @param {{start: number, end: number}} slack @returns {number | undefined} */
  near(depth, time, slack) {
    const row = this.rows[depth];
    if (!row) return undefined;
    const position = this.firstEndingAfter(row, 0, time);
    const [before, after] = [row[position - 1], row[position]];
    if (this.starts[after] <= slack.end) return after;
    return this.ends[before] >= slack.start ? before : undefined;
  }

  /** The call that started last before `time`, or the innermost of its callers that was still running at `since`.
   * @param {number} time @param {number} since */
  lastRunning(time, since) {
    /** @type {number | undefined} */
    let call = firstWhere(0, this.count, (index) => this.starts[index] >= time) - 1;
    while (call !== undefined && this.ends[call] < since) call = this.callerOf(call);
    return call === -1 ? undefined : call;
  }

  /** The last call at `depth` that comes before `call`. @param {number} depth @param {number} call @returns {number | undefined} */
  lastBefore(depth, call) {
    const row = this.rows[depth];
    return row?.[firstWhere(0, row.length, (position) => row[position] >= call) - 1];
  }

  /** @param {number} call */
  callerOf(call) {
    return this.lastBefore(this.depths[call] - 1, call);
  }

  /** @param {number} call */
  previousOf(call) {
    return this.lastBefore(this.depths[call], call);
  }

  /** @param {number} call @returns {number | undefined} */
  nextOf(call) {
    const row = this.rows[this.depths[call]];
    return row[firstWhere(0, row.length, (position) => row[position] > call)];
  }

  /** @param {number} call */
  lastCalleeOf(call) {
    const last = this.lastBefore(this.depths[call] + 1, this.nextOf(call) ?? this.count);
    return last !== undefined && last > call ? last : undefined;
  }
}

/** @param {Uint32Array} depths */
function rowsByDepth(depths) {
  let rowCount = 0;
  for (let call = 0; call < depths.length; call++) rowCount = Math.max(rowCount, depths[call] + 1);
  const sizes = new Uint32Array(rowCount);
  for (let call = 0; call < depths.length; call++) sizes[depths[call]]++;
  const rows = Array.from(sizes, (size) => new Uint32Array(size));
  for (let call = depths.length - 1; call >= 0; call--) rows[depths[call]][--sizes[depths[call]]] = call;
  return rows;
}
