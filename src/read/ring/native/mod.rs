//! coretrace's own recorder, whose blocks `format::ring` declares.

mod marks;
mod perf;
mod registry;
mod thread;
mod unloaded;

use rayon::prelude::*;
use rustc_hash::FxHashSet;
use zerocopy::FromBytes;

use super::{Findings, Source};
use crate::base::diagnostic::{RING_DAMAGED, RING_NOT_SAVED, RING_TOO_NEW};
use crate::base::limits::MAX_THREADS;
use crate::format::ring::{BlockHeader, PROCESS_MAGIC, THREAD_MAGIC, VERSION};
use crate::model::capture::{Clock, Recording};
use crate::read::target::{Fault, Memory};
use registry::Registry;
pub use registry::read_counts;
use thread::ThreadBlock;

const REGISTRY_SYMBOL: &str = "coretrace_registry";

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
    let oldest = written.checked_rem(capacity.into()).filter(|_| capacity <= 1 << 16)?;
    let bytes = memory.read(address, written.min(capacity.into()) as usize * size_of::<T>()).ok()?;
    let mut entries: Vec<T> = bytes.chunks_exact(size_of::<T>()).flat_map(T::read_from_bytes).collect();
    entries.rotate_left(oldest as usize);
    Some(entries)
}

/// Each block starts a mapping of its own.
fn scan(source: &Source, magic: u64) -> Vec<u64> {
    let starts = source.process.regions.iter().filter(|region| region.writable).map(|region| region.range.start);
    let is_block = |&start: &u64| {
        matches!(read_block::<BlockHeader>(source.memory, start, magic), Ok(_) | Err(BlockError::TooNew(_)))
    };
    starts.filter(is_block).collect()
}

fn report(what: &str, address: u64, error: BlockError, findings: &mut Findings) {
    findings.diagnostics.push(match error {
        BlockError::Unreadable(fault) => RING_NOT_SAVED.because(format!("{what} cannot be read: {fault}.")),
        BlockError::Damaged => RING_DAMAGED.because(format!("{what} at {address:#x} is damaged.")),
        BlockError::TooNew(version) => {
            RING_TOO_NEW.because(format!("{what} has format version {version}; this coretrace reads up to {VERSION}."))
        }
    });
}

/// By symbol, or by magic number where the symbol is absent or leads nowhere.
fn find_registry(source: &Source, findings: &mut Findings) -> Option<Registry> {
    let by_symbol = source.image.variables(REGISTRY_SYMBOL).map(|(_, address)| source.memory.read_u64(address));
    let by_magic = std::iter::once_with(|| scan(source, PROCESS_MAGIC)).flatten().map(Ok);
    let mut failure = None;
    for pointer in by_symbol.filter(|pointer| *pointer != Ok(0)).chain(by_magic) {
        match pointer.map_err(BlockError::Unreadable).and_then(|address| Registry::read(source.memory, address)) {
            Ok(registry) => {
                if failure.is_some() {
                    let message =
                        format!("`{REGISTRY_SYMBOL}` leads nowhere; the rings were found by their magic number.");
                    findings.diagnostics.push(RING_DAMAGED.because(message));
                }
                return Some(registry);
            }
            Err(error) => failure = failure.or(Some((pointer.unwrap_or_default(), error))),
        }
    }
    let (address, error) = failure?;
    report("The recorder's registry", address, error, findings);
    None
}

/// Follows the list, and adds the blocks that a damaged list no longer leads to.
fn find_threads(source: &Source, registry: Option<&Registry>, findings: &mut Findings) -> Vec<ThreadBlock> {
    let mut blocks = Vec::new();
    let mut seen = FxHashSet::default();
    let mut next = registry.map_or(0, Registry::first_thread);
    while next != 0 && blocks.len() < MAX_THREADS {
        if !seen.insert(next) {
            findings.diagnostics.push(RING_DAMAGED.because("The recorder's list of threads runs in a circle."));
            break;
        }
        match ThreadBlock::read(source.memory, next) {
            Ok(block) => {
                next = block.header.next;
                blocks.push(block);
            }
            Err(error) => {
                if !registry.is_some_and(Registry::has_threads_elsewhere) {
                    report("A thread's ring", next, error, findings);
                }
                break;
            }
        }
    }
    let unlisted = scan(source, THREAD_MAGIC).into_iter().filter(|address| !seen.contains(address));
    blocks.extend(unlisted.filter_map(|address| ThreadBlock::read(source.memory, address).ok()));
    blocks.sort_by_key(|block| block.header.started_ticks);
    super::slots::keep_within_limits(
        &mut blocks,
        |block| block.ring().map(|ring| (ring.address, ring.used())),
        findings,
    );
    blocks
}

pub fn read(source: &Source, findings: &mut Findings) {
    let registry = find_registry(source, findings);
    let blocks = find_threads(source, registry.as_ref(), findings);
    if registry.is_none() && blocks.is_empty() {
        return;
    }
    let read: Vec<_> =
        blocks.par_iter().filter(|block| !block.is_ignored()).map(|block| block.history(source.memory)).collect();
    let (histories, diagnostics): (Vec<_>, Vec<_>) = read.into_iter().unzip();
    findings.diagnostics.extend(diagnostics.into_iter().flatten());
    let spare_clock =
        Clock { ticks_per_second: blocks.iter().find_map(|block| block.ticks_per_second()), ..Clock::default() };
    let mut recording = Recording {
        recorder: "coretrace".into(),
        clock: spare_clock,
        ended_ticks: findings.end.cpu_ticks,
        histories,
        ..Recording::default()
    };
    if let Some(registry) = registry {
        recording.clock = registry.clock().unwrap_or(spare_clock);
        findings.end = registry.end().unwrap_or(findings.end);
        recording.ended_ticks = findings.end.cpu_ticks;
        findings.snapshot = registry.snapshot();
        (findings.crash, findings.pid, findings.command) = (registry.crash(), Some(registry.pid()), registry.command());
        let loaded = registry.modules.iter().filter(|module| module.unloaded_ticks.is_none());
        findings.loaded = loaded.map(|module| module.identity.clone()).collect();
        findings.diagnostics.extend(registry.diagnostics());
        findings.unloaded.extend(unloaded::separate(&registry.modules, &mut recording.histories));
    } else if findings.diagnostics.is_empty() {
        findings
            .diagnostics
            .push(RING_DAMAGED.because("The recorder's registry is lost; the rings were found by their magic number."));
    }
    findings.recordings.push(recording);
}
