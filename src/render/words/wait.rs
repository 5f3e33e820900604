//! What a blocked thread waits for.

use super::thread_title;
use crate::base::count::count_of;
use crate::model::facts::StackEnd;
use crate::model::findings::{Certainty, Clue, FindingKind};
use crate::model::ids::Tid;
use crate::model::timeline::{Awaited, Lane, Timeline};
use crate::model::waiting::ResourceKind;

const MAX_WAITS_IN_HEADLINE: usize = 3;

/// The outermost of the untraced frames that the thread's own code called, such as `pthread_mutex_lock`.
pub fn blocking_call(timeline: &Timeline, thread: &Lane) -> Option<String> {
    let (wait, stack) = (thread.wait.as_ref()?, thread.stack.as_ref());
    let Some(frames) = stack.filter(|stack| stack.end != StackEnd::NoRegisters).map(|stack| &stack.frames) else {
        return Some(if thread.awaited_mutex().is_some() {
            "pthread_mutex_lock".into()
        } else {
            wait.system_call.to_string()
        });
    };
    let module = &timeline.place(frames.first()?).module;
    let in_library = frames
        .iter()
        .map(|frame| timeline.place(frame))
        .take_while(|place| place.module == *module && !place.is_in_program);
    let name = in_library
        .last()
        .map(|place| place.function.as_str())
        .filter(|&name| !name.contains("+0x") && !name.starts_with("clone") && name != "syscall")
        // `sem_wait` jumps to a helper, and leaves no frame of its own.
        .map(|name| if name.starts_with("__new_sem_wait") { "sem_wait" } else { name });
    Some(name.map_or_else(|| wait.system_call.to_string(), String::from))
}

/// The time since the thread's last event, which is the longest that it can have been blocked. `None` if a gap or a
/// sampled clock leaves that time unknown.
pub fn silent_ns(thread: &Lane) -> Option<u64> {
    let coverage = thread.coverage.as_ref()?;
    let last = coverage.last_event.filter(|&last| thread.leeway(last).is_none())?;
    coverage.gaps.last().is_none_or(|gap| gap.span.end <= last).then(|| last.unsigned_abs())
}

/// Such as ``waits in pthread_mutex_lock for the mutex `ledger`, held by thread 12``.
pub fn wait_sentence(timeline: &Timeline, thread: &Lane) -> Option<String> {
    let mut sentence = format!("waits in {}", blocking_call(timeline, thread)?);
    let Some(Awaited { kind, aim, holders, peers, .. }) = &thread.wait.as_ref()?.awaited else { return Some(sentence) };
    sentence += &format!(" {aim}");
    if let Some(&tid) = holders.last() {
        let holder = timeline.lanes.iter().find(|holder| holder.tid == tid);
        let name = holder.and_then(|holder| holder.name.as_ref()).map_or(String::new(), |name| format!(" \"{name}\""));
        let fate = if holder.is_some_and(|holder| holder.has_exited) { ", which has exited" } else { "" };
        let relation = if *kind == ResourceKind::Exit { " of" } else { ", held by" };
        let others = if holders.len() > 1 { format!(" and {} more", holders.len() - 1) } else { String::new() };
        sentence += &format!("{relation} thread {tid}{name}{fate}{others}");
    }
    let own_pid = timeline.process_of(thread).map(|process| process.pid).or(timeline.pid);
    let other_peer = peers.first().filter(|&&pid| Some(pid) != own_pid);
    if let (ResourceKind::Descriptor | ResourceKind::FileLock, Some(pid)) = (kind, other_peer) {
        let others = if peers.len() > 1 { format!(" and {} more", peers.len() - 1) } else { String::new() };
        let relation = if *kind == ResourceKind::FileLock { "held by" } else { "shared with" };
        sentence += &format!(", {relation} process {pid}{others}");
    }
    Some(sentence)
}

/// Who waits for what, such as ``Deadlock: thread 12 "debit" waits for the mutex `left`; thread 13 waits for …``.
pub fn hang_sentence(timeline: &Timeline) -> Option<String> {
    let title = |tid: Tid| timeline.lanes.iter().find(|lane| lane.tid == tid).map_or(tid.to_string(), thread_title);
    let of_clue = |clue: &Clue| Some(format!("thread {} {} {}", title(clue.tid?), clue.role, clue.aim.as_ref()?));
    let of_lane = |&tid: &Tid| {
        let awaited = timeline.lanes.iter().find(|lane| lane.tid == tid)?.wait.as_ref()?.awaited.as_ref()?;
        Some(format!("thread {} waits {}", title(tid), awaited.aim))
    };
    let finding = timeline.findings.iter().find(|finding| finding.has_stuck_thread());
    let mut waits: Vec<String> = match finding {
        Some(finding) if finding.kind != FindingKind::Deadlock => {
            return Some(format!("Hang: {}", finding.evidence.iter().find_map(of_clue)?));
        }
        Some(finding) => finding.evidence.iter().filter_map(of_clue).collect(),
        None => timeline.deadlocks.first()?.iter().filter_map(of_lane).collect(),
    };
    if waits.len() > MAX_WAITS_IN_HEADLINE {
        let others = count_of(waits.split_off(MAX_WAITS_IN_HEADLINE - 1).len(), "more thread");
        waits.push(format!("{others} close the cycle"));
    }
    let is_suspect = finding.is_some_and(|finding| finding.certainty == Certainty::Suspect);
    Some(format!("{}: {}", if is_suspect { "Suspected deadlock" } else { "Deadlock" }, waits.join("; ")))
}
