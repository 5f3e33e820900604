//! The report's stack.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::alike::Alike;
use super::names::{fitted_symbol, waiting};
use super::screen::{Form, Part, Worth};
use super::style::{FAINT, HEADING, NOTICE};
use crate::base::count::{HumanCount, count_of};
use crate::base::text::fitted;
use crate::model::facts::{FoundBy, StackEnd};
use crate::model::timeline::{Frame, Lane, Stack, Timeline};
use crate::render::words;

/// The rows that even a full stack keeps to, at its inner and at its outer end.
const MAX_INNER_ROWS: usize = 200;
const MAX_OUTER_ROWS: usize = 50;
const MAX_BRIEF_ROWS: usize = 16;

struct Row {
    number: usize,
    function: String,
    location: String,
    remark: String,
}

fn row(timeline: &Timeline, thread: &Lane, number: usize, run: &[Frame]) -> Row {
    let (frame, place) = (&run[0], timeline.place(&run[0]));
    let remark =
        words::frame_remarks(timeline, frame).map(String::from).chain(words::frame_age(timeline, thread, frame));
    let remark = remark.collect::<Vec<_>>().join(" ");
    let name = if frame.is_signal { "<signal handler called>".into() } else { fitted_symbol(&place.function, 60) };
    // An offset has its module in it.
    let module = place.module.clone().filter(|_| !place.is_nameless);
    let location = words::short_location(place.file.as_ref(), place.line).or(module).filter(|_| !frame.is_signal);
    Row {
        number,
        function: if run.len() > 1 { format!("{name} ×{}", run.len()) } else { name },
        location: fitted(&location.unwrap_or_default(), 36),
        remark,
    }
}

/// A stretch of runs that repeats, as a recursion through several frames does.
struct Cycle {
    /// The indices of the runs of its first round.
    first: Range<usize>,
    /// The index after its last whole round.
    end: usize,
}

/// The longest cycle that starts among the innermost runs, each of which is a place and its number of frames.
fn cycle_in(places: &[(u32, usize)]) -> Option<Cycle> {
    const MAX_START: usize = 48;
    const MAX_PERIOD: usize = 48;
    const LEAST_ROUNDS: usize = 4;
    // A stack has up to millions of runs, so only the best candidate is followed to its end.
    const SAMPLE: usize = 1024;
    let rounds = |start: usize, period: usize, most: usize| {
        1 + (start + period..places.len().min(most)).take_while(|&at| places[at] == places[at - period]).count()
            / period
    };
    let candidates = (0..MAX_START).flat_map(|start| (2..=MAX_PERIOD).map(move |period| (start, period)));
    let repeating = candidates.filter(|&(start, period)| rounds(start, period, SAMPLE) >= LEAST_ROUNDS);
    let reach = |start: usize, period: usize| (start + rounds(start, period, SAMPLE) * period).min(SAMPLE - MAX_PERIOD);
    let (start, period) = repeating.min_by_key(|&(start, period)| (Reverse(reach(start, period) - start), period))?;
    Some(Cycle { first: start..start + period, end: start + rounds(start, period, usize::MAX) * period })
}

/// A stack as runs of frames at one place. A run is known by its index among them.
struct Runs<'a> {
    timeline: &'a Timeline,
    threads: &'a Alike<'a>,
    stack: &'a Stack,
    /// Each run, with the number of its first frame.
    all: Vec<(usize, &'a [Frame])>,
    /// The run of the blamed frame.
    culprit: usize,
    cycle: Option<Cycle>,
}

impl<'a> Runs<'a> {
    fn of(timeline: &'a Timeline, threads: &'a Alike<'a>) -> Option<Self> {
        let (stack, all) = (threads.lanes[0].stack.as_ref()?, timeline.unfolded_runs(&threads.lanes[0]));
        let culprit = all.partition_point(|&(number, _)| number <= stack.blamed.unwrap_or(0)).saturating_sub(1);
        let cycle = cycle_in(&all.iter().map(|(_, run)| (run[0].place, run.len())).collect::<Vec<_>>());
        Some(Self { timeline, threads, stack, all, culprit, cycle })
    }

    fn frame(&self, run: usize) -> &'a Frame {
        &self.all[run].1[0]
    }

    /// All but the later rounds of the cycle, and of a very long stack only both ends and the culprit.
    fn distinct(&self) -> Vec<usize> {
        let repeats = self.cycle.as_ref().map_or(0..0, |cycle| cycle.first.end..cycle.end);
        let kept: Vec<usize> =
            (0..self.all.len()).filter(|run| !repeats.contains(run) || *run == self.culprit).collect();
        let is_shown = |&(row, &run): &(usize, &usize)| {
            row < MAX_INNER_ROWS || row + MAX_OUTER_ROWS >= kept.len() || run.abs_diff(self.culprit) < MAX_BRIEF_ROWS
        };
        kept.iter().enumerate().filter(is_shown).map(|(_, &run)| run).collect()
    }

    /// Those of `runs` that are not the C library's, a standard library's or the program's entry point.
    fn own_among(&self, runs: &[usize]) -> Vec<usize> {
        let mut known = FxHashMap::default();
        let mut is_of_runtime = |run: usize| {
            let frame = self.frame(run);
            frame.is_signal || *known.entry(frame.place).or_insert_with(|| self.timeline.place(frame).is_of_runtime())
        };
        // `_start` has no name in a stripped program, and is known by calling the C library first of all.
        let entry = self.all.len().checked_sub(2).filter(|_| self.stack.end == StackEnd::Outermost);
        let entry =
            entry.filter(|&callee| is_of_runtime(callee) && self.timeline.place(self.frame(callee + 1)).is_nameless);
        runs.iter().copied().filter(|&run| !is_of_runtime(run) && entry.is_none_or(|callee| run <= callee)).collect()
    }

    /// The runs that are worth a row of a brief report, the most useful first.
    fn by_use(&self) -> Vec<usize> {
        let (timeline, thread, culprit) = (self.timeline, &self.threads.lanes[0], self.culprit);
        let Some(last) = self.all.len().checked_sub(1) else { return Vec::new() };
        let place = |run: usize| timeline.place(self.frame(run));
        let distinct = self.distinct();
        let own = self.own_among(&distinct);
        // What lies within this run is a crash handler's.
        let innermost = (0..culprit).rfind(|&run| self.frame(run).is_signal).map_or(0, |signal| signal + 1);
        let own_in = |runs: Range<usize>| own.iter().copied().filter(move |run| runs.contains(run));
        let callers = || own_in(culprit + 1..last + 1);
        let with_lines = || callers().filter(|&run| place(run).line.is_some());
        let named = || callers().filter(|&run| !place(run).is_nameless);

        let mut order = vec![culprit];
        // The function that the culprit called, such as `fclose` or `panic_bounds_check`.
        order.extend((innermost < culprit).then(|| culprit - 1));
        let interpreted = timeline.interpreted_caller(thread);
        order.extend(interpreted.and_then(|caller| callers().find(|&run| std::ptr::eq(place(run), caller))));
        order.extend(callers().take(2));
        // The report says after this frame why there are no more.
        order.extend((self.stack.end != StackEnd::Outermost).then_some(last));
        // An abort's innermost frame only sends the signal.
        let has_faulted = timeline.fault.or(timeline.signal).is_some_and(|signal| signal.address.is_some());
        order.extend((has_faulted && thread.has_crashed).then_some(innermost));
        order.extend(own_in(innermost..culprit).take(1));
        if timeline.signal.is_none() {
            // The handler has not ended the process, so it may be stuck.
            order.extend(own_in(0..innermost).take(2));
        }
        if let Some(cycle) = &self.cycle {
            order.extend(own_in(cycle.end..last + 1).take(1).chain(own_in(cycle.first.clone()).take(4)));
        }
        order.extend(with_lines().take(4).chain(with_lines().next_back()).chain(with_lines()));
        // Where the program's own code has lines, the frames beyond the last of those are a framework's.
        let framework = with_lines().next_back().unwrap_or(last);
        order.extend(named().chain(callers()).filter(|&run| run < framework || place(culprit).line.is_none()));
        order.extend(own_in(innermost..culprit).filter(|&run| !place(run).is_nameless));
        if !own.contains(&culprit) {
            order.extend(distinct.iter().filter(|&&run| run >= innermost));
        }
        let mut seen = FxHashSet::default();
        order.into_iter().filter(|&run| seen.insert(run)).take(MAX_BRIEF_ROWS).collect()
    }

    /// `runs` in the stack's order, with the frame of a signal wherever one lies between two of them.
    fn in_order(&self, runs: &[usize]) -> Vec<usize> {
        let mut runs = runs.to_vec();
        runs.sort_unstable();
        let signal_between =
            |pair: &[usize]| (pair[0] + 1..pair[1]).take(MAX_INNER_ROWS).find(|&run| self.frame(run).is_signal);
        let signals: Vec<usize> = runs.windows(2).filter_map(signal_between).collect();
        runs.extend(signals);
        runs.sort_unstable();
        runs
    }

    /// The line for runs that have no row. In a brief report the frames' numbers show that, so only a cycle gets one.
    fn add_hidden(&self, runs: Range<usize>, is_brief: bool, form: &mut Form) {
        let number_of = |run: usize| self.all.get(run).map_or(self.stack.frames.len(), |&(number, _)| number);
        let count = count_of(number_of(runs.end) - number_of(runs.start), "more frame");
        match self.cycle.as_ref().filter(|cycle| runs.contains(&cycle.first.end)) {
            Some(Cycle { first, end }) => {
                let (from, to) = (number_of(first.start), number_of(first.end) - 1);
                let rounds = HumanCount(((end - first.end) / first.len()) as u64);
                form.line(format!("  {FAINT}… {count}, in which #{from} to #{to} repeat {rounds} times{FAINT:#}"));
            }
            None if runs.is_empty() || is_brief => {}
            None => form.line(format!("  {FAINT}… {count}{FAINT:#}")),
        }
    }

    fn heading(&self, shown: &[usize], is_brief: bool) -> String {
        let thread = &self.threads.lanes[0];
        let (title, process) = (words::thread_title(thread), words::process_tag(self.timeline, thread));
        let mut heading = format!("\n{HEADING}Stack of thread {title}{process}{HEADING:#}");
        let (count, all) = (shown.iter().map(|&run| self.all[run].1.len()).sum::<usize>(), self.stack.frames.len());
        if is_brief && count < all {
            heading += &format!(", {} of {}", HumanCount(count as u64), count_of(all, "frame"));
        }
        if shown.iter().any(|&run| self.frame(run).running.is_some()) {
            heading += ", and how long each call had run";
        }
        heading
    }

    fn form(&self, shown: &[usize], is_brief: bool) -> Form {
        let (timeline, thread, mut form) = (self.timeline, &self.threads.lanes[0], Form::default());
        let rows: Vec<Row> = shown.iter().map(|&run| row(timeline, thread, self.all[run].0, self.all[run].1)).collect();
        let width = |length: fn(&Row) -> usize| rows.iter().map(length).max().unwrap_or(0);
        let (numbers, functions, locations) = (
            width(|row| row.number.to_string().len()),
            width(|row| row.function.chars().count()),
            width(|row| row.location.chars().count()),
        );
        form.line(self.heading(shown, is_brief));
        let mut next = 0;
        for (&run, Row { number, function, location, remark }) in shown.iter().zip(&rows) {
            self.add_hidden(std::mem::replace(&mut next, run + 1)..run, is_brief, &mut form);
            let line = format!("  #{number:<numbers$} {function:<functions$}  {location:<locations$}  {remark:>9}");
            form.line(line.trim_end());
            form.mention(timeline, timeline.place(self.frame(run)));
        }
        self.add_hidden(next..self.all.len(), is_brief, &mut form);
        if let Some(waiting) = waiting(timeline, thread) {
            form.line(format!("  It {waiting}."));
        }
        if let Some(tids) = self.threads.other_tids(is_brief) {
            form.line(format!("  The same stack is that of {tids}."));
        }
        form.threads.extend(self.threads.tids());
        let end = &self.stack.end;
        if *end != StackEnd::Outermost {
            let is_continued =
                end.is_early() && self.stack.frames.last().is_some_and(|last| last.found_by == FoundBy::Ring);
            let what = if is_continued {
                "Unwinding stopped early".into()
            } else if is_brief && next < self.all.len() {
                format!("It ends at #{}", self.stack.frames.len() - 1)
            } else {
                "It ends here".into()
            };
            form.line(format!("  {NOTICE}{what}: {}.{NOTICE:#}", fitted(&end.to_string(), 200)));
        }
        form
    }
}

pub fn full(timeline: &Timeline, threads: &Alike) -> Form {
    Runs::of(timeline, threads).map_or_else(Form::default, |runs| runs.form(&runs.distinct(), false))
}

/// `rank` is the stack's place among those of the report, from 0.
pub fn part(timeline: &Timeline, threads: &Alike, rank: usize) -> Part {
    let Some(runs) = Runs::of(timeline, threads) else { return Part::default() };
    let sizes: &[(Worth, usize)] = match rank {
        0 => &[
            (Worth::Essential, 2),
            (Worth::Essential, 4),
            (Worth::Circumstances, 6),
            (Worth::Context, 8),
            (Worth::Detail, 10),
            (Worth::Spare, 12),
            (Worth::Spare, MAX_BRIEF_ROWS),
        ],
        1 => &[(Worth::Remedies, 3), (Worth::Context, 5), (Worth::Detail, 8)],
        _ => &[(Worth::Detail, 4)],
    };
    let by_use = runs.by_use();
    let form = |rows: usize| runs.form(&runs.in_order(&by_use[..rows.min(by_use.len())]), true);
    Part::of(sizes.iter().map(|&(worth, rows)| (worth, form(rows))))
}
