//! Threads wait for a lock whose holder has exited, was left behind by a fork, or has left the function that should have released it.
//!
//! Many functions return with a lock held on purpose. What tells them from a leak is whether the holder's code can
//! still reach an unlock.

use rustc_hash::FxHashSet;

use super::last_users;
use super::thread_words::{chain, spoken};
use super::wait_graph::{Thread, WaitGraph};
use crate::analyze::case::{Case, MAX_PLACES, clue};
use crate::analyze::verdict::{Conclusion, reasons};

use crate::model::facts::StackEnd;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead, Role};
use crate::model::inspection::history::RecordedCall;
use crate::model::inspection::peers::Want;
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
pub fn find(graph: &WaitGraph) -> Vec<Result<Conclusion, Rejected>> {
    let mut seen = FxHashSet::default();
    let is_new_lock = |(waiter, wait): &(Thread, &Wait)| {
        wait.resource.kind.is_lock() && seen.insert((waiter.pid(), wait.resource.variable.address))
    };
    let verdicts: Vec<_> =
        graph.waiters().filter(is_new_lock).filter_map(|(waiter, wait)| of_lock(graph, waiter, wait)).collect();
    if verdicts.is_empty() { vec![Err(Rejected::NoHolder)] } else { verdicts }
}

fn of_lock<'a>(graph: &WaitGraph<'a>, waiter: Thread<'a>, wait: &'a Wait) -> Option<Result<Conclusion, Rejected>> {
    let verdicts = wait.holdings.iter().map(|holding| judge(graph, waiter, wait, holding));
    verdicts.min_by_key(|verdict| (verdict.is_err(), matches!(verdict, Ok(Conclusion::Lead(_)))))
}

fn judge<'a>(
    graph: &WaitGraph<'a>,
    waiter: Thread<'a>,
    wait: &Wait,
    holding: &'a Holding,
) -> Result<Conclusion, Rejected> {
    if wait.timeout == Timeout::Unknown {
        return Err(Rejected::TimeoutUnknown);
    }
    let (holder, holding) =
        graph.holder(waiter, wait, holding).map_or((None, holding), |(holder, holding)| (Some(holder), holding));
    if holder.and_then(|holder| graph.wait_of(holder)).is_some_and(|its_wait| its_wait.resource.kind.is_lock()) {
        return Err(Rejected::HolderWaits);
    }
    let case = holder.unwrap_or(waiter).case;
    let mut evidence = Vec::from_iter(holding.taken.as_ref().map(|call| case.clue_of(Role::Locked, call)));
    let origin = match (evidence.first(), holder) {
        (Some(clue), _) => format!("It was taken by {}", case.account(clue)),
        (None, Some(holder)) => format!("It is held by {}", holder.title()),
        (None, None) => format!("It is held by thread {}", holding.tid),
    };
    let mut title = "a lock was never released";
    let mut fate = match (holder, &case.inspection.waiting.fork) {
        (Some(holder), _) if holder.lane.has_exited => of_exited_holder(holding),
        (Some(holder), _) => of_live_holder(case, holding, holder.lane, graph.wait_of(holder))?,
        (None, Some(fork)) if !wait.resource.is_shared && holding.is_confirmed => {
            title = "a lock was held at a fork";
            of_fork(graph, case, holding, fork, &mut evidence)
        }
        (None, _) => of_absent_holder(wait, holding)?,
    };
    if evidence.iter().all(|clue| clue.role == Role::Forked) {
        fate.sentences += &last_users::tell(waiter, &wait.details.uses, &mut evidence);
    }
    let is_for_it = |(other, each): &(Thread, &Wait)| {
        other.pid() == waiter.pid() && each.resource.variable.address == wait.resource.variable.address
    };
    let waiters: Vec<Clue> =
        graph.waiters().filter(is_for_it).map(|(thread, wait)| thread.clue(Role::Waits, wait.aim())).collect();
    let others = match waiters.len() - 1 {
        0 => String::new(),
        1 => ", as does one other thread".into(),
        more => format!(", as do {more} other threads"),
    };
    let (function, thread, lock) = (waiter.functions(0, 1), waiter.title(), wait.resource.name());
    let message = format!("{function} in {thread} waits for {lock}{others}. {origin}{}", fate.sentences);
    evidence.extend(waiters.into_iter().take(MAX_WAITERS_SHOWN));
    let kind = FindingKind::UnreleasedLock;
    Ok(match fate.certainty {
        Some(certainty) => Conclusion::Finding(Finding { kind, certainty, title: title.into(), message, evidence }),
        None => Conclusion::Lead(Lead { kind, title: "a lock is still held".into(), message, evidence }),
    })
}

/// For a holder that is not in a process which was made by `fork`.
fn of_fork<'a>(
    graph: &WaitGraph<'a>,
    child: &Case,
    holding: &Holding,
    fork: &RecordedCall,
    evidence: &mut Vec<Clue>,
) -> Fate {
    let forked = child.clue_of(Role::Forked, fork);
    let forker = forked.function_and_caller();
    evidence.push(forked);
    if holding.tid == fork.tid {
        let sentences =
            format!(", the thread of the parent in which {forker} forked this process while it held the lock.");
        return Fate { certainty: Some(Certainty::Certain), sentences };
    }
    let parent = child.inspection.waiting.parent.and_then(|pid| graph.process(pid));
    let Some(holder) = parent.and_then(|parent| graph.thread_in(parent, holding.tid)) else {
        let sentences =
            format!(", which is not in the process: it has exited, or was left behind when {forker} forked.");
        return Fate { certainty: Some(Certainty::Suspect), sentences };
    };
    let (case, lane, time) = (holder.case, holder.lane, holder.case.time_of(fork.ticks));
    let running = time.and_then(|time| lane.calls.iter().rposition(|call| call.start <= time && time <= call.end));
    let places = running.map(|call| case.own_places(&case.places_of_call(lane, call))).unwrap_or_default();
    let doing = chain(places.iter().take(MAX_PLACES).map(|place| (place, "within")))
        .map(|chain| format!(", and was in {chain} then"));
    if !places.is_empty() {
        evidence.push(clue("held", lane, time, places));
    }
    let sentences = format!(
        ", which is the parent's. That thread held it when {forker} forked this process{}. A fork copies the lock, and not the thread that would release it.",
        doing.unwrap_or_default()
    );
    Fate { certainty: Some(Certainty::Certain), sentences }
}

fn of_exited_holder(holding: &Holding) -> Fate {
    let certainty = if holding.is_confirmed { Certainty::Certain } else { Certainty::Suspect };
    Fate { certainty: Some(certainty), sentences: ", and that thread exited without releasing it.".into() }
}

fn of_absent_holder(wait: &Wait, holding: &Holding) -> Result<Fate, Rejected> {
    if wait.details.peers.as_ref().is_some_and(Vec::is_empty) {
        let sentences = ", which no longer exists: it or its process has ended without releasing the lock.".into();
        return Ok(Fate { certainty: Some(Certainty::Suspect), sentences });
    }
    if wait.resource.is_shared || !holding.is_confirmed {
        return Err(Rejected::HolderElsewhere);
    }
    let sentences = ", which is not in the process: it has exited, or was left behind by a fork.".into();
    Ok(Fate { certainty: Some(Certainty::Suspect), sentences })
}

/// Whether a thread with this wait may be in the middle of a job. An event loop is between two of them.
fn may_be_in_mid_job(wait: &Wait) -> bool {
    let is_for_one_file = matches!(&wait.details.files[..], [only] if matches!(only.want, Want::Input | Want::Room));
    wait.timeout == Timeout::Never && (wait.resource.kind != ResourceKind::Descriptor || is_for_one_file)
}

fn of_live_holder(case: &Case, holding: &Holding, holder: &Lane, its_wait: Option<&Wait>) -> Result<Fate, Rejected> {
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
    // A holder that is stuck has not come to the unknown code ahead of it, so the hang says nothing of that code.
    let may_be_kept_from_unlock = unlocker.is_none() && its_wait.is_some_and(may_be_in_mid_job);
    let will_not_unlock = match holding.outlook {
        Some(outlook) => outlook.is_complete || case.is_known_to_hang() && !may_be_kept_from_unlock,
        None => unlocker.is_some(),
    };
    let (taker, last) = (spoken(unlocker.unwrap_or(innermost)), case.final_clue("", holder));
    let now = last.places.first().map_or_else(|| last.function(), spoken);
    let doubt = if case.clue_of(Role::Locked, taken).doer().is_none() {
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
        let [verdict] = find(&sketch.case().wait_graph()).try_into().unwrap();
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
    fn a_holder_that_is_stuck_before_unknown_code_has_leaked_nothing_unless_its_taker_can_unlock() {
        let stuck = |unlockers: &[&str]| {
            let mut sketch = held(&["enter", "serve"], unlockers, Outlook { is_complete: false, ..NO_UNLOCK_AHEAD });
            sketch.timeline.ending = Ending::TimedOut;
            sketch.blocks(2, ResourceKind::Condition, &[]);
            sketch
        };
        assert!(matches!(only(&stuck(&[])), Ok(Conclusion::Lead(_))));
        assert_finding(&stuck(&["enter"]), Certainty::Suspect, "enter has returned");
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
    fn a_lock_that_a_thread_of_the_parent_held_at_the_fork_names_both() {
        let (mut parent, mut child) = (Sketch::of_process(1, &["main"]), Sketch::of_process(3, &["log_line"]));
        parent.thread(2, &[]);
        parent.ran(2, "flush_log", -900, Some(-700));
        parent.ran(2, "tidy_up", -600, Some(-500));
        child.waits(3, ResourceKind::Mutex, &[2]);
        child.capture.inspection.waiting.fork = Some(child.recorded(1, -800, &["spawn"]));
        let outline = |child: &Sketch| {
            find(&child.case().with_relatives(&[parent.case()]).wait_graph()).remove(0).unwrap().outline()
        };
        assert_eq!(outline(&child), "suspect: forked: spawn, waits: log_line");
        child.capture.inspection.waiting.parent = parent.timeline.pid;
        assert_eq!(outline(&child), "certain: forked: spawn, held: flush_log, waits: log_line");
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
