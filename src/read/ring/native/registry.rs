//! Reads the recorder's registry, `struct coretrace_process`: its modules, clocks, crash and problems.

use zerocopy::FromBytes;

use super::{BlockError, read_block};
use crate::base::bytes::Fields;
use crate::base::count::count_of;
use crate::base::diagnostic::{Diagnostic, FUNCTIONS_SKIPPED, RECORDER_SETTING, SKIP_FAILED};
use crate::format::patching::{self, Patching};
use crate::format::ring::{self, MAX_MODULES, MAX_SWITCHED, PROCESS_MAGIC};
use crate::model::capture::{Clock, Switch};
use crate::model::facts::Signal;
use crate::model::ids::{InnerTid, Pid};
use crate::read::image::Identity;
use crate::read::ring::{Crash, Snapshot, plausible_rate};
use crate::read::target::{Memory, Moment};

/// The settings that the recorder may reject, in the order of their bits in `problems`.
const SETTINGS: [&str; 9] = [
    "CORETRACE_RING_SIZE",
    "CORETRACE_EXITED_THREADS",
    "CORETRACE_DIR",
    "CORETRACE_CLOCK",
    "CORETRACE_SLOW_US",
    "CORETRACE_SKIP",
    "CORETRACE_PERF",
    "CORETRACE_HISTORY",
    "CORETRACE_BUDGET",
];

const SKIP_TRIED: u32 = 1 << 16;
/// The ways in which CORETRACE_SKIP can fail, each with its bit in `problems`, its reason and its remedy.
const SKIP_FAILURES: [(u32, &str, &str); 2] = [
    (1 << 17, "has no symbol table", "Keep the symbol table, as `strip -g` does"),
    (1 << 18, "may not be patched", "Allow writable code at start-up"),
];

pub struct Registry {
    block: ring::Process,
    patching: Option<Patching>,
    pub death: Option<ring::Death>,
    pub guard: Option<Box<ring::guard::Notes>>,
    pub modules: Vec<LoadedModule>,
}

pub struct LoadedModule {
    pub identity: Identity,
    pub loaded_ticks: u64,
    pub unloaded_ticks: Option<u64>,
}

impl Registry {
    pub fn read(memory: &dyn Memory, address: u64) -> Result<Self, BlockError> {
        let block: ring::Process = read_block(memory, address, PROCESS_MAGIC)?;
        let (table, stride) = (address.wrapping_add(block.modules_offset.into()), u64::from(block.module_size));
        let slots = (0..block.module_count.min(MAX_MODULES)).map(|index| table.wrapping_add(u64::from(index) * stride));
        Ok(Self {
            block,
            patching: memory.read_as(address.wrapping_add(patching::OFFSET)).ok(),
            death: part_at(memory, address, block.death_offset),
            guard: part_at(memory, address, block.guard_offset).map(Box::new),
            modules: slots.filter_map(|slot| loaded_module(&memory.read_as(slot).ok()?)).collect(),
        })
    }

    pub fn pid(&self) -> Pid {
        Pid(self.block.pid)
    }

    pub fn first_thread(&self) -> u64 {
        self.block.threads
    }

    pub fn history(&self, threads: &[super::ThreadBlock]) -> Option<ring::history::Roots> {
        (self.block.history != 0).then(|| ring::history::Roots {
            address: self.block.history,
            threads: threads.iter().map(|thread| thread.header).collect(),
            has_forgotten_threads: self.block.threads_forgotten != 0,
        })
    }

    /// The functions that the budget has switched off.
    pub fn switches(&self, memory: &dyn Memory) -> Vec<Switch> {
        let ring::Process { header, switched_offset, switched_size, switched_count, .. } = self.block;
        let table = header.address.wrapping_add(switched_offset.into());
        let switch_at = |index: u32| {
            let slot: ring::Switched =
                memory.read_as(table.wrapping_add(u64::from(index) * u64::from(switched_size))).ok()?;
            (slot.address != 0).then_some(Switch {
                address: slot.address,
                first_off_ticks: slot.first_off_ticks,
                last_off_ticks: slot.off_ticks,
                last_on_ticks: (slot.on_ticks != 0).then_some(slot.on_ticks),
            })
        };
        (0..switched_count.min(MAX_SWITCHED)).filter_map(switch_at).collect()
    }

    pub fn sources_hash(&self) -> u32 {
        self.block.sources_hash
    }

    pub fn command(&self) -> Option<String> {
        Some(self.block.command.c_text()).filter(|command| !command.is_empty())
    }

    pub fn clock(&self) -> Option<Clock> {
        let clock = self.block.clocks[self.block.current_clock as usize & 1];
        Some(Clock {
            ticks_per_second: Some(plausible_rate(clock.ticks_per_second)?),
            wall: Some((clock.ticks, clock.wall_ns)),
            ..Clock::default()
        })
    }

    pub fn snapshot(&self) -> Option<Snapshot> {
        let ring::Process { snapshot_ticks: ticks, snapshot_ms: ms, .. } = self.block;
        (ticks != 0).then(|| Snapshot { ticks, window_ns: (ms > 0).then(|| u64::from(ms) * 1_000_000) })
    }

    pub fn crash(&self) -> Option<Crash> {
        stamped(&self.block.crash)
    }

    /// The fatal signals that other threads took after the first. An entry that is older than the first crash is left
    /// from a signal that a debugger discarded, and is dropped.
    pub fn later_crashes(&self) -> Vec<Crash> {
        let all = self.death.iter().flat_map(|death| &death.later_crashes).filter_map(stamped);
        all.filter(|later| self.crash().is_some_and(|first| later.ticks >= first.ticks)).collect()
    }

    pub fn was_terminated(&self) -> bool {
        self.block.stop == ring::STOPPED_BY_SIGTERM
    }

    /// The moment of the crash or the snapshot on each clock. The recorder reads the system's clocks at both.
    pub fn end(&self) -> Option<Moment> {
        let ticks = self.crash().map(|crash| crash.ticks).or(self.snapshot().map(|snapshot| snapshot.ticks))?;
        let realtime_ns = self.clock().and_then(|clock| {
            let (read_ticks, wall_ns) = clock.wall?;
            let since =
                i128::from(ticks.wrapping_sub(read_ticks) as i64) * 1_000_000_000 / i128::from(clock.ticks_per_second?);
            wall_ns.checked_add_signed(since.try_into().ok()?)
        });
        let monotonic_ns = realtime_ns.and_then(|ns| ns.checked_sub(self.block.wall_less_monotonic_ns));
        Some(Moment { cpu_ticks: Some(ticks), monotonic_ns, realtime_ns })
    }

    pub fn has_threads_elsewhere(&self) -> bool {
        self.block.threads_outside_file > 0 || self.block.idle_threads_outside_file > 0
    }

    /// For an input that lacks some thread's ring.
    pub fn note_on_idle_threads(&self) -> Option<Diagnostic> {
        super::omissions::idle_threads(&self.block)
    }

    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let rejected = SETTINGS.iter().enumerate().filter(|(bit, _)| self.block.problems >> bit & 1 == 1);
        let mut diagnostics: Vec<_> = rejected
            .map(|(_, name)| RECORDER_SETTING.because(format!("The recorder could not use {name}, and ignored it.")))
            .collect();
        let failures = SKIP_FAILURES.iter().filter(|(bit, ..)| self.block.problems & bit != 0);
        diagnostics.extend(failures.map(|(_, why, remedy)| {
            SKIP_FAILED
                .because(format!("CORETRACE_SKIP was not applied to a module that {why}, so it is fully traced."))
                .with_remedy(format!("{remedy}, or mark the functions CORETRACE_UNTRACED."))
        }));
        if self.block.problems & SKIP_TRIED != 0 && diagnostics.is_empty() || self.block.functions_skipped > 0 {
            diagnostics.push(FUNCTIONS_SKIPPED.because(format!(
                "CORETRACE_SKIP left {} untraced.",
                count_of(self.block.functions_skipped, "function")
            )));
        }
        diagnostics.extend(super::perf::refusal(self.block.perf_errors));
        diagnostics.extend(self.patching.iter().flat_map(super::patching::diagnostics));
        diagnostics.extend(super::omissions::diagnostics(&self.block));
        diagnostics
    }
}

/// A part of a block that not every recorder has. Its offset is then 0.
fn part_at<T: FromBytes>(memory: &dyn Memory, block: u64, offset: u32) -> Option<T> {
    if offset == 0 {
        return None;
    }
    memory.read_as(block.wrapping_add(offset.into())).ok()
}

fn stamped(crash: &ring::Crash) -> Option<Crash> {
    let (has_signal, is_panic) = ((1..=64).contains(&crash.signal), crash.signal == 0 && crash.context != 0);
    (crash.ticks != 0 && (has_signal || is_panic)).then(|| Crash {
        ticks: crash.ticks,
        tid: InnerTid(crash.tid),
        context: (crash.context != 0).then_some(crash.context),
        signal: has_signal.then(|| Signal::with_details(crash.signal, crash.code, crash.address, crash.sender)),
    })
}

fn loaded_module(slot: &ring::Module) -> Option<LoadedModule> {
    let build_id = slot.build_id.get(..usize::from(slot.build_id_size))?;
    (slot.loaded_ticks != 0).then(|| LoadedModule {
        loaded_ticks: slot.loaded_ticks,
        unloaded_ticks: (slot.unloaded_ticks != 0).then_some(slot.unloaded_ticks),
        identity: Identity {
            bias: slot.bias,
            range: slot.start..slot.end,
            build_id: (!build_id.is_empty()).then(|| build_id.to_vec()),
            path: slot.path.c_path(),
            is_program: slot.is_program == 1,
        },
    })
}
