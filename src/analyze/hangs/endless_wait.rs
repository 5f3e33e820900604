//! A process was given up on while the thread at the root of its waits was blocked, and no thread is seen to end that.
//!
//! Nobody holds a condition variable or a future, so there is no culprit to name. The finding says what is waited for,
//! what the other threads do, and who may last have touched it.

use super::last_users;
use super::roots::Root;
use super::thread_words::{FEW, listed};
use super::wait_graph::{Thread, WaitGraph};
use crate::analyze::verdict::{Conclusion, reasons};
use crate::model::facts::Ending;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead, Role};
use crate::model::inspection::waits::{Timeout, Wait};
use crate::model::waiting::ResourceKind;

/// How many of the waiter's functions are named. The innermost is often a queue's or a pool's.
const FUNCTIONS: usize = 3;
const MAX_ENDS_TOLD: usize = 2;

reasons! {
    pub enum Rejected {
        NotGivenUp => "Neither a timeout nor another process gave up on the process, so its threads may be idle.",
        NotBlocked => "The thread at the root of the waits runs, or sleeps in a loop.",
        NotOverdue => "The thread at the root of the waits has not been blocked for long.",
        MayBeIdle => "The process was killed from outside, and may have been waiting for its input.",
    }
}

pub fn find(graph: &WaitGraph) -> Vec<Result<Conclusion, Rejected>> {
    if !graph.case().is_given_up() {
        return vec![Err(Rejected::NotGivenUp)];
    }
    graph.roots().iter().map(|root| judge(graph, root)).collect()
}

fn judge<'a>(graph: &WaitGraph<'a>, root: &Root<'a>) -> Result<Conclusion, Rejected> {
    let (thread, case) = (root.thread, root.thread.case);
    if case.inspection.waiting.is_suspended {
        let mut evidence = vec![thread.clue(Role::Waits, "for SIGCONT".into())];
        let message = format!("{} has been stopped by a signal, and waits for SIGCONT.", thread.whereabouts(FUNCTIONS));
        let message = message + &graph.tell_followers(thread, &mut evidence);
        return Ok(Conclusion::Finding(finding(message, evidence)));
    }
    let call = thread.lane.wait.as_ref().ok_or(Rejected::NotBlocked)?.system_call;
    let wait = graph.wait_of(thread);
    let is_in_loop = thread.lasting_loop().is_some();
    let is_passing = wait.is_some_and(|wait| wait.resource.kind.is_kernels() && !wait.details.has_lasted);
    if is_passing && wait.is_some_and(|wait| wait.timeout == Timeout::Never) || is_in_loop && thread.sleeps() {
        return Err(Rejected::NotBlocked);
    }
    let has_timeout = wait.is_some_and(|wait| wait.timeout != Timeout::Never);
    if !(thread.has_been_silent() || has_timeout && is_in_loop) {
        return Err(Rejected::NotOverdue);
    }
    if case.timeline.ending != Ending::TimedOut && !(wait.is_some() && case.inspection.waiting.is_standstill) {
        return Err(Rejected::MayBeIdle);
    }
    let mut evidence = Vec::new();
    let mut message = match wait {
        Some(wait) => tell_wait(graph, root, wait, &mut evidence),
        None => {
            let aim = if call.waits_for_signal() {
                format!("for a signal, in {call}")
            } else if call.is_sleep() {
                "for a sleep to end".into()
            } else {
                format!("in {call}")
            };
            evidence.push(thread.clue(Role::Waits, aim.clone()));
            format!("{} waits {aim}.{}", thread.whereabouts(FUNCTIONS), root.tell_alike())
        }
    };
    message += &graph.tell_followers(thread, &mut evidence);
    if root.is_secondary && !graph.is_stuck_at_work(thread) {
        return Ok(Conclusion::Lead(Lead::with_doubt(finding(message, evidence), "This thread may only be idle.")));
    }
    let is_recorded = thread.lane.coverage.as_ref().is_some_and(|coverage| coverage.last_event.is_some());
    if thread.sleeps() && !is_recorded {
        let doubt = "Nothing shows how long the sleep has lasted, so the program may only be slow.";
        return Ok(Conclusion::Lead(Lead::with_doubt(finding(message, evidence), doubt)));
    }
    Ok(Conclusion::Finding(finding(message, evidence)))
}

fn finding(message: String, evidence: Vec<Clue>) -> Finding {
    let title = "a wait that has not ended".into();
    Finding { kind: FindingKind::EndlessWait, certainty: Certainty::Suspect, title, message, evidence }
}

fn tell_wait<'a>(graph: &WaitGraph<'a>, root: &Root<'a>, wait: &Wait, evidence: &mut Vec<Clue>) -> String {
    let (thread, case, kind) = (root.thread, root.thread.case, wait.resource.kind);
    let edges = graph.edges_from(thread);
    let mut message = graph.tell_wait(thread, wait, edges.first(), FUNCTIONS, evidence);
    if wait.timeout == Timeout::Set {
        message += " The wait has a timeout.";
    }
    message += &root.tell_alike();
    if let Some(edge) = edges.iter().find(|edge| edge.holding.is_none() && edge.next.pid() != thread.pid()) {
        message += &format!(" Process {} is in {}.", edge.next.pid().unwrap_or_default(), edge.next.functions(0, FEW));
        evidence.push(edge.next.case.final_clue("is in", edge.next.lane));
    }
    if kind.is_lock() && wait.holdings.is_empty() {
        // A lock of Python's keeps no owner, so a live thread may well hold it.
        if kind != ResourceKind::PythonLock {
            message += " No live thread can be seen to hold it.";
        }
        if let Some(fork) = &case.inspection.waiting.fork {
            let forked = case.clue_of(Role::Forked, fork);
            message += &format!(
                " {} forked this process, which copies each lock as it is and none of the other threads.",
                forked.function_and_caller()
            );
            evidence.push(forked);
        }
    }
    if kind.is_event() {
        message += &tell_other_ends(graph, thread, wait, evidence);
        message += &tell_others(graph, thread, wait);
    }
    let mut since = None;
    if let Some(signal) = &wait.details.last_signal {
        let signalled = case.clue_of("signalled", signal);
        since = signalled.time;
        message += &format!(" Its last signal on record came from {}.", case.account(&signalled));
        evidence.push(signalled);
    }
    // Only for a descriptor that no other process is known to use does this process's code tell anything.
    if kind.is_kernels() && wait.peers().iter().any(|peer| Some(peer.pid) != thread.pid()) {
        return message;
    }
    message + &last_users::tell_since(thread, &wait.details.uses, since, evidence)
}

/// Which threads have a channel's other end, and so keep it open.
fn tell_other_ends<'a>(graph: &WaitGraph<'a>, waiter: Thread<'a>, wait: &Wait, evidence: &mut Vec<Clue>) -> String {
    let mut places = Vec::new();
    for holding in wait.holdings.iter().take(MAX_ENDS_TOLD) {
        let Some(thread) = graph.thread_in(waiter.case, holding.tid) else { continue };
        let Some(frame) = holding.frame.and_then(|pc| thread.frame_at(pc)) else { continue };
        let title = if thread == waiter { "that same thread".into() } else { thread.title() };
        places.push(format!("in {} in {title}", thread.functions(frame, 1)));
        evidence.push(thread.case.clue_from("keeps", thread.lane, frame));
    }
    let end = if wait.resource.kind == ResourceKind::Message { "A sender" } else { "The receiver" };
    if places.is_empty() { String::new() } else { format!(" {end} is still alive {}.", listed(places)) }
}

fn tell_others<'a>(graph: &WaitGraph<'a>, waiter: Thread<'a>, wait: &Wait) -> String {
    let others: Vec<Thread> = graph.threads_of(waiter.case).filter(|&other| other != waiter).collect();
    let is_blocked = |other: &&Thread| !other.is_running() && !other.sleeps();
    let scope = if wait.resource.is_shared && waiter.is_in_tree { " of its process" } else { "" };
    match others.len() - others.iter().filter(is_blocked).count() {
        _ if others.is_empty() => format!(" No other thread{scope} is alive to end the wait."),
        0 => format!(" No thread{scope} can be seen to end the wait, since every other one waits too."),
        1 => " One other thread still runs or sleeps, and has not ended the wait.".into(),
        more => format!(" {more} other threads still run or sleep, and have not ended the wait."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{Sketch, roles_of_each};
    use crate::model::inspection::loops::Use;
    use crate::model::timeline::{Blocked, Coverage};
    use crate::model::waiting::SystemCall;

    const SECOND: i64 = 1_000_000_000;

    /// The main thread has timed out on a semaphore that `upload` posts, beside a logger that waits for work.
    fn starved() -> Sketch {
        let mut sketch = Sketch::timed_out();
        sketch.thread(1, &["download", "main"]);
        sketch.thread(2, &["log_lines"]);
        sketch.ran(1, "main", -3 * SECOND, None);
        sketch.ran(1, "upload", -3 * SECOND + 10, Some(-2 * SECOND));
        let code_address = sketch.code("upload");
        let posts =
            Use { code_address, call: Some("sem_post".into()), object: Some("slots".into()), can_end_wait: true };
        sketch.blocks(1, ResourceKind::Semaphore, &[]).details.uses.push(posts);
        sketch.blocks(2, ResourceKind::Condition, &[]);
        sketch
    }

    fn outlines(sketch: &Sketch) -> Vec<Result<String, Rejected>> {
        roles_of_each(find(&sketch.case().wait_graph()))
    }

    #[test]
    fn the_last_user_is_told_and_the_idle_thread_is_left_out() {
        assert_eq!(outlines(&starved()), [Ok("waits: download, ran: upload".into())]);
    }

    #[test]
    fn a_user_is_not_called_the_last_if_the_waiters_own_function_came_later() {
        let mut sketch = starved();
        let message = |sketch: &Sketch| find(&sketch.case().wait_graph()).remove(0).unwrap().into_finding().message;
        assert!(message(&sketch).contains("The last function on record"));
        sketch.ran(1, "download", -2 * SECOND + 10, Some(-2 * SECOND + 20));
        let code_address = sketch.code("download");
        let uses = &mut sketch.capture.inspection.waiting.waits[0].details.uses;
        uses.push(Use { code_address, ..uses[0].clone() });
        assert!(message(&sketch).contains("The last other function on record that may have touched it is upload"));
    }

    #[test]
    fn beside_a_thread_at_a_barrier_one_that_waits_for_work_is_only_a_lead() {
        let mut sketch = Sketch::timed_out();
        for (tid, function, kind) in [
            (1, "main", ResourceKind::Scope),
            (2, "log_lines", ResourceKind::Condition),
            (3, "smooth", ResourceKind::Barrier),
        ] {
            sketch.thread(tid, &[function]);
            sketch.blocks(tid, kind, &[]);
        }
        let found: Vec<String> = find(&sketch.case().wait_graph()).iter().flatten().map(Conclusion::outline).collect();
        assert_eq!(found, ["suspect: waits: smooth", "lead: waits: log_lines"]);
    }

    #[test]
    fn a_process_that_was_only_attached_to_may_be_idle() {
        let mut sketch = starved();
        sketch.timeline.ending = Ending::Evident;
        assert_eq!(outlines(&sketch), [Err(Rejected::NotGivenUp)]);
    }

    #[test]
    fn a_slow_program_that_happens_to_be_waiting_is_left_in_peace() {
        let mut sketch = starved();
        sketch.lane(1).coverage = Some(Coverage { last_event: Some(-1000), ..Coverage::default() });
        assert_eq!(outlines(&sketch), [Err(Rejected::NotOverdue)]);
    }

    #[test]
    fn a_sleep_of_unknown_length_is_only_a_lead() {
        let mut sketch = Sketch::timed_out();
        sketch.thread(1, &["retry", "main"]);
        sketch.lane(1).wait = Some(Blocked::of(SystemCall::Nanosleep));
        let outline = |sketch: &Sketch| find(&sketch.case().wait_graph()).remove(0).unwrap().outline();
        assert_eq!(outline(&sketch), "lead: waits: retry");
        sketch.lane(1).coverage = Some(Coverage { last_event: Some(-3 * SECOND), ..Coverage::default() });
        assert_eq!(outline(&sketch), "suspect: waits: retry");
    }

    #[test]
    fn a_thread_that_joins_is_told_after_the_one_that_it_waits_for() {
        let mut sketch = Sketch::timed_out();
        sketch.thread(1, &["shut_down", "main"]);
        sketch.thread(2, &["next_job"]);
        sketch.blocks(1, ResourceKind::Exit, &[2]);
        sketch.blocks(2, ResourceKind::Condition, &[]);
        assert_eq!(outlines(&sketch), [Ok("waits: next_job, waits: shut_down".into())]);
    }
}
