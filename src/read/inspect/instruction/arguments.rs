//! Follows the arguments that the program passed to a library function in which the thread died.

use std::rc::Rc;

use super::origin::{Point, Tracer, Trail};
use crate::model::inspection::{Operand, Pattern};
use crate::read::inspect::Scene;
use crate::read::inspect::machine::{Register, follows_values};
use crate::read::target::PAGE;

/// A library may put this many frames between the program's call and the death.
const MAX_FRAMES: usize = 24;

impl Scene<'_> {
    /// The target and the first argument of the crashed thread's outermost call of a wanted function. `known` is the
    /// argument's value, if something else tells it.
    pub(in crate::read::inspect) fn first_argument_of(
        &self,
        is_wanted: &dyn Fn(u64) -> bool,
        known: Option<u64>,
    ) -> Option<(u64, Operand)> {
        if !follows_values(self.process.arch) {
            return None;
        }
        let stack = self.stacks.get(self.crashed?)?;
        let tracer = Tracer { scene: self, stack };
        let first = stack.faulting_frame().unwrap_or(0) + 1;
        let mut calls = (first..first + MAX_FRAMES).map(|frame| tracer.call_of(frame, is_wanted));
        let innermost = calls.find_map(|call| call)?;
        // The recorder's watcher and `operator delete` pass the pointer on.
        let (target, point) = calls.map_while(|call| call).last().unwrap_or(innermost);
        let trail = tracer.trail_of_known(&point, Register::whole(self.convention().arguments[0]), known);
        Some((target, tracer.facts_of(trail, 0, Pattern::Plain, false)?))
    }
}

impl Tracer<'_> {
    /// The wanted function that a frame called, or that its callee can only have jumped to, and the point of that.
    fn call_of(&self, frame: usize, is_wanted: &dyn Fn(u64) -> bool) -> Option<(u64, Point)> {
        let call = self.call_in(frame)?;
        let callee = self.scene.fixed_target(call.instruction())?;
        if is_wanted(callee) {
            return Some((callee, call));
        }
        let code = Rc::new(self.scene.code_around(callee)?);
        if code.index_of(self.stack.stack.frames[frame - 1].pc).is_some() {
            return None;
        }
        let exits: Vec<usize> = (0..code.instructions.len()).filter(|&index| code.may_jump_out(index)).collect();
        let [index] = exits[..] else { return None };
        let target = self.scene.fixed_target(&code.instructions[index]).filter(|&target| is_wanted(target))?;
        // At a tail call, the registers that survive calls are the caller's again.
        let (cfa, mut registers) = (call.registers.get(self.stack_pointer()), call.registers);
        registers.set(self.stack_pointer(), cfa.map(|cfa| cfa.wrapping_sub(8)));
        Some((target, Point { frame: frame - 1, cfa, code, index, registers }))
    }

    /// The frame's call, or the jump by which the program's function that it called went on into the library.
    fn call_into_library(&self, frame: usize, is_runtime: &dyn Fn(u64) -> bool) -> Option<Point> {
        let call = self.call_in(frame)?;
        match self.scene.fixed_target(call.instruction()) {
            Some(callee) if !is_runtime(callee) => Some(self.call_of(frame, is_runtime)?.1),
            _ => Some(call),
        }
    }

    /// Goes on with a bad pointer whose trail has ended inside a runtime library, from the argument of the program's
    /// call that has its value.
    pub(super) fn through_library(&self, point: &Point, trail: Trail) -> Trail {
        let is_runtime = |address| self.scene.is_in_runtime(address);
        let has_left_library = trail.stops.iter().any(|stop| !is_runtime(stop.code_address));
        if !is_runtime(point.instruction().address) || has_left_library {
            return trail;
        }
        let Some(value) = trail.value else { return trail };
        let frames = self.stack.stack.frames.iter().enumerate().skip(point.frame + 1).take(MAX_FRAMES);
        let caller = frames.into_iter().find(|(_, frame)| !is_runtime(frame.code_address()));
        let Some(call) = caller.and_then(|(frame, _)| self.call_into_library(frame, &is_runtime)) else { return trail };
        let passed = |&number: &u16| {
            let argument = self.trail_of_known(&call, Register::whole(number), None);
            let own = argument.value.filter(|&own| self.scene.process.region_at(own).is_none())?;
            // String functions round a pointer down to the width of a vector.
            let is_near = value.wrapping_sub(own) < PAGE / 4 || own.wrapping_sub(value) < 64 && own >= PAGE;
            let is_pointer = argument.is_of_pointer() || own >= PAGE && !argument.stops.is_empty();
            (is_near && is_pointer).then(|| argument.plus(value.wrapping_sub(own)))
        };
        let mut fitting: Vec<Trail> = self.scene.convention().arguments.iter().filter_map(passed).collect();
        let source = |trail: &Trail| trail.stops.last().map(|stop| (stop.address, stop.code_address));
        fitting.dedup_by_key(|trail| source(trail));
        if fitting.len() == 1 { fitting.remove(0) } else { trail }
    }
}
