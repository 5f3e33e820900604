//! One function's x86-64 machine code as a graph, in which a value can be followed back to the instruction that set it.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use rustc_hash::FxHashSet;

use super::registers::number_of;
use crate::read::image::Image;
use crate::read::image::machine_code::PRESERVING_HOOKS;
use crate::read::target::{Arch, Memory};

/// The largest function that is decoded. Larger ones are generated tables of code, and are not worth the time.
const MAX_FUNCTION_SIZE: u64 = 1 << 20;
const MAX_INSTRUCTION_SIZE: usize = 15;

pub struct Code {
    /// The function's instructions, including those of its `.cold` part, sorted by address.
    pub instructions: Vec<Instruction>,
    pub entry: u64,
    /// For each instruction, those that can run just before it.
    predecessors: Vec<Vec<usize>>,
    is_hook_call: Vec<bool>,
    /// False if a jump table may lead to instructions in ways that `predecessors` lacks.
    pub is_exact: bool,
}

/// A place that can hold a value while a function runs.
#[derive(Clone, Copy)]
pub enum Slot {
    /// A whole general register.
    Register(Register),
    /// The memory at an offset from the stack pointer or the frame pointer.
    Stack { base: Register, offset: u64, size: u64 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setter {
    /// The instruction with this index.
    Instruction(usize),
    /// The value was there when the function was called.
    Caller,
}

pub struct Reach {
    pub setter: Setter,
    /// A bit for each register, by its DWARF number, that the setter or any instruction since may have changed.
    pub changed: u32,
}

pub fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

pub fn is_call(instruction: &Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
        && instruction.mnemonic() == Mnemonic::Call
}

/// The instruction at an address, which need not lie in any file.
pub fn instruction_at(memory: &dyn Memory, address: u64) -> Option<Instruction> {
    let bytes = (1..=MAX_INSTRUCTION_SIZE).rev().find_map(|length| memory.read(address, length).ok())?;
    Some(Decoder::with_ip(64, &bytes, address, DecoderOptions::NONE).decode()).filter(|each| !each.is_invalid())
}

/// The function that a call reaches if its target is fixed, through a PLT entry or a GOT slot too.
pub fn fixed_target(memory: &dyn Memory, call: &Instruction) -> Option<u64> {
    let through_slot = |jump: &Instruction| {
        memory.read_u64(jump.is_ip_rel_memory_operand().then(|| jump.ip_rel_memory_address())?).ok()
    };
    if call.op0_kind() != OpKind::NearBranch64 {
        return through_slot(call);
    }
    let target = call.near_branch_target();
    let first = instruction_at(memory, target)?;
    let first = if first.mnemonic() == Mnemonic::Endbr64 { instruction_at(memory, first.next_ip())? } else { first };
    if first.flow_control() == FlowControl::IndirectBranch { through_slot(&first) } else { Some(target) }
}

impl Code {
    /// The function that holds a runtime address.
    pub fn around(image: &Image, memory: &dyn Memory, address: u64) -> Option<Self> {
        let module = image.module_at(address)?;
        let bias = module.identity.bias;
        let function = module.function_at(module.file_address(address))?.range;
        let decode = |range: &std::ops::Range<u64>| {
            let (start, size) = (range.start.wrapping_add(bias), range.end.checked_sub(range.start)?);
            let bytes = image.code_at(start)?.get(..size as usize).filter(|_| size <= MAX_FUNCTION_SIZE)?;
            Some(Decoder::with_ip(64, bytes, start, DecoderOptions::NONE).into_iter().collect::<Vec<_>>())
        };
        let mut instructions = decode(&function)?;
        let targets = instructions.iter().filter(|each| !is_call(each)).map(Instruction::near_branch_target);
        let is_cold =
            |at: &u64| !function.contains(at) && module.function_at(*at).is_some_and(|other| other.range == function);
        let cold =
            targets.filter(|&target| target != 0).chain([address]).map(|at| module.file_address(at)).find(is_cold);
        instructions.extend(cold.and_then(|at| decode(&module.binary()?.function_range(at)?)).unwrap_or_default());
        instructions.sort_by_key(Instruction::ip);

        let is_hook = |target: u64| {
            let symbol = image.module_at(target).and_then(|module| module.function_at(module.file_address(target)));
            symbol.is_some_and(|symbol| PRESERVING_HOOKS.iter().any(|hook| symbol.names.contains(&hook.as_bytes())))
        };
        let is_hook_call =
            instructions.iter().map(|each| is_call(each) && fixed_target(memory, each).is_some_and(is_hook)).collect();
        let mut code = Self {
            instructions,
            entry: function.start.wrapping_add(bias),
            predecessors: Vec::new(),
            is_hook_call,
            is_exact: true,
        };
        code.link();
        Some(code)
    }

    /// A graph of one instruction, for code whose function is unknown. Nothing can be followed back through it.
    pub fn of_one(instruction: Instruction) -> Self {
        Self {
            instructions: vec![instruction],
            entry: 0,
            predecessors: vec![Vec::new()],
            is_hook_call: vec![false],
            is_exact: false,
        }
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, Instruction::ip).ok()
    }

    /// The call that left this return address.
    pub fn call_before(&self, return_address: u64) -> Option<usize> {
        let index = self.instructions.partition_point(|each| each.ip() < return_address).checked_sub(1)?;
        (is_call(&self.instructions[index]) && self.instructions[index].next_ip() == return_address).then_some(index)
    }

    fn link(&mut self) {
        let mut predecessors = vec![Vec::new(); self.instructions.len()];
        let (mut computed_jumps, mut has_unreached_code) = (Vec::new(), false);
        for (index, each) in self.instructions.iter().enumerate() {
            let flow = each.flow_control();
            if matches!(flow, FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch)
                && let Some(target) = self.index_of(each.near_branch_target())
            {
                predecessors[target].push(index);
            }
            if flow == FlowControl::IndirectBranch && !each.is_ip_rel_memory_operand() {
                computed_jumps.push(index);
            }
        }
        for (index, each) in self.instructions.iter().enumerate() {
            use FlowControl::{Exception, IndirectBranch, Interrupt, Return, UnconditionalBranch};
            let is_unreached = predecessors[index].is_empty() && each.ip() != self.entry;
            let is_padding = is_unreached && matches!(each.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
            if is_unreached && !is_padding {
                has_unreached_code = true;
                predecessors[index].clone_from(&computed_jumps);
            }
            let stops =
                matches!(each.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception | Interrupt);
            if let Some(next) = self.index_of(each.next_ip()).filter(|_| !stops && !is_padding) {
                predecessors[next].push(index);
            }
        }
        // A jump table leads to code that nothing else reaches. Where there is no such code, the jumps are tail calls.
        (self.predecessors, self.is_exact) = (predecessors, computed_jumps.is_empty() || !has_unreached_code);
    }

    /// What gave `slot` the value that it has just before instruction `index`. `None` if that depends on the path
    /// taken.
    pub fn setter_of(&self, slot: Slot, index: usize) -> Option<Reach> {
        let mut factory = InstructionInfoFactory::new();
        let (mut found, mut changed) = (None, 0);
        let (mut pending, mut seen) = (vec![index], FxHashSet::default());
        while let Some(later) = pending.pop() {
            if self.instructions[later].ip() == self.entry {
                (*found.get_or_insert(Setter::Caller) == Setter::Caller).then_some(())?;
            } else if self.predecessors[later].is_empty() {
                // Code without a predecessor is an exception's landing pad. Any call may lead there, so the setter is
                // unknown.
                return None;
            }
            for &earlier in self.predecessors[later].iter().filter(|&&earlier| seen.insert(earlier)) {
                let (sets_slot, changes) = self.effect(earlier, slot, &mut factory);
                changed |= changes;
                if sets_slot {
                    (*found.get_or_insert(Setter::Instruction(earlier)) == Setter::Instruction(earlier))
                        .then_some(())?;
                } else {
                    pending.push(earlier);
                }
            }
        }
        match slot {
            // Once its base register has moved, the same offset is another slot.
            Slot::Stack { base, .. } if changed >> number_of(base)? & 1 == 1 => None,
            Slot::Stack { .. } | Slot::Register(_) => Some(Reach { setter: found?, changed }),
        }
    }

    /// Whether an instruction sets `slot`, and which registers it may change.
    fn effect(&self, index: usize, slot: Slot, factory: &mut InstructionInfoFactory) -> (bool, u32) {
        let instruction = &self.instructions[index];
        if self.is_hook_call[index] {
            return (false, 0);
        } else if is_call(instruction) {
            // A call is taken to set only the result registers. Code reads another scratch register after a call only
            // if the compiler knows that the callee leaves it alone.
            let is_result = matches!(slot, Slot::Register(Register::RAX | Register::RDX));
            return (
                is_result,
                (0..16).filter(|&number| !Arch::X86_64.survives_calls(number)).map(|number| 1 << number).sum(),
            );
        }
        let info = factory.info(instruction);
        let written = || {
            info.used_registers()
                .iter()
                .filter(|used| is_write(used.access()))
                .map(|used| used.register().full_register())
        };
        let sets_slot = match slot {
            Slot::Register(register) => written().any(|each| each == register),
            Slot::Stack { base, offset, size } => info.used_memory().iter().any(|used| {
                let overlaps = offset.wrapping_sub(used.displacement()) < used.memory_size().size() as u64
                    || used.displacement().wrapping_sub(offset) < size;
                is_write(used.access()) && used.base() == base && overlaps
            }),
        };
        (sets_slot, written().filter_map(number_of).fold(0, |all, number| all | 1 << number))
    }

    /// Whether calling this function can change `rax`. Compilers keep values there across functions that do not.
    pub fn may_return_a_value(&self) -> bool {
        let mut factory = InstructionInfoFactory::new();
        let leaves =
            |each: &Instruction| each.near_branch_target() != 0 && self.index_of(each.near_branch_target()).is_none();
        self.instructions.iter().enumerate().filter(|&(index, _)| !self.is_hook_call[index]).any(|(index, each)| {
            leaves(each)
                || each.flow_control() == FlowControl::IndirectBranch
                || self.effect(index, Slot::Register(Register::RAX), &mut factory).0
        })
    }
}
