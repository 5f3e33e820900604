//! Bounds on what an input may ask for, well above real use. docs/limits.md lists them.
#![allow(unexpected_cfgs, reason = "fuzz/run passes `--cfg fuzzing`")]

/// The build of fuzz/run has lower limits, so that small inputs reach them, and reach them quickly.
pub const IS_FUZZED: bool = cfg!(fuzzing);

pub const MAX_THREADS: usize = 100_000;
pub const MAX_RING_SIZE: u64 = 1 << 30;
/// The bytes of events that are read from all of a recorder's rings together.
pub const MAX_EVENT_BYTES: u64 = 8 << 30;
/// The most frames that are unwound in the crashed thread: a 64 MiB stack of the smallest frames.
pub const MAX_FRAMES: usize = if IS_FUZZED { 1 << 10 } else { 1 << 22 };
/// The most frames that are unwound in all other threads together. Each thread gets an equal share.
pub const MAX_FRAMES_OF_OTHERS: usize = 1 << 24;
/// The most interpreted frames that are read in one thread, and in all together.
pub const MAX_INTERPRETED_FRAMES_OF_THREAD: usize = 1 << 18;
pub const MAX_INTERPRETED_FRAMES: usize = 1 << 20;
pub const DEFAULT_MAX_UNPACKED_SIZE: u64 = 256 << 30;
pub const DEFAULT_WINDOW: std::time::Duration = std::time::Duration::from_millis(100);
/// The most calls that a timeline keeps by default, which makes about 200 MB of Chrome JSON.
pub const DEFAULT_MAX_CALLS: usize = 2_000_000;
/// The bytes that are read of a mark's name or text.
pub const MAX_TEXT: usize = 1024;
/// The entries that are read from all the rings of one layout together.
pub const MAX_LAYOUT_ENTRIES: u64 = 1 << 24;
/// The most threads, the most trace buffers and the most context switches kept of a perf.data. The newest stay.
pub const MAX_PERF_RECORDS: usize = 1 << 20;
/// The most mappings that are kept for one process of a perf.data.
pub const MAX_PERF_MAPPINGS: usize = 1 << 14;
pub const MAX_SAMPLES: usize = 1 << 18;
/// The calls, returns and jumps between functions that are decoded from an Intel PT trace, counted from its end.
pub const MAX_TRACE_STEPS: usize = 1 << 23;
