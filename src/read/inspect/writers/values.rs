//! What each register and stack slot of a function holds before each instruction, in terms of where it came from.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::read::inspect::machine::{Address, Code, Convention, Effect, Instruction, Operand, Origin};
use crate::read::target::Arch;

/// The general registers, and the vector registers, of which only zero is ever known.
const REGISTERS: usize = 33;
/// No address is below this, so a smaller constant is a number.
const LOWEST_ADDRESS: u64 = 1 << 16;
/// Each instruction is looked at this many times on average, at most.
const MAX_ROUNDS: usize = 32;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Source {
    #[default]
    Unknown,
    /// Nothing, so that the offset is a constant or a fixed address.
    Zero,
    /// The stack pointer at the function's entry.
    Stack,
    /// What this register held at the entry.
    Argument(u16),
    /// What the instruction with this index loaded, or what the call with this index returned.
    Load(u32),
    Result(u32),
    /// What a callee loaded from the stack at this offset, where the function itself does not know what is there.
    Slot(i32),
    /// One of several values, whose paths meet at an instruction. The second number tells the register or the slot.
    Merge(u32, i32),
}

/// `source + offset`, and perhaps an index.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Value {
    pub source: Source,
    pub offset: u64,
    /// What else was added. Of two loaded words, either may be the pointer.
    pub index: Option<Source>,
}

#[derive(Clone, PartialEq)]
pub struct State {
    registers: [Value; REGISTERS],
    /// The words of the stack, sorted by their offset from `Source::Stack`.
    slots: Rc<Vec<(i64, Value)>>,
}

/// What a call does, in its caller's terms.
#[derive(Default)]
pub struct CallEffect {
    pub result: Option<Returned>,
    /// Each word that it writes, with the value.
    pub stores: Vec<(Value, Value)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Returned {
    Value(Value),
    /// The word at this address.
    Loaded(Value),
    /// That word, with an index added.
    Element(Value),
}

pub struct Values {
    states: Vec<Option<Rc<State>>>,
    /// The address of each `Source::Load`.
    pub loads: FxHashMap<u32, Value>,
    pub merges: FxHashMap<Source, Vec<Value>>,
}

impl Value {
    pub fn of(source: Source) -> Self {
        Self { source, ..Self::default() }
    }

    pub fn constant(offset: u64) -> Self {
        Self { source: Source::Zero, offset, index: None }
    }

    pub fn as_constant(self) -> Option<u64> {
        (self.source == Source::Zero && self.index.is_none()).then_some(self.offset)
    }

    pub fn plus(self, offset: u64) -> Self {
        if self.source == Source::Unknown { self } else { Self { offset: self.offset.wrapping_add(offset), ..self } }
    }

    pub fn indexed(self) -> Self {
        if self.source == Source::Unknown { self } else { Self { index: self.index.or(Some(Source::Unknown)), ..self } }
    }

    /// The sources that may be the pointer.
    pub fn sources(self) -> impl Iterator<Item = Source> {
        [self.source].into_iter().chain(self.index).filter(|&source| source != Source::Unknown)
    }

    fn is_number(self) -> bool {
        self.source == Source::Unknown || self.source == Source::Zero && (self.offset as i64) < LOWEST_ADDRESS as i64
    }

    fn sum(self, other: Self) -> Self {
        match (self.as_constant(), other.as_constant()) {
            (_, Some(number)) if other.is_number() => self.plus(number),
            (Some(number), _) if self.is_number() => other.plus(number),
            _ if other.is_number() => self.indexed(),
            _ if self.is_number() => other.indexed(),
            _ if matches!(other.source, Source::Zero | Source::Stack) => other.indexed(),
            _ => Self { index: Some(other.source), ..self.plus(other.offset) },
        }
    }

    pub fn stack_slot(self) -> Option<i64> {
        (self.source == Source::Stack && self.index.is_none()).then_some(self.offset as i64)
    }
}

impl State {
    pub fn register(&self, number: u16) -> Value {
        self.registers.get(usize::from(number)).copied().unwrap_or_default()
    }

    /// What the stack holds at an address.
    pub fn slot(&self, address: Value) -> Option<Value> {
        self.slot_at(address.stack_slot()?)
    }

    fn slot_at(&self, offset: i64) -> Option<Value> {
        Some(self.slots[self.slots.binary_search_by_key(&offset, |&(own, _)| own).ok()?].1)
    }

    pub fn address(&self, memory: Address) -> Value {
        if memory.origin != Origin::Zero {
            return Value::default();
        }
        let displacement = Value::constant(memory.displacement);
        let base = memory.base.map_or(displacement, |base| self.register(base.number).sum(displacement));
        let Some(index) = memory.index.map(|index| self.register(index.number)) else { return base };
        match index.as_constant() {
            Some(number) if index.is_number() => base.plus(number.wrapping_mul(memory.scale)),
            _ if memory.scale == 1 => base.sum(index),
            _ => base.indexed(),
        }
    }

    /// The value of an operand that is not in memory outside the stack.
    pub fn operand(&self, operand: Operand) -> Value {
        let (value, size) = match operand {
            Operand::Register(register) => (self.register(register.number), register.size),
            Operand::Memory(memory) => (self.slot(self.address(memory)).unwrap_or_default(), memory.size),
            Operand::Constant(number) => (Value::constant(number), 8),
            Operand::Other => (Value::default(), 8),
        };
        if size >= 8 || value.as_constant().is_some() { value } else { Value::default() }
    }

    fn set(&mut self, number: u16, value: Value) {
        if let Some(register) = self.registers.get_mut(usize::from(number)) {
            *register = value;
        }
    }

    fn store(&mut self, address: Value, size: usize, value: Value) {
        let Some(at) = address.stack_slot() else { return };
        let first = self.slots.partition_point(|&(slot, _)| slot < at.saturating_sub(7));
        let end = self.slots.partition_point(|&(slot, _)| slot < at.saturating_add(size as i64));
        if first < end || size == 8 {
            Rc::make_mut(&mut self.slots).splice(first..end, (size == 8).then_some((at, value)));
        }
    }
}

/// What the analysis of one function must ask of the rest of the program.
pub trait Surroundings {
    fn call(&mut self, call: &Instruction, before: &State) -> CallEffect;
    /// The word at a fixed address, if the program cannot have changed it.
    fn constant_at(&mut self, code_address: u64, address: u64) -> Option<u64>;
}

impl Values {
    pub fn of(code: &Code, arch: Arch, convention: &Convention, world: &mut dyn Surroundings) -> Self {
        let count = code.instructions.len();
        let mut values = Self { states: vec![None; count], loads: FxHashMap::default(), merges: FxHashMap::default() };
        let Some(entry) = code.index_of(code.entry) else { return values };
        let mut first = State { registers: [Value::default(); REGISTERS], slots: Rc::default() };
        convention.arguments.iter().for_each(|&number| first.set(number, Value::of(Source::Argument(number))));
        first.set(arch.stack_pointer(), Value::of(Source::Stack));
        values.states[entry] = Some(first.into());
        let mut ways_in = vec![0u32; count];
        (0..count).flat_map(|index| code.successors(index)).chain([&entry]).for_each(|&next| ways_in[next] += 1);
        let mut pending = BTreeSet::from([entry]);
        for _ in 0..count * MAX_ROUNDS {
            let Some(index) = pending.pop_first() else { return values };
            let Some(mut state) = values.states[index].clone() else { continue };
            values.step(Rc::make_mut(&mut state), index as u32, &code.instructions[index], (arch, convention), world);
            for &next in code.successors(index) {
                let earlier = values.states[next].take();
                let joined = match &earlier {
                    Some(earlier) if ways_in[next] > 1 => values.join(next as u32, earlier, &state).into(),
                    _ => state.clone(),
                };
                if earlier.as_ref() != Some(&joined) {
                    pending.insert(next);
                }
                values.states[next] = Some(joined);
            }
        }
        // What has not settled may claim too much.
        Self { states: vec![None; count], ..values }
    }

    /// `None` for code that only an exception reaches.
    pub fn before(&self, index: usize) -> Option<&State> {
        self.states[index].as_deref()
    }

    /// The address from which a source was loaded, if that is an argument's or lies at an offset from one.
    pub fn member_of_argument(&self, source: Source) -> Option<Value> {
        let Source::Load(load) = source else { return None };
        self.loads.get(&load).copied().filter(|at| matches!(at.source, Source::Argument(_)) && at.index.is_none())
    }

    /// A value's sources, and those of all that may have been merged into it.
    pub fn possible_sources(&self, value: Value) -> Vec<Source> {
        const MAX_SOURCES: usize = 64;
        let (mut sources, mut next) = (Vec::from_iter(value.sources()), 0);
        while next < sources.len().min(MAX_SOURCES) {
            for source in self.merges.get(&sources[next]).into_iter().flatten().flat_map(|input| input.sources()) {
                if !sources.contains(&source) {
                    sources.push(source);
                }
            }
            next += 1;
        }
        sources
    }

    fn join(&mut self, at: u32, earlier: &State, incoming: &State) -> State {
        let mut join = |place: i32, one: Value, other: Value| {
            if one == other {
                return one;
            }
            let is_fixed = |value: Value| value.source == Source::Zero && !value.is_number();
            let is_near = one.offset.abs_diff(other.offset) < LOWEST_ADDRESS;
            // A pointer that a loop steps still leads into the same memory.
            if one.source == other.source && (one.source != Source::Zero || is_fixed(one) && is_near) {
                return one.indexed();
            }
            if one.is_number() && other.is_number() {
                return Value::default();
            }
            let merge = Source::Merge(at, place);
            let inputs = self.merges.entry(merge).or_default();
            for value in [one, other] {
                if value.source != merge && !inputs.contains(&value) {
                    inputs.push(value);
                }
            }
            Value::of(merge)
        };
        let registers = std::array::from_fn(|at| join(at as i32, earlier.registers[at], incoming.registers[at]));
        let in_both = earlier.slots.iter().filter_map(|&(at, one)| Some((at, one, incoming.slot_at(at)?)));
        let slots = in_both.map(|(at, one, other)| (at, join((at as i32).wrapping_sub(1 << 24), one, other)));
        State { registers, slots: Rc::new(slots.collect()) }
    }

    fn load(&mut self, state: &State, at: u32, address: Value) -> Value {
        state.slot(address).unwrap_or_else(|| {
            self.loads.insert(at, address);
            Value::of(Source::Load(at))
        })
    }

    fn step(
        &mut self,
        state: &mut State,
        at: u32,
        instruction: &Instruction,
        (arch, convention): (Arch, &Convention),
        world: &mut dyn Surroundings,
    ) {
        if instruction.is_call() {
            let effect = world.call(instruction, state);
            let result = match effect.result {
                Some(Returned::Value(value)) => value,
                Some(Returned::Loaded(address)) => self.load(state, at, address),
                Some(Returned::Element(address)) => self.load(state, at, address).indexed(),
                None => Value::of(Source::Result(at)),
            };
            effect.stores.into_iter().for_each(|(address, value)| state.store(address, 8, value));
            // Code reads another register after a call only if the compiler knows that the callee leaves it alone.
            let changed = convention.results.iter().copied().chain(arch.vector_registers());
            changed.for_each(|number| state.set(number, Value::default()));
            return state.set(convention.results[0], result);
        }
        let mut read = |operand: Operand| match operand {
            Operand::Memory(memory) if memory.size == 8 => {
                let constant = memory.fixed().and_then(|slot| world.constant_at(instruction.address, slot));
                constant.map_or_else(|| self.load(state, at, state.address(memory)), Value::constant)
            }
            _ => state.operand(operand),
        };
        let stack_pointer = state.register(arch.stack_pointer());
        let result = match instruction.effect {
            Effect::Copy { to, from } => Some((to, read(from))),
            Effect::AddressOf { to, of } => Some((Operand::Register(to), state.address(of))),
            Effect::Add { to, amount } => Some((to, read(to).sum(read(amount)))),
            Effect::Subtract { from, amount: Operand::Constant(n) } => Some((from, read(from).plus(n.wrapping_neg()))),
            _ => None,
        };
        let place = if let Some((Operand::Memory(memory), _)) = result { Some(state.address(memory)) } else { None };
        for memory in instruction.stores() {
            state.store(state.address(memory), memory.size, Value::default());
        }
        instruction.written.numbers().for_each(|number| state.set(number, Value::default()));
        match (result, instruction.effect) {
            (Some((Operand::Register(to), value)), _) if to.size >= 8 => state.set(to.number, value),
            (Some((Operand::Register(to), value)), _) if to.size == 4 && value.source == Source::Zero => {
                state.set(to.number, Value { offset: u64::from(value.offset as u32), ..value });
            }
            (Some((Operand::Memory(to), value)), _) => state.store(place.unwrap_or_default(), to.size, value),
            (_, Effect::Push(_)) => state.set(arch.stack_pointer(), stack_pointer.plus(8u64.wrapping_neg())),
            (_, Effect::Pop(_)) => state.set(arch.stack_pointer(), stack_pointer.plus(8)),
            _ => {}
        }
    }
}
