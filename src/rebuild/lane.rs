//! Rebuilds one thread from its history, its final stack, or both.

use super::clock::Scale;
use super::frames::JoinableFrame;
use super::join::Join;
use super::marks::Marked;
use super::replay::Replay;
use super::unseen::Unseen;
use super::{bounds, frames, marks, nest, samples, slow};
use crate::base::count::count_of;
use crate::base::diagnostic::{CLOCK_STEPPED, Diagnostic, RETURNS_UNMATCHED, STACK_CUT, STACK_DISAGREES};
use crate::model::capture;
use crate::model::facts::{FoundBy, StackEnd};
use crate::model::ids::{InnerTid, Tid};
use crate::model::names::Names;
use crate::model::timeline::{Blocked, Coverage, End, Lane, Nanos, Stack, StateSpan, Tally};

#[derive(Default)]
pub struct LaneSources<'a> {
    pub live: Option<&'a capture::CapturedThread>,
    pub recorded: Option<Recorded<'a>>,
    pub name: Option<&'a String>,
    /// The thread has another history before this one.
    pub is_extra: bool,
    pub has_crashed: bool,
    pub has_overflowed: bool,
    pub has_exited: bool,
    pub hide_hooks: bool,
}

#[derive(Clone, Copy)]
pub struct Recorded<'a> {
    pub recorder: &'a str,
    pub history: &'a capture::History,
    pub scale: Scale,
    pub unseen: &'a Unseen,
}

impl LaneSources<'_> {
    pub fn tid(&self) -> Tid {
        self.live
            .map(|live| live.tid)
            .or(self.recorded.map(|recorded| recorded.history.tid.assume_outer()))
            .unwrap_or_default()
    }

    pub fn inner_tid(&self) -> InnerTid {
        let recorded = self.recorded.and_then(|recorded| recorded.history.tid.known());
        self.live.and_then(|live| live.inner_tid).or(recorded).unwrap_or(self.tid().assume_inner())
    }

    fn empty_lane(&self, is_extra: bool) -> Lane {
        let exited_at = self.recorded.and_then(|each| Some(each.scale.time_of(each.history.exited_ticks?).min(0)));
        Lane {
            tid: self.tid(),
            inner_tid: self.inner_tid(),
            name: self.name.cloned(),
            is_extra,
            has_crashed: self.has_crashed,
            has_exited: self.has_exited,
            exited_at: exited_at.filter(|_| self.has_exited),
            ..Lane::default()
        }
    }

    /// One lane, or two for a history with both calls and spans. Each comes with whether it nests too deep for a
    /// viewer.
    pub fn rebuild(&self, names: &Names) -> Vec<(Lane, bool)> {
        let mut stack = self.live.map(|live| frames::expand(&live.stack, names, self.hide_hooks));
        let mut lanes = vec![self.empty_lane(self.is_extra)];
        let mut diagnostics = Vec::new();
        if let Some(recorded) = self.recorded {
            let marked = self.add_calls(&mut lanes[0], recorded, stack.as_mut(), names, &mut diagnostics);
            add_scheduling(&mut lanes[0], recorded);
            self.add_marks(&mut lanes, marked);
            samples::add(&mut lanes[0], recorded.history, names, recorded.scale);
        }
        if let Some((stack, _)) = stack.filter(|_| !self.is_extra) {
            diagnostics.extend(self.has_crashed.then(|| cut_stack(&lanes[0], &stack)).flatten());
            (lanes[0].stack, lanes[0].wait) =
                (Some(stack), self.live.and_then(|live| live.blocked_in.map(Blocked::of)));
        }
        lanes[0].diagnostics = diagnostics;
        let finish = |mut lane: Lane| {
            // On a clock of its own, nothing tells how long after the lane's newest event the process ended.
            if lane.has_own_clock() {
                lane.calls.iter_mut().for_each(|call| call.is_estimated |= call.ended == End::Open);
            }
            let is_too_deep = nest::set_depths(&mut lane.calls);
            (lane, is_too_deep)
        };
        lanes.into_iter().map(finish).collect()
    }

    fn add_calls(
        &self,
        thread: &mut Lane,
        Recorded { recorder, history, scale, unseen }: Recorded,
        stack: Option<&mut (Stack, Vec<JoinableFrame>)>,
        names: &Names,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Marked {
        let tid = thread.tid;
        let mut replay = Replay::run(history, names, scale);
        let marked = marks::rebuild(history, &replay.marks, &replay.gaps, names, scale);
        let has_whole_stack = stack.as_ref().is_some_and(|(stack, _)| stack.end == StackEnd::Outermost);
        let has_calls = !history.has_only_marks() && (history.shadow.is_some() || !history.events.is_empty());
        let fits_stack = has_calls && !history.ran_past_end;
        let join = Join::new(&mut replay, unseen);
        if let Some((stack, joinable)) = stack
            && fits_stack
        {
            let absent = join.with_stack(stack, joinable, history.shadow.as_ref());
            diagnostics.extend(absent.first().map(|first| {
                STACK_DISAGREES.because(format!(
                    "The ring of thread {tid} has {} that its stack lacks, from {} on. Such calls are shown as unwound.",
                    count_of(absent.len(), "open call"),
                    names.functions[first.index()].name,
                ))
            }));
        } else if thread.has_exited {
            join.with_exit();
        }
        let Replay { mut calls, mut inferred, mut gaps, last_event, stray_returns, clock_has_stepped, .. } = replay;
        if clock_has_stepped {
            diagnostics
                .push(CLOCK_STEPPED.because(format!("The clock of thread {tid} jumped; its events keep their order.")));
        }
        slow::add_older(history, names, scale, &mut inferred, &mut gaps);
        nest::merge(&mut calls, inferred);
        if let Some(running) = unseen.mark(&mut calls, has_whole_stack) {
            bounds::cut_back(&mut calls, unseen, &running, self.has_overflowed);
        }
        if stray_returns > 0 {
            let message = format!(
                "Thread {tid} has {} without a call. It probably switches stacks.",
                count_of(stray_returns, "return")
            );
            diagnostics.push(RETURNS_UNMATCHED.because(message));
            nest::set_depths(&mut calls);
            // What looked like a jump out of a call may have been a switch, and any call may be another fiber's.
            for call in &mut calls {
                call.caller_is_uncertain |= call.depth > 0;
                call.ended = if call.ended == End::Unwound { End::Lost } else { call.ended };
            }
        }
        if history.events_of_handler > 0 {
            // The replay has put the handler's events a nanosecond apart, just before the end.
            let since = -(history.events_of_handler as Nanos + 1);
            calls.iter_mut().filter(|call| call.start >= since).for_each(|call| call.is_estimated = true);
            thread.dying_since = Some(since);
        }
        thread.calls = calls;
        thread.coverage = Some(Coverage {
            recorder: recorder.into(),
            gaps,
            switched_off: unseen.spans_off(thread.exited_at.unwrap_or(0)),
            distant_readings: replay.distant_readings,
            last_event,
            slow_ns: history.slow.as_ref().map(|slow| slow.threshold_ns),
            has_spans: false,
            follows_branches: history.follows_branches,
            has_own_clock: !scale.is_related,
        });
        marked
    }

    /// Puts the marks in the lane of calls. Spans take that lane too if it has no calls, and otherwise get their own.
    fn add_marks(&self, lanes: &mut Vec<Lane>, Marked { marks, mut spans, span_values, gaps }: Marked) {
        let has_calls = !lanes[0].calls.is_empty();
        lanes[0].marks = marks;
        let Some(of_calls) = &lanes[0].coverage else { return };
        if spans.is_empty() && (has_calls || lanes[0].marks.is_empty()) {
            return;
        }
        let history = Coverage {
            gaps,
            switched_off: Vec::new(),
            distant_readings: Vec::new(),
            slow_ns: None,
            has_spans: true,
            recorder: of_calls.recorder.clone(),
            ..*of_calls
        };
        for span in spans.iter_mut().filter(|span| self.has_exited && span.ended == End::Open) {
            (span.end, span.ended) = (history.last_event.map_or(0, |last| last + 1), End::Lost);
        }
        lanes.extend(has_calls.then(|| self.empty_lane(true)));
        let lane = &mut lanes[usize::from(has_calls)];
        (lane.calls, lane.span_values, lane.coverage) = (spans, span_values, Some(history));
    }
}

/// Why frames are missing from a stack, with what would bring them back.
fn cut_stack(lane: &Lane, stack: &Stack) -> Option<Diagnostic> {
    let tid = lane.tid;
    if lane.follows_branches() && stack.end == StackEnd::NoRegisters {
        return None;
    } else if matches!(stack.end, StackEnd::Outermost | StackEnd::Fiber) {
        let has_ring_frames = stack.frames.iter().any(|frame| frame.found_by == FoundBy::Ring);
        let message =
            format!("Part of thread {tid}'s stack could not be unwound, and its open calls led past that part.");
        return has_ring_frames.then(|| STACK_CUT.because(message));
    }
    let note = STACK_CUT.because(format!("Thread {tid}'s stack ends early: {}.", stack.end));
    Some(match &stack.end {
        _ if lane.calls.iter().any(|call| call.ended == End::Open) => note,
        StackEnd::NoUnwindInfo(_) => note.with_remedy(
            "If the code is a module's, point --search-dir at its file or debug file. Code made at run time has none.",
        ),
        StackEnd::Unreadable(_) | StackEnd::NoRegisters => {
            note.with_remedy("Use a whole core, with bit 0 of coredump_filter set so that it holds the stacks.")
        }
        _ if lane.coverage.is_some() => note.with_remedy("See the thread's last calls for how it got here."),
        _ => note.with_remedy("Under `coretrace record --`, the open calls supply the rest of the stack."),
    })
}

fn add_scheduling(thread: &mut Lane, Recorded { history, scale, .. }: Recorded) {
    let end = history.states_until.map_or(0, |ticks| scale.time_of(ticks)).min(thread.exited_at.unwrap_or(0));
    for &(ticks, state) in &history.states {
        let start = scale.time_of(ticks).max(thread.states.last().map_or(Nanos::MIN, |last| last.span.start)).min(end);
        match thread.states.last_mut() {
            Some(last) if last.state == state => continue,
            Some(last) => last.span.end = start,
            None => {}
        }
        thread.states.push(StateSpan { span: start..end, state });
    }
    thread.states.retain(|each| !each.span.is_empty());
    let tally = |tally: &capture::RecordedTally| {
        let mut time = Nanos::MIN;
        let samples = tally.samples.iter().map(|&(ticks, count)| {
            time = scale.time_of(ticks).max(time);
            (time, count)
        });
        Tally { kind: tally.kind, samples: samples.filter(|&(time, _)| time <= 0).collect() }
    };
    thread.tallies = history.tallies.iter().map(tally).collect();
}
