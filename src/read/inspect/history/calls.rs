//! Which functions the code calls. That tells where a function can have run without leaving a trace in the record.

use std::collections::BTreeSet;

use super::code::{function_called_before, is_tail_call, is_watcher};
use crate::model::inspection::Inspection;
use crate::model::inspection::history::Callees;
use crate::read::image::Module;
use crate::read::inspect::Scene;
use crate::read::inspect::machine::{Code, Instruction, follows_values};

/// How many tail calls in a row are followed.
const MAX_TAIL_CALLS: usize = 4;
/// The patch at a function's entry begins within this many bytes.
const PATCH_REACH: u64 = 32;
const MAX_UNPATCHED: usize = 256;

/// Who made a watched call, as far as the instruction before its return address tells.
#[derive(Default)]
pub struct Maker {
    /// The entry of the function that made the call by a jump, and so left no return address.
    pub tail_caller: Option<u64>,
    pub may_hide_tail_call: bool,
}

/// The calls of a function, and its jumps to other functions.
fn exits(code: &Code) -> impl Iterator<Item = &Instruction> {
    let instructions = code.instructions.iter().enumerate();
    instructions.filter(|(index, each)| each.is_call() || code.may_jump_out(*index)).map(|(_, each)| each)
}

/// The function to whose entry the instruction jumps, unless it jumps through the PLT or to a watcher.
fn function_jumped_to(scene: &Scene, jump: &Instruction) -> Option<u64> {
    let target = jump.jump_target()?;
    let is_entry = scene.image.function_around(target)?.start == target && scene.fixed_target(jump) == Some(target);
    let symbols = scene.image.symbols_at(target);
    (is_entry && !symbols.is_empty() && !symbols.into_iter().any(is_watcher)).then_some(target)
}

pub fn maker(scene: &Scene, return_address: u64) -> Maker {
    let site = return_address.wrapping_sub(1);
    let called = if is_tail_call(scene, return_address) {
        scene.instructions_from(site).next().and_then(|jump| function_jumped_to(scene, &jump))
    } else {
        function_called_before(scene, return_address)
    };
    let Some(mut function) = called else {
        return Maker { tail_caller: None, may_hide_tail_call: is_call_through_pointer(scene, return_address) };
    };
    for _ in 0..MAX_TAIL_CALLS {
        let Some(code) = scene.code_around(function) else { break };
        let targets: BTreeSet<Option<u64>> =
            exits(&code).filter(|exit| !exit.is_call()).map(|jump| function_jumped_to(scene, jump)).collect();
        match Vec::from_iter(targets)[..] {
            [] | [None] => break,
            [Some(next)] => function = next,
            _ => return Maker { tail_caller: Some(function), may_hide_tail_call: true },
        }
    }
    Maker { tail_caller: Some(function), may_hide_tail_call: false }
}

fn is_call_through_pointer(scene: &Scene, return_address: u64) -> bool {
    let direct = scene.instructions_from(return_address.wrapping_sub(scene.convention().call_size)).next();
    if direct.is_some_and(|call| call.is_call() && call.next == return_address && call.indirect_target().is_none()) {
        return false;
    }
    let Some(code) = scene.code_around(return_address.wrapping_sub(1)) else { return false };
    let Some(call) = code.call_before(return_address).map(|index| &code.instructions[index]) else { return false };
    call.indirect_target().is_some() && !scene.symbols_of_target(call).into_iter().any(is_watcher)
}

impl Scene<'_> {
    /// The functions that `record` has left alone, and that those which `inspection` speaks of can reach through none but
    /// such or through those that are switched off. `switched` has an address in each of the last.
    pub fn unpatched_callees(&self, inspection: &Inspection, switched: &[u64]) -> Vec<u64> {
        let entry_of = |&address: &u64| Some(self.image.function_around(address)?.start);
        let mentioned: BTreeSet<u64> = inspection.code_addresses().iter().filter_map(entry_of).collect();
        let switched: BTreeSet<u64> = switched.iter().filter_map(entry_of).collect();
        let is_patched = |entry: u64| switched.contains(&entry) || self.differs_from_file(entry);
        // A module with a recorder of its own has calls of hooks, and no patches.
        let has_patches = |module: &&Module| {
            let is_in_it = |entry: &&u64| module.identity.range.contains(entry);
            mentioned.union(&switched).filter(is_in_it).any(|&entry| is_patched(entry))
                && module.variables("coretrace_registry").is_empty()
        };
        let modules = self.image.modules().iter().filter(|module| !module.is_language_runtime());
        let patched: Vec<&Module> = modules.filter(has_patches).collect();
        let is_in_patched = |entry: &u64| patched.iter().any(|module| module.identity.range.contains(entry));
        let mut pending: Vec<u64> = mentioned.iter().copied().filter(is_in_patched).collect();
        let (mut seen, mut unpatched) = (BTreeSet::new(), Vec::new());
        while unpatched.len() < MAX_UNPATCHED
            && let Some(caller) = pending.pop()
        {
            let Some(code) = self.code_around(caller) else { continue };
            for callee in exits(&code).filter_map(|exit| self.fixed_target(exit)).filter(is_in_patched) {
                if entry_of(&callee) != Some(callee) || self.image.symbols_at(callee).is_empty() || !seen.insert(callee)
                {
                    continue;
                }
                unpatched.extend((!is_patched(callee)).then_some(callee));
                pending.extend((!self.differs_from_file(callee)).then_some(callee));
            }
        }
        unpatched
    }

    fn differs_from_file(&self, entry: u64) -> bool {
        let size = self.image.function_around(entry).map_or(0, |range| range.end.wrapping_sub(entry)).min(PATCH_REACH)
            as usize;
        let in_file = self.image.code_at(entry).and_then(|bytes| bytes.get(..size));
        in_file.zip(self.memory.read(entry, size).ok()).is_some_and(|(in_file, in_memory)| *in_file != *in_memory)
    }

    /// The callees of the functions that the budget has switched off, and of those that `inspection` speaks of.
    /// `switched` has an address in each of the former.
    pub fn call_graph(&self, inspection: &Inspection, switched: &[u64]) -> Vec<Callees> {
        if switched.is_empty() && inspection.history.unpatched.is_empty() || !follows_values(self.process.arch) {
            return Vec::new();
        }
        let mentioned = inspection.code_addresses();
        if mentioned.is_empty() {
            return Vec::new();
        }
        let entry_of = |&address: &u64| Some(self.image.function_around(address)?.start);
        let functions: BTreeSet<u64> = switched.iter().chain(&mentioned).filter_map(entry_of).collect();
        let callees_of = |&function: &u64| {
            let (code, mut callees) = (self.code_around(function)?, Callees { function, ..Callees::default() });
            for exit in exits(&code) {
                match self.fixed_target(exit) {
                    Some(target) if functions.contains(&target) => _ = callees.targets.insert(target),
                    Some(_) => callees.has_other_targets = true,
                    None => callees.has_unknown_targets = true,
                }
                // A global pointer to a function may have led elsewhere earlier.
                callees.has_unknown_targets |= exit.indirect_target().is_some() && self.is_through_global(exit);
                callees.has_tail_calls |= !exit.is_call();
            }
            Some(callees)
        };
        functions.iter().filter_map(callees_of).collect()
    }

    /// Whether a call takes its target from a variable of the program, and not from the GOT.
    fn is_through_global(&self, call: &Instruction) -> bool {
        call.memory_operand.and_then(|slot| self.image.global_at(slot.fixed()?)).is_some()
    }
}
