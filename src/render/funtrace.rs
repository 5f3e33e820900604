//! `.raw`: a snapshot that funtrace2viz reads. The format cannot mark a guess, so every call gets a plain start.

use std::io::{self, Write};

use crate::model::timeline::{End, Lane, Nanos, Timeline};

const RETURN: u64 = 1 << 63;
const TICKS_PER_SECOND: u64 = 1_000_000_000;

fn chunk(out: &mut dyn Write, tag: &[u8; 8], content: &[u8]) -> io::Result<()> {
    [tag, &(content.len() as u64).to_le_bytes(), content].iter().try_for_each(|part| out.write_all(part))
}

/// A time as ticks. They start at one second, since funtrace takes ticks of 0 for an empty slot.
fn ticks_of(timeline: &Timeline, time: Nanos) -> u64 {
    TICKS_PER_SECOND + timeline.offset_of(time)
}

pub fn write(timeline: &Timeline, out: &mut (dyn Write + Send)) -> io::Result<()> {
    let mut modules: Vec<_> = timeline.modules.iter().collect();
    modules.sort_by_key(|module| Some(&module.path) != timeline.program.as_ref());
    let mut maps = String::new();
    for (module, file) in
        modules.iter().filter_map(|module| Some((module, module.file.as_ref().filter(|file| !file.is_empty())?)))
    {
        let path = if file.starts_with("/proc/") { module.path.clone().into() } else { std::path::absolute(file)? };
        for code in module.code.iter().filter(|_| !file.starts_with('[') && !file.contains('\n')) {
            maps += &format!(
                "{:x}-{:x} r-xp {:08x} 00:00 0 {}\n",
                code.range.start,
                code.range.end,
                code.offset,
                path.display()
            );
        }
    }
    chunk(out, b"PROCMAPS", maps.as_bytes())?;
    chunk(out, b"FUNTRACE", &TICKS_PER_SECOND.to_le_bytes())?;
    chunk(out, b"CMD LINE", timeline.command.as_deref().unwrap_or_default().as_bytes())?;
    for thread in timeline.lanes.iter().filter(|thread| !thread.has_own_clock() && thread.other_process.is_none()) {
        let events = events_of(timeline, thread);
        if !events.is_empty() {
            chunk(out, b"THREADID", &id_of(timeline, thread))?;
            chunk(out, b"TRACEBUF", &events)?;
        }
    }
    let ftrace = timeline.ftrace.iter().filter(|&&(time, _)| time >= timeline.start);
    let ftrace: String = ftrace.map(|(time, line)| line.stamped(ticks_of(timeline, *time))).collect();
    if !ftrace.is_empty() {
        chunk(out, b"FTRACETX", ftrace.as_bytes())?;
    }
    chunk(out, b"ENDTRACE", &[])
}

fn id_of(timeline: &Timeline, thread: &Lane) -> Vec<u8> {
    let name = thread.name.as_deref().unwrap_or_default();
    let mut id =
        [timeline.pid.map_or(1, |pid| pid.0), thread.track_id].map(|number| u64::from(number).to_le_bytes()).concat();
    id.extend(name[..name.floor_char_boundary(15)].bytes());
    id.resize(32, 0);
    id
}

fn events_of(timeline: &Timeline, thread: &Lane) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut previous = 0;
    // funtrace2viz sorts by ticks, so no two may be the same.
    let mut log = |word: u64, time: Nanos| {
        previous = ticks_of(timeline, time).max(previous + 1);
        bytes.extend([word, previous].map(u64::to_le_bytes).as_flattened());
    };
    let mut open: Vec<(u64, u32, Nanos)> = Vec::new();
    for call in timeline.calls_in_window(thread) {
        while let Some((address, _, end)) = open.pop_if(|&mut (_, depth, _)| depth >= call.depth) {
            log(address | RETURN, end);
        }
        // A made-up function has no address.
        if let address @ 1.. = timeline.function(call.function).code.start {
            log(address, call.start);
            let may_be_running = call.end == 0 && matches!(call.ended, End::Open | End::Unseen);
            open.extend((!may_be_running).then_some((address, call.depth, call.end)));
        }
    }
    open.into_iter().rev().for_each(|(address, _, end)| log(address | RETURN, end));
    bytes
}
