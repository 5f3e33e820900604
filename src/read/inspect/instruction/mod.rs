//! What the faulting instruction tried to do, why it could not, and which of its operands was at fault.

mod code;
mod copies;
mod look;
mod naming;
mod operand;
mod origin;
mod registers;
mod stores;

use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, UsedMemory};

use super::Scene;
use crate::model::facts::{FoundBy, Signal};
use crate::model::inspection::{FaultingInstruction, Obstacle, Operation};
use crate::read::target::{Arch, PAGE};
use code::{Code, fixed_target, instruction_at, is_write};
use origin::{Point, Tracer, Trail};
use registers::{low_bytes, operand_address, value_of};

/// The `si_code` of a fault on a page that is not mapped, and on one whose permissions forbid the access.
const SEGV_MAPERR: i32 = 1;
const SEGV_ACCERR: i32 = 2;

/// Whether an address is not canonical, so that the CPU refuses it without a page fault. 48 bits are assumed: five
/// levels of page tables allow 57, but Linux hands those addresses out only on request.
fn is_impossible(address: u64) -> bool {
    !matches!(address as i64 >> 47, 0 | -1)
}

impl Scene<'_> {
    /// `None` unless the CPU itself raised the signal, and the instruction agrees with what the kernel reported.
    pub(super) fn faulting_instruction(&self) -> Option<FaultingInstruction> {
        match self.process.arch {
            Arch::X86_64 => {}
            Arch::Aarch64 => return None,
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
        let code = Code::around(self.image, self.memory, pc).filter(|code| code.index_of(pc).is_some());
        let code = code.or_else(|| instruction_at(self.memory, pc).map(Code::of_one))?;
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
    /// The trail of the instruction's only explicit operand: a divisor, or the target of a jump.
    fn trail_of_only_operand(&self, point: &Point) -> Option<Trail> {
        match point.instruction().op0_kind() {
            OpKind::Register => Some(self.trail_of_register(point, point.instruction().op0_register())),
            OpKind::Memory => Some(self.trail_of_memory(point)),
            _ => None,
        }
    }

    fn division(&self, point: &Point) -> Option<FaultingInstruction> {
        matches!(point.instruction().mnemonic(), Mnemonic::Div | Mnemonic::Idiv).then_some(())?;
        let divisor = self.trail_of_only_operand(point)?;
        let is_zero = divisor.value? == 0;
        let is_minus_one = divisor.value == Some(low_bytes(u64::MAX, point.instruction().memory_size().size()));
        // A divisor in memory may have been zero then and be something else now.
        (is_zero || is_minus_one || point.instruction().op0_kind() == OpKind::Register).then_some(())?;
        Some(FaultingInstruction {
            pc: point.instruction().ip(),
            operation: Operation::Divide,
            address: None,
            obstacle: if is_zero { Obstacle::ZeroDivisor } else { Obstacle::QuotientTooLarge },
            target: None,
            operand: self.divisor_operand(divisor),
        })
    }

    fn access(&self, point: &Point, signal: Signal) -> Option<FaultingInstruction> {
        let fault_of = |used: &UsedMemory| {
            let start = used.virtual_address(0, |register, _, _| value_of(&point.registers, register))?;
            // A repeated string instruction has no one size, and faults at or just beyond where it had got to.
            let size = Some(used.memory_size().size() as u64).filter(|&size| size > 0).unwrap_or(PAGE);
            let (address, obstacle) = match signal.address {
                Some(address) if address.wrapping_sub(start) < size => {
                    (address, self.scene.obstacle_at(address, signal)?)
                }
                None if is_impossible(start) => (start, Obstacle::Impossible),
                None if (16..=64).contains(&size) && start % size != 0 => (start, Obstacle::Misaligned),
                _ => return None,
            };
            Some((*used, address, obstacle))
        };
        let mut factory = InstructionInfoFactory::new();
        let accesses = factory
            .info(point.instruction())
            .used_memory()
            .iter()
            .filter(|used| used.access() != OpAccess::NoMemAccess);
        let (used, address, obstacle) =
            accesses.filter_map(fault_of).min_by_key(|(.., obstacle)| *obstacle == Obstacle::Misaligned)?;
        let is_explicit = operand_address(&point.registers, point.instruction()).is_some()
            && used.base() == point.instruction().memory_base();
        Some(FaultingInstruction {
            pc: point.instruction().ip(),
            operation: if is_write(used.access()) { Operation::Write } else { Operation::Read },
            address: Some(address),
            target: is_explicit.then(|| self.name_of_memory(point)).flatten().map(|named| named.expression),
            operand: self.address_operand(point, &used, &obstacle),
            obstacle,
        })
    }

    /// Explains a branch to an impossible address. The CPU refuses to go there, so the fault is at the call, the jump
    /// or the return itself.
    fn impossible_jump(&self, point: &Point, signal: Signal) -> Option<FaultingInstruction> {
        let (operation, trail) = match point.instruction().flow_control() {
            FlowControl::IndirectCall | FlowControl::IndirectBranch => {
                (Operation::Jump, self.trail_of_only_operand(point)?)
            }
            FlowControl::Return => {
                let value = self.scene.read_number(point.registers.get(Arch::X86_64.stack_pointer())?, 8);
                (Operation::Return, Trail { value, ..Trail::default() })
            }
            _ => return None,
        };
        let address = trail.value.filter(|&target| is_impossible(target) && signal.address.is_none())?;
        Some(self.jump(point.instruction().ip(), operation, address, Obstacle::Impossible, trail))
    }

    /// Explains a fault whose pc is itself the bad address, because the thread went where there is no code. The return
    /// address on its stack tells which call took it there.
    fn arrival_at_bad_address(&self, frame: usize, signal: Signal) -> Option<FaultingInstruction> {
        let (address, state) = (signal.address?, self.stack.states.get(frame)?);
        let obstacle = self.scene.obstacle_at(address, signal)?;
        let stack_pointer = state.registers.get(Arch::X86_64.stack_pointer())?;
        let leads_there = |point: &Point| {
            let trail = self.trail_of_only_operand(point).filter(|trail| trail.value == Some(address))?;
            Some((point.instruction().ip(), trail))
        };
        // Nothing has run since the jump, so every register is as it was then.
        let mut call =
            self.call_in(frame + 1).filter(|_| self.stack.stack.frames[frame + 1].found_by == FoundBy::BadCall);
        call.iter_mut().for_each(|call| {
            call.registers = state.registers.clone();
            call.registers.set(Arch::X86_64.stack_pointer(), stack_pointer.checked_add(8));
        });
        let tail_call = || {
            let callee = fixed_target(self.scene.memory, call.as_ref()?.instruction())?;
            let code = std::rc::Rc::new(Code::around(self.scene.image, self.scene.memory, callee)?);
            let jumps = (0..code.instructions.len())
                .filter(|&index| code.instructions[index].flow_control() == FlowControl::IndirectBranch);
            let point_at = |index| Point {
                frame,
                cfa: stack_pointer.checked_add(8),
                code: code.clone(),
                index,
                registers: state.registers.clone(),
            };
            let mut fitting = jumps.filter_map(|index| leads_there(&point_at(index)));
            fitting.next().filter(|_| fitting.next().is_none())
        };
        if let Some((pc, trail)) = call.as_ref().and_then(leads_there).or_else(tail_call) {
            return Some(self.jump(pc, Operation::Jump, address, obstacle, trail));
        }
        // A return leaves its target just below the stack pointer. A zero is too common there to prove anything.
        let was_returned_to = address != 0 && self.scene.read_number(stack_pointer.checked_sub(8)?, 8) == Some(address);
        let trail = Trail { value: Some(address), ..Trail::default() };
        (was_returned_to && call.is_none()).then(|| self.jump(address, Operation::Return, address, obstacle, trail))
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
