//! `struct coretrace_process`.

use super::{BlockError, PROCESS_MAGIC, read_block};
use crate::base::bytes::{Fields, word_pairs};
use crate::base::diagnostic::{
    Diagnostic, FUNCTIONS_SKIPPED, RECORDER_SETTING, SKIP_FAILED, THREADS_FORGOTTEN, THREADS_OUTSIDE_FILE,
    THREADS_UNRECORDED,
};
use crate::model::capture::Clock;
use crate::model::facts::Signal;
use crate::read::image::Identity;
use crate::read::ring::{Crash, Snapshot, plausible_rate};
use crate::read::target::{Memory, Moment};

const HEADER_SIZE: usize = 512;
const MAX_MODULES: u32 = 1024;
const MODULE_SIZE: usize = 512;

/// In the order of their bits in `problems`.
const SETTINGS: [&str; 7] = [
    "CORETRACE_RING_SIZE",
    "CORETRACE_EXITED_THREADS",
    "CORETRACE_DIR",
    "CORETRACE_CLOCK",
    "CORETRACE_SLOW_US",
    "CORETRACE_SKIP",
    "CORETRACE_PERF",
];

const SKIP_TRIED: u32 = 1 << 16;
const SKIP_FAILURES: [(u32, &str); 2] = [(1 << 17, "has no symbol table"), (1 << 18, "may not be patched")];

pub struct Registry {
    pub snapshot: Option<Snapshot>,
    functions_skipped: u32,
    pub pid: u32,
    pub command: Option<String>,
    pub first_thread: u64,
    pub clock: Option<Clock>,
    pub crash: Option<Crash>,
    pub modules: Vec<LoadedModule>,
    wall_less_monotonic_ns: u64,
    perf_errors: [u16; 2],
    problems: u32,
    threads_without_ring: u32,
    threads_forgotten: u32,
    threads_outside_file: u32,
}

pub struct LoadedModule {
    pub identity: Identity,
    pub loaded_ticks: u64,
    pub unloaded_ticks: Option<u64>,
}

impl Registry {
    pub fn read(memory: &dyn Memory, address: u64) -> Result<Self, BlockError> {
        let header = read_block(memory, address, PROCESS_MAGIC, HEADER_SIZE)?;
        Self::parse(&header, memory, address).ok_or(BlockError::Damaged)
    }

    fn parse(header: &[u8], memory: &dyn Memory, address: u64) -> Option<Self> {
        let (table, stride) = (address.wrapping_add(header.u32_at(48)?.into()), u64::from(header.u32_at(52)?));
        let slots = (0..header.u32_at(56)?.min(MAX_MODULES)).map(|index| table.wrapping_add(u64::from(index) * stride));
        let clock = &header[64 + 24 * (header.u32_at(60)? as usize & 1)..];
        Some(Self {
            functions_skipped: header.u32_at(156)?,
            snapshot: header.u64_at(160).filter(|&ticks| ticks != 0).map(|ticks| Snapshot {
                ticks,
                window_ns: header.u32_at(168).filter(|&ms| ms > 0).map(|ms| u64::from(ms) * 1_000_000),
            }),
            perf_errors: [header.u16_at(172)?, header.u16_at(174)?],
            wall_less_monotonic_ns: header.u64_at(176)?,
            pid: header.u32_at(32)?,
            command: Some(header[256..].c_text()).filter(|command| !command.is_empty()),
            first_thread: header.u64_at(24)?,
            threads_outside_file: header.u32_at(152)?,
            problems: header.u32_at(36)?,
            threads_without_ring: header.u32_at(40)?,
            threads_forgotten: header.u32_at(44)?,
            clock: plausible_rate(clock.u64_at(16)?).map(|rate| Clock {
                ticks_per_second: Some(rate),
                wall: clock.u64_at(0).zip(clock.u64_at(8)),
                ..Clock::default()
            }),
            crash: parse_crash(&header[112..]),
            modules: slots.filter_map(|slot| parse_module(&memory.read(slot, MODULE_SIZE).ok()?)).collect(),
        })
    }

    /// The recorder reads the other clocks at a crash and at a snapshot.
    pub fn end(&self) -> Option<Moment> {
        let ticks = self.crash.map(|crash| crash.ticks).or(self.snapshot.map(|snapshot| snapshot.ticks))?;
        let realtime_ns = self.clock.and_then(|clock| {
            let (read_ticks, wall_ns) = clock.wall?;
            let since =
                i128::from(ticks.wrapping_sub(read_ticks) as i64) * 1_000_000_000 / i128::from(clock.ticks_per_second?);
            wall_ns.checked_add_signed(since.try_into().ok()?)
        });
        let monotonic_ns = realtime_ns.and_then(|ns| ns.checked_sub(self.wall_less_monotonic_ns));
        Some(Moment { cpu_ticks: Some(ticks), monotonic_ns, realtime_ns })
    }

    pub fn has_threads_elsewhere(&self) -> bool {
        self.threads_outside_file > 0
    }

    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let rejected = SETTINGS.iter().enumerate().filter(|(bit, _)| self.problems >> bit & 1 == 1);
        let mut diagnostics: Vec<_> = rejected
            .map(|(_, name)| RECORDER_SETTING.because(format!("The recorder could not use {name}, and ignored it.")))
            .collect();
        let failures = SKIP_FAILURES.iter().filter(|(bit, _)| self.problems & bit != 0);
        diagnostics.extend(failures.map(|(_, why)| {
            SKIP_FAILED
                .because(format!("CORETRACE_SKIP was not applied to a module that {why}, so it is fully traced."))
        }));
        if self.problems & SKIP_TRIED != 0 && diagnostics.is_empty() || self.functions_skipped > 0 {
            diagnostics.push(
                FUNCTIONS_SKIPPED
                    .because(format!("CORETRACE_SKIP left {} functions untraced.", self.functions_skipped)),
            );
        }
        diagnostics.extend(super::perf::refusal(self.perf_errors));
        if let count @ 1.. = self.threads_without_ring {
            diagnostics
                .push(THREADS_UNRECORDED.because(format!("There was no memory for the rings of {count} threads.")));
        }
        if let count @ 1.. = self.threads_outside_file {
            diagnostics.push(
                THREADS_OUTSIDE_FILE
                    .because(format!("The rings of {count} threads could not be put in the ring file.")),
            );
        }
        if let count @ 1.. = self.threads_forgotten {
            let message = format!("The history of {count} threads that exited earlier was not kept.");
            diagnostics.push(THREADS_FORGOTTEN.because(message));
        }
        diagnostics
    }
}

fn parse_crash(crash: &[u8]) -> Option<Crash> {
    let number = crash.i32_at(20).filter(|number| (1..=64).contains(number))?;
    Some(Crash {
        ticks: crash.u64_at(0).filter(|&ticks| ticks != 0)?,
        tid: crash.u32_at(16)?,
        context: crash.u64_at(32).filter(|&address| address != 0),
        signal: Signal::with_details(number, crash.i32_at(24)?, crash.u64_at(8)?, crash.u32_at(28)?),
    })
}

fn parse_module(slot: &[u8]) -> Option<LoadedModule> {
    let build_id = slot.get(41..79)?.get(..usize::from(*slot.get(40)?))?;
    Some(LoadedModule {
        loaded_ticks: slot.u64_at(0).filter(|&ticks| ticks != 0)?,
        unloaded_ticks: slot.u64_at(8).filter(|&ticks| ticks != 0),
        identity: Identity {
            bias: slot.u64_at(16)?,
            range: slot.u64_at(24)?..slot.u64_at(32)?,
            build_id: (!build_id.is_empty()).then(|| build_id.to_vec()),
            path: slot.get(80..)?.c_path(),
            is_program: *slot.get(79)? == 1,
        },
    })
}

/// The table of recorder/intercept/counts.c: a module, and the calls at each of its file addresses.
pub fn read_counts(table: &[u8]) -> Option<(Identity, impl Iterator<Item = (u64, u64)>)> {
    let (module, counters) = table.split_at_checked(MODULE_SIZE)?;
    Some((parse_module(module)?.identity, word_pairs(counters).filter(|&(_, calls)| calls > 0)))
}
