//! One function's machine code as a graph, in which a value can be followed back to the instruction that set it.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::instruction::{Address, Effect, Flow, Instruction, Operand, RegisterSet};
use super::{convention, decode};
use crate::read::inspect::Scene;
use crate::read::target::Arch;

/// The largest function that is decoded. Larger ones are generated tables of code, and are not worth the time.
const MAX_FUNCTION_SIZE: u64 = 1 << 20;

pub struct Code {
    arch: Arch,
    /// The function's instructions, including those of its `.cold` part, sorted by address.
    pub instructions: Vec<Instruction>,
    pub entry: u64,
    /// For each instruction, those that can run just before it.
    predecessors: Vec<Vec<usize>>,
    successors: Vec<Vec<usize>>,
    /// False if a jump table may lead to instructions in ways that `predecessors` lacks.
    pub is_exact: bool,
}

/// A place that can hold a value while a function runs.
#[derive(Clone, Copy)]
pub enum Slot {
    /// A whole register, by its DWARF number.
    Register(u16),
    /// The memory at an offset from the stack pointer or the frame pointer.
    Stack(Address),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Setter {
    /// The instruction with this index.
    Instruction(usize),
    /// The value was there when the function was called.
    Caller,
}

pub struct Reach {
    pub setter: Setter,
    /// The registers that the setter or any instruction since may have changed.
    pub changed: RegisterSet,
}

impl Scene<'_> {
    /// The function that holds a runtime address.
    pub(in crate::read::inspect) fn code_around(&self, address: u64) -> Option<Code> {
        let module = self.image.module_at(address)?;
        let bias = module.identity.bias;
        let function = module.function_at(module.file_address(address))?.range;
        let decode_range = |range: &Range<u64>| {
            let (start, size) = (range.start.wrapping_add(bias), range.end.checked_sub(range.start)?);
            if size > MAX_FUNCTION_SIZE {
                return None;
            }
            let bytes = self.image.code_at(start)?.get(..size as usize)?;
            Some(decode(self.process.arch, bytes, start).collect::<Vec<_>>())
        };
        let mut instructions = decode_range(&function)?;
        let is_cold =
            |at: &u64| !function.contains(at) && module.function_at(*at).is_some_and(|other| other.range == function);
        let targets = instructions.iter().filter_map(Instruction::jump_target).chain([address]);
        let cold = targets.map(|target| module.file_address(target)).find(is_cold);
        instructions
            .extend(cold.and_then(|at| decode_range(&module.binary()?.function_range(at)?)).unwrap_or_default());
        instructions.sort_by_key(|instruction| instruction.address);
        // A hook that gives every register back is no part of what the function does.
        for hook_call in instructions.iter_mut().filter(|instruction| self.calls_preserving_hook(instruction)) {
            (hook_call.flow, hook_call.written) = (Flow::Next, RegisterSet::default());
            hook_call.accesses.clear();
        }
        Some(Code::new(self.process.arch, function.start.wrapping_add(bias), instructions))
    }
}

impl Code {
    pub fn new(arch: Arch, entry: u64, instructions: Vec<Instruction>) -> Self {
        let mut code =
            Self { arch, instructions, entry, predecessors: Vec::new(), successors: Vec::new(), is_exact: true };
        code.link();
        code
    }

    /// A graph of one instruction, for code whose function is unknown. Nothing can be followed back through it.
    pub fn of_one(arch: Arch, instruction: Instruction) -> Self {
        let none = vec![Vec::new()];
        Self {
            arch,
            instructions: vec![instruction],
            entry: 0,
            predecessors: none.clone(),
            successors: none,
            is_exact: false,
        }
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, |instruction| instruction.address).ok()
    }

    /// The call that left this return address.
    pub fn call_before(&self, return_address: u64) -> Option<usize> {
        let index = self.instructions.partition_point(|each| each.address < return_address).checked_sub(1)?;
        (self.instructions[index].is_call() && self.instructions[index].next == return_address).then_some(index)
    }

    /// Ends every path at these instructions, which are calls that do not return.
    pub fn end_paths_at(&mut self, calls: &[usize]) {
        for &call in calls {
            for next in std::mem::take(&mut self.successors[call]) {
                self.predecessors[next].retain(|&earlier| earlier != call);
            }
        }
    }

    fn link(&mut self) {
        let mut predecessors = vec![Vec::new(); self.instructions.len()];
        let (mut computed_jumps, mut has_unreached_code) = (Vec::new(), false);
        for (index, each) in self.instructions.iter().enumerate() {
            if let Some(target) = each.jump_target().and_then(|target| self.index_of(target)) {
                predecessors[target].push(index);
            }
            let is_through_got = matches!(each.flow, Flow::Jump(Operand::Memory(slot)) if slot.fixed().is_some());
            if each.is_indirect_jump() && !is_through_got {
                computed_jumps.push(index);
            }
        }
        for (index, each) in self.instructions.iter().enumerate() {
            let is_unreached = predecessors[index].is_empty() && each.address != self.entry;
            if is_unreached && each.effect == Effect::Padding {
                continue;
            }
            if is_unreached {
                has_unreached_code = true;
                predecessors[index].clone_from(&computed_jumps);
            }
            let goes_on = matches!(each.flow, Flow::Next | Flow::Call(_) | Flow::Branch { .. });
            if goes_on && let Some(next) = self.index_of(each.next) {
                predecessors[next].push(index);
            }
        }
        self.successors = vec![Vec::new(); self.instructions.len()];
        for (index, earlier) in predecessors.iter().enumerate() {
            earlier.iter().for_each(|&earlier| self.successors[earlier].push(index));
        }
        // A jump table leads to code that nothing else reaches. Where there is no such code, the jumps are tail calls.
        (self.predecessors, self.is_exact) = (predecessors, computed_jumps.is_empty() || !has_unreached_code);
    }

    /// What gave `slot` the value that it has just before instruction `index`. `None` if that depends on the path
    /// taken.
    pub fn setter_of(&self, slot: Slot, index: usize) -> Option<Reach> {
        let (mut found, mut changed) = (None, RegisterSet::default());
        let mut is_only = |setter: Setter| *found.get_or_insert(setter) == setter;
        let (mut pending, mut seen) = (vec![index], FxHashSet::default());
        while let Some(later) = pending.pop() {
            let is_entry = self.instructions[later].address == self.entry;
            if is_entry && !is_only(Setter::Caller) {
                return None;
            }
            // Code without a predecessor is an exception's landing pad. Any call may lead there.
            if !is_entry && self.predecessors[later].is_empty() {
                return None;
            }
            for &earlier in self.predecessors[later].iter().filter(|&&earlier| seen.insert(earlier)) {
                changed = changed.union(self.changed_by(earlier));
                if !self.sets(earlier, slot) {
                    pending.push(earlier);
                } else if !is_only(Setter::Instruction(earlier)) {
                    return None;
                }
            }
        }
        // Once its base register has moved, the same offset is another slot.
        if let Slot::Stack(address) = slot
            && changed.contains(address.base?.number)
        {
            return None;
        }
        Some(Reach { setter: found?, changed })
    }

    fn changed_by(&self, index: usize) -> RegisterSet {
        let instruction = &self.instructions[index];
        if !instruction.is_call() {
            return instruction.written;
        }
        RegisterSet::ALL.numbers().filter(|&number| !self.arch.survives_calls(number)).collect()
    }

    fn sets(&self, index: usize, slot: Slot) -> bool {
        let instruction = &self.instructions[index];
        match slot {
            // Code reads another general register after a call only if the compiler knows that the callee leaves it
            // alone.
            Slot::Register(number) if instruction.is_call() => {
                convention(self.arch).results.contains(&number) || self.arch.vector_registers().contains(&number)
            }
            Slot::Register(number) => instruction.written.contains(number),
            Slot::Stack(_) if instruction.is_call() => false,
            Slot::Stack(slot) => instruction.stores().any(|store| {
                let overlaps = slot.displacement.wrapping_sub(store.displacement) < store.size as u64
                    || store.displacement.wrapping_sub(slot.displacement) < slot.size as u64;
                store.base == slot.base && overlaps
            }),
        }
    }

    /// Whether the instruction may be a tail call, which leaves the function by a jump.
    pub fn may_jump_out(&self, index: usize) -> bool {
        let instruction = &self.instructions[index];
        instruction.is_indirect_jump()
            || instruction.jump_target().is_some_and(|target| self.index_of(target).is_none())
    }

    /// The instructions that can run just after this one. An exception's landing pad follows none.
    pub fn successors(&self, index: usize) -> &[usize] {
        &self.successors[index]
    }

    /// Where the function can start or go on without an instruction leading there: its entry, and its landing pads.
    pub fn entrances(&self) -> impl Iterator<Item = usize> {
        let is_entrance = |&index: &usize| {
            let instruction = &self.instructions[index];
            instruction.address == self.entry
                || self.predecessors[index].is_empty() && instruction.effect != Effect::Padding
        };
        (0..self.instructions.len()).filter(is_entrance)
    }

    /// The instructions on the paths from `starts` that run none of `avoided`. All are indices.
    pub fn reached_avoiding(&self, starts: impl IntoIterator<Item = usize>, avoided: &[usize]) -> FxHashSet<usize> {
        let (mut reached, mut pending) = (FxHashSet::default(), Vec::from_iter(starts));
        while let Some(index) = pending.pop() {
            if !avoided.contains(&index) && reached.insert(index) {
                pending.extend(self.successors(index));
            }
        }
        reached
    }

    /// Whether some path from one of `starts` leaves the function without running any of `avoided`.
    pub fn can_leave_avoiding(&self, starts: impl IntoIterator<Item = usize>, avoided: &[usize]) -> bool {
        let leaves = |index: usize| self.instructions[index].flow == Flow::Return || self.may_jump_out(index);
        self.reached_avoiding(starts, avoided).into_iter().any(leaves)
    }

    /// Whether calling this function can change the register of results. Compilers keep values there across functions
    /// that do not.
    pub fn may_return_a_value(&self) -> bool {
        let result = Slot::Register(convention(self.arch).results[0]);
        (0..self.instructions.len()).any(|index| self.may_jump_out(index) || self.sets(index, result))
    }
}
