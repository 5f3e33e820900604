//! Searches the program's code for what writes to the memory that a crash depends on: the field that held the bad value,
//! an array or a block that overflowed, and a container that other threads use.

pub(super) mod arguments;
mod field;
mod homes;
mod library;
mod overrun;
mod program;
mod sharing;
mod target;
mod values;

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::Scene;
use super::history::blocks::BlockHistory;
use super::history::record::Record;
use super::machine::follows_values;
use crate::base::recent::Recent;
use crate::base::runtime_code::is_machinery;
use crate::model::capture::{History, Recording};
use crate::model::inspection::heap_damage::{Bearing, Pointee};
use crate::model::inspection::writers::Writers;
use crate::model::inspection::{AbortMessage, Check, Holder, Inspection, LastWords, Operation};
use field::Wrong;
use program::{Function, Program, Write};

/// How many of each thread's latest events are searched for functions.
const MAX_EVENTS: usize = 1 << 20;
/// How many frames of each thread's stack are.
const MAX_FRAMES: usize = 32;
/// In a module with no more code than this, the functions that are in no record are searched too.
const SMALL_MODULE: u64 = 128 << 10;

struct Search<'a> {
    scene: &'a Scene<'a>,
    program: Program<'a>,
    recordings: &'a [Recording],
    record: Option<&'a Record<'a>>,
    history: Option<BlockHistory<'a>>,
    candidates: OnceCell<Vec<u64>>,
}

impl Scene<'_> {
    /// `recordings` tell which functions have run, and so which are worth searching in a large program.
    pub fn writers(&self, inspection: &Inspection, recordings: &[Recording]) -> Writers {
        let has_failed_check =
            matches!(inspection.last_words, Some(LastWords::Abort(AbortMessage { check: Check::Heap, .. })));
        let instruction = inspection.instruction.as_ref();
        let is_about_memory =
            instruction.is_some_and(|each| each.operand.is_some() && each.operation != Operation::Return);
        if !follows_values(self.process.arch) || self.is_paused || !is_about_memory && !has_failed_check {
            return Writers::default();
        }
        let Some(crash) = self.crash_for_history(instruction) else { return Writers::default() };
        let record = Record::read(self);
        let mut search = Search {
            scene: self,
            program: Program::new(self),
            recordings,
            record: record.as_ref(),
            history: record.as_ref().map(|record| BlockHistory::new(record, &crash)),
            candidates: OnceCell::new(),
        };
        let has_rivals = self.stacks.len() > 1;
        let shared = if has_rivals { search.shared_objects() } else { Vec::new() };
        let damage = inspection.heap_damage.as_ref().filter(|damage| damage.bearing != Bearing::Elsewhere);
        if let Some(damage) = damage {
            return Writers { field: None, overrun: search.overrun_block(damage), shared };
        }
        let Some((holder, wrong)) = bad_value(inspection) else { return Writers { shared, ..Writers::default() } };
        let overrun = if wrong == Wrong::Value(0) { None } else { search.overrun_array(holder) };
        let field = if overrun.is_none() { search.field_writers(holder, wrong) } else { None };
        Writers { field, overrun, shared }
    }
}

/// The memory from which the value at fault was first loaded.
fn bad_value(inspection: &Inspection) -> Option<(&Holder, Wrong)> {
    let (holders, wrong) = match &inspection.bad_release {
        Some(release) if matches!(release.pointee, Pointee::Inside { .. }) => (&release.holders, Wrong::Advanced),
        Some(release) if matches!(release.pointee, Pointee::FreeMemory) => return None,
        Some(release) => (&release.holders, Wrong::Value(release.pointer)),
        None => {
            let operand = inspection.instruction.as_ref()?.operand.as_ref()?;
            (&operand.holders, Wrong::Value(operand.value?))
        }
    };
    Some((holders.iter().find(|holder| holder.address.is_some())?, wrong))
}

/// The distinct addresses in a thread's events, the latest first.
fn latest_addresses(history: &History) -> Vec<u64> {
    let (mut addresses, mut seen, mut recent) = (Vec::new(), FxHashSet::default(), Recent::default());
    for event in history.events.iter().rev().take(MAX_EVENTS) {
        let address = event.address();
        recent.get_or(address, || addresses.extend(seen.insert(address).then_some(address)));
    }
    addresses
}

impl Scene<'_> {
    /// The entries of the functions to search: those on the stacks, those that ran, the latest first, and then the rest
    /// of a small module.
    pub(super) fn functions_to_search(&self, recordings: &[Recording]) -> Vec<u64> {
        let image = self.image;
        let frames = self.stacks.iter().flat_map(|unwound| unwound.stack.frames.iter().take(MAX_FRAMES));
        let mut addresses: Vec<u64> = frames.map(|frame| frame.code_address()).collect();
        let mut seen = FxHashSet::default();
        for recording in recordings {
            let in_events: Vec<Vec<u64>> = recording.histories.par_iter().map(latest_addresses).collect();
            let switched = recording.switches.iter().map(|switch| switch.address);
            addresses.extend(switched.chain(in_events.into_iter().flatten()).filter(|&at| seen.insert(at)));
        }
        addresses.retain(|&at| self.is_in_own_module(at) && !self.is_interpreters(at));
        let modules: BTreeSet<u64> =
            addresses.iter().filter_map(|&at| Some(image.module_at(at)?.identity.range.start)).collect();
        for module in modules.into_iter().filter_map(|start| image.module_at(start)) {
            let Some(text) = module.binary().and_then(|binary| binary.section(".text")) else { continue };
            let (mut next, size) = (text.address.wrapping_add(module.identity.bias), text.bytes.len() as u64);
            let end = if size <= SMALL_MODULE { next.saturating_add(size) } else { next };
            while next < end {
                let function = image.function_around(next).filter(|function| function.contains(&next));
                addresses.extend(function.as_ref().map(|function| function.start));
                next = function.map_or(next + 1, |function| function.end);
            }
        }
        seen.clear();
        let entries = addresses.into_iter().filter_map(|at| Some(image.function_around(at)?.start));
        // Most functions of a small program that has the recorder linked in are the recorder's.
        let is_programs = |&entry: &u64| !image.symbols_at(entry).into_iter().any(is_machinery);
        entries.filter(|&entry| seen.insert(entry)).filter(is_programs).collect()
    }
}

impl Search<'_> {
    /// The wanted writes of each function that has some. A write counts for the innermost function in which it is
    /// wanted, and not again for that function's callers.
    fn writes_where(&mut self, is_wanted: impl Fn(&Function, &Write) -> bool) -> Vec<(Rc<Function>, Vec<Write>)> {
        let candidates = self.candidates.get_or_init(|| self.scene.functions_to_search(self.recordings)).clone();
        let mut found = Vec::new();
        for function in candidates.into_iter().filter_map(|entry| self.program.function(entry)) {
            let writes: Vec<Write> =
                function.writes.iter().filter(|write| is_wanted(&function, write)).cloned().collect();
            found.push((function, writes));
        }
        let known: BTreeSet<Vec<u64>> =
            found.iter().flat_map(|(_, writes)| writes).map(|each| each.site.clone()).collect();
        for (_, writes) in &mut found {
            writes.retain(|write| !(1..write.site.len()).any(|length| known.contains(&write.site[..length])));
        }
        found.retain(|(_, writes)| !writes.is_empty());
        found
    }
}
