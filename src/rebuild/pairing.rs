//! Gives each history its thread.

use rustc_hash::{FxHashMap, FxHashSet};

use super::clock::Scale;
use super::lane::{LaneSources, Recorded};
use super::unseen::Unseen;
use crate::model::capture::{Capture, CapturedThread, History};
use crate::model::ids::InnerTid;

struct Living<'a> {
    by_pointer: FxHashMap<u64, &'a CapturedThread>,
    by_tid: FxHashMap<InnerTid, &'a CapturedThread>,
}

impl<'a> Living<'a> {
    /// The live thread that wrote a history. Tids differ across PID namespaces and after a fork, so the thread pointer
    /// decides where both sides have one. A thread that has exited may share either with a live one.
    fn thread_of(&self, history: &History) -> Option<&'a CapturedThread> {
        let same_tid = self.by_tid.get(&history.tid).copied();
        let same_pointer = history.thread_pointer.and_then(|pointer| self.by_pointer.get(&pointer)).copied();
        match history.has_exited {
            // A thread is marked as exited before its last destructors have run, so it may still have a stack.
            true => same_pointer.filter(|thread| thread.own_tid() == history.tid),
            false => {
                same_pointer.or(same_tid.filter(|thread| thread.thread_pointer.and(history.thread_pointer).is_none()))
            }
        }
    }
}

/// Pairs histories with threads. The crashed thread comes first, and a thread's histories follow one another.
pub fn pair<'a>(
    capture: &'a Capture,
    scales: &[Scale],
    unseen: &'a [Unseen],
    is_stack_overflow: bool,
) -> Vec<LaneSources<'a>> {
    let living = Living {
        by_pointer: capture.threads.iter().filter_map(|thread| Some((thread.thread_pointer?, thread))).collect(),
        by_tid: capture.threads.iter().map(|thread| (thread.own_tid(), thread)).collect(),
    };
    let mut all = Vec::new();
    let mut with_history = FxHashSet::default();
    for ((recording, &scale), unseen) in capture.recordings.iter().zip(scales).zip(unseen) {
        let has_same_tids = recording.histories.iter().any(|history| living.by_tid.contains_key(&history.tid));
        let mut taken = FxHashSet::default();
        for history in recording.histories.iter().rev() {
            // A recorder of calls has one ring for each thread. A second match is the ring of an earlier thread with
            // that tid.
            let live = living.thread_of(history).filter(|thread| taken.insert(thread.tid) || history.has_only_marks());
            let is_gone = history.thread_pointer.is_none()
                && history.tid != InnerTid::UNKNOWN
                && has_same_tids
                && !history.follows_branches;
            all.push(LaneSources {
                live,
                recorded: Some(Recorded { recorder: &recording.recorder, history, scale, unseen }),
                is_extra: live.is_some_and(|thread| !with_history.insert(thread.tid)),
                has_exited: live.is_none() && (history.has_exited || is_gone),
                ..LaneSources::default()
            });
        }
    }
    let unrecorded = capture.threads.iter().filter(|thread| !with_history.contains(&thread.tid));
    all.extend(unrecorded.map(|thread| LaneSources { live: Some(thread), ..LaneSources::default() }));
    for sources in &mut all {
        sources.has_crashed = !sources.has_exited && Some(sources.tid()) == capture.crashed_tid;
        sources.has_overflowed = sources.has_crashed && is_stack_overflow;
        // A fault in the recorder itself must show, unless the hook was merely the last to use the stack.
        sources.hide_hooks =
            !sources.has_crashed || is_stack_overflow || capture.signal.is_none_or(|signal| signal.sender.is_some());
    }
    all.sort_by_key(|sources| (!sources.has_crashed, sources.live.is_none(), sources.tid()));
    share_names(&mut all);
    all
}

/// Not every ring knows its thread's name, and a thread's lanes must agree on it.
fn share_names(all: &mut [LaneSources]) {
    for lanes in all.chunk_by_mut(|_, next| next.is_extra) {
        let of_thread = lanes[0].live.and_then(|live| live.name.as_ref());
        let name = of_thread.or(lanes.iter().find_map(|sources| sources.recorded?.history.name.as_ref()));
        lanes.iter_mut().for_each(|sources| sources.name = name);
    }
}
