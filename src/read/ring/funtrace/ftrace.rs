//! The kernel's scheduler events, which funtrace keeps as lines of `trace_pipe`:
//!
//! ```text
//! worker-7 [001] d..2. 81234: sched_switch: prev_comm=worker prev_pid=7 prev_prio=120 prev_state=S ==> next_comm=...
//! ```

use rustc_hash::FxHashMap;

use crate::model::capture::Recording;
use crate::model::facts::{FtraceLine, ThreadState};

/// Splits a line into its ticks and the rest. The ticks are the number before the first `: ` that follows the CPU's
/// brackets, since a task's name may hold a `: ` too.
fn split(line: &str) -> Option<(u64, FtraceLine)> {
    line.match_indices(": ").find_map(|(at, _)| {
        let (task, ticks) = line[..at].rsplit_once(' ').filter(|(task, _)| task.contains(']'))?;
        Some((ticks.parse().ok()?, FtraceLine { task: task.into(), event: line[at + 2..].trim_end().into() }))
    })
}

/// The value of `key` among an event's fields. Names may hold spaces, so it runs up to `next_key`.
fn between<'a>(fields: &'a str, key: &str, next_key: &str) -> Option<&'a str> {
    let (before, _) = fields.rsplit_once(&format!(" {next_key}="))?;
    before.rsplit_once(&format!(" {key}=")).map(|(_, value)| value)
}

/// For each thread in an event: its tid, its name, and its new state if it has one.
fn changes(event: &str) -> Option<Vec<(&str, &str, Option<ThreadState>)>> {
    let (kind, fields) = event.split_once(':')?;
    let field = |key, next_key| between(fields, key, next_key);
    Some(match kind {
        "sched_switch" => {
            let is_preempted = field("prev_state", "next_comm")?.starts_with('R');
            let left = if is_preempted { ThreadState::Runnable } else { ThreadState::Sleeping };
            vec![
                (field("prev_pid", "prev_prio")?, field("prev_comm", "prev_pid")?, Some(left)),
                (field("next_pid", "next_prio")?, field("next_comm", "next_pid")?, Some(ThreadState::Running)),
            ]
        }
        "sched_waking" => vec![(field("pid", "prio")?, field("comm", "pid")?, Some(ThreadState::Runnable))],
        "task_newtask" => vec![(field("pid", "comm")?, field("comm", "clone_flags")?, Some(ThreadState::Runnable))],
        "task_rename" => vec![(field("pid", "oldcomm")?, field("newcomm", "oom_score_adj")?, None)],
        _ => return None,
    })
}

/// Gives the recording's threads their states, and the names that funtrace itself has not copied yet.
pub fn add(recording: &mut Recording, lines: &[impl AsRef<str>]) {
    recording.ftrace = lines.iter().filter_map(|line| split(line.as_ref())).collect();
    let by_tid: FxHashMap<u32, usize> = recording.histories.iter().map(|history| history.tid.0).zip(0..).collect();
    let mut names = FxHashMap::default();
    for (ticks, line) in &recording.ftrace {
        for (tid, name, state) in changes(&line.event).unwrap_or_default() {
            let Some(&index) = tid.parse().ok().and_then(|tid| by_tid.get(&tid)) else { continue };
            let states = &mut recording.histories[index].states;
            // A thread can be woken before it has left its CPU.
            let is_awake = line.event.starts_with("sched_waking")
                && states.last().is_some_and(|&(_, last)| last == ThreadState::Running);
            if !is_awake && let Some(state) = state {
                states.push((*ticks, state));
            }
            names.insert(index, name);
        }
    }
    for (index, name) in names {
        recording.histories[index].name.get_or_insert_with(|| name.into());
    }
}
