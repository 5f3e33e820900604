//! Follows a value back through a function's instructions, and on through its callers, to where it was kept.
//!
//! A step back is taken only where every path through the function agrees on it, so the trail is what really ran.

use std::rc::Rc;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::code::{Code, Reach, Setter, Slot, fixed_target, is_call};
use super::naming::Named;
use super::registers::{immediate, low_bytes, operand_address, value_of};
use crate::read::image::machine_code::ARGUMENTS;
use crate::read::inspect::Scene;
use crate::read::target::Registers;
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
    /// What has been added to the value since it was kept here.
    pub added: u64,
    pub is_in_caller: bool,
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

    fn back_to(&self, index: usize, changed: u32) -> Self {
        let mut earlier = Self { index, ..self.clone() };
        (0..32).filter(|number| changed >> number & 1 == 1).for_each(|number| earlier.registers.set(number, None));
        earlier
    }
}

impl Trail {
    fn plus(mut self, added: u64) -> Self {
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

    pub fn is_of_pointer(&self) -> bool {
        self.stops.iter().any(|stop| stop.named.as_ref().is_some_and(Named::is_pointer))
    }
}

impl Tracer<'_> {
    /// The point of the call that a frame is in.
    pub fn call_in(&self, frame: usize) -> Option<Point> {
        let (unwound, state) = (self.stack.stack.frames.get(frame)?, self.stack.states.get(frame)?);
        let code = Code::around(self.scene.image, self.scene.memory, unwound.code_address())?;
        let index = code.call_before(unwound.pc).filter(|_| !unwound.was_interrupted())?;
        Some(Point { frame, cfa: state.cfa, code: code.into(), index, registers: state.registers.clone() })
    }

    pub fn trail_of_register(&self, point: &Point, register: Register) -> Trail {
        self.register(point, register, None, MAX_STEPS)
    }

    /// The trail of the value that the point's instruction reads from memory.
    pub fn trail_of_memory(&self, point: &Point) -> Trail {
        self.load(point, None, MAX_STEPS)
    }

    /// The source expression for the memory that the point's instruction uses.
    pub fn name_of_memory(&self, point: &Point) -> Option<Named> {
        self.locate(point, MAX_STEPS).1
    }

    /// The trail of a register's value. `known` is that value, if a later point has told it, and `steps` bounds the
    /// walk.
    fn register(&self, point: &Point, register: Register, known: Option<u64>, steps: u32) -> Trail {
        let (value, code_address) = (value_of(&point.registers, register).or(known), point.instruction().ip());
        let stop_at = |code_address| {
            let named = self.scene.variable_in_register(code_address, register)?;
            Some(Stop { named: Some(named), code_address, address: None, added: 0, is_in_caller: false })
        };
        let reach = point.code.setter_of(Slot::Register(register.full_register()), point.index).filter(|_| steps > 0);
        // DWARF may end a variable's life at its last use, so its name is also looked up just after the register was
        // set.
        let when_set = reach.as_ref().filter(|_| point.code.is_exact).map(|reach| match reach.setter {
            Setter::Instruction(index) => point.code.instructions[index].next_ip(),
            Setter::Caller => point.code.entry,
        });
        let stop = stop_at(code_address).or_else(|| stop_at(when_set?));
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
            stop.named = stop.named.take().map(|named| named.cut_to(register.size()));
        }
        trail
    }

    /// The trail of what the point's instruction put in `register`. The trail's value is worked out from the
    /// instruction's inputs, so that the caller can compare it with `known`.
    fn result_of(&self, point: &Point, register: Register, known: Option<u64>, steps: u32) -> Option<Trail> {
        let instruction = point.instruction();
        if is_call(instruction) {
            let callee =
                fixed_target(self.scene.memory, instruction).filter(|_| register.full_register() == Register::RAX)?;
            let may_return =
                Code::around(self.scene.image, self.scene.memory, callee).is_none_or(|code| code.may_return_a_value());
            return may_return.then(|| Trail { returned_by: Some((callee, 0)), ..Trail::default() });
        }
        if instruction.mnemonic() == Mnemonic::Cdqe {
            return Some(self.register(point, Register::EAX, known.map(|value| low_bytes(value, 4)), steps));
        }
        let target = instruction.op0_register();
        // Writing one or two bytes leaves the rest of the register as it was.
        (target.full_register() == register.full_register() && target.size() >= register.size().min(4)).then_some(())?;
        let offset_from = |source: Register, added: u64| {
            Some(self.register(point, source, known.map(|value| value.wrapping_sub(added)), steps).plus(added))
        };
        match (instruction.mnemonic(), instruction.op1_kind()) {
            (Mnemonic::Mov | Mnemonic::Movsxd | Mnemonic::Movsx | Mnemonic::Movzx, OpKind::Register) => {
                let source = instruction.op1_register();
                Some(self.register(point, source, known.map(|value| low_bytes(value, source.size())), steps))
            }
            (Mnemonic::Mov | Mnemonic::Movsxd | Mnemonic::Movsx | Mnemonic::Movzx, OpKind::Memory) => {
                Some(self.load(point, known, steps))
            }
            (Mnemonic::Mov, _) => Some(Trail { value: immediate(instruction, 1), ..Trail::default() }),
            (Mnemonic::Lea, _) if instruction.is_ip_rel_memory_operand() => {
                Some(Trail { value: Some(instruction.ip_rel_memory_address()), ..Trail::default() })
            }
            // In a register of under eight bytes, `lea`, `add` and `sub` compute a number, which is no longer the
            // variable.
            _ if target.size() < 8 => None,
            (Mnemonic::Lea, _) if instruction.memory_index() == Register::None => {
                offset_from(instruction.memory_base(), instruction.memory_displacement64())
            }
            (Mnemonic::Add, OpKind::Register) => self.sum(point, [target, instruction.op1_register()], known?, steps),
            (Mnemonic::Add, _) => offset_from(target, immediate(instruction, 1)?),
            (Mnemonic::Sub, _) => offset_from(target, immediate(instruction, 1)?.wrapping_neg()),
            _ => None,
        }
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
            let reach = point.code.setter_of(Slot::Register(register), point.index)?;
            let Setter::Instruction(index) = reach.setter else { return None };
            let (earlier, scaling) = (point.back_to(index, reach.changed), &point.code.instructions[index]);
            let (source, scale) = match scaling.mnemonic() {
                Mnemonic::Lea if scaling.memory_base() == Register::None && scaling.memory_displacement64() == 0 => {
                    (scaling.memory_index(), i64::from(scaling.memory_index_scale()))
                }
                Mnemonic::Shl => (register, 1 << immediate(scaling, 1).filter(|&bits| bits < 32)?),
                _ => return None,
            };
            Some(self.register(&earlier, source, Some((offset as i64 / scale) as u64), steps))
        };
        scaled().unwrap_or_else(|| self.register(point, register, Some(offset), steps))
    }

    fn argument(&self, point: &Point, register: Register, known: Option<u64>, steps: u32) -> Option<Trail> {
        let call = self.call_in(point.frame + 1).filter(|_| ARGUMENTS.contains(&register.full_register()))?;
        // After a tail call, the arguments are not the ones that the caller on the stack passed.
        let mut trail = match fixed_target(self.scene.memory, call.instruction()) {
            Some(callee) => (callee == point.code.entry).then(|| self.register(&call, register, known, steps)),
            None => Some(self.register(&call, register, None, steps))
                .filter(|trail| known.is_some() && trail.value == known),
        }?;
        trail.stops.iter_mut().for_each(|stop| stop.is_in_caller = true);
        Some(trail)
    }

    fn load(&self, point: &Point, known: Option<u64>, steps: u32) -> Trail {
        let instruction = point.instruction();
        let size = instruction.memory_size().size();
        let (address, named) = self.locate(point, steps);
        let value = address.and_then(|address| self.scene.read_number(address, size));
        let is_in_frame = address.zip(point.cfa).zip(self.stack.stack.frames[point.frame].stack_pointer).is_some_and(
            // A function that calls no other may keep values in the 128 bytes below the stack pointer.
            |((address, cfa), stack_pointer)| (stack_pointer.saturating_sub(128)..cfa).contains(&address),
        );
        // An address that was worked out through memory that has since changed may be another than the one that was
        // read.
        let still_holds_it = known.is_none_or(|known| value == Some(low_bytes(known, size)));
        let is_true_address = still_holds_it || operand_address(&point.registers, instruction).is_some();
        let address = address.filter(|_| is_true_address && !is_in_frame);
        let named = named.filter(|named| is_true_address || !named.is_global).map(|named| named.cut_to(size));
        let here = Trail {
            stops: vec![Stop { named, code_address: instruction.ip(), address, added: 0, is_in_caller: false }],
            value,
            ..Trail::default()
        };
        let spilled = (is_in_frame && still_holds_it && steps > 0).then(|| self.spilled(point, value, steps - 1));
        here.continued(spilled.flatten().unwrap_or_default())
    }

    /// The trail of the register that was stored in the stack slot which the point's instruction reads.
    fn spilled(&self, point: &Point, value: Option<u64>, steps: u32) -> Option<Trail> {
        let load = point.instruction();
        let size = load.memory_size().size() as u64;
        let slot = Slot::Stack { base: load.memory_base(), offset: load.memory_displacement64(), size };
        let Reach { setter: Setter::Instruction(index), changed } = point.code.setter_of(slot, point.index)? else {
            return None;
        };
        let store = &point.code.instructions[index];
        let is_plain = store.mnemonic() == Mnemonic::Mov
            && store.op1_kind() == OpKind::Register
            && store.memory_displacement64() == load.memory_displacement64();
        // A callee that was given the slot's address may have changed it, which the code of this function does not
        // show.
        let is_private = !point.code.instructions.iter().any(|each| {
            each.mnemonic() == Mnemonic::Lea
                && each.memory_base() == load.memory_base()
                && (each.memory_displacement64() as i64) <= load.memory_displacement64() as i64
                || each.mnemonic() == Mnemonic::Mov
                    && each.op1_register() == load.memory_base()
                    && each.op0_register() != Register::RBP
        });
        let is_unindexed = load.memory_index() == Register::None && store.memory_index() == Register::None;
        (is_plain && is_unindexed && point.code.is_exact).then_some(())?;
        let earlier =
            self.register(&point.back_to(index, changed), store.op1_register(), value.filter(|_| is_private), steps);
        // If the slot's address may have escaped, the store counts only if it stored the value that the slot still
        // holds.
        (is_private || earlier.value == value).then_some(earlier)
    }

    /// The address of the point's memory operand, and its name.
    fn locate(&self, point: &Point, steps: u32) -> (Option<u64>, Option<Named>) {
        let instruction = point.instruction();
        let trail_of = |register: Register| {
            (register.is_gpr() && steps > 0).then(|| self.register(point, register, None, steps / 2))
        };
        let (base, index) = (trail_of(instruction.memory_base()), trail_of(instruction.memory_index()));
        let mut registers = point.registers.clone();
        for (register, trail) in [(instruction.memory_base(), &base), (instruction.memory_index(), &index)] {
            if let Some((number, trail)) = super::registers::number_of(register).zip(trail.as_ref()) {
                registers.set(number, trail.value);
            }
        }
        let address = operand_address(&registers, instruction);
        let through_pointer = || Named::through(instruction, base.as_ref()?, index.as_ref());
        let named = address.and_then(|address| {
            self.scene.global_named(address).or_else(|| self.scene.variable_in_frame(point, address))
        });
        (address, named.or_else(through_pointer))
    }
}
