//! Threads wait for a lock whose owner has exited, or has left the function that should have released it.

use rustc_hash::FxHashSet;

use super::case::Case;
use crate::base::short_name::short_name;
use crate::model::facts::StackEnd;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind};
use crate::model::ids::InnerTid;
use crate::model::inspection::history::{Awaited, Holding, LockWait};
use crate::model::timeline::{Lane, Place};

const MAX_WAITERS_SHOWN: usize = 3;
/// A function with one of these in its name is taken to return with the lock held on purpose.
const TAKING_WORDS: [&str; 10] =
    ["lock", "acquire", "take", "grab", "hold", "claim", "guard", "begin", "enter", "mutex"];

fn is_meant_to_hold(place: &Place) -> bool {
    let name = short_name(&place.function).to_lowercase().replace("block", "").replace("clock", "");
    // An object that takes a lock as it is made usually keeps it until it is destroyed.
    let is_constructor = name.split_once("::").is_some_and(|(class, method)| class == method);
    is_constructor || TAKING_WORDS.iter().any(|word| name.contains(word))
}

/// The function that took the lock, if it has returned and had no business keeping it.
fn taker_that_returned(case: &Case, holding: &Holding, owner: &Lane) -> Option<Place> {
    let places = case.places_of_recorded(holding.taken.as_ref()?);
    let taker = places.iter().find(|place| case.is_own(place) && !is_meant_to_hold(place))?;
    // A ring's open calls lack the functions that are inlined or untraced, so they cannot show that one has returned.
    let stack = owner.stack.as_ref().filter(|stack| stack.end != StackEnd::NoRegisters)?;
    let is_running = stack.frames.iter().any(|frame| case.timeline.place(frame).function == taker.function);
    // An owner that runs or sleeps may be in the middle of a long job.
    let is_idle = owner
        .wait
        .as_ref()
        .is_some_and(|wait| !["nanosleep", "clock_nanosleep", "restart_syscall"].contains(&wait.system_call.as_str()));
    (!is_running && (holding.taker_can_unlock || is_idle)).then(|| taker.clone())
}

fn finding(case: &Case, wait: &LockWait, holding: &Holding) -> Option<Finding> {
    let (owner, lock) = (case.lane_of(holding.tid), wait.lock_name());
    let taken = holding.taken.as_ref().map(|call| case.clue_of("locked", call));
    let origin = |thread: String| match &taken {
        Some(clue) => format!("It was taken by {}", case.account(clue)),
        None => format!("It is held by {thread}"),
    };
    let (certainty, fate) = match owner {
        Some(owner) if owner.has_exited => {
            let certainty = if holding.is_confirmed { Certainty::Certain } else { Certainty::Suspect };
            (certainty, origin(case.final_clue("", owner).thread()) + ", and that thread exited without releasing it.")
        }
        Some(owner) => {
            let taker = taker_that_returned(case, holding, owner)
                .filter(|_| case.is_overdue(taken.as_ref().and_then(|clue| clue.time)))?;
            let (taker, now) = (short_name(&taker.function), case.final_clue("", owner).function());
            let fate = format!(". {taker} has returned without releasing it, and that thread is now in {now}.");
            (Certainty::Suspect, origin(String::new()) + &fate)
        }
        None if wait.is_shared || !holding.is_confirmed => return None,
        None => {
            let fate = ", which is not in the process: it has exited, or was left behind by a fork.";
            (Certainty::Suspect, origin(format!("thread {}", holding.tid)) + fate)
        }
    };
    let waits = case.inspection.history.lock_waits.iter().filter(|each| each.lock.address == wait.lock.address);
    let waiters: Vec<Clue> = waits.filter_map(|each| Some(case.final_clue("waits", case.waiter(each)?))).collect();
    let first = waiters.first()?;
    let others = match waiters.len() - 1 {
        0 => String::new(),
        1 => ", as does one other thread".into(),
        more => format!(", as do {more} other threads"),
    };
    Some(Finding {
        kind: FindingKind::UnreleasedLock,
        certainty,
        title: "a lock was never released".into(),
        message: format!("{} in {} waits for {lock}{others}. {fate}", first.function(), first.thread()),
        evidence: taken.into_iter().chain(waiters.into_iter().take(MAX_WAITERS_SHOWN)).collect(),
    })
}

/// Gives at most one finding for each lock. A holder that itself waits for a lock is passed over: either it is in a
/// deadlock, or the finding belongs to the lock that it waits for.
pub fn find(case: &Case) -> Vec<Finding> {
    let waits = &case.inspection.history.lock_waits;
    let waiting: FxHashSet<InnerTid> = waits
        .iter()
        .filter(|wait| wait.awaited != Awaited::Exit)
        .filter_map(|wait| Some(case.waiter(wait)?.inner_tid))
        .collect();
    let mut seen = FxHashSet::default();
    let for_locks = waits.iter().filter(|wait| wait.awaited != Awaited::Exit && seen.insert(wait.lock.address));
    let first_finding = |wait: &LockWait| {
        let mut holdings = wait.holdings.iter().filter(|holding| !waiting.contains(&holding.tid));
        holdings.find_map(|holding| finding(case, wait, holding))
    };
    for_locks.filter_map(first_finding).collect()
}
