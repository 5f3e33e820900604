//! coretrace's own recorder, whose blocks `format::ring` declares.

mod guard;
mod marks;
mod omissions;
mod patching;
mod perf;
mod registry;
mod thread;
mod unloaded;

use rayon::prelude::*;
use rustc_hash::FxHashSet;
use zerocopy::FromBytes;

use super::{HandledFault, ProcessNotes, Rings, Source, not_saved};
use crate::base::diagnostic::{Diagnostic, RECORDERS_DIFFER, RING_DAMAGED, RING_TOO_NEW};
use crate::base::limits::MAX_THREADS;
use crate::format::ring::{BlockHeader, PROCESS_MAGIC, THREAD_MAGIC, VERSION};
use crate::model::capture::{Clock, Recording};
use crate::model::facts::Signal;
use crate::model::ids::InnerTid;
use crate::read::target::{Fault, Memory};
use registry::Registry;
use thread::ThreadBlock;

pub const REGISTRY_SYMBOL: &str = "coretrace_registry";

enum BlockError {
    Unreadable(Fault),
    Damaged,
    TooNew(u32),
}

/// The start of a block, if it is a block and not a copy of one.
fn read_block<T: FromBytes>(memory: &dyn Memory, address: u64, magic: u64) -> Result<T, BlockError> {
    let header: BlockHeader = memory.read_as(address).map_err(BlockError::Unreadable)?;
    match header.version {
        _ if header.magic != magic || header.address != address => Err(BlockError::Damaged),
        VERSION => memory.read_as(address).map_err(BlockError::Unreadable),
        version @ 2..1000 => Err(BlockError::TooNew(version)),
        _ => Err(BlockError::Damaged),
    }
}

/// The entries of one of the small rings beside a thread's events, oldest first.
fn read_side_ring<T: FromBytes>(memory: &dyn Memory, address: u64, capacity: u32, written: u64) -> Option<Vec<T>> {
    const MAX_CAPACITY: u32 = 1 << 16;
    if !(1..=MAX_CAPACITY).contains(&capacity) {
        return None;
    }
    let oldest = written % u64::from(capacity);
    let bytes = memory.read(address, written.min(capacity.into()) as usize * size_of::<T>()).ok()?;
    let mut entries: Vec<T> = bytes.chunks_exact(size_of::<T>()).flat_map(T::read_from_bytes).collect();
    entries.rotate_left(oldest as usize);
    Some(entries)
}

/// Finds the blocks with a magic number by looking at the start of each writable mapping, since each block starts its
/// own.
fn scan(source: &Source, magic: u64) -> Vec<u64> {
    let starts = source.process.regions.iter().filter(|region| region.writable).map(|region| region.range.start);
    let is_block = |&start: &u64| {
        matches!(read_block::<BlockHeader>(source.memory, start, magic), Ok(_) | Err(BlockError::TooNew(_)))
    };
    starts.filter(is_block).collect()
}

impl BlockError {
    fn diagnostic(self, what: &str, address: u64) -> Diagnostic {
        match self {
            Self::Unreadable(fault) => not_saved(format!("{what} cannot be read"), fault),
            Self::Damaged => RING_DAMAGED.because(format!("{what} at {address:#x} is damaged.")),
            Self::TooNew(version) => RING_TOO_NEW
                .because(format!("{what} has format version {version}; this coretrace reads up to {VERSION}.")),
        }
    }
}

/// The registries that the modules' symbols lead to, and those that only their magic number reveals.
///
/// The copies of the recorder in a process share one registry, unless they cannot see one another.
fn find_registries(source: &Source, diagnostics: &mut Vec<Diagnostic>) -> Vec<Registry> {
    let pointers = source.image.variables(REGISTRY_SYMBOL).map(|(_, address)| source.memory.read_u64(address));
    let (mut registries, mut seen, mut failure) = (Vec::new(), FxHashSet::default(), None);
    for pointer in pointers.chain(scan(source, PROCESS_MAGIC).into_iter().map(Ok)) {
        if pointer.is_ok_and(|address| address == 0 || !seen.insert(address)) {
            continue;
        }
        match pointer.map_err(BlockError::Unreadable).and_then(|address| Registry::read(source.memory, address)) {
            Ok(registry) => registries.push(registry),
            Err(error) if registries.is_empty() => failure = failure.or(Some((pointer.unwrap_or_default(), error))),
            Err(_) => {}
        }
    }
    // A registry with another pid is one that a parent left behind at a fork.
    let pid = registries.first().map(Registry::pid);
    registries.retain(|registry| Some(registry.pid()) == pid);
    diagnostics.extend(failure.map(|(address, error)| {
        match pid {
            Some(_) => RING_DAMAGED
                .because(format!("`{REGISTRY_SYMBOL}` leads nowhere; the rings were found by their magic number.")),
            None => error.diagnostic("The recorder's registry", address),
        }
    }));
    registries
}

/// Follows a registry's list of threads, as far as it is whole. `seen` gathers the addresses on all lists.
fn listed_threads(
    memory: &dyn Memory,
    registry: &Registry,
    seen: &mut FxHashSet<u64>,
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<ThreadBlock> {
    let mut blocks = Vec::new();
    let mut next = registry.first_thread();
    while next != 0 && seen.len() < MAX_THREADS {
        if !seen.insert(next) {
            diagnostics.push(RING_DAMAGED.because("The recorder's list of threads runs in a circle."));
            break;
        }
        match ThreadBlock::read(memory, next) {
            Ok(block) => {
                next = block.header.next;
                blocks.push(block);
            }
            Err(error) => {
                diagnostics
                    .extend((!registry.has_threads_elsewhere()).then(|| error.diagnostic("A thread's ring", next)));
                diagnostics.extend(registry.note_on_idle_threads());
                break;
            }
        }
    }
    blocks
}

fn recording_of(memory: &dyn Memory, mut blocks: Vec<ThreadBlock>, diagnostics: &mut Vec<Diagnostic>) -> Recording {
    blocks.sort_by_key(|block| block.header.started_ticks);
    let ring_of = |block: &ThreadBlock| block.ring().map(|ring| (ring.address, ring.used()));
    super::slots::keep_within_limits(&mut blocks, ring_of, diagnostics);
    let read: Vec<_> =
        blocks.par_iter().filter(|block| !block.is_ignored()).map(|block| block.history(memory)).collect();
    let (histories, troubles): (Vec<_>, Vec<_>) = read.into_iter().unzip();
    diagnostics.extend(troubles.into_iter().flatten());
    // Each block has a copy of the clock's rate, for when the registry is destroyed.
    let clock = Clock { ticks_per_second: blocks.iter().find_map(ThreadBlock::ticks_per_second), ..Clock::default() };
    Recording { recorder: Recording::NATIVE.into(), clock, histories, ..Recording::default() }
}

fn handled_fault_of(block: &ThreadBlock) -> Option<HandledFault> {
    let (thread, fault) = (&block.header, &block.header.handled_fault);
    let has_returned = fault.written_at_end != 0;
    let is_survived = has_returned && fault.written_at_end != thread.written.wrapping_add(1);
    if fault.ticks <= thread.started_ticks || thread.exited_ticks != 0 || is_survived {
        return None;
    }
    let signal = Signal { address: (fault.has_address != 0).then_some(fault.address), ..Signal::plain(fault.signal) };
    Some(HandledFault { ticks: fault.ticks, tid: InnerTid(thread.tid), pc: fault.pc, signal, has_returned })
}

fn notes_of(registries: &[Registry], handled_faults: Vec<HandledFault>) -> Option<ProcessNotes> {
    let modules = registries.iter().flat_map(|registry| &registry.modules);
    let deaths = || registries.iter().filter_map(|registry| registry.death);
    Some(ProcessNotes {
        handled_faults,
        guard: registries.iter().find_map(|registry| registry.guard.clone()),
        crash_pc: deaths().map(|death| death.crash_pc).find(|&pc| pc != 0),
        later_crashes: registries.iter().flat_map(Registry::later_crashes).collect(),
        sanitizer_error: deaths().map(|death| death.sanitizer_error).find(|error| error.tid != 0),
        was_terminated: registries.iter().any(Registry::was_terminated),
        pid: Some(registries.first()?.pid()),
        command: registries.iter().find_map(Registry::command),
        crash: registries.iter().find_map(Registry::crash),
        snapshot: registries.iter().find_map(Registry::snapshot),
        end: registries.iter().find_map(Registry::end),
        unloaded: modules
            .clone()
            .filter_map(|module| Some((module.unloaded_ticks?, module.identity.clone())))
            .collect(),
        loaded: modules
            .filter(|module| module.unloaded_ticks.is_none())
            .map(|module| module.identity.clone())
            .collect(),
    })
}

/// Gives one recording for each registry.
pub fn read(source: &Source) -> Rings {
    let mut rings = Rings::default();
    let registries = find_registries(source, &mut rings.diagnostics);
    if registries.iter().any(|registry| registry.sources_hash() != registries[0].sources_hash()) {
        let message = "Recorders of different versions kept separate rings, so calls between them are not nested.";
        rings.diagnostics.push(RECORDERS_DIFFER.because(message));
    }
    let mut seen = FxHashSet::default();
    let list_of = |registry| listed_threads(source.memory, registry, &mut seen, &mut rings.diagnostics);
    let mut lists: Vec<Vec<ThreadBlock>> = registries.iter().map(list_of).collect();

    // A damaged list no longer leads to all of its blocks.
    let unlisted = scan(source, THREAD_MAGIC).into_iter().filter(|address| !seen.contains(address));
    let unlisted: Vec<_> = unlisted.filter_map(|address| ThreadBlock::read(source.memory, address).ok()).collect();
    match lists.first_mut() {
        Some(first) => first.extend(unlisted),
        None if unlisted.is_empty() => return rings,
        None => lists.push(unlisted),
    }

    let handled_faults = lists.iter().flatten().filter_map(handled_fault_of).collect();
    rings.notes = notes_of(&registries, handled_faults);
    rings.history = registries.first().and_then(|registry| registry.history(&lists[0]));
    let end = rings.notes.as_ref().and_then(|notes| notes.end).unwrap_or(source.process.stopped);
    for (index, blocks) in lists.into_iter().enumerate() {
        let mut recording = recording_of(source.memory, blocks, &mut rings.diagnostics);
        recording.ended_ticks = end.cpu_ticks;
        if let Some(registry) = registries.get(index) {
            recording.clock = registry.clock().unwrap_or(recording.clock);
            rings.diagnostics.extend(registry.diagnostics());
            rings.diagnostics.extend(registry.guard.as_ref().and_then(|notes| guard::shortfall(source.memory, notes)));
            recording.switches = registry.switches(source.memory);
            unloaded::separate(&registry.modules, &mut recording, &mut rings.unloaded);
        }
        rings.recordings.push(recording);
    }
    if registries.is_empty() && rings.diagnostics.is_empty() {
        let message = "The recorder's registry is lost; the rings were found by their magic number.";
        rings.diagnostics.push(RING_DAMAGED.because(message));
    }
    rings
}
