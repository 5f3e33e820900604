//! funtrace's rings, in a process and in its `funtrace.raw` files, as of funtrace's commit 5e5cd21.
//!
//! `g_p_trace_state` points to a structure with `thread_traces`, a vector of pointers to each thread's `trace_data`.
//! A `trace_data` has these members:
//!
//! | Member | Meaning |
//! |---|---|
//! | `buf`, `buf_size` | The ring, which is aligned to twice its size |
//! | `pos` | The next slot, which may rest one past the end |
//! | `wraparound_mask` | 0 while tracing is paused |
//! | `thread` | The thread pointer, or 0 once the thread has exited |
//! | `id` | The pid, the tid and the name. After a fork, they are still the parent's |
//!
//! `g_ftrace_handler` has `events`, a vector that is used as a ring of ticks and `trace_pipe` lines, and its `pos`.

mod events;
mod ftrace;
mod offsets;
pub mod raw;

use rayon::prelude::*;

use super::slots::{self, Ring};
use super::{Rings, Source, not_saved, plausible_rate};
use crate::base::bytes::{Fields, words};
use crate::base::diagnostic::{Diagnostic, RING_DAMAGED, RINGS_EMPTY, TRACING_PAUSED};
use crate::base::limits::{MAX_RING_SIZE, MAX_THREADS};
use crate::model::capture::{Clock, Event, History, Recording};
use crate::read::image::{Image, Module};
use crate::read::target::{Fault, Memory};
use offsets::Offsets;

pub const STATE_SYMBOL: &str = "g_p_trace_state";
const FTRACE_SYMBOL: &str = "g_ftrace_handler";
const NAME: &str = "funtrace";

pub fn read(source: &Source) -> Rings {
    let mut rings = Rings::default();
    for (module, pointer) in source.image.variables(STATE_SYMBOL) {
        let outcome = source.memory.read_u64(pointer).and_then(|state| match state {
            0 => Ok(()),
            state => read_state(source, state, &Offsets::of(module), &mut rings),
        });
        if let Err(fault) = outcome {
            rings.diagnostics.push(not_saved("funtrace's list of threads cannot be read", fault));
        }
    }
    rings
}

/// The start and the number of elements of a `std::vector`, if they make sense.
fn read_vector(memory: &dyn Memory, address: u64, element_size: u64) -> Result<Option<(u64, u64)>, Fault> {
    let (start, end) = (memory.read_u64(address)?, memory.read_u64(address.wrapping_add(8))?);
    let length = end.checked_sub(start).filter(|length| length.checked_rem(element_size) == Some(0));
    Ok(length.map(|length| (start, length / element_size)))
}

fn read_state(source: &Source, state: u64, offsets: &Offsets, rings: &mut Rings) -> Result<(), Fault> {
    let memory = source.memory;
    let list = read_vector(memory, state.wrapping_add(offsets.thread_traces), 8)?;
    let Some((start, count)) =
        list.filter(|&(_, count)| count <= MAX_THREADS as u64 && (count > 0 || offsets.is_from_dwarf))
    else {
        rings.diagnostics.push(
            RING_DAMAGED
                .because("funtrace's list of threads is damaged, or has a layout that needs DWARF.")
                .with_remedy("If funtrace.cpp has debug information elsewhere, point --search-dir at it."),
        );
        return Ok(());
    };
    // A thread that left by pthread_exit stays listed, and a later thread may get its memory.
    let mut threads: Vec<u64> = words(&memory.read(start, count as usize * 8)?).collect();
    threads.sort_unstable();
    threads.dedup();
    let field = |address: u64, offset| memory.read_u64(address.wrapping_add(offset)).ok();
    let buffer_of = |&thread: &u64| {
        Some((field(thread, offsets.buf)?, field(thread, offsets.buf_size).filter(|&size| size <= MAX_RING_SIZE)?))
    };
    slots::keep_within_limits(&mut threads, buffer_of, &mut rings.diagnostics);

    let mut recording = Recording { recorder: NAME.into(), ..Recording::default() };
    for (history, trouble) in threads.par_iter().map(|&thread| read_thread(source, thread, offsets)).collect::<Vec<_>>()
    {
        recording.histories.extend(history);
        rings.diagnostics.extend(trouble);
    }
    // The default offsets are right if the pid is where they say: every thread has a copy.
    let pid = field(state, offsets.pid);
    let is_confirmed =
        offsets.is_from_dwarf || pid.is_some() && threads.iter().any(|&thread| field(thread, offsets.id) == pid);
    let ticks_per_second = if is_confirmed { field(state, offsets.cpu_freq).and_then(plausible_rate) } else { None };
    recording.clock = Clock { ticks_per_second, ..Clock::default() };
    if let Some((_, handler)) = source.image.variables(FTRACE_SYMBOL).next() {
        ftrace::add(&mut recording, &read_ftrace(memory, handler, offsets).unwrap_or_default());
    }
    if rings.diagnostics.is_empty() {
        rings.diagnostics.extend(explain_if_empty(&recording, source.image));
    }
    rings.recordings.push(recording);
    Ok(())
}

/// Says why no ring has an event, if none has.
pub fn explain_if_empty(recording: &Recording, image: &Image) -> Option<Diagnostic> {
    recording.histories.iter().all(|history| history.events.is_empty()).then(|| {
        let note = RINGS_EMPTY.because("funtrace's rings hold no event.");
        let has_sleds = image.program().and_then(Module::binary).is_some_and(|file| file.has_section("xray_instr_map"));
        match has_sleds {
            true => note.with_remedy(
                "The program was built for XRay, which calls no hook until it is patched. \
                 Run it with XRAY_OPTIONS=patch_premain=true.",
            ),
            false => note,
        }
    })
}

fn read_thread(source: &Source, address: u64, offsets: &Offsets) -> (Option<History>, Option<Diagnostic>) {
    let unreadable = |fault| {
        (None, Some(not_saved("The ring of a thread, perhaps one that left by pthread_exit, cannot be read", fault)))
    };
    let data = match source.memory.read(address, offsets.thread_size as usize) {
        Ok(data) => data,
        Err(fault) => return unreadable(fault),
    };
    let [pos, mask, buffer, size, pthread] = [offsets.pos, offsets.mask, offsets.buf, offsets.buf_size, offsets.thread]
        .map(|offset| data.u64_at(offset as usize).unwrap_or(0));
    if buffer == 0 {
        return (None, None);
    }
    let is_possible = size.is_power_of_two()
        && (16..=MAX_RING_SIZE).contains(&size)
        && buffer % (2 * size) == 0
        && pos.checked_sub(buffer).is_some_and(|cursor| cursor <= size && cursor % 16 == 0);
    let identity = if is_possible { data.get(offsets.id as usize..).and_then(events::identity) } else { None };
    let Some(mut history) = identity else {
        let message =
            format!("funtrace's record of a thread at {address:#x} makes no sense, so its events are left out.");
        return (None, Some(RING_DAMAGED.because(message)));
    };
    let threads = &source.process.threads;
    let is_absent =
        threads.iter().all(|thread| thread.registers.thread_pointer.is_some_and(|pointer| pointer != pthread));
    history.has_exited = pthread == 0 || !threads.is_empty() && is_absent;
    history.thread_pointer = Some(pthread).filter(|&pointer| pointer != 0);

    // A new ring holds old heap bytes, but its last slot's ticks are zero until the ring has been filled once.
    let last_ticks = source.memory.read_u64(buffer.wrapping_add(size - 8));
    let has_wrapped = last_ticks.is_ok_and(|ticks| ticks != 0);
    let ring =
        Ring { address: buffer, size, cursor: pos - buffer, has_wrapped, unsure: if pthread == 0 { 0 } else { 16 } };
    let ring = if ring.cursor == size { Ring { cursor: 0, has_wrapped: true, ..ring } } else { ring };
    let (mut events, fault) = ring.read_events(source.memory, |word, ticks| Some(events::decode(word, ticks)));
    events::complete(&mut events, source.image, Some(source.memory));

    let tid = history.tid;
    let mut trouble =
        fault.or(last_ticks.err()).map(|fault| not_saved(format!("Thread {tid}'s ring is incomplete"), fault));
    if mask == 0 && !history.has_exited {
        events.push(Event::GAP);
        trouble.get_or_insert(
            TRACING_PAUSED.because(format!("Tracing was paused in thread {tid}, so its last calls are missing.")),
        );
    }
    (Some(History { events, is_whole: last_ticks == Ok(0), ..history }), trouble)
}

/// The scheduler's lines in funtrace's ring of ftrace events, oldest first.
fn read_ftrace(memory: &dyn Memory, handler: u64, offsets: &Offsets) -> Option<Vec<String>> {
    const MAX_EVENTS: u64 = 1 << 22;
    const MAX_LINE: u64 = 1024;
    let events = read_vector(memory, handler.wrapping_add(offsets.ftrace_events), offsets.ftrace_event_size).ok()?;
    let (start, count) = events.filter(|&(_, count)| count <= MAX_EVENTS)?;
    let next = memory
        .read(handler.wrapping_add(offsets.ftrace_pos), 4)
        .ok()?
        .u32_at(0)
        .map(u64::from)
        .filter(|&next| next <= count)?;
    let line = |index: u64| {
        let event = memory.read(start.wrapping_add(index.wrapping_mul(offsets.ftrace_event_size)), 24).ok()?;
        let length = event.u64_at(16).filter(|&length| length <= MAX_LINE && event.u64_at(0) != Some(0))?;
        Some(memory.read(event.u64_at(8)?, length as usize).ok()?.c_text())
    };
    Some((next..count).chain(0..next).filter_map(line).collect())
}
