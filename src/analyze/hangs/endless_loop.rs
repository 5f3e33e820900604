//! A process was given up on while a thread that it cannot end without was going round a loop.

use super::last_users;
use super::roots::Root;
use super::thread_words::{chain, listed, spoken};
use super::wait_graph::{Thread, WaitGraph};
use crate::analyze::case::{MAX_PLACES, clue};
use crate::analyze::verdict::{Conclusion, reasons};
use crate::base::duration::duration;
use crate::model::facts::Ending;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead};
use crate::model::inspection::loops::{Loop, Looping, RepeatedCall};
use crate::model::inspection::waits::Timeout;
use crate::model::timeline::{Call, Nanos, Place};

/// A call that has run for less is one of a loop's rounds, and not the loop.
const LASTING: Nanos = 500_000_000;
const FUNCTIONS: usize = 3;
/// A function belongs to the loop's rounds if it is that many of the thread's latest calls.
const LEAST_ROUNDS: usize = 3;
const CALLS_OF_ROUNDS: usize = 256;

reasons! {
    pub enum Rejected {
        NotGivenUp => "Neither a timeout nor another process gave up on the process, so its threads may be at work.",
        Blocked => "The thread at the root of the waits is blocked.",
        NoLoop => "The thread is in no loop of a call that has lasted long.",
        MayBeAtWork => "The process was killed from outside, and its loop may have been at work.",
        MayBeIdle => "The thread's loop has pauses, and nothing is known to wait for it.",
    }
}

/// A loop, with the index of the frame of the machine function that it is in.
pub struct LastingLoop<'a> {
    code: &'a Loop,
    frame: usize,
}

impl<'a> Thread<'a> {
    pub(in crate::analyze) fn looping(self) -> Option<&'a Looping> {
        self.case.inspection.waiting.looping.iter().find(|each| each.tid == self.lane.tid)
    }

    /// The innermost of the program's own loops that is not known to be in a short call.
    pub(in crate::analyze) fn lasting_loop(self) -> Option<LastingLoop<'a>> {
        let timeline = self.case.timeline;
        let lasting = |code: &'a Loop| {
            let first = self.frame_at(code.frame)?;
            let frame = first + self.frames()[first..].iter().position(|frame| !timeline.place(frame).is_inlined)?;
            let function = timeline.place(&self.frames()[frame]).function_id;
            // The budget switches off only the functions that are called very often.
            let has_lasted = match self.frames()[frame].running {
                Some((start, _)) => start <= -LASTING,
                None => timeline.switched.iter().all(|each| Some(each.function) != function),
            };
            let is_own = self.case.places_at(code.code_address).iter().any(|place| self.case.is_own(place));
            (has_lasted && is_own).then_some(LastingLoop { code, frame })
        };
        let loops = &self.looping()?.loops;
        loops.iter().find_map(lasting).or_else(|| self.loop_of_unrecorded_call())
    }

    /// A function that the budget has switched off can get stuck too. If no caller has a loop, its own is the one.
    fn loop_of_unrecorded_call(self) -> Option<LastingLoop<'a>> {
        if !self.has_been_silent() {
            return None;
        }
        let code = self.looping()?.loops.last()?;
        let frame = self.frames().iter().rposition(|frame| frame.pc == Some(code.frame))?;
        let is_own = self.case.places_at(code.code_address).iter().any(|place| self.case.is_own(place));
        (is_own && self.frames()[frame].running.is_none()).then_some(LastingLoop { code, frame })
    }
}

/// The addresses that the loops at the roots of a hang poll. Their callers' loops have not gone round since.
pub fn polled_addresses(graph: &WaitGraph) -> Vec<u64> {
    let loops = graph.roots().into_iter().filter_map(|root| root.thread.lasting_loop());
    loops.flat_map(|lasting| &lasting.code.polled).map(|polled| polled.variable.address).collect()
}

pub fn find(graph: &WaitGraph) -> Vec<Result<Conclusion, Rejected>> {
    if !graph.case().is_given_up() {
        return vec![Err(Rejected::NotGivenUp)];
    }
    graph.roots().iter().map(|root| judge(graph, root)).collect()
}

fn judge<'a>(graph: &WaitGraph<'a>, root: &Root<'a>) -> Result<Conclusion, Rejected> {
    let (thread, case) = (root.thread, root.thread.case);
    let sleeps = thread.sleeps();
    let is_free = match graph.wait_of(thread) {
        Some(wait) => wait.resource.kind.is_kernels() && wait.timeout == Timeout::Never && !wait.details.has_lasted,
        None => thread.is_running() || sleeps,
    };
    if !is_free {
        return Err(Rejected::Blocked);
    }
    let LastingLoop { code, frame } = thread.lasting_loop().ok_or(Rejected::NoLoop)?;
    if case.timeline.ending != Ending::TimedOut && (sleeps || code.polled.is_empty()) {
        return Err(Rejected::MayBeAtWork);
    }
    let repeated = thread.looping().and_then(|looping| looping.repeated_call);
    if root.is_secondary && sleeps && repeated.is_none() && code.polled.is_empty() {
        return Err(Rejected::MayBeIdle);
    }
    let own = case.places_at(code.code_address).iter().filter(|place| case.is_own(place));
    let places: Vec<(&Place, &str)> =
        own.map(|place| (place, "called by")).chain(thread.related_places(frame + 1)).take(MAX_PLACES).collect();
    let functions = chain(places.iter().take(FUNCTIONS).copied()).unwrap_or_default();
    let lasted = thread.frames()[frame]
        .running
        .map(|(start, _)| format!(", in a call that has run for {}", duration(start.unsigned_abs())));
    let habit = if sleeps { " with pauses" } else { "" };
    let mut message = format!("{functions} in {} is in a loop{habit}{}.", thread.title(), lasted.unwrap_or_default());
    let looping = clue("loops", thread.lane, None, places.into_iter().map(|(place, _)| place.clone()).collect());
    let mut evidence = vec![Clue { aim: Some(format!("in {}", looping.function())), ..looping }];

    let first_of_loop = thread.frame_at(code.frame).unwrap_or(frame);
    let callees = thread.own_places(0).take_while(|&(index, _)| index < first_of_loop).count();
    if callees > 0 {
        message += &format!(" It was last seen in {}.", thread.functions(0, callees.min(FUNCTIONS)));
    }
    message += &tell_rounds(thread, frame);
    message += &repeated.map(tell_repeated).unwrap_or_default();
    message += &root.tell_alike();
    message += &tell_polled(thread, code, &mut evidence);
    if repeated.is_none() && code.polled.is_empty() && !sleeps {
        message += " The loop may only be slow.";
    }
    message += &graph.tell_followers(thread, &mut evidence);
    let title = "a loop that has not ended".into();
    let finding = Finding { kind: FindingKind::EndlessLoop, certainty: Certainty::Suspect, title, message, evidence };
    if root.is_secondary && sleeps {
        return Ok(Conclusion::Lead(Lead::with_doubt(finding, "This thread may only be idle.")));
    }
    Ok(Conclusion::Finding(finding))
}

/// The program's own functions that the thread has been calling since the call of the frame with this index began.
fn tell_rounds(thread: Thread, frame: usize) -> String {
    let (case, began) = (thread.case, thread.frames()[frame].running.map_or(-LASTING, |(start, _)| start));
    let is_switched = |call: &Call| case.timeline.switched.iter().any(|each| each.function == call.function);
    let latest = thread.lane.calls.iter().rev().take(CALLS_OF_ROUNDS);
    let mut calls: Vec<&Call> =
        latest.filter(|call| call.start > began && (call.end > -LASTING || is_switched(call))).collect();
    calls.sort_by_key(|call| (call.depth, call.function.index()));
    let repeated =
        calls.chunk_by(|one, other| one.function == other.function).filter(|same| same.len() >= LEAST_ROUNDS);
    let places = repeated.map(|same| case.timeline.place_of(same[0].function, true));
    let mut names: Vec<String> = Vec::new();
    for name in places.filter(|place| case.is_own(place) && !place.is_nameless).map(|place| spoken(&place)) {
        if names.len() < FUNCTIONS && !names.contains(&name) {
            names.push(name);
        }
    }
    if names.is_empty() { String::new() } else { format!(" The record has it call {} over and over.", listed(names)) }
}

fn tell_repeated(RepeatedCall { call, descriptor, errno, count }: RepeatedCall) -> String {
    let object = descriptor.map(|number| format!(" on descriptor {number}")).unwrap_or_default();
    let result =
        errno.map_or("returned 0".into(), |errno| format!("failed with {:?}", nix::errno::Errno::from_raw(errno)));
    format!(" The thread keeps calling {call}{object}, which {result} all {count} times that it was watched.")
}

fn tell_polled(thread: Thread, code: &Loop, evidence: &mut Vec<Clue>) -> String {
    let named: Vec<_> =
        code.polled.iter().filter(|polled| polled.is_spin_lock || polled.variable.name.is_some()).collect();
    let opening = match &named[..] {
        [] => return String::new(),
        [lock] if lock.is_spin_lock => format!(" It spins for {}.", lock.variable.called("spin lock")),
        _ => format!(
            " The loop reads {}.",
            listed(named.iter().flat_map(|each| &each.variable.name).map(|name| format!("`{name}`")).collect())
        ),
    };
    let uses: Vec<_> = named.iter().flat_map(|polled| polled.uses.clone()).collect();
    opening + &last_users::tell(thread, &uses, evidence)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{Sketch, roles_of_each};
    use crate::model::ids::Tid;
    use crate::model::timeline::Blocked;
    use crate::model::waiting::{ResourceKind, SystemCall};

    /// Thread 2 is in a loop of `hash`, under one of `retry` that began at `start`. The main thread joins `joined`.
    fn spinning(start: Nanos, joined: u32) -> Sketch {
        let mut sketch = Sketch::timed_out();
        sketch.thread(1, &["main"]);
        sketch.thread(2, &["hash", "retry"]);
        sketch.thread(3, &["next_job"]);
        sketch.ran(2, "retry", start, None);
        sketch.ran(2, "hash", -500, None);
        let loop_in = |code: u64| Loop { frame: code, code_address: code, polled: Vec::new() };
        let loops = ["hash", "retry"].map(|name| loop_in(sketch.code(name))).into();
        sketch.capture.inspection.waiting.looping.push(Looping {
            tid: Tid(2),
            loops,
            has_pauses: false,
            repeated_call: None,
        });
        sketch.blocks(1, ResourceKind::Exit, &[joined]);
        sketch.blocks(3, ResourceKind::Condition, &[]);
        sketch
    }

    fn outlines(sketch: &Sketch) -> Vec<Result<String, Rejected>> {
        roles_of_each(find(&sketch.case().wait_graph()))
    }

    #[test]
    fn the_loop_is_that_of_the_innermost_call_which_has_lasted() {
        assert_eq!(outlines(&spinning(-3 * LASTING, 2)), [Ok("loops: retry, waits: main".into())]);
        assert_eq!(outlines(&spinning(-1000, 2)), [Err(Rejected::NoLoop)]);
    }

    #[test]
    fn what_the_loop_still_calls_is_named_and_not_what_came_before_it() {
        let mut sketch = spinning(-3 * LASTING, 2);
        for (function, start) in [("set_up", -2 * LASTING), ("attempt", -9000)] {
            (0..3).for_each(|round| sketch.ran(2, function, start + round * 100, Some(start + round * 100 + 50)));
        }
        let message = find(&sketch.case().wait_graph()).remove(0).unwrap().into_finding().message;
        assert!(message.contains("The record has it call attempt over and over."), "{message}");
    }

    #[test]
    fn a_heartbeat_that_nobody_waits_for_is_none() {
        let mut sketch = spinning(-3 * LASTING, 3);
        sketch.lane(2).wait = Some(Blocked::of(SystemCall::Nanosleep));
        assert_eq!(outlines(&sketch), [Err(Rejected::Blocked)]);
    }

    #[test]
    fn a_busy_process_that_was_only_attached_to_is_none() {
        let mut sketch = spinning(-3 * LASTING, 2);
        sketch.timeline.ending = Ending::Evident;
        assert_eq!(outlines(&sketch), [Err(Rejected::NotGivenUp)]);
    }
}
