//! Version 1 of the recorder's blocks, field for field as in `recorder/layout.h`. docs/ring-format.md explains them.
//!
//! A struct here ends with the last field that is read from outside the process. A field that a later recorder
//! appended is zero in an earlier recorder's block.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::layouts::layouts;

pub const VERSION: u32 = 1;
pub const PROCESS_MAGIC: u64 = 0x636f_7270_6374_c0de;
pub const THREAD_MAGIC: u64 = 0x6472_6874_6374_c0de;
/// The third argument of the sleep in which the recorder holds a thread that was running.
pub const SLEEP_MAGIC: u64 = 0x7065_6c73_6374_c0de;

pub const KIND_SHIFT: u32 = 60;
pub const DEPTH_SHIFT: u32 = 48;
pub const MAX_DEPTH: u64 = 4094;
pub const MAX_MODULES: u32 = 1024;
pub const MAX_SWITCHED: u32 = 4096;

/// The kinds below this one are calls, returns and pauses. This one and the next three are marks.
pub const FIRST_MARK_KIND: u64 = 8;
/// The slot after a mark, with most of the mark's value.
pub const VALUE_KIND: u64 = 12;
/// The first slot of a record, with the record's type in place of a depth and its length in place of an address.
pub const RECORD_KIND: u64 = 13;
/// A slot with up to seven bytes of a record's payload.
pub const PAYLOAD_KIND: u64 = 14;
/// The end of a call that made a tail call, whose target was not seen to return.
pub const JUMP_KIND: u64 = 15;

/// Bits of the registry's `problems`. `layout.h` says what each means.
pub const NO_HANDLER: u32 = 1 << 24;
pub const NO_COUNTER: u32 = 1 << 25;
pub const ENDED: u32 = 1 << 26;
pub const PAST_IS_LOST: u32 = 1 << 27;
pub const NO_ROOM_FOR_HISTORY: u32 = 1 << 28;

/// Values of the registry's `stop`.
pub const STOPPED_BY_SIGTERM: u32 = 1;
pub const STOP_ANNOUNCED: u32 = 2;

pub const ADDRESS_SANITIZER: u32 = 1;
pub const THREAD_SANITIZER: u32 = 2;

pub mod guard;
pub mod history;

layouts! {
    /// The start of every block.
    struct BlockHeader is "coretrace_block_header" {
        magic: u64,
        version: u32,
        size: u32,
        address: u64,
    }

    /// The registry, of which a process has one.
    struct Process is "coretrace_process" {
        header: BlockHeader,
        threads: u64,
        pid: u32,
        problems: u32,
        threads_without_ring: u32,
        threads_forgotten: u32,
        modules_offset: u32,
        module_size: u32,
        module_count: u32,
        current_clock: u32,
        clocks: [Clock; 2],
        crash: Crash,
        threads_outside_file: u32,
        functions_skipped: u32,
        snapshot_ticks: u64,
        snapshot_ms: u32,
        perf_errors: [u16; 2],
        wall_less_monotonic_ns: u64,
        rings_shrunk: u32,
        budget_ppm: u32,
        switched_offset: u32,
        switched_size: u32,
        switched_count: u32,
        death_offset: u32,
        stop: u32,
        sources_hash: u32,
        guard_offset: u32,
        idle_threads_outside_file: u32,
        _reserved: [u32; 6],
        history: u64,
        command: [u8; 256],
    }

    struct Clock is "coretrace_clock" {
        ticks: u64,
        wall_ns: u64,
        ticks_per_second: u64,
    }

    struct Crash is "coretrace_crash" {
        ticks: u64,
        address: u64,
        tid: u32,
        signal: i32,
        code: i32,
        sender: u32,
        context: u64,
    }

    /// What is known of a death besides its first fatal signal.
    struct Death is "coretrace_death" {
        crash_pc: u64,
        sanitizer_error: SanitizerError,
        later_crashes: [Crash; 7],
    }

    struct SanitizerError is "coretrace_sanitizer_error" {
        return_address: u64,
        tid: u32,
        sanitizer: u32,
        kind: [u8; 48],
    }

    struct Module is "coretrace_module" {
        loaded_ticks: u64,
        unloaded_ticks: u64,
        bias: u64,
        start: u64,
        end: u64,
        build_id_size: u8,
        build_id: [u8; 38],
        is_program: u8,
        path: [u8; 432],
    }

    /// A function that the budget has switched off at some time.
    struct Switched is "coretrace_switched" {
        address: u64,
        first_off_ticks: u64,
        off_ticks: u64,
        on_ticks: u64,
    }

    /// The header of a thread's block. Its offsets lead to the shadow stack and the rings.
    struct Thread is "coretrace_thread" {
        header: BlockHeader,
        next: u64,
        thread_pointer: u64,
        tid: u32,
        frames_offset: u32,
        frame_size: u32,
        ring_offset: u32,
        ring_size: u64,
        ticks_per_second: u64,
        started_ticks: u64,
        exited_ticks: u64,
        name: [u8; 16],
        slow_offset: u32,
        slow_capacity: u32,
        slow_written: u64,
        slow_us: u32,
        is_sampled: u16,
        is_ignored: u16,
        written: u64,
        mask: u64,
        top: u64,
        top_limit: u64,
        slow_ticks: u64,
        excess: u64,
        _private: [u64; 10],
        marks_offset: u32,
        mark_capacity: u32,
        marks_written: u64,
        tracks_offset: u32,
        track_capacity: u32,
        _reserved: [u32; 26],
        history_offset: u32,
        _padding: u32,
        handled_fault: HandledFault,
    }

    struct HandledFault is "coretrace_handled_fault" {
        ticks: u64,
        pc: u64,
        address: u64,
        written_at_end: u64,
        signal: i32,
        has_address: u32,
    }

    /// One slot of a thread's ring, or one sample of a track.
    struct Event is "coretrace_event" {
        word: u64,
        ticks: u64,
    }

    /// One open call on the shadow stack.
    struct Frame is "coretrace_frame" {
        sp: u64,
        word: u64,
        ticks: u64,
        return_address: u32,
        jump_offset: i32,
    }

    struct SlowCall is "coretrace_slow_call" {
        word: u64,
        start_ticks: u64,
        end_ticks: u64,
        reserved: u64,
    }

    /// The copy of a mark that outlasts its slots in the ring.
    struct Mark is "coretrace_mark" {
        word: u64,
        value: u64,
        ticks: u64,
        reserved: u64,
    }

    /// The header of a track, which holds one perf event's samples for a thread. The samples follow it.
    struct Track is "coretrace_track" {
        written: u64,
        until_ticks: u64,
        _private: [u64; 6],
        samples: [Event; 0],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::layouts::disagreements;

    #[test]
    fn every_field_and_constant_is_as_in_layout_h() {
        let constants = [
            ("CORETRACE_FORMAT_VERSION", VERSION.into()),
            ("CORETRACE_PROCESS_MAGIC", PROCESS_MAGIC),
            ("CORETRACE_THREAD_MAGIC", THREAD_MAGIC),
            ("CORETRACE_SLEEP_MAGIC", SLEEP_MAGIC),
            ("CORETRACE_KIND_SHIFT", KIND_SHIFT.into()),
            ("CORETRACE_DEPTH_SHIFT", DEPTH_SHIFT.into()),
            ("CORETRACE_MAX_DEPTH", MAX_DEPTH),
            ("CORETRACE_MAX_MODULES", MAX_MODULES.into()),
            ("CORETRACE_MAX_SWITCHED", MAX_SWITCHED.into()),
            ("CORETRACE_UNPAUSE + 1", FIRST_MARK_KIND),
            ("CORETRACE_VALUE", VALUE_KIND),
            ("CORETRACE_RECORD", RECORD_KIND),
            ("CORETRACE_PAYLOAD", PAYLOAD_KIND),
            ("CORETRACE_JUMP", JUMP_KIND),
            ("CORETRACE_STOPPED_BY_SIGTERM", STOPPED_BY_SIGTERM.into()),
            ("CORETRACE_STOP_ANNOUNCED", STOP_ANNOUNCED.into()),
            ("CORETRACE_ADDRESS_SANITIZER", ADDRESS_SANITIZER.into()),
            ("CORETRACE_THREAD_SANITIZER", THREAD_SANITIZER.into()),
            ("sizeof(struct coretrace_module)", size_of::<Module>() as u64),
            ("sizeof(struct coretrace_slow_call)", size_of::<SlowCall>() as u64),
            ("sizeof(struct coretrace_mark)", size_of::<Mark>() as u64),
        ];
        let fields = [FIELDS, history::FIELDS, guard::FIELDS].concat();
        let constants = [&constants, history::CONSTANTS, guard::CONSTANTS].concat();
        assert_eq!(disagreements("history_layout.h", &fields, &constants), "");
        assert!(disagreements("layout.h", &[("coretrace_thread", "tid", 0, 4)], &[]).contains("tid"));
    }
}
