//! What a blocked thread waits for.

use crate::model::facts::StackEnd;
use crate::model::ids::Tid;
use crate::model::timeline::{Lane, Timeline};
use crate::model::waiting::ResourceKind;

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

/// Such as `waits in pthread_mutex_lock for mutex 0x5a10, held by thread 12`.
pub fn wait_sentence(timeline: &Timeline, thread: &Lane) -> Option<String> {
    let mut sentence = format!("waits in {}", blocking_call(timeline, thread)?);
    if let Some((address, owner_tid)) = thread.awaited_mutex() {
        let owner = timeline.lanes.iter().find(|owner| owner.tid == owner_tid);
        let name = owner.and_then(|owner| owner.name.as_ref()).map_or(String::new(), |name| format!(" \"{name}\""));
        let fate = if owner.is_some_and(|owner| owner.has_exited) { ", which has exited" } else { "" };
        sentence += &format!(" for mutex {address:#x}, held by thread {owner_tid}{name}{fate}");
    }
    let awaited = thread.wait.as_ref()?.awaited.as_ref();
    if let Some(awaited) =
        awaited.filter(|awaited| matches!(awaited.kind, ResourceKind::Gil | ResourceKind::PythonLock))
    {
        sentence += if awaited.kind == ResourceKind::Gil { " for the GIL" } else { " for a lock of Python" };
        sentence.extend(awaited.holders.first().map(|holder| format!(", held by thread {holder}")));
    }
    Some(sentence)
}

/// Such as `Deadlock: thread 12 waits for 13, which waits for 12`.
pub fn deadlock_sentence(timeline: &Timeline, cycle: &[Tid]) -> String {
    if let [tid] = cycle {
        let is_mutex = timeline.lanes.iter().any(|lane| lane.tid == *tid && lane.awaited_mutex().is_some());
        let lock = if is_mutex { "mutex" } else { "lock" };
        return format!("Deadlock: thread {tid} waits for a {lock} that it holds itself");
    }
    let waited_for: Vec<String> = cycle.iter().cycle().skip(1).take(cycle.len()).map(Tid::to_string).collect();
    format!(
        "Deadlock: thread {} waits for {}",
        cycle.first().unwrap_or(&Tid::UNKNOWN),
        waited_for.join(", which waits for ")
    )
}
