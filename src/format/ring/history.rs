//! The recorder's history of the heap, locks and library calls, as in `recorder/history_layout.h`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{BlockHeader, Thread};
use crate::format::layouts::layouts;
use crate::model::inspection::heap::ROUNDED_SIZE;

pub const MAGIC: u64 = 0x7473_6968_6374_c0de;
pub const TAG_SHIFT: u32 = 48;
pub const HEAP_KIND_SHIFT: u32 = 62;
pub const IS_ESTIMATE: u64 = 1;
pub const STACKS: usize = 16384;
pub const HEAP_EVENTS: usize = 20480;
pub const RELEASE_BITS: u32 = 6;
pub const OBJECT_CALL_BITS: u32 = 10;
pub const STACK_COPY_BITS: u32 = 6;
pub const CHANGES: usize = 256;
pub const DESCRIPTOR_CALLS: usize = 1024;
pub const DESCRIPTOR_FAILURES: usize = 16;
pub const PANICS: usize = 16;

pub const ALLOCATED: u64 = 0;
pub const DELETED: u64 = 2;
pub const REALLOCATED: u64 = 3;

pub const MUTEX: u64 = 1;
pub const READ_LOCK: u64 = 2;
pub const WRITE_LOCK: u64 = 3;
pub const CONDITION: u64 = 4;
pub const TIMED_CONDITION: u64 = 5;

pub const GLIBC_ALLOCATOR: u8 = 1;

/// The blocks that lead to a process's history.
pub struct Roots {
    /// The address of the process's block of history.
    pub address: u64,
    pub threads: Vec<Thread>,
    pub has_forgotten_threads: bool,
}

layouts! {
    /// Where and when the program made a call.
    struct CallSite is "coretrace_site" {
        callers: u64,
        ticks: u64,
    }

    struct Stack is "coretrace_stack" {
        hash: u64,
        functions: [u64; 7],
    }

    struct HeapEvent is "coretrace_heap_event" {
        block: u64,
        site: CallSite,
    }

    struct Hold is "coretrace_hold" {
        lock: u64,
        site: CallSite,
    }

    struct ObjectCall is "coretrace_object_call" {
        object: u64,
        site: CallSite,
        tid: u32,
        reserved: u32,
    }

    struct StackCopy is "coretrace_stack_copy" {
        object: u64,
        ticks: u64,
        pc: u64,
        sp: u64,
        frame_pointer: u64,
        count: u64,
        words: [u64; 250],
    }

    struct LibraryCall is "coretrace_library_call" {
        site: CallSite,
        address: u64,
        length: u64,
        tid: u32,
        error: i32,
        descriptor: i32,
        function: [u8; 20],
        name: [u8; 128],
    }

    struct DescriptorFailure is "coretrace_descriptor_failure" {
        call: LibraryCall,
        closing: ObjectCall,
    }

    /// The start of a thread's history. The heap's events follow it.
    struct ThreadHistory is "coretrace_thread_history" {
        started_ticks: u64,
        next_heap_event: u32,
        heap_laps: u32,
        hold_count: u32,
        failure_count: u32,
        awaited: u64,
        _private: [u64; 12],
        wait_site: CallSite,
        wait_mutex: u64,
        since_ticks: u64,
        _reserved: [u64; 12],
        release_ticks: [u64; 1 << RELEASE_BITS],
        holds: [Hold; 64],
        failures: [LibraryCall; 32],
        heap: [HeapEvent; 0],
    }

    /// The start of the process's block of history. Its tables are at the offsets below.
    struct ProcessHistory is "coretrace_process_history" {
        header: BlockHeader,
        unmapping_count: u64,
        file_change_count: u64,
        allocator: u8,
        misses_allocations: u8,
        watched_count: u16,
        _reserved: [u8; 20],
    }
}

pub const SIGNALS_OFFSET: usize = size_of::<ProcessHistory>();
pub const THROWS_OFFSET: usize = SIGNALS_OFFSET + (size_of::<ObjectCall>() << OBJECT_CALL_BITS);
pub const UNMAPPINGS_OFFSET: usize = THROWS_OFFSET + (size_of::<ObjectCall>() << OBJECT_CALL_BITS);
pub const FILE_CHANGES_OFFSET: usize = UNMAPPINGS_OFFSET + size_of::<LibraryCall>() * CHANGES;
pub const STACKS_OFFSET: usize = FILE_CHANGES_OFFSET + size_of::<LibraryCall>() * CHANGES;
/// The table of descriptors, which only the recorder reads, follows the stacks.
const DESCRIPTORS_SIZE: usize = 256 * 132;
/// An older recorder's block may end before any table from here on. Its header gives its size.
pub const STACK_COPIES_OFFSET: usize = STACKS_OFFSET + size_of::<Stack>() * STACKS + DESCRIPTORS_SIZE;
pub const WATCHED_MODULES_OFFSET: usize = STACK_COPIES_OFFSET + (size_of::<StackCopy>() << STACK_COPY_BITS);
pub const DESCRIPTOR_CALLS_OFFSET: usize = WATCHED_MODULES_OFFSET + 1024 * 8;
pub const DESCRIPTOR_FAILURES_OFFSET: usize = DESCRIPTOR_CALLS_OFFSET + size_of::<ObjectCall>() * DESCRIPTOR_CALLS;
pub const PANICS_OFFSET: usize = DESCRIPTOR_FAILURES_OFFSET + size_of::<DescriptorFailure>() * DESCRIPTOR_FAILURES;
pub const PANIC_COUNT_OFFSET: usize = PANICS_OFFSET + size_of::<ObjectCall>() * PANICS;
/// A count that only the recorder reads lies between the count of panics and this.
pub const FORK_OFFSET: usize = PANIC_COUNT_OFFSET + 16;
pub const ALLOCATION_SAMPLES_OFFSET: usize = PANIC_COUNT_OFFSET + 64;

/// A word without the tag in its top bits.
pub fn address_in(word: u64) -> u64 {
    word & ((1 << TAG_SHIFT) - 1)
}

/// An address's place in a table of `1 << bits` entries.
pub fn slot_for(address: u64, bits: u32) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)) as usize
}

impl HeapEvent {
    pub fn address(&self) -> u64 {
        address_in(self.block)
    }

    pub fn kind(&self) -> u64 {
        self.site.callers >> HEAP_KIND_SHIFT
    }

    /// An allocation's size. A large one is rounded down to its top ten bits.
    pub fn size(&self) -> u64 {
        let tag = self.block >> TAG_SHIFT;
        if tag < ROUNDED_SIZE { tag } else { (tag & 0x3ff) << (tag >> 10 & 0x1f) }
    }
}

/// What the C header must agree on, besides the fields.
#[cfg(test)]
pub(super) const CONSTANTS: &[(&str, u64)] = &[
    ("CORETRACE_HISTORY_MAGIC", MAGIC),
    ("CORETRACE_TAG_SHIFT", TAG_SHIFT as u64),
    ("CORETRACE_HEAP_KIND_SHIFT", HEAP_KIND_SHIFT as u64),
    ("CORETRACE_IS_ESTIMATE", IS_ESTIMATE),
    ("CORETRACE_STACKS", STACKS as u64),
    ("CORETRACE_HEAP_EVENTS", HEAP_EVENTS as u64),
    ("CORETRACE_LARGE_SIZE", ROUNDED_SIZE),
    ("CORETRACE_ALLOCATED", ALLOCATED),
    ("CORETRACE_DELETED", DELETED),
    ("CORETRACE_REALLOCATED", REALLOCATED),
    ("CORETRACE_MUTEX", MUTEX),
    ("CORETRACE_READ_LOCK", READ_LOCK),
    ("CORETRACE_WRITE_LOCK", WRITE_LOCK),
    ("CORETRACE_CONDITION", CONDITION),
    ("CORETRACE_TIMED_CONDITION", TIMED_CONDITION),
    ("CORETRACE_GLIBC_ALLOCATOR", GLIBC_ALLOCATOR as u64),
    ("offsetof(struct coretrace_process_history, signals)", SIGNALS_OFFSET as u64),
    ("offsetof(struct coretrace_process_history, throws)", THROWS_OFFSET as u64),
    ("offsetof(struct coretrace_process_history, unmappings)", UNMAPPINGS_OFFSET as u64),
    ("offsetof(struct coretrace_process_history, file_changes)", FILE_CHANGES_OFFSET as u64),
    ("offsetof(struct coretrace_process_history, stacks)", STACKS_OFFSET as u64),
    ("offsetof(struct coretrace_process_history, stack_copies)", STACK_COPIES_OFFSET as u64),
    ("offsetof(struct coretrace_process_history, watched_modules)", WATCHED_MODULES_OFFSET as u64),
    ("offsetof(struct coretrace_process_history, descriptor_calls)", DESCRIPTOR_CALLS_OFFSET as u64),
    ("offsetof(struct coretrace_process_history, descriptor_failures)", DESCRIPTOR_FAILURES_OFFSET as u64),
    ("offsetof(struct coretrace_process_history, panics)", PANICS_OFFSET as u64),
    ("offsetof(struct coretrace_process_history, panic_count)", PANIC_COUNT_OFFSET as u64),
    ("offsetof(struct coretrace_process_history, fork)", FORK_OFFSET as u64),
    ("offsetof(struct coretrace_process_history, allocation_samples)", ALLOCATION_SAMPLES_OFFSET as u64),
    ("CORETRACE_STACK_COPY_BITS", STACK_COPY_BITS as u64),
];
