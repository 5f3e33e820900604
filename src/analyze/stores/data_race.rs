//! Another thread is, or just was, changing the container or the field that the crashed thread had its bad pointer
//! from, and no lock kept the two apart.
//!
//! A race is only a lead if the other thread may have been at another object of that type, or if the code can keep the
//! threads apart in another way, as with an atomic exchange or a semaphore.

use super::writer_calls::WriterCall;
use crate::analyze::case::Case;
use crate::analyze::verdict::{Conclusion, reasons};
use crate::analyze::words::names::variable_name;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead};
use crate::model::inspection::waits::Variable;
use crate::model::inspection::writers::{SharedObject, Sharer};
use crate::model::timeline::{Lane, Nanos, Start};

/// A change that ended longer ago than this is no longer "just" before the crash. A thread can lose its CPU for as long.
const RECENT: Nanos = 20_000_000;
/// The same, where the record does not show since when the crashed thread has been using the object.
const VERY_RECENT: Nanos = 100_000;

reasons! {
    pub enum Rejected {
        NoObject => "The bad pointer is not known to come from a global or a member that some function writes to.",
        NoOtherThread => "No other thread is changing that object, or was while the crashed thread used it.",
        Waiting => "The other thread is waiting for a lock, and so is not at work on the object.",
        Locked => "Both threads use locks, and may have used the same one.",
    }
}

/// What the other thread did.
struct Overlap {
    clue: Clue,
    is_inside: bool,
    locks_first: bool,
    doubt: Option<&'static str>,
}

pub fn find(case: &Case) -> Result<Conclusion, Rejected> {
    let lane = case.timeline.crashed_thread().ok_or(Rejected::NoObject)?;
    let mut best = Err(Rejected::NoObject);
    let rank = |verdict: &Result<Conclusion, Rejected>| match verdict {
        Ok(Conclusion::Finding(_)) => 4,
        Ok(Conclusion::Lead(_)) => 3,
        Err(Rejected::NoObject) => 0,
        Err(Rejected::NoOtherThread) => 1,
        Err(_) => 2,
    };
    for object in &case.inspection.writers.shared {
        let runs = case.runs_of(object.writers.iter().map(|writer| &writer.site));
        for other in object.threads.iter().skip(1) {
            let verdict = judge(case, lane, object, other, &runs);
            if rank(&verdict) > rank(&best) {
                best = verdict;
            }
        }
    }
    best
}

/// When the crashed thread entered the function that uses the object, if that is on record.
fn used_since(case: &Case, lane: &Lane, object: &SharedObject) -> Option<Nanos> {
    let user = case.names.function_holding(object.used_at);
    let frames = &lane.stack.as_ref()?.frames;
    let frame = frames.iter().find(|frame| case.timeline.place(frame).function_id == user)?;
    frame.running.filter(|&(_, start)| start == Start::Observed).map(|(time, _)| time)
}

fn overlap(case: &Case, crashed: &Lane, object: &SharedObject, other: &Sharer, runs: &[WriterCall]) -> Option<Overlap> {
    let lane = case.timeline.lanes.iter().find(|lane| lane.tid == other.tid)?;
    let locks_first = |address: u64| {
        let function = case.names.function_holding(address);
        object.writers.iter().any(|writer| case.function_of(&writer.site) == function && writer.locks_first)
    };
    let own_runs = || runs.iter().copied().filter(|run| run.lane.tid == other.tid);
    if let Some(address) = other.amid_writes {
        // A `main` that has set the object up, and will clear it away, is between two writes all the while.
        let born = crashed.calls.first().map_or(Nanos::MAX, |call| call.start);
        let is_late = own_runs().any(|run| run.is_open() && run.call().started == Start::Observed && run.time() > born);
        if other.is_writing || is_late && !other.may_synchronise {
            let function = case.names.function_holding(address);
            let frames = &lane.stack.as_ref()?.frames;
            let outermost = frames.iter().position(|frame| case.timeline.place(frame).function_id == function)?;
            let inlined = frames[..outermost].iter().rev().take_while(|frame| case.timeline.place(frame).is_inlined);
            let clue = case.clue_from("changing", lane, outermost - inlined.count());
            return Some(Overlap { clue, is_inside: true, locks_first: locks_first(address), doubt: None });
        }
    }
    // A call that was open at the fault may have ended before the thread was stopped.
    let is_on_stack =
        |run: &WriterCall| case.final_places(lane).any(|place| place.function_id == Some(run.call().function));
    let by_run =
        own_runs().filter(|run| !run.is_open() || !is_on_stack(run)).max_by_key(|run| run.call().end).map(|run| {
            let writer = &object.writers[run.writer];
            let clue = Clue { time: Some(run.call().end), ..case.clue_of_write("changed", &writer.site, Some(run)) };
            (clue, writer.locks_first)
        });
    let by_call = other.last_write.as_ref().map(|call| (case.clue_of("changed", call), locks_first(call.code_address)));
    let (clue, locks_first) = by_run.into_iter().chain(by_call).max_by_key(|(clue, _)| clue.time)?;
    // A thread that changes the object again and again is still at it if it has only lost its CPU since.
    let is_at_it = lane.wait.is_none() && !lane.has_exited && own_runs().nth(1).is_some();
    let unknown = if is_at_it { -RECENT } else { -VERY_RECENT };
    let since = used_since(case, crashed, object).map_or(unknown, |since| since.max(-RECENT));
    if clue.time? < since {
        return None;
    }
    let doubt = object.threads[0].may_synchronise.then_some("The crashed thread may have waited for that to end.");
    Some(Overlap { clue, is_inside: false, locks_first, doubt })
}

fn judge(
    case: &Case,
    lane: &Lane,
    object: &SharedObject,
    other: &Sharer,
    runs: &[WriterCall],
) -> Result<Conclusion, Rejected> {
    let own = &object.threads[0];
    let Overlap { clue, is_inside, locks_first, mut doubt } =
        overlap(case, lane, object, other, runs).ok_or(Rejected::NoOtherThread)?;
    if is_inside && case.inspection.waiting.waits.iter().any(|wait| wait.tid == other.tid) {
        return Err(Rejected::Waiting);
    }
    let holds = |thread: &Sharer| thread.locks.as_ref().map(|locks| !locks.is_empty());
    let is_own_locked = holds(own).unwrap_or(own.may_lock);
    // The other thread's locks are known only as they were when it stopped.
    let other_holds = if is_inside { holds(other) } else { None };
    if is_own_locked && (locks_first || other_holds.unwrap_or(other.may_lock)) {
        let addresses = |thread: &Sharer| Vec::from_iter(thread.locks.iter().flatten().map(|lock| lock.address));
        let are_apart = !addresses(own).iter().any(|lock| addresses(other).contains(lock));
        if !(other_holds == Some(true) && other.is_writing && holds(own) == Some(true) && are_apart) {
            return Err(Rejected::Locked);
        }
    }
    if own.may_synchronise && other.may_synchronise {
        doubt = Some("Both functions have code that may keep threads apart without a pthread lock.");
    }
    if !other.has_object && !has_freed_what_was_used(case, other) {
        doubt = Some("The other thread may have been at another object of that type.");
    }
    let used = case.final_clue("used", lane);
    let name = variable_name(&object.name, object.is_global);
    let did = match clue.time {
        Some(0) if !is_inside => format!("was in {}", clue.function()),
        Some(time) if !is_inside => format!("was in {} until {}", clue.function(), case.before_end(time)),
        _ => format!("is in {}", clue.function()),
    };
    let others_locks = match other_holds {
        Some(_) => held(other),
        None if locks_first => "took a lock".into(),
        None if other.may_lock => "may have held a lock".into(),
        None => "has no code that takes a lock".into(),
    };
    let message = format!(
        "{} crashed in {} on a pointer that came from {name}, while {} {did}, which changes it. The crashed thread {}, and the other {others_locks}.",
        used.function(),
        used.thread(),
        clue.thread(),
        held(own),
    );
    let (title, evidence) = (format!("two threads in {name}"), vec![used, clue]);
    let finding = Finding { kind: FindingKind::DataRace, certainty: Certainty::Suspect, title, message, evidence };
    Ok(match doubt {
        Some(doubt) => Conclusion::Lead(Lead::with_doubt(finding, doubt)),
        None => Conclusion::Finding(finding),
    })
}

/// Whether the other thread released the very block that the crashed thread was using.
fn has_freed_what_was_used(case: &Case, other: &Sharer) -> bool {
    let heap = &case.inspection.history.heap;
    let used = heap.releasing.iter().chain(&heap.accessed).chain(heap.loads.iter().map(|load| &load.memory));
    let mut releases = used.filter_map(|memory| memory.release());
    releases.any(|release| case.lane_of(release.call.tid).is_some_and(|lane| lane.tid == other.tid))
}

/// Such as ``held `guard` ``.
fn held(thread: &Sharer) -> String {
    let Some(locks) = &thread.locks else {
        return if thread.may_lock { "may have held a lock" } else { "has no code that takes a lock" }.into();
    };
    let name = |lock: &Variable| {
        lock.name.as_ref().map_or(format!("the lock at {:#x}", lock.address), |name| format!("`{name}`"))
    };
    if locks.is_empty() {
        "held no lock".into()
    } else {
        format!("held {}", locks.iter().map(name).collect::<Vec<_>>().join(" and "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::ids::Tid;
    use crate::model::inspection::writers::ObjectWriter;

    fn locks(addresses: &[u64]) -> Option<Vec<Variable>> {
        Some(addresses.iter().map(|&address| Variable { address, name: None }).collect())
    }

    /// `look_up` crashed 50 ns after it began, under a lock. Thread 2 is in `refresh`, or else left it at `left`.
    fn outcome(left: Option<Nanos>, adjust: impl FnOnce(&mut SharedObject)) -> String {
        let mut sketch = Sketch::crashed_in(&["look_up"]);
        sketch.ran(1, "look_up", -50, None);
        sketch.thread(2, &[if left.is_some() { "idle" } else { "refresh" }]);
        sketch.ran(2, "refresh", -500, left);
        let write = sketch.code("refresh");
        let own = Sharer { tid: Tid(1), has_object: true, locks: locks(&[0x100]), may_lock: true, ..Sharer::default() };
        let (amid_writes, is_writing) = (left.is_none().then_some(write), left.is_none());
        let other = Sharer { tid: Tid(2), amid_writes, is_writing, locks: locks(&[]), may_lock: false, ..own.clone() };
        let mut object = SharedObject {
            name: "cache".into(),
            is_global: true,
            used_at: sketch.code("look_up"),
            writers: vec![ObjectWriter { site: vec![write], locks_first: false }],
            threads: vec![own, other],
        };
        adjust(&mut object);
        sketch.capture.inspection.writers.shared = vec![object];
        find(&sketch.case()).map_or_else(|reason| format!("{reason:?}"), |conclusion| conclusion.outline())
    }

    #[test]
    fn a_writer_with_no_lock_or_another_lock_is_a_suspect() {
        assert_eq!(outcome(None, |_| {}), "suspect: used: look_up, changing: refresh");
        assert_eq!(outcome(None, |object| object.threads[1].locks = locks(&[0x200])), outcome(None, |_| {}));
        assert_eq!(outcome(Some(-20), |_| {}), "suspect: used: look_up, changed: refresh");
    }

    #[test]
    fn a_writer_that_locks_is_innocent_even_after_it_has_let_go() {
        assert_eq!(outcome(None, |object| object.writers[0].locks_first = true), "Locked");
        assert_eq!(outcome(Some(-20), |object| object.threads[1].may_lock = true), "Locked");
    }

    #[test]
    fn a_writer_that_had_finished_or_only_waits_to_clean_up_is_innocent() {
        assert_eq!(outcome(Some(-60), |_| {}), "NoOtherThread");
        assert_eq!(outcome(None, |object| object.threads[1].is_writing = false), "NoOtherThread");
    }

    #[test]
    fn another_object_of_the_type_or_a_hand_over_is_a_lead() {
        assert!(outcome(None, |object| object.threads[1].has_object = false).starts_with("lead"));
        assert!(outcome(Some(-20), |object| object.threads[0].may_synchronise = true).starts_with("lead"));
    }
}
