//! Follows a function's arguments and the allocator's result along each path through its code, to learn what the
//! function does for its caller.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::{Service, Survey};
use crate::read::inspect::machine::{Address, Code, Effect, Flow, Instruction, Operand};

const MAX_STEPS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Value {
    /// What the function was given in this register, or that plus a constant.
    Argument(u16),
    /// That argument less a constant, which is where a wrapper keeps a header.
    BeforeArgument(u16),
    Block,
    /// An address past the start of the block, as a wrapper returns that puts a header first.
    AfterHeader,
    Constant,
    /// What the global at this address holds.
    Global(u64),
}

/// What is known at one point of one path.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Values {
    registers: BTreeMap<u16, Value>,
    /// The stack's slots, by their base register and offset.
    slots: BTreeMap<(u16, u64), Value>,
}

/// What was seen on any path through a function.
#[derive(Default)]
struct Seen {
    service: Service,
    reads_argument: bool,
    reads_fields: bool,
    fills_block: bool,
    /// Whether it stores the block's address outside its frame. The register of results may then hold it by chance.
    keeps_block: bool,
    has_header: bool,
    has_callers_size: bool,
}

impl Survey<'_> {
    pub(super) fn study(&mut self, code: &Code, depth: usize) -> Service {
        let arguments = self.scene.convention().arguments.iter().map(|&number| (number, Value::Argument(number)));
        let at_entry = Values { registers: arguments.collect(), ..Values::default() };
        let (mut seen, mut visited) = (Seen::default(), FxHashSet::default());
        let mut pending = Vec::from_iter(code.index_of(code.entry).map(|index| (index, at_entry)));
        while let Some((index, mut values)) = pending.pop() {
            if visited.len() == MAX_STEPS || !visited.insert((index, values.clone())) {
                continue;
            }
            let instruction = &code.instructions[index];
            if instruction.is_call() {
                self.pass_call(instruction, &mut values, &mut seen, depth);
            } else if code.may_jump_out(index) {
                let mut after = values.clone();
                self.pass_call(instruction, &mut after, &mut seen, depth);
                self.note_return(&after, &mut seen);
            } else if instruction.flow == Flow::Return {
                self.note_return(&values, &mut seen);
            } else {
                self.step(instruction, &mut values, &mut seen);
            }
            pending.extend(code.successors(index).iter().map(|&next| (next, values.clone())));
        }
        seen.service.returns_block &= !seen.keeps_block;
        let makes_object = !seen.has_callers_size || !seen.reads_argument || seen.fills_block && !seen.has_header;
        let knows_contents =
            seen.service.knows_contents || seen.reads_fields || seen.service.returns_block && makes_object;
        Service { knows_contents, ..seen.service }
    }

    fn note_return(&self, values: &Values, seen: &mut Seen) {
        let result = values.registers.get(&self.scene.convention().results[0]);
        seen.service.returns_block |= result.is_some_and(|value| value.is_in_block());
        seen.has_header |= result == Some(&Value::AfterHeader);
    }

    fn pass_call(&mut self, exit: &Instruction, values: &mut Values, seen: &mut Seen, depth: usize) {
        let through_global = match exit.indirect_target().and_then(|target| self.value_of(target, values)) {
            Some(Value::Global(address)) => self.scene.memory.read_u64(address).ok(),
            _ => None,
        };
        let target = self.scene.fixed_target(exit).or(through_global);
        let service = target.map(|target| self.service_of_target(target, depth)).unwrap_or_default();
        let convention = self.scene.convention();
        let argument = |index: usize| values.registers.get(&convention.arguments[index]).copied();
        if let Some(&(Value::Argument(own) | Value::BeforeArgument(own))) =
            service.releases.and_then(|register| values.registers.get(&register))
        {
            seen.service.releases = Some(own);
            seen.service.knows_contents |= service.knows_contents;
        }
        if service.returns_block {
            // `calloc(1, size)` has its size second.
            let is_second_given = matches!(argument(1), Some(Value::Argument(own)) if own != convention.arguments[1]);
            seen.has_callers_size |=
                !service.knows_contents && (argument(0) != Some(Value::Constant) || is_second_given);
        }
        seen.reads_argument |= matches!(argument(0), Some(Value::Argument(_)));
        // `memcpy`, `memset` and their like return their first argument. Their symbols depend on the CPU.
        let is_in_library = target.is_some_and(|target| self.is_in_runtime(target));
        let passed_back = argument(0).filter(|value| is_in_library && value.is_in_block());
        let result = if service.returns_block { Some(Value::Block) } else { passed_back };
        let arch = self.scene.process.arch;
        values.registers.retain(|&number, _| arch.survives_calls(number));
        values.registers.extend(result.map(|result| (convention.results[0], result)));
    }

    /// The key of a slot of the stack. Optimised code may keep any value in the frame pointer's register.
    fn slot(&self, address: Address, values: &Values) -> Option<(u16, u64)> {
        let (base, arch) = (address.base?.number, self.scene.process.arch);
        let is_frame = base == arch.frame_pointer() && !values.registers.contains_key(&base);
        (base == arch.stack_pointer() || is_frame).then_some((base, address.displacement))
    }

    fn value_of(&self, operand: Operand, values: &Values) -> Option<Value> {
        match operand {
            Operand::Register(register) => values.registers.get(&register.number).copied(),
            Operand::Memory(address) => {
                address.fixed().map(Value::Global).or_else(|| values.slots.get(&self.slot(address, values)?).copied())
            }
            Operand::Constant(_) => Some(Value::Constant),
            Operand::Other => None,
        }
    }

    fn step(&self, instruction: &Instruction, values: &mut Values, seen: &mut Seen) {
        for access in &instruction.accesses {
            let base = access.address.base.and_then(|base| values.registers.get(&base.number));
            let is_before_pointer = (access.address.displacement as i64) < 0;
            seen.reads_fields |= matches!(base, Some(Value::Argument(_))) && !is_before_pointer;
            seen.fills_block |= access.is_write && base.is_some_and(|base| base.is_in_block());
        }
        let sum = |to: Operand, amount: Operand, sign: i64| match (self.value_of(to, values)?, amount) {
            (value, Operand::Constant(amount)) => Some(value.moved_by((amount as i64).wrapping_mul(sign))),
            (value, _) => (value != Value::Constant).then_some(value),
        };
        let (to, value) = match instruction.effect {
            Effect::Copy { to, from } => (to, self.value_of(from, values)),
            Effect::AddressOf { to, of } => {
                let start = of.base.or(of.index).map_or(Operand::Other, Operand::Register);
                (Operand::Register(to), sum(start, Operand::Constant(of.displacement), 1))
            }
            Effect::Add { to, amount } => (to, sum(to, amount, 1)),
            Effect::Subtract { from, amount } => (from, sum(from, amount, -1)),
            Effect::ShiftLeft { register, .. } => (Operand::Other, values.registers.get(&register.number).copied()),
            Effect::Compare { left, .. } => (Operand::Other, self.value_of(left, values)),
            _ => (Operand::Other, None),
        };
        seen.reads_argument |= matches!(value, Some(Value::Argument(_)));
        let slot = if let Operand::Memory(address) = to { self.slot(address, values) } else { None };
        seen.keeps_block |= matches!(to, Operand::Memory(_)) && slot.is_none() && value.is_some_and(Value::is_in_block);
        values.registers.retain(|&number, _| !instruction.written.contains(number));
        if let Operand::Register(register) = to {
            values.registers.extend(value.map(|value| (register.number, value)));
        }
        if let Some(slot) = slot {
            values.slots.remove(&slot);
            values.slots.extend(value.map(|value| (slot, value)));
        }
    }
}

impl Value {
    fn moved_by(self, bytes: i64) -> Self {
        match self {
            Self::Block if bytes > 0 => Self::AfterHeader,
            Self::Argument(register) if bytes < 0 => Self::BeforeArgument(register),
            other => other,
        }
    }

    fn is_in_block(self) -> bool {
        matches!(self, Self::Block | Self::AfterHeader)
    }
}
