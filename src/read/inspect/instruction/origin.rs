//! Follows a value back through a function's instructions, and on through its callers, to where it was kept.
//!
//! A step back is taken only where every path through the function agrees on it, so the trail is what really ran.

use std::rc::Rc;

use super::naming::Named;
use crate::base::platform::RED_ZONE;
use crate::read::image::Type;
use crate::read::inspect::Scene;
use crate::read::inspect::machine::{
    Address, Code, Effect, Instruction, Operand, Reach, Register, RegisterSet, Setter, Slot, low_bytes,
};
use crate::read::target::{PAGE, Registers};
use crate::read::unwind::Unwound;

/// Bounds the copies, loads and calls that one trail goes through.
const MAX_STEPS: u32 = 24;

/// The moment just before an instruction last ran.
#[derive(Clone)]
pub struct Point {
    /// The function's frame in the crashed thread's stack.
    pub frame: usize,
    pub cfa: Option<u64>,
    pub code: Rc<Code>,
    pub index: usize,
    /// Only the registers that have not changed since that moment are known.
    pub registers: Registers,
}

/// A place in which a value was kept.
#[derive(Clone)]
pub struct Stop {
    pub named: Option<Named>,
    pub code_address: u64,
    /// The place's address, if it is memory outside the function's own stack frame.
    pub address: Option<u64>,
    /// The pointer to which an index was added to get `address`, if one was.
    pub indexed_from: Option<u64>,
    /// What has been added to the value since it was kept here.
    pub added: u64,
    pub is_in_caller: bool,
    /// Whether the place is memory whose address cannot be worked out, as after `mov rdi, [rdi + 8]`.
    pub is_lost: bool,
}

#[derive(Default)]
pub struct Trail {
    /// The places in which the value was kept, the latest first.
    pub stops: Vec<Stop>,
    /// The value itself: from a register, or else worked out from the memory as it is now.
    pub value: Option<u64>,
    /// The function that returned the value, and what has been added to it since.
    pub returned_by: Option<(u64, u64)>,
    /// The trail of an index that was added to the value on its way.
    pub index: Option<Box<Trail>>,
}

pub struct Tracer<'a> {
    pub scene: &'a Scene<'a>,
    pub stack: &'a Unwound,
}

impl Point {
    pub fn instruction(&self) -> &Instruction {
        &self.code.instructions[self.index]
    }

    fn back_to(&self, index: usize, changed: RegisterSet) -> Self {
        let mut earlier = Self { index, ..self.clone() };
        changed.numbers().for_each(|number| earlier.registers.set(number, None));
        earlier
    }
}

impl Stop {
    /// The type of the object that the place is a member of, and its offset there.
    pub fn owner(&self) -> Option<&(Type, u64)> {
        match (&self.named, self.address) {
            (Some(named), Some(_)) => named.owner.as_ref(),
            _ => None,
        }
    }
}

impl Trail {
    pub fn of_value(value: Option<u64>) -> Self {
        Self { value, ..Self::default() }
    }

    pub fn plus(mut self, added: u64) -> Self {
        let earlier_sums =
            self.stops.iter_mut().map(|stop| &mut stop.added).chain(self.returned_by.as_mut().map(|(_, sum)| sum));
        earlier_sums.for_each(|sum| *sum = sum.wrapping_add(added));
        Self { value: self.value.map(|value| value.wrapping_add(added)), ..self }
    }

    /// This trail, followed by the `earlier` places in which the same value was kept.
    fn continued(mut self, mut earlier: Self) -> Self {
        self.stops.append(&mut earlier.stops);
        Self { stops: self.stops, value: self.value.or(earlier.value), ..earlier }
    }

    /// The pointer from which the value was formed by adding an index, if it was formed so.
    fn before_index(&self) -> Option<u64> {
        self.index.as_ref()?;
        Some(self.value?.wrapping_sub(self.stops.last()?.added))
    }

    pub fn is_of_pointer(&self) -> bool {
        self.stops.iter().any(|stop| stop.named.as_ref().is_some_and(Named::is_pointer))
    }
}

impl Tracer<'_> {
    /// The point of the call that a frame is in.
    pub fn call_in(&self, frame: usize) -> Option<Point> {
        let (unwound, state) = (self.stack.stack.frames.get(frame)?, self.stack.states.get(frame)?);
        if unwound.was_interrupted() {
            return None;
        }
        let code = self.scene.code_around(unwound.code_address())?;
        let index = code.call_before(unwound.pc)?;
        Some(Point { frame, cfa: state.cfa, code: code.into(), index, registers: state.registers.clone() })
    }

    /// The trail of the value that an operand of the point's instruction has.
    pub fn trail_of(&self, point: &Point, operand: Operand) -> Option<Trail> {
        self.operand(point, operand, None, MAX_STEPS)
    }

    /// The trail of a register before the point's instruction. `known` is its value, if something else tells that.
    pub fn trail_of_known(&self, point: &Point, register: Register, known: Option<u64>) -> Trail {
        self.register(point, register, known, MAX_STEPS)
    }

    /// The source expression for memory that the point's instruction uses.
    pub fn name_of_memory(&self, point: &Point, memory: Address) -> Option<Named> {
        self.locate(point, memory, MAX_STEPS).1
    }

    /// `known` is the operand's value, if a later point has told it, and `steps` bounds the walk.
    fn operand(&self, point: &Point, operand: Operand, known: Option<u64>, steps: u32) -> Option<Trail> {
        match operand {
            Operand::Register(register) => {
                Some(self.register(point, register, known.map(|value| low_bytes(value, register.size)), steps))
            }
            Operand::Memory(memory) => Some(self.load(point, memory, known, steps)),
            Operand::Constant(value) => Some(Trail::of_value(Some(value))),
            Operand::Other => None,
        }
    }

    fn register(&self, point: &Point, register: Register, known: Option<u64>, steps: u32) -> Trail {
        let value = register.value_in(&point.registers).or(known);
        let stop_at = |code_address| {
            let named = self.scene.variable_in_register(code_address, register.number)?;
            Some(Stop {
                named: Some(named),
                code_address,
                address: None,
                indexed_from: None,
                added: 0,
                is_in_caller: false,
                is_lost: false,
            })
        };
        let reach = if steps > 0 { point.code.setter_of(Slot::Register(register.number), point.index) } else { None };
        // DWARF may end a variable's life at its last use, so its name is also looked up just after the register was
        // set.
        let stop_when_set = || match reach.as_ref()?.setter {
            _ if !point.code.is_exact => None,
            Setter::Instruction(index) => stop_at(point.code.instructions[index].next),
            Setter::Caller => stop_at(point.code.entry),
        };
        let stop = stop_at(point.instruction().address).or_else(stop_when_set);
        let here = Trail { stops: stop.into_iter().collect(), value, ..Trail::default() };
        let earlier = match reach {
            Some(Reach { setter: Setter::Instruction(index), changed }) => {
                self.result_of(&point.back_to(index, changed), register, value, steps - 1)
            }
            Some(Reach { setter: Setter::Caller, .. }) => self.argument(point, register, value, steps - 1),
            None => None,
        };
        // Where a jump table hides some paths, a step back is taken only if it arrives at the same value.
        let is_vouched = |earlier: &Trail| point.code.is_exact || value.is_some() && earlier.value == value;
        let mut trail = here.continued(earlier.filter(is_vouched).unwrap_or_default());
        for stop in &mut trail.stops {
            stop.named = stop.named.take().map(|named| named.cut_to(register.size));
        }
        trail
    }

    /// The trail of what the point's instruction put in `register`. The trail's value is worked out from the
    /// instruction's inputs, so that the caller can compare it with `known`.
    fn result_of(&self, point: &Point, register: Register, known: Option<u64>, steps: u32) -> Option<Trail> {
        if point.instruction().is_call() {
            return self.result_of_call(point, register, known, steps);
        }
        // Writing one or two bytes leaves the rest of the register as it was.
        let is_filled = |target: Register| target.number == register.number && target.size >= register.size.min(4);
        // In a register of under eight bytes, a sum is a number that is no longer the variable.
        let whole = Register::whole(register.number);
        let offset_from = |source: Register, added: u64| {
            Some(self.register(point, source, known.map(|value| value.wrapping_sub(added)), steps).plus(added))
        };
        match point.instruction().effect {
            Effect::Copy { to: Operand::Register(to), from } if is_filled(to) => {
                self.operand(point, from, known, steps)
            }
            Effect::AddressOf { to, of } if is_filled(to) && of.fixed().is_some() => Some(Trail::of_value(of.fixed())),
            Effect::AddressOf { to, of } if to == whole && of.index.is_none() => offset_from(of.base?, of.displacement),
            Effect::Add { to, amount } if to == Operand::Register(whole) => match amount {
                Operand::Register(other) => self.sum(point, [whole, other], known?, steps),
                Operand::Constant(added) => offset_from(whole, added),
                Operand::Memory(_) | Operand::Other => None,
            },
            Effect::Subtract { from, amount: Operand::Constant(taken) } if from == Operand::Register(whole) => {
                offset_from(whole, taken.wrapping_neg())
            }
            _ => None,
        }
    }

    fn result_of_call(&self, point: &Point, register: Register, known: Option<u64>, steps: u32) -> Option<Trail> {
        if register.number != self.scene.convention().results[0] {
            return None;
        }
        let callee = self.scene.fixed_target(point.instruction())?;
        let may_return = self.scene.code_around(callee).is_none_or(|code| code.may_return_a_value());
        if !may_return {
            return None;
        }
        let plain = Trail { returned_by: Some((callee, 0)), ..Trail::default() };
        let fetched = self.through_accessor(point, callee, steps);
        Some(fetched.filter(|trail| known.is_none_or(|known| trail.value == Some(known))).unwrap_or(plain))
    }

    /// The trail of the result of a call that only fetches a value from its first argument's object.
    fn through_accessor(&self, point: &Point, callee: u64, steps: u32) -> Option<Trail> {
        let [first, second] = [0, 1].map(|position| Register::whole(self.scene.convention().arguments[position]));
        let (object, key) = (self.register(point, first, None, steps), self.register(point, second, None, steps / 4));
        let fetched = self.scene.fetched_by(callee, &[object.value, key.value])?;
        let Some(address) = fetched.loaded_from else {
            let added = fetched.value.wrapping_sub(object.value?);
            return (added < PAGE).then(|| object.plus(added));
        };
        let offset = object.value.map(|start| address.wrapping_sub(start)).filter(|&offset| offset < PAGE);
        let named = (self.scene.global_named(address).or_else(|| self.scene.variable_in_frame(point, address)))
            .or_else(|| Named::through(Address::at(first, offset?, 8), &object, None));
        let held = self.scene.read_number(address, 8)?;
        let stop = Stop {
            code_address: point.instruction().address,
            address: Some(address).filter(|&address| !self.is_in_frame(point, address)),
            indexed_from: None,
            added: 0,
            is_in_caller: false,
            is_lost: false,
            named,
        };
        // With no name for the word, the function is all that tells the reader where the value came from.
        let returned_by = stop.named.is_none().then_some((callee, 0));
        let trail = Trail { stops: vec![stop], value: Some(held), returned_by, index: None };
        Some(trail.plus(fetched.value.wrapping_sub(held)))
    }

    /// Of a pointer and an offset that were added, the trail of the pointer.
    fn sum(&self, point: &Point, [first, second]: [Register; 2], sum: u64, steps: u32) -> Option<Trail> {
        let trails = [(first, second), (second, first)].into_iter();
        let (pointer, other) = trails
            .map(|(term, other)| (self.register(point, term, None, steps / 2), other))
            .find(|(trail, _)| trail.is_of_pointer())?;
        let added = sum.wrapping_sub(pointer.value?);
        Some(Trail { index: Some(self.unscaled(point, other, added, steps / 2).into()), ..pointer.plus(added) })
    }

    /// The trail of the index behind an offset in bytes. Unoptimized code scales it by an instruction of its own.
    fn unscaled(&self, point: &Point, register: Register, offset: u64, steps: u32) -> Trail {
        let scaled = || {
            let reach = point.code.setter_of(Slot::Register(register.number), point.index)?;
            let Setter::Instruction(index) = reach.setter else { return None };
            let (source, scale) = match point.code.instructions[index].effect {
                Effect::AddressOf { of, .. } if of.base.is_none() && of.displacement == 0 => (of.index?, of.scale),
                Effect::ShiftLeft { bits: bits @ ..32, .. } => (register, 1 << bits),
                _ => return None,
            };
            let earlier = point.back_to(index, reach.changed);
            Some(self.register(&earlier, source, Some((offset as i64 / scale as i64) as u64), steps))
        };
        scaled().unwrap_or_else(|| self.register(point, register, Some(offset), steps))
    }

    fn argument(&self, point: &Point, register: Register, known: Option<u64>, steps: u32) -> Option<Trail> {
        if !self.scene.convention().arguments.contains(&register.number) {
            return None;
        }
        // An interpreter passes what interpreted code gave it, and its own variables say nothing of that.
        let caller = self.stack.stack.frames.get(point.frame + 1)?.code_address();
        if self.scene.is_interpreters(caller) && !self.scene.is_interpreters(point.code.entry) {
            return None;
        }
        let call = self.call_in(point.frame + 1)?;
        // After a tail call, the arguments are not the ones that the caller on the stack passed.
        let mut trail = match self.scene.fixed_target(call.instruction()) {
            Some(callee) => (callee == point.code.entry).then(|| self.register(&call, register, known, steps)),
            None => Some(self.register(&call, register, None, steps))
                .filter(|trail| known.is_some() && trail.value == known),
        }?;
        trail.stops.iter_mut().for_each(|stop| stop.is_in_caller = true);
        Some(trail)
    }

    fn is_in_frame(&self, point: &Point, address: u64) -> bool {
        let ends = self.stack.stack.frames[point.frame].stack_pointer.zip(point.cfa);
        ends.is_some_and(|(stack_pointer, cfa)| (stack_pointer.saturating_sub(RED_ZONE)..cfa).contains(&address))
    }

    fn load(&self, point: &Point, memory: Address, known: Option<u64>, steps: u32) -> Trail {
        let (address, named, indexed_from) = self.locate(point, memory, steps);
        let value = address.and_then(|address| self.scene.read_number(address, memory.size));
        let is_in_frame = address.is_some_and(|address| self.is_in_frame(point, address));
        // An address that was worked out through memory that has since changed may be another than the one that was
        // read.
        let still_holds_it = known.is_none_or(|known| value == Some(low_bytes(known, memory.size)));
        let is_true_address = still_holds_it || memory.value_in(&point.registers).is_some();
        let stop = Stop {
            named: named.filter(|named| is_true_address || !named.is_global).map(|named| named.cut_to(memory.size)),
            code_address: point.instruction().address,
            address: if is_true_address && !is_in_frame { address } else { None },
            indexed_from: if is_true_address && !is_in_frame && address.is_some() { indexed_from } else { None },
            added: 0,
            is_in_caller: false,
            is_lost: address.is_none() && !memory.is_based_on(self.scene.process.arch.stack_pointer()),
        };
        let here = Trail { stops: vec![stop], value, ..Trail::default() };
        if !is_in_frame || !still_holds_it || steps == 0 {
            return here;
        }
        here.continued(self.spilled(point, memory, value, steps - 1).unwrap_or_default())
    }

    /// The trail of the register that was stored in the stack slot which the point's instruction reads.
    fn spilled(&self, point: &Point, slot: Address, value: Option<u64>, steps: u32) -> Option<Trail> {
        if slot.index.is_some() || !point.code.is_exact {
            return None;
        }
        let Reach { setter, changed } = point.code.setter_of(Slot::Stack(slot), point.index)?;
        let Setter::Instruction(index) = setter else { return None };
        let Effect::Copy { to: Operand::Memory(store), from: Operand::Register(source) } =
            point.code.instructions[index].effect
        else {
            return None;
        };
        if store.displacement != slot.displacement || store.index.is_some() || source.size > 8 {
            return None;
        }
        let before_store = point.back_to(index, changed);
        if !self.may_have_escaped(&point.code, slot) {
            return Some(self.register(&before_store, source, value, steps));
        }
        // A callee may have changed the slot, so the store counts only if it stored the value that the slot still holds.
        Some(self.register(&before_store, source, None, steps)).filter(|earlier| earlier.value == value)
    }

    /// Whether the function takes the address of a stack slot, or of an object that may reach as far as the slot.
    fn may_have_escaped(&self, code: &Code, slot: Address) -> bool {
        let frame_pointer = Operand::Register(Register::whole(self.scene.process.arch.frame_pointer()));
        code.instructions.iter().any(|instruction| match instruction.effect {
            Effect::AddressOf { of, .. } => of.base == slot.base && of.displacement as i64 <= slot.displacement as i64,
            Effect::Copy { to, from: Operand::Register(from) } => Some(from) == slot.base && to != frame_pointer,
            _ => false,
        })
    }

    /// The address of a memory operand of the point's instruction, its name, and the pointer to which it adds an index.
    fn locate(&self, point: &Point, memory: Address, steps: u32) -> (Option<u64>, Option<Named>, Option<u64>) {
        let mut registers = point.registers.clone();
        let [base, index] = [memory.base, memory.index].map(|register| {
            let (Some(register), 1..) = (register, steps) else { return None };
            let trail = self.register(point, register, None, steps / 2);
            registers.set(register.number, trail.value);
            Some(trail)
        });
        let address = memory.value_in(&registers);
        let through_pointer = || Named::through(memory, base.as_ref()?, index.as_ref());
        let named = address.and_then(|address| {
            self.scene.global_named(address).or_else(|| self.scene.variable_in_frame(point, address))
        });
        let indexed_from = match (&base, &index) {
            // Unscaled, the two registers are interchangeable, and the pointer is the larger.
            (Some(base), Some(index)) if memory.scale == 1 => base.value.max(index.value),
            (Some(base), Some(_)) => base.value,
            (Some(base), None) => base.before_index(),
            (None, _) => None,
        };
        (address, named.or_else(through_pointer), indexed_from)
    }
}
