//! What a blocked thread waits for.

use crate::model::facts::StackEnd;
use crate::model::ids::Tid;
use crate::model::timeline::{Lane, Timeline};

/// The outermost of the untraced frames that the thread's own code called, such as `pthread_mutex_lock`.
pub fn blocking_call<'a>(timeline: &'a Timeline, thread: &'a Lane) -> Option<&'a str> {
    let (wait, stack) = (thread.wait.as_ref()?, thread.stack.as_ref());
    let Some(frames) = stack.filter(|stack| stack.end != StackEnd::NoRegisters).map(|stack| &stack.frames) else {
        return Some(if wait.mutex.is_some() { "pthread_mutex_lock" } else { &wait.system_call });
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
    Some(name.unwrap_or(&wait.system_call))
}

/// The time since the thread's last event, which is the longest that it can have been blocked. `None` if a gap or a
/// sampled clock leaves that time unknown.
pub fn silent_ns(thread: &Lane) -> Option<u64> {
    let coverage = thread.coverage.as_ref()?;
    let last = coverage.last_event.filter(|&last| thread.leeway(last).is_none())?;
    coverage.gaps.last().is_none_or(|gap| gap.span.end <= last).then(|| last.unsigned_abs())
}

/// Such as `waits in pthread_mutex_lock for mutex 0x5a10, held by thread 12`.
pub fn wait_sentence(timeline: &Timeline, thread: &Lane) -> Option<String> {
    let mut sentence = format!("waits in {}", blocking_call(timeline, thread)?);
    if let Some(mutex) = thread.wait.as_ref()?.mutex {
        let owner = timeline.lanes.iter().find(|owner| owner.tid.0 == mutex.owner_tid);
        let name = owner.and_then(|owner| owner.name.as_ref()).map_or(String::new(), |name| format!(" \"{name}\""));
        let fate = if owner.is_some_and(|owner| owner.has_exited) { ", which has exited" } else { "" };
        sentence += &format!(" for mutex {:#x}, held by thread {}{name}{fate}", mutex.address, mutex.owner_tid);
    }
    Some(sentence)
}

/// Such as `Deadlock: thread 12 waits for 13, which waits for 12`.
pub fn deadlock_sentence(cycle: &[Tid]) -> String {
    if let [tid] = cycle {
        return format!("Deadlock: thread {tid} waits for a mutex that it holds itself");
    }
    let waited_for: Vec<String> = cycle.iter().cycle().skip(1).take(cycle.len()).map(Tid::to_string).collect();
    format!(
        "Deadlock: thread {} waits for {}",
        cycle.first().unwrap_or(&Tid::UNKNOWN),
        waited_for.join(", which waits for ")
    )
}
