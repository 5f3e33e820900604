//! The top of the page: the headline, and the findings with the places of their evidence on the chart.

use super::data::{self, Weight};
use super::switched::Switches;
use crate::base::text::printable;
use crate::model::findings::{Certainty, Clue, Role};
use crate::model::timeline::{Call, End, GapKind, Lane, Nanos, Timeline};
use crate::render::words;

/// The signal, or for a hang what the threads wait for.
pub fn headline(timeline: &Timeline) -> String {
    let signal = timeline.fault.or(timeline.signal).map(|signal| words::signal_sentence(timeline, signal));
    printable(&signal.or_else(|| words::hang_sentence(timeline)).unwrap_or(words::without_signal(timeline).into()))
        .into()
}

/// What stands under the headline: how the process ended after its fault, and a deadlock beside a crash.
pub fn alarms(timeline: &Timeline) -> Vec<String> {
    let fault = words::after_fault(timeline);
    let deadlock = timeline.signal.and_then(|_| words::hang_sentence(timeline));
    [fault, deadlock].iter().flatten().map(|alarm| printable(alarm).into()).collect()
}

/// The findings, then the leads, and last the unusual calls in the same form.
pub fn describe(timeline: &Timeline, threads: &[&Lane], switched: &Switches) -> Vec<data::Finding> {
    let chart = Chart { timeline, threads, switched };
    let findings = timeline.findings.iter().enumerate().map(|(rank, finding)| data::Finding {
        heading: words::finding_heading(finding, rank),
        weight: if finding.certainty == Certainty::Certain { Weight::Certain } else { Weight::Suspect },
        message: printable(&finding.message).into(),
        evidence: chart.rows(&finding.evidence),
    });
    let leads = timeline.leads.iter().map(|lead| data::Finding {
        heading: format!("Lead, which may be unrelated: {}", printable(&lead.title)),
        weight: Weight::Lead,
        message: printable(&lead.message).into(),
        evidence: chart.rows(&lead.evidence),
    });
    let unusual = (!timeline.unusual_calls.is_empty()).then(|| data::Finding {
        heading: format!("Unusual before {}", timeline.end_name()),
        weight: Weight::Unusual,
        message: "These calls are rare as far back as the rings go. That alone does not make them a cause.".into(),
        evidence: timeline.unusual_calls.iter().map(|each| chart.row(&each.call, words::unusual_cells(each))).collect(),
    });
    findings.chain(leads).chain(unusual).collect()
}

/// What a clue is looked up in.
struct Chart<'a> {
    timeline: &'a Timeline,
    threads: &'a [&'a Lane],
    switched: &'a Switches<'a>,
}

impl Chart<'_> {
    fn rows(&self, evidence: &[Clue]) -> Vec<data::Evidence> {
        let row = |(index, clue)| {
            let mut cells = words::clue_cells(clue);
            if let Some(object) = self.object_of(evidence, index).map(printable) {
                cells[3] = if cells[3].is_empty() { object.into() } else { format!("{object} in {}", cells[3]) };
            }
            self.row(clue, cells)
        };
        evidence.iter().enumerate().map(row).collect()
    }

    fn thread_index(&self, clue: &Clue) -> Option<usize> {
        self.threads.iter().position(|thread| Some(thread.tid) == clue.tid && !thread.is_extra)
    }

    /// What a clue's thread waits for, or the lock that it took: the one that the nearest waiter wants from it.
    fn object_of<'a>(&self, evidence: &'a [Clue], index: usize) -> Option<&'a str> {
        let clue = &evidence[index];
        if clue.role == Role::Waits {
            return clue.aim.as_deref();
        }
        if !matches!(clue.role, Role::Locked | Role::Holds) {
            return None;
        }
        let wants_it = |waiter: &&Clue| {
            let wait = self.thread_index(waiter).and_then(|index| self.threads[index].wait.as_ref());
            let holders = wait.and_then(|wait| wait.awaited.as_ref()).map_or(&[][..], |awaited| &awaited.holders);
            waiter.aim.is_some() && clue.tid.is_some_and(|tid| holders.contains(&tid))
        };
        let waiter = evidence[..index].iter().rev().chain(&evidence[index + 1..]).find(wants_it)?;
        waiter.aim.as_deref()?.strip_prefix("for ")
    }

    /// A row of evidence, with the thread and the call on the chart that it leads to.
    fn row(&self, clue: &Clue, cells: [String; 5]) -> data::Evidence {
        let thread_index = self.thread_index(clue);
        let thread = thread_index.map(|index| self.threads[index]);
        let is_on_stack = thread.is_some_and(|thread| self.is_on_final_stack(thread, clue));
        // Without a time, a frame of the crashed thread is where something began. Any other thread was found there.
        let is_at_end = is_on_stack && (clue.aim.is_some() || thread.is_some_and(|thread| !thread.has_crashed));
        let time = clue.time.filter(|_| clue.run.is_none()).or(is_at_end.then_some(0));
        let moment = time.or(is_on_stack.then_some(0));
        let found = thread.zip(moment).map(|(thread, moment)| self.call_of(thread, clue, moment));
        let code = clue.places.first().cloned().unwrap_or_default();
        data::Evidence {
            cells,
            thread_index,
            time,
            call: found.and_then(Result::ok).flatten(),
            absence: found.and_then(Result::err).or(clue.run.map(|_| "in a later run, which the chart does not show")),
            function_id: code.function_id,
            name: printable(&code.function).into(),
            file: code.file,
            line: code.line,
        }
    }

    fn is_on_final_stack(&self, thread: &Lane, clue: &Clue) -> bool {
        let Some(first) = clue.places.first() else { return clue.aim.is_some() };
        let mut places = thread.stack.iter().flat_map(|stack| &stack.frames).map(|frame| self.timeline.place(frame));
        places.any(|place| (place.function_id, place.line) == (first.function_id, first.line))
    }

    /// The index of the innermost drawn call that the clue happened in, or why the chart cannot have it. Any call that
    /// is drawn before the window or in a gap is only one of the callers, even if it is of the same function.
    fn call_of(&self, thread: &Lane, clue: &Clue, time: Nanos) -> Result<Option<usize>, &'static str> {
        if time < self.timeline.start {
            return Err("before the window, which --last widens");
        }
        let mut gaps = self.timeline.gaps_in_window(thread);
        if let Some(gap) = gaps.find(|gap| gap.kind != GapKind::Unattributed && gap.span.contains(&time)) {
            return Err(gap.kind.label());
        }
        let calls: Vec<&Call> = self.timeline.calls_in_window(thread).take_while(|call| call.start <= time).collect();
        let holds = |index: usize| {
            let call = calls[index];
            // A clue that rests on a whole call has the time of that call's end.
            let is_sure =
                time < 0 && time == call.end || self.switched.unsure_from(call).is_none_or(|from| time < from);
            // A call that jumped to a library function is drawn only up to its jump, which is just before the clue.
            call.end >= time && is_sure || index + 1 == calls.len() && call.ended == End::TailCall
        };
        for function in clue.places.iter().filter_map(|place| place.function_id) {
            if let Some(index) = (0..calls.len()).rfind(|&index| calls[index].function == function && holds(index)) {
                return Ok(Some(index));
            }
            if self.switched.may_lack_call(function, time) {
                return Err("its function was switched off");
            }
        }
        Ok(None)
    }
}
