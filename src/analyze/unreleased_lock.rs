//! Threads wait for a lock whose holder has exited, or has left the function that should have released it.
//!
//! Many functions return with a lock held on purpose. What tells them from a leak is whether the holder's code can
//! still reach an unlock.

use rustc_hash::FxHashSet;

use super::case::Case;
use super::verdict::{Conclusion, reasons};
use super::wait_graph::WaitGraph;
use crate::base::short_name::short_name;
use crate::model::facts::StackEnd;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead};
use crate::model::inspection::history::RecordedCall;
use crate::model::inspection::waits::{Holding, Timeout, Wait};
use crate::model::timeline::{Lane, Place};
use crate::model::waiting::ResourceKind;

const MAX_WAITERS_SHOWN: usize = 3;

reasons! {
    pub enum Rejected {
        NoHolder => "No thread waits for a lock whose holder is known.",
        TimeoutUnknown => "The input does not say how the thread waits for the lock.",
        HolderWaits => "The holder itself waits for a lock, so the cause lies there.",
        HolderElsewhere => "The holder is not in the process, and may be a thread of another one.",
        TakingNotRecorded => "Where the holder took the lock is not on record.",
        NoWholeStack => "The holder's stack is not known to its end, so no function is known to have returned.",
        TakerIsRunning => "The function that took the lock has not returned.",
        UnlockAhead => "The holder's code can still reach an unlock for each lock that it holds.",
        NotOverdue => "The lock has not been held for long.",
        HolderIsBusy => "The function that took the lock never unlocks, and the holder may be in a long job.",
    }
}

/// Why a hold will not end, in words, and how sure that is. Without a certainty it is a lead.
struct Fate {
    certainty: Option<Certainty>,
    sentences: String,
}

/// Concludes at most once for each lock.
pub fn find(case: &Case) -> Vec<Result<Conclusion, Rejected>> {
    let (graph, mut seen) = (case.wait_graph(), FxHashSet::default());
    let is_new_lock =
        |wait: &&Wait| wait.resource.kind != ResourceKind::Exit && seen.insert(wait.resource.variable.address);
    let of_lock = |wait: &Wait| {
        let verdicts = wait.holdings.iter().map(|holding| judge(case, &graph, wait, holding));
        verdicts.min_by_key(|verdict| (verdict.is_err(), matches!(verdict, Ok(Conclusion::Lead(_)))))
    };
    let verdicts: Vec<_> = graph.waiters().map(|(_, wait)| wait).filter(is_new_lock).filter_map(of_lock).collect();
    if verdicts.is_empty() { vec![Err(Rejected::NoHolder)] } else { verdicts }
}

fn judge(case: &Case, graph: &WaitGraph, wait: &Wait, holding: &Holding) -> Result<Conclusion, Rejected> {
    if wait.timeout == Timeout::Unknown {
        return Err(Rejected::TimeoutUnknown);
    }
    if graph.wait_of(holding.tid).is_some_and(|its_wait| its_wait.resource.kind != ResourceKind::Exit) {
        return Err(Rejected::HolderWaits);
    }
    let taken = holding.taken.as_ref().map(|call| case.clue_of("locked", call));
    let holder = case.lane_of(holding.tid);
    let fate = match holder {
        Some(holder) if holder.has_exited => of_exited_holder(holding),
        Some(holder) => of_live_holder(case, holding, holder)?,
        None => of_absent_holder(wait, holding)?,
    };
    let origin = match (&taken, holder) {
        (Some(clue), _) => format!("It was taken by {}", case.account(clue)),
        (None, Some(holder)) => format!("It is held by {}", case.final_clue("", holder).thread()),
        (None, None) => format!("It is held by thread {}", holding.tid),
    };
    let is_for_it = |(_, each): &(_, &Wait)| each.resource.variable.address == wait.resource.variable.address;
    let waiters: Vec<Clue> =
        graph.waiters().filter(is_for_it).map(|(lane, _)| case.final_clue("waits", lane)).collect();
    let others = match waiters.len() - 1 {
        0 => String::new(),
        1 => ", as does one other thread".into(),
        more => format!(", as do {more} other threads"),
    };
    let (function, thread, lock) = (waiters[0].function(), waiters[0].thread(), wait.resource.name());
    let message = format!("{function} in {thread} waits for {lock}{others}. {origin}{}", fate.sentences);
    let (kind, evidence) =
        (FindingKind::UnreleasedLock, taken.into_iter().chain(waiters.into_iter().take(MAX_WAITERS_SHOWN)).collect());
    Ok(match fate.certainty {
        Some(certainty) => Conclusion::Finding(Finding {
            kind,
            certainty,
            title: "a lock was never released".into(),
            message,
            evidence,
        }),
        None => Conclusion::Lead(Lead { kind, title: "a lock is still held".into(), message, evidence }),
    })
}

fn of_exited_holder(holding: &Holding) -> Fate {
    let certainty = if holding.is_confirmed { Certainty::Certain } else { Certainty::Suspect };
    Fate { certainty: Some(certainty), sentences: ", and that thread exited without releasing it.".into() }
}

fn of_absent_holder(wait: &Wait, holding: &Holding) -> Result<Fate, Rejected> {
    if wait.resource.is_shared || !holding.is_confirmed {
        return Err(Rejected::HolderElsewhere);
    }
    let sentences = ", which is not in the process: it has exited, or was left behind by a fork.".into();
    Ok(Fate { certainty: Some(Certainty::Suspect), sentences })
}

fn of_live_holder(case: &Case, holding: &Holding, holder: &Lane) -> Result<Fate, Rejected> {
    let taken = holding.taken.as_ref().ok_or(Rejected::TakingNotRecorded)?;
    let returned = returned_functions(case, taken, holder)?;
    let innermost = returned.first().ok_or(Rejected::TakerIsRunning)?;
    if holding.outlook.is_some_and(|outlook| outlook.unlocks_ahead >= outlook.locks_held) {
        return Err(Rejected::UnlockAhead);
    }
    if !case.is_overdue(case.time_of(taken.ticks)) {
        return Err(Rejected::NotOverdue);
    }
    // A function that unlocks on another path is the one that left by the wrong one.
    let unlockers: Vec<&Place> = holding.unlockers.iter().flat_map(|&address| case.places_at(address)).collect();
    let unlocker = returned.iter().find(|place| unlockers.iter().any(|other| other.function_id == place.function_id));
    let is_idle = holder.wait.as_ref().is_some_and(|wait| !wait.system_call.is_sleep());
    if unlocker.is_none() && !is_idle {
        return Err(Rejected::HolderIsBusy);
    }
    let will_not_unlock = match holding.outlook {
        Some(outlook) => outlook.is_complete || case.is_known_to_hang(),
        None => unlocker.is_some(),
    };
    let (taker, now) = (short_name(&unlocker.unwrap_or(innermost).function), case.final_clue("", holder).function());
    let doubt = if case.clue_of("locked", taken).doer().is_none() {
        " A function that was switched off may be the one that took it."
    } else if !will_not_unlock {
        " Code that it calls later may be meant to release it."
    } else {
        ""
    };
    Ok(Fate {
        certainty: doubt.is_empty().then_some(Certainty::Suspect),
        sentences: format!(". {taker} has returned without releasing it, and that thread is now in {now}.{doubt}"),
    })
}

/// The program's own functions under which the lock was taken and which have since returned, innermost first.
fn returned_functions(case: &Case, taken: &RecordedCall, holder: &Lane) -> Result<Vec<Place>, Rejected> {
    // A ring's open calls lack the functions that are inlined or untraced, so they cannot show that one has returned.
    let stack = holder.stack.as_ref().ok_or(Rejected::NoWholeStack)?;
    if !matches!(stack.end, StackEnd::Outermost | StackEnd::Fiber) {
        return Err(Rejected::NoWholeStack);
    }
    let running: FxHashSet<_> = stack.frames.iter().map(|frame| case.timeline.place(frame).function_id).collect();
    let own = case.places_of_recorded(taken).into_iter().filter(|place| case.is_own(place));
    Ok(own.take_while(|place| !running.contains(&place.function_id)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::facts::Ending;
    use crate::model::inspection::history::Callees;
    use crate::model::inspection::waits::Outlook;
    use crate::model::timeline::{Blocked, SwitchedFunction};
    use crate::model::waiting::SystemCall;

    const NO_UNLOCK_AHEAD: Outlook = Outlook { locks_held: 1, unlocks_ahead: 0, is_complete: true };

    /// Thread 2 took a mutex in `chain` two seconds ago, and now polls in `serve`. Thread 1 waits for that mutex.
    fn held(chain: &[&str], unlockers: &[&str], outlook: Outlook) -> Sketch {
        let mut sketch = Sketch::new();
        sketch.thread(1, &["post"]);
        sketch.thread(2, &["serve"]).wait = Some(Blocked::of(SystemCall::Poll));
        let taken = Some(sketch.recorded(2, -2_000_000_000, chain));
        let unlockers = unlockers.iter().map(|name| sketch.code(name)).collect();
        let holding = &mut sketch.waits(1, ResourceKind::Mutex, &[2]).holdings[0];
        (holding.taken, holding.unlockers, holding.outlook) = (taken, unlockers, Some(outlook));
        sketch
    }

    fn only(sketch: &Sketch) -> Result<Conclusion, Rejected> {
        let [verdict] = find(&sketch.case()).try_into().unwrap();
        verdict
    }

    #[track_caller]
    fn assert_finding(sketch: &Sketch, certainty: Certainty, words: &str) {
        let Ok(Conclusion::Finding(finding)) = only(sketch) else { panic!("{:?}", only(sketch)) };
        assert!(finding.certainty == certainty && finding.message.contains(words), "{finding:?}");
    }

    #[test]
    fn the_function_that_unlocks_on_another_path_is_named_whatever_it_is_called() {
        let sketch = held(&["enter", "begin_unlock", "serve"], &["begin_unlock"], NO_UNLOCK_AHEAD);
        assert_finding(&sketch, Certainty::Suspect, "begin_unlock has returned");
    }

    #[test]
    fn a_running_namesake_is_another_function() {
        let mut sketch = held(&["serve"], &["serve"], NO_UNLOCK_AHEAD);
        assert_eq!(only(&sketch).unwrap_err(), Rejected::TakerIsRunning);
        let namesake = sketch.new_function("serve");
        sketch.lane(2).stack.as_mut().unwrap().frames[0].place = namesake.0;
        assert_finding(&sketch, Certainty::Suspect, "serve has returned");
    }

    #[test]
    fn a_returned_guard_is_no_leak_unless_the_unlock_ahead_is_another_locks() {
        let outlook = Outlook { unlocks_ahead: 1, ..NO_UNLOCK_AHEAD };
        assert_eq!(only(&held(&["checkout", "serve"], &["checkout"], outlook)).unwrap_err(), Rejected::UnlockAhead);
        let sketch = held(&["checkout", "serve"], &["checkout"], Outlook { locks_held: 2, ..outlook });
        assert_finding(&sketch, Certainty::Suspect, "checkout has returned");
    }

    #[test]
    fn a_hold_that_a_callback_may_end_is_a_lead_until_the_process_is_known_to_hang() {
        let mut sketch = held(&["start_batch", "serve"], &[], Outlook { is_complete: false, ..NO_UNLOCK_AHEAD });
        assert!(matches!(only(&sketch), Ok(Conclusion::Lead(_))));
        sketch.timeline.ending = Ending::TimedOut;
        assert_finding(&sketch, Certainty::Suspect, "start_batch has returned");
    }

    #[test]
    fn the_caller_of_a_function_that_was_switched_off_is_no_suspect() {
        let mut sketch = held(&["std::mutex::lock", "update", "serve"], &[], NO_UNLOCK_AHEAD);
        sketch.capture.inspection.waiting.waits[0].holdings[0].taken.as_mut().unwrap().open_calls.remove(0);
        assert_finding(&sketch, Certainty::Suspect, "update has returned");
        let (function, first_off) = (sketch.function("step"), -3_000_000_000);
        sketch.timeline.switched.push(SwitchedFunction { function, first_off, last_off: first_off, last_on: None });
        let [update, step] = ["update", "step"].map(|name| sketch.code(name));
        sketch.capture.inspection.history.call_graph = vec![
            Callees { function: update, targets: [step].into(), ..Callees::default() },
            Callees { function: step, has_other_targets: true, ..Callees::default() },
        ];
        assert!(matches!(only(&sketch), Ok(Conclusion::Lead(_))));
    }

    #[test]
    fn a_holder_at_work_is_left_in_peace() {
        let mut sketch = held(&["start_batch", "serve"], &[], NO_UNLOCK_AHEAD);
        sketch.lane(2).wait = None;
        assert_eq!(only(&sketch).unwrap_err(), Rejected::HolderIsBusy);
    }

    #[test]
    fn an_exited_holder_is_certain_and_another_processs_is_none() {
        let mut sketch = held(&["close_day"], &[], NO_UNLOCK_AHEAD);
        sketch.lane(2).has_exited = true;
        assert_finding(&sketch, Certainty::Certain, "exited without releasing");
        sketch.timeline.lanes.pop();
        sketch.capture.inspection.waiting.waits[0].resource.is_shared = true;
        assert_eq!(only(&sketch).unwrap_err(), Rejected::HolderElsewhere);
    }
}
