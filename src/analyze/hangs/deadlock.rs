//! Cycles among threads that wait for one another's locks, exits, files or processes.

use super::last_users;
use super::thread_words::FEW;
use super::wait_graph::{Cycle, Edge, Thread, WaitGraph};
use crate::analyze::verdict::{Conclusion, reasons};
use crate::model::findings::{Certainty, Finding, FindingKind, Lead};
use crate::model::ids::Tid;
use crate::model::inspection::peers::Want;
use crate::model::inspection::waits::Timeout;

const MAX_SIDES_TOLD: usize = 6;

reasons! {
    pub enum Rejected {
        NoCycle => "No threads are known to wait for one another.",
        TimeoutUnknown => "The input does not say whether the waits of the cycle have timeouts.",
        WillTimeOut => "A wait of the cycle has a timeout, and has not lasted long.",
        MayBeRecursive => "A thread may only be taking a recursive lock again, and has not been at it for long.",
        GuardMayBeGone => "A guard of the cycle may have been dropped, and the waits have not lasted long.",
        OtherThreadMayAct => "A process of the cycle has another thread, which may be the one to use the file.",
    }
}

pub fn find(graph: &WaitGraph) -> Vec<Result<Conclusion, Rejected>> {
    let mut cycles = graph.cycles();
    if cycles.is_empty() {
        return vec![Err(Rejected::NoCycle)];
    }
    cycles.sort_by_key(|cycle| cycle.0.iter().any(|edge| edge.holding.is_none()));
    cycles.iter().map(|cycle| judge(graph, cycle)).collect()
}

/// The tids of each cycle that no timeout will end.
pub fn lasting(graph: &WaitGraph) -> Vec<Vec<Tid>> {
    let is_lasting = |cycle: &Cycle| {
        let is_accepted = matches!(judge(graph, cycle), Ok(Conclusion::Finding(_)) | Err(Rejected::TimeoutUnknown));
        is_accepted && !cycle.has_timeout() && !cycle.may_be_recursion()
    };
    graph
        .cycles()
        .into_iter()
        .filter(is_lasting)
        .map(|cycle| cycle.0.iter().map(|edge| edge.waiter.lane.tid).collect())
        .collect()
}

fn judge<'a>(graph: &WaitGraph<'a>, cycle: &Cycle<'a>) -> Result<Conclusion, Rejected> {
    let Cycle(edges) = cycle;
    if edges.iter().any(|edge| edge.wait.timeout == Timeout::Unknown) {
        return Err(Rejected::TimeoutUnknown);
    }
    // A thread's last event is no later than the start of its wait.
    let last_event = |edge: &Edge| edge.waiter.lane.coverage.as_ref()?.last_event;
    let is_overdue = edges.iter().all(|edge| edge.waiter.case.is_overdue(last_event(edge)));
    let is_given_up = edges.iter().all(|edge| edge.waiter.case.is_given_up());
    let is_through_kernel = edges.iter().any(|edge| edge.holding.is_none());
    // An event loop passes through a cycle whenever it is idle.
    if cycle.has_timeout() && (!is_overdue || is_through_kernel) {
        return Err(Rejected::WillTimeOut);
    }
    if cycle.may_be_recursion() && !is_overdue {
        return Err(Rejected::MayBeRecursive);
    }
    let holdings = || edges.iter().filter_map(|edge| edge.holding);
    if holdings().any(|holding| holding.frame.is_some() && !holding.is_confirmed) && !is_overdue && !is_given_up {
        return Err(Rejected::GuardMayBeGone);
    }
    let has_bystanders = has_bystanders(graph, edges, is_given_up)?;

    let mut evidence = Vec::new();
    let sides = edges.iter().zip(edges.iter().cycle().skip(edges.len() - 1));
    let tell_side = |(edge, previous): (&Edge<'a>, &Edge)| {
        let count = previous.holding.map_or(FEW + 1, |holding| edge.waiter.functions_up_to(holding));
        graph.tell_wait(edge.waiter, edge.wait, Some(edge), count, &mut evidence)
    };
    let mut sentences: Vec<String> = sides.map(tell_side).collect();
    if edges.len() > MAX_SIDES_TOLD {
        sentences.truncate(MAX_SIDES_TOLD);
        sentences.push(format!("The cycle has {} threads in all.", edges.len()));
    }
    // Where each side waits for input, one of them has read too much or written too little.
    let wants_input = |edge: &Edge| edge.wait.details.files.iter().any(|file| file.want == Want::Input);
    if edges.iter().all(wants_input) {
        for (sentence, edge) in sentences.iter_mut().zip(edges).take(FEW) {
            *sentence += &last_users::tell(edge.waiter, &edge.wait.details.uses, &mut evidence);
        }
    }
    if cycle.has_timeout() {
        sentences.push("A timeout will end one of these waits.".into());
    }
    if has_bystanders {
        sentences.push("A thread outside the cycle could still end it.".into());
    }
    let awaits_input = edges.iter().any(wants_input);
    let is_proven =
        !cycle.has_timeout() && !has_bystanders && !awaits_input && holdings().all(|holding| holding.is_confirmed);
    let finding = Finding {
        kind: FindingKind::Deadlock,
        certainty: if is_proven { Certainty::Certain } else { Certainty::Suspect },
        title: "deadlock".into(),
        message: sentences.join(" "),
        evidence,
    };
    if awaits_input && !is_given_up {
        let doubt = "The process may be idle until a signal handler writes there.";
        return Ok(Conclusion::Lead(Lead::with_doubt(finding, doubt)));
    }
    Ok(Conclusion::Finding(finding))
}

/// Whether a process that is waited for has threads outside the cycle. Its main thread stands for it, and only in a
/// process that has been given up on is that enough.
fn has_bystanders<'a>(graph: &WaitGraph<'a>, edges: &[Edge<'a>], is_given_up: bool) -> Result<bool, Rejected> {
    let mut has_any = false;
    for edge in edges.iter().filter(|edge| edge.holding.is_none()) {
        for process in edge.wait.peers().iter().filter_map(|peer| graph.process(peer.pid)) {
            let is_outside = |thread: &Thread<'a>| {
                edges.iter().all(|edge| edge.waiter != *thread) && graph.main_thread(process) != Some(*thread)
            };
            let outside: Vec<Thread> = graph.threads_of(process).filter(is_outside).collect();
            let is_own_file = process.timeline.pid == edge.waiter.pid();
            if !outside.is_empty() && (!is_given_up || is_own_file || outside.iter().any(|thread| thread.is_running()))
            {
                return Err(Rejected::OtherThreadMayAct);
            }
            has_any |= !outside.is_empty();
        }
    }
    Ok(has_any)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{Sketch, roles};
    use crate::model::facts::Ending::TimedOut;
    use crate::model::ids::Pid;
    use crate::model::inspection::peers::Peer;
    use crate::model::inspection::waits::Wait;
    use crate::model::waiting::ResourceKind;

    /// Thread 1 waits for a mutex of thread 2's, and thread 2 for a write lock of `holder`'s.
    fn two_threads(holder: u32, change: impl FnOnce(&mut Wait)) -> Sketch {
        let mut sketch = Sketch::new();
        sketch.thread(1, &["debit"]);
        sketch.thread(2, &["credit"]);
        sketch.thread(3, &["audit"]);
        let taken = sketch.recorded(2, -900, &["open_account"]);
        sketch.waits(1, ResourceKind::Mutex, &[2]).holdings[0].taken = Some(taken);
        change(sketch.waits(2, ResourceKind::WriteLock, &[holder]));
        sketch
    }

    fn only(sketch: &Sketch) -> Result<Finding, Rejected> {
        let [verdict] = find(&sketch.case().wait_graph()).try_into().unwrap();
        verdict.map(|conclusion| if let Conclusion::Finding(finding) = conclusion { finding } else { panic!("a lead") })
    }

    /// Process 1 waits for its child, which waits for a pipe that process 1 has.
    fn parent_and_child(want: Want, change: impl FnOnce(&mut Sketch, &mut Sketch)) -> Result<String, Rejected> {
        let (mut parent, mut child) = (Sketch::of_process(1, &["run"]), Sketch::of_process(2, &["print"]));
        parent.waits_for_process(None, 2);
        child.waits_for_process(Some((want, 1, 3)), 1);
        change(&mut parent, &mut child);
        find(&parent.case().with_relatives(&[child.case()]).wait_graph())
            .remove(0)
            .map(|conclusion| conclusion.outline())
    }

    #[test]
    fn a_parent_that_does_not_read_its_childs_pipe_is_certain() {
        assert_eq!(parent_and_child(Want::Room, |_, _| {}).unwrap(), "certain: waits: run, waits: print");
    }

    #[test]
    fn another_thread_of_the_parent_may_be_reading_the_pipe() {
        assert_eq!(
            parent_and_child(Want::Room, |parent, _| _ = parent.thread(5, &["drain"])),
            Err(Rejected::OtherThreadMayAct)
        );
    }

    #[test]
    fn processes_that_take_turns_or_have_a_third_reader_are_in_no_cycle() {
        let changes: [fn(&mut Wait); 2] = [
            |wait| wait.details.has_lasted = false,
            |wait| {
                let stranger = Peer { pid: Pid(9), name: "tee".into(), descriptor: Some(0) };
                wait.details.peers.as_mut().unwrap().push(stranger);
            },
        ];
        for change in changes {
            let verdict =
                parent_and_child(Want::Room, |_, child| change(&mut child.capture.inspection.waiting.waits[0]));
            assert_eq!(verdict, Err(Rejected::NoCycle));
        }
    }

    #[test]
    fn a_worker_that_waits_for_input_may_be_idle_until_it_is_given_up_on() {
        assert!(parent_and_child(Want::Input, |_, _| {}).unwrap().starts_with("lead"));
        let time_out = |parent: &mut Sketch, child: &mut Sketch| {
            (parent.timeline.ending, child.timeline.ending) = (TimedOut, TimedOut)
        };
        assert!(parent_and_child(Want::Input, time_out).unwrap().starts_with("suspect"));
    }

    #[test]
    fn a_confirmed_cycle_is_certain() {
        let finding = only(&two_threads(1, |_| {})).unwrap();
        assert_eq!(finding.certainty, Certainty::Certain);
        assert_eq!(roles(&finding.evidence), ["waits: debit", "locked: open_account", "waits: credit"]);
    }

    #[test]
    fn a_waiter_is_told_as_far_as_the_call_that_has_the_hold() {
        let message = |begin_started| {
            let mut sketch = Sketch::new();
            sketch.thread(1, &["enter", "begin", "next_id", "add", "main"]);
            sketch.ran(1, "add", -5000, None);
            sketch.ran(1, "begin", begin_started, None);
            let taken = sketch.recorded(1, -2000, &["enter", "begin", "add", "main"]);
            sketch.waits(1, ResourceKind::Mutex, &[1]).holdings[0].taken = Some(taken);
            only(&sketch).unwrap().message
        };
        assert!(message(-1000).starts_with("enter (called by begin, called by next_id, called by add) in"));
        assert!(message(-3000).starts_with("enter (called by begin) in"));
    }

    #[test]
    fn a_hold_that_only_the_recorder_knows_makes_it_a_suspect() {
        let sketch = two_threads(1, |wait| wait.holdings[0].is_confirmed = false);
        assert_eq!(only(&sketch).unwrap().certainty, Certainty::Suspect);
    }

    #[test]
    fn a_queue_behind_a_thread_that_runs_is_none() {
        assert_eq!(only(&two_threads(3, |_| {})).unwrap_err(), Rejected::NoCycle);
    }

    #[test]
    fn threads_that_back_off_are_in_none() {
        assert_eq!(only(&two_threads(1, |wait| wait.timeout = Timeout::Set)).unwrap_err(), Rejected::WillTimeOut);
    }

    #[test]
    fn taking_a_recursive_mutex_again_is_none() {
        let sketch = two_threads(2, |wait| wait.holdings[0].is_confirmed = false);
        assert_eq!(only(&sketch).unwrap_err(), Rejected::MayBeRecursive);
    }
}
