//! Where the members of funtrace's structures are.

use super::{FTRACE_SYMBOL, STATE_SYMBOL};
use crate::read::image::{Module, Type, TypeQuery};

fn type_of(module: &Module, name: &'static str) -> Option<Type> {
    module.find_type(TypeQuery::VariableNamed { name, unit_hint: "funtrace" })
}

pub struct Offsets {
    pub is_from_dwarf: bool,
    // trace_global_state
    pub thread_traces: u64,
    pub pid: u64,
    pub cpu_freq: u64,
    // trace_data
    pub thread_size: u64,
    pub pos: u64,
    pub mask: u64,
    pub buf: u64,
    pub buf_size: u64,
    pub thread: u64,
    pub id: u64,
    // g_ftrace_handler
    pub ftrace_events: u64,
    pub ftrace_pos: u64,
    pub ftrace_event_size: u64,
}

/// The offsets that gcc 12 and libstdc++ give, for when there is no DWARF. What is read through them is checked before
/// it is believed.
const USUAL: Offsets = Offsets {
    is_from_dwarf: false,
    thread_traces: 0,
    pid: 576,
    cpu_freq: 616,
    thread_size: 80,
    pos: 0,
    mask: 8,
    buf: 16,
    buf_size: 24,
    thread: 32,
    id: 40,
    ftrace_events: 88,
    ftrace_pos: 112,
    ftrace_event_size: 40,
};

impl Offsets {
    pub fn of(module: &Module) -> Self {
        let (rings, ftrace) = rayon::join(|| Self::of_rings(module), || Self::of_ftrace(module));
        let (rings, ftrace) = (rings.unwrap_or(USUAL), ftrace.unwrap_or(USUAL));
        Self {
            ftrace_events: ftrace.ftrace_events,
            ftrace_pos: ftrace.ftrace_pos,
            ftrace_event_size: ftrace.ftrace_event_size,
            ..rings
        }
    }

    fn of_rings(module: &Module) -> Option<Self> {
        let state = type_of(module, STATE_SYMBOL)?.target()?;
        // Take `trace_data` from the thread-local variable, since reaching it through the vector depends on the C++
        // library.
        let thread = type_of(module, "g_thread_trace")?;
        let offset = |holder: &Type, name| holder.member(name).map(|member| member.offset);
        Some(Self {
            is_from_dwarf: true,
            thread_traces: offset(&state, "thread_traces")?,
            pid: offset(&state, "pid")?,
            cpu_freq: offset(&state, "cpu_freq")?,
            thread_size: thread.size().filter(|&size| size < 1 << 16)?,
            pos: offset(&thread, "pos")?,
            mask: offset(&thread, "wraparound_mask")?,
            buf: offset(&thread, "buf")?,
            buf_size: offset(&thread, "buf_size")?,
            thread: offset(&thread, "thread")?,
            id: offset(&thread, "id")?,
            ..USUAL
        })
    }

    fn of_ftrace(module: &Module) -> Option<Self> {
        // Without the symbol, the search for its type would read all of the DWARF in vain.
        if module.variables(FTRACE_SYMBOL).is_empty() {
            return None;
        }
        let handler = type_of(module, FTRACE_SYMBOL)?;
        let events = handler.member("events")?;
        let event_size = || events.of_type.first_argument()?.size();
        let ftrace_event_size = event_size().unwrap_or(USUAL.ftrace_event_size);
        Some(Self {
            ftrace_events: events.offset,
            ftrace_pos: handler.member("pos")?.offset,
            ftrace_event_size,
            ..USUAL
        })
    }
}
