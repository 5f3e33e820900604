//! Carries values through instructions, in the order in which its user steps through them. Nothing runs, and the
//! process's memory is never changed.

use std::collections::BTreeMap;

use super::convention;
use super::instruction::{Address, Effect, Instruction, Operand, Register, RegisterSet, low_bytes};
use crate::read::target::{Arch, Memory, Registers};

/// The walk has a stack of its own, at addresses that no process can have.
const STACK: std::ops::Range<u64> = 1 << 63..(1 << 63) + (1 << 32);
const FIRST_STACK_POINTER: u64 = STACK.start + (1 << 30);
/// How far the frame pointer is from the stack pointer is unknown, so their slots are kept well apart.
const FIRST_FRAME_POINTER: u64 = STACK.start + (1 << 31);

/// What is known of a register's or a word's contents.
#[derive(Clone, Copy, Default)]
struct Value {
    number: Option<u64>,
    /// Whether it is a copy of the value that the walker was asked to track.
    is_tracked: bool,
    /// The word of the process's memory from which it was loaded, before anything was added to it.
    source: Option<u64>,
}

#[derive(Clone)]
pub struct Walker<'a> {
    arch: Arch,
    /// The process's memory, if loads may take their values from it.
    memory: Option<&'a dyn Memory>,
    registers: Registers,
    tracked: RegisterSet,
    /// The `source` of each register that has one.
    sources: BTreeMap<u16, u64>,
    /// What the walk has stored, by address.
    stored: BTreeMap<u64, Value>,
}

impl Value {
    fn of(number: Option<u64>) -> Self {
        Self { number, ..Self::default() }
    }
}

impl<'a> Walker<'a> {
    pub fn new(arch: Arch, memory: Option<&'a dyn Memory>) -> Self {
        let mut registers = Registers::default();
        registers.set(arch.stack_pointer(), Some(FIRST_STACK_POINTER));
        registers.set(arch.frame_pointer(), Some(FIRST_FRAME_POINTER));
        Self {
            arch,
            memory,
            registers,
            tracked: RegisterSet::default(),
            sources: BTreeMap::new(),
            stored: BTreeMap::new(),
        }
    }

    /// A walk that starts in a frame of the process, with that frame's own stack.
    pub fn in_frame(arch: Arch, memory: &'a dyn Memory, registers: &Registers) -> Self {
        Self { registers: registers.clone(), ..Self::new(arch, Some(memory)) }
    }

    pub fn set(&mut self, register: u16, number: u64) {
        self.set_register(Register::whole(register), Value::of(Some(number)));
    }

    /// Starts to follow the copies of whatever the register holds.
    pub fn track(&mut self, register: u16) {
        self.set_register(Register::whole(register), Value { is_tracked: true, ..Value::default() });
    }

    pub fn number_in(&self, operand: Operand) -> Option<u64> {
        self.read(operand).number
    }

    /// The word of the process's memory from which an operand's value comes, perhaps with something added.
    pub fn source_of(&self, operand: Operand) -> Option<u64> {
        self.read(operand).source
    }

    pub fn is_tracked(&self, operand: Operand) -> bool {
        self.read(operand).is_tracked
    }

    /// The addresses outside the stack that hold a copy of the tracked value.
    pub fn tracked_globals(&self) -> Vec<u64> {
        let copies = self.stored.iter().filter(|(address, value)| value.is_tracked && !STACK.contains(address));
        copies.map(|(&address, _)| address).collect()
    }

    pub fn address_of(&self, address: Address) -> Option<u64> {
        address.value_in(&self.registers)
    }

    pub fn is_on_stack(&self, address: Address) -> bool {
        address.value_in(&self.registers).is_some_and(|address| STACK.contains(&address))
    }

    /// Applies an instruction's effect. Its flow is left to the user, who has `enter`, `leave` and `pass_over_call`.
    pub fn step(&mut self, instruction: &Instruction) {
        let sum = |first, second, combine: fn(u64, u64) -> u64| {
            let number =
                self.number_in(first).zip(self.number_in(second)).map(|(first, second)| combine(first, second));
            // Of a pointer and an offset, the pointer is the larger.
            let pointer = if self.number_in(first) >= self.number_in(second) { first } else { second };
            Value { number, is_tracked: false, source: self.source_of(pointer) }
        };
        let result = match instruction.effect {
            Effect::Nothing | Effect::Padding => return,
            Effect::Push(operand) => return self.push(self.read(operand)),
            Effect::Pop(to) => return self.pop_into(to),
            Effect::LeaveFrame => {
                let frame_pointer = Operand::Register(Register::whole(self.arch.frame_pointer()));
                self.set_register(self.stack_pointer(), self.read(frame_pointer));
                return self.pop_into(frame_pointer);
            }
            Effect::Copy { to, from } => Some((to, self.read(from))),
            Effect::AddressOf { to, of } => {
                let source = of.base.and_then(|base| self.source_of(Operand::Register(base)));
                Some((Operand::Register(to), Value { source, ..Value::of(of.value_in(&self.registers)) }))
            }
            Effect::ShiftLeft { register, bits } => {
                let register = Operand::Register(register);
                Some((register, Value::of(self.number_in(register).map(|number| number.wrapping_shl(bits as u32)))))
            }
            Effect::Multiply { to, from, factor } => {
                Some((Operand::Register(to), Value::of(self.number_in(from).map(|number| number.wrapping_mul(factor)))))
            }
            Effect::Add { to, amount } => Some((to, sum(to, amount, u64::wrapping_add))),
            Effect::Subtract { from, amount } => Some((from, sum(from, amount, u64::wrapping_sub))),
            Effect::Compare { .. } | Effect::Divide { .. } | Effect::Fill { .. } | Effect::Other => None,
        };
        // Memory goes first, since its address may depend on a register that the instruction changes.
        instruction.stores().for_each(|address| self.store(address, Value::default()));
        if let Some((Operand::Memory(address), value)) = result {
            self.store(address, value);
        }
        self.forget(instruction.written.numbers());
        if let Some((Operand::Register(register), value)) = result {
            self.set_register(register, value);
        }
    }

    /// Does what a call does with its return address.
    pub fn enter(&mut self, return_address: u64) {
        match convention(self.arch).link_register {
            Some(link) => self.set(link, return_address),
            None => self.push(Value::of(Some(return_address))),
        }
    }

    /// Does what a return does, and gives the address at which the walk goes on.
    pub fn leave(&mut self) -> Option<u64> {
        match convention(self.arch).link_register {
            Some(link) => self.registers.get(link),
            None => self.pop().number,
        }
    }

    /// Forgets the registers that a callee is free to change.
    pub fn pass_over_call(&mut self) {
        let arch = self.arch;
        self.forget(RegisterSet::ALL.numbers().filter(|&number| !arch.survives_calls(number)));
    }

    fn stack_pointer(&self) -> Register {
        Register::whole(self.arch.stack_pointer())
    }

    fn read(&self, operand: Operand) -> Value {
        match operand {
            // Only a whole word is known, since a copy from a part of one may or may not extend its sign.
            Operand::Register(Register { number, size }) => Value {
                number: if size == 8 { self.registers.get(number) } else { None },
                is_tracked: self.tracked.contains(number),
                source: self.sources.get(&number).copied(),
            },
            Operand::Memory(address) => self.load(address),
            Operand::Constant(number) => Value::of(Some(number)),
            Operand::Other => Value::default(),
        }
    }

    fn load(&self, address: Address) -> Value {
        let Some(at) = address.value_in(&self.registers) else { return Value::default() };
        let in_process =
            || Value { source: Some(at), ..Value::of(self.memory.and_then(|memory| memory.read_u64(at).ok())) };
        let value = self.stored.get(&at).copied().unwrap_or_else(in_process);
        if address.size == 8 { value } else { Value { number: None, ..value } }
    }

    fn store(&mut self, address: Address, value: Value) {
        let Some(at) = address.value_in(&self.registers) else { return };
        let overlapping = at.saturating_sub(7)..at.saturating_add(address.size as u64);
        self.stored.range_mut(overlapping).for_each(|(_, earlier)| earlier.number = None);
        self.stored.insert(at, if address.size == 8 { value } else { Value { number: None, ..value } });
    }

    fn set_register(&mut self, Register { number, size }: Register, value: Value) {
        // Writing four bytes clears the rest of a register. Writing fewer leaves the rest as it was.
        let whole = if size >= 4 { value.number.map(|value| low_bytes(value, size)) } else { None };
        self.registers.set(number, whole);
        self.sources.remove(&number);
        self.sources.extend(value.source.map(|source| (number, source)));
        let others = self.tracked.numbers().filter(|&other| other != number);
        self.tracked = others.chain(value.is_tracked.then_some(number)).collect();
    }

    fn forget(&mut self, registers: impl Iterator<Item = u16>) {
        registers.for_each(|number| self.set_register(Register::whole(number), Value::default()));
    }

    fn move_stack_pointer(&mut self, bytes: i64) {
        let moved = self.stack_pointer().value_in(&self.registers).map(|top| top.wrapping_add_signed(bytes));
        self.set_register(self.stack_pointer(), Value::of(moved));
    }

    fn push(&mut self, value: Value) {
        self.move_stack_pointer(-8);
        self.store(Address::at(self.stack_pointer(), 0, 8), value);
    }

    fn pop(&mut self) -> Value {
        let value = self.load(Address::at(self.stack_pointer(), 0, 8));
        self.move_stack_pointer(8);
        value
    }

    fn pop_into(&mut self, to: Operand) {
        let value = self.pop();
        match to {
            Operand::Register(register) => self.set_register(register, value),
            Operand::Memory(address) => self.store(address, value),
            Operand::Constant(_) | Operand::Other => {}
        }
    }
}
