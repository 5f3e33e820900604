//! What the faulting instruction tried to do, why it could not, and where the operand behind that came from.

mod accessors;
mod arguments;
mod copies;
mod loads;
mod naming;
mod operand;
mod origin;
mod stored;
mod stores;

use std::rc::Rc;

use super::Scene;
use super::machine::{self, Access, Code, Effect, Flow, follows_values, low_bytes};
use crate::model::facts::{FoundBy, Signal};
use crate::model::inspection::{FaultingInstruction, Obstacle, Operation};
use crate::read::target::PAGE;
pub(super) use loads::Load;
use origin::{Point, Tracer, Trail};
pub(super) use stored::StoredValue;

/// The `si_code` of a fault on a page that is not mapped, and on one whose permissions forbid the access.
const SEGV_MAPERR: i32 = 1;
const SEGV_ACCERR: i32 = 2;

/// Whether an address is not canonical, so that the CPU refuses it without a page fault. 48 bits are assumed: five
/// levels of page tables allow 57, but Linux hands those addresses out only on request.
fn is_impossible(address: u64) -> bool {
    !matches!(address as i64 >> 47, 0 | -1)
}

impl Scene<'_> {
    /// Whether an access to memory faulted on a CPU whose instructions cannot be followed.
    pub fn has_unanalysed_fault(&self) -> bool {
        let handled = self.crashed.and_then(|thread| self.stacks.get(thread)?.stack.handled_fault);
        let is_fault =
            |signal: Signal| [libc::SIGSEGV, libc::SIGBUS].contains(&signal.number) && signal.sender.is_none();
        !follows_values(self.process.arch) && handled.or(self.signal).is_some_and(is_fault)
    }

    /// `None` unless the CPU itself raised the signal, and the instruction agrees with what the kernel reported.
    pub(super) fn faulting_instruction(&self) -> Option<FaultingInstruction> {
        if !follows_values(self.process.arch) {
            return None;
        }
        let stack = self.stacks.get(self.crashed?)?;
        let frames = &stack.stack.frames;
        let (signal, frame) = match stack.stack.handled_fault {
            Some(fault) => (fault, stack.faulting_frame()?),
            None => (self.signal.filter(|signal| signal.code.is_some_and(|code| code > 0))?, 0),
        };
        let (pc, state) = (frames.get(frame)?.pc, stack.states.get(frame)?);
        let tracer = Tracer { scene: self, stack };
        let is_access = [libc::SIGSEGV, libc::SIGBUS].contains(&signal.number);
        if is_access && signal.address == Some(pc) {
            return tracer.arrival_at_bad_address(frame, signal);
        }
        let code = self.code_around(pc).filter(|code| code.index_of(pc).is_some());
        let code = code.or_else(|| Some(Code::of_one(self.process.arch, self.instruction_at(pc)?)))?;
        let point = Point {
            frame,
            cfa: state.cfa,
            index: code.index_of(pc)?,
            code: code.into(),
            registers: state.registers.clone(),
        };
        match signal.number {
            libc::SIGFPE => tracer.division(&point),
            _ if is_access => tracer.access(&point, signal).or_else(|| tracer.impossible_jump(&point, signal)),
            _ => None,
        }
    }

    fn obstacle_at(&self, address: u64, signal: Signal) -> Option<Obstacle> {
        match (signal.number, signal.code) {
            (libc::SIGBUS, None | Some(libc::BUS_ADRERR)) => {
                Some(Obstacle::PastEndOfFile(self.process.file_at(address)?.path.display().to_string()))
            }
            (libc::SIGSEGV, Some(SEGV_MAPERR)) => Some(Obstacle::Unmapped),
            (libc::SIGSEGV, Some(SEGV_ACCERR)) => Some(Obstacle::Forbidden),
            (libc::SIGSEGV, None) => {
                Some(self.process.region_at(address).map_or(Obstacle::Unmapped, |_| Obstacle::Forbidden))
            }
            _ => None,
        }
    }

    /// An unsigned number of up to eight bytes.
    fn read_number(&self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        bytes.get_mut(..size)?.copy_from_slice(&self.memory.read(address, size).ok()?);
        Some(u64::from_le_bytes(bytes))
    }
}

impl Tracer<'_> {
    fn stack_pointer(&self) -> u16 {
        self.scene.process.arch.stack_pointer()
    }

    fn division(&self, point: &Point) -> Option<FaultingInstruction> {
        let Effect::Divide { divisor } = point.instruction().effect else { return None };
        let trail = self.trail_of(point, divisor)?;
        let value = trail.value?;
        // A divisor in memory may have been zero then and be something else now.
        if let machine::Operand::Memory(memory) = divisor
            && ![0, low_bytes(u64::MAX, memory.size)].contains(&value)
        {
            return None;
        }
        Some(FaultingInstruction {
            pc: point.instruction().address,
            operation: Operation::Divide,
            address: None,
            obstacle: if value == 0 { Obstacle::ZeroDivisor } else { Obstacle::QuotientTooLarge },
            target: None,
            operand: self.divisor_operand(trail),
        })
    }

    /// The address at which an access failed and why, if that access can have raised the signal.
    fn fault_of(&self, point: &Point, access: &Access, signal: Signal) -> Option<(u64, Obstacle)> {
        let start = access.address.value_in(&point.registers)?;
        // A repeated string instruction has no one size, and faults at or just beyond where it had got to.
        let size = if access.address.size == 0 { PAGE } else { access.address.size as u64 };
        match signal.address {
            Some(address) if address.wrapping_sub(start) < size => {
                Some((address, self.scene.obstacle_at(address, signal)?))
            }
            None if is_impossible(start) => Some((start, Obstacle::Impossible)),
            None if (16..=64).contains(&size) && start % size != 0 => Some((start, Obstacle::Misaligned)),
            _ => None,
        }
    }

    fn access(&self, point: &Point, signal: Signal) -> Option<FaultingInstruction> {
        let instruction = point.instruction();
        let faults = instruction.accesses.iter().filter_map(|each| Some((each, self.fault_of(point, each, signal)?)));
        let (access, (address, obstacle)) =
            faults.min_by_key(|(_, (_, obstacle))| *obstacle == Obstacle::Misaligned)?;
        let spelled_out = instruction.memory_operand.filter(|memory| memory.base == access.address.base);
        Some(FaultingInstruction {
            pc: instruction.address,
            operation: if access.is_write { Operation::Write } else { Operation::Read },
            address: Some(address),
            target: spelled_out.and_then(|memory| self.name_of_memory(point, memory)).map(|named| named.expression),
            operand: self.address_operand(point, access.address, &obstacle),
            obstacle,
        })
    }

    fn trail_of_target(&self, point: &Point) -> Option<Trail> {
        self.trail_of(point, point.instruction().indirect_target()?)
    }

    /// Explains a branch to an impossible address. The CPU refuses to go there, so the fault is at the call, the jump
    /// or the return itself.
    fn impossible_jump(&self, point: &Point, signal: Signal) -> Option<FaultingInstruction> {
        if signal.address.is_some() {
            return None;
        }
        let (operation, trail) = if point.instruction().flow == Flow::Return {
            (Operation::Return, Trail::of_value(self.scene.read_number(point.registers.get(self.stack_pointer())?, 8)))
        } else {
            (Operation::Jump, self.trail_of_target(point)?)
        };
        let address = trail.value.filter(|&target| is_impossible(target))?;
        Some(self.jump(point.instruction().address, operation, address, Obstacle::Impossible, trail))
    }

    /// Explains a fault whose pc is itself the bad address, because the thread went where there is no code. The return
    /// address on its stack tells which call took it there.
    fn arrival_at_bad_address(&self, frame: usize, signal: Signal) -> Option<FaultingInstruction> {
        let address = signal.address?;
        let obstacle = self.scene.obstacle_at(address, signal)?;
        if let Some(call) = self.call_that_went_astray(frame) {
            let (pc, trail) = self.leads_to(&call, address).or_else(|| self.tail_call_to(&call, frame, address))?;
            return Some(self.jump(pc, Operation::Jump, address, obstacle, trail));
        }
        // A return leaves its target just below the stack pointer. A zero is too common there to prove anything.
        let stack_pointer = self.stack.states.get(frame)?.registers.get(self.stack_pointer())?;
        let was_returned_to = address != 0 && self.scene.read_number(stack_pointer.checked_sub(8)?, 8) == Some(address);
        was_returned_to
            .then(|| self.jump(address, Operation::Return, address, obstacle, Trail::of_value(Some(address))))
    }

    /// The call that left the return address beneath a frame at a bad address. Nothing has run since, so every register
    /// is as it was then.
    fn call_that_went_astray(&self, frame: usize) -> Option<Point> {
        if self.stack.stack.frames.get(frame + 1)?.found_by != FoundBy::BadCall {
            return None;
        }
        let mut registers = self.stack.states.get(frame)?.registers.clone();
        registers.set(self.stack_pointer(), registers.get(self.stack_pointer())?.checked_add(8));
        Some(Point { registers, ..self.call_in(frame + 1)? })
    }

    /// The address of the point's call or jump and the trail of its target, if that target is `address`.
    fn leads_to(&self, point: &Point, address: u64) -> Option<(u64, Trail)> {
        let trail = self.trail_of_target(point)?;
        (trail.value == Some(address)).then_some((point.instruction().address, trail))
    }

    /// Like `leads_to`, for the one jump by which the function that `call` called can have gone on to `address`.
    fn tail_call_to(&self, call: &Point, frame: usize, address: u64) -> Option<(u64, Trail)> {
        let code = Rc::new(self.scene.code_around(self.scene.fixed_target(call.instruction())?)?);
        let (cfa, registers) = (call.registers.get(self.stack_pointer()), &self.stack.states.get(frame)?.registers);
        let point_at = |index| Point { frame, cfa, code: code.clone(), index, registers: registers.clone() };
        let jumps = (0..code.instructions.len()).filter(|&index| code.instructions[index].is_indirect_jump());
        let mut fitting = jumps.filter_map(|index| self.leads_to(&point_at(index), address));
        let first = fitting.next()?;
        fitting.next().is_none().then_some(first)
    }

    fn jump(
        &self,
        pc: u64,
        operation: Operation,
        address: u64,
        obstacle: Obstacle,
        trail: Trail,
    ) -> FaultingInstruction {
        let operand = self.pointer_operand(trail, &obstacle);
        FaultingInstruction { pc, operation, address: Some(address), obstacle, target: None, operand }
    }
}
