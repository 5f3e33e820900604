//! Turns an unwound stack into a sighting, and puts back the functions that left it by a jump.

use crate::model::ids::InnerTid;
use crate::model::inspection::sighting::Sighting;
use crate::read::inspect::Scene;
use crate::read::inspect::machine::{Flow, Instruction, Operand};
use crate::read::target::Registers;
use crate::read::unwind::Unwound;

const MAX_FRAMES: usize = 24;
/// How many tail calls in a row are followed.
const MAX_JUMPS: usize = 4;

/// The stack from its frame with the index `first` outwards.
pub fn of_stack(scene: &Scene, unwound: &Unwound, first: usize, tid: InnerTid, ticks: u64) -> Sighting {
    let mut sighting = Sighting { tid, ticks, ..Sighting::default() };
    for (frame, state) in unwound.stack.frames.iter().zip(&unwound.states).skip(first).take(MAX_FRAMES) {
        if !frame.was_interrupted()
            && let Some(&callee) = sighting.code.last()
        {
            let (jumps, is_whole) = jumps_between(scene, frame.pc, &state.registers, callee);
            if !is_whole {
                sighting.blind_calls.push(sighting.code.len());
            }
            sighting.code.extend(jumps.into_iter().rev());
        }
        sighting.code.push(frame.code_address());
    }
    let interpreted = unwound.stack.interpreted.iter().filter(|frame| frame.runs_in >= first);
    sighting.interpreted = interpreted.take(Sighting::MAX_INTERPRETED).map(|frame| (*frame.source).clone()).collect();
    sighting
}

/// Where a call or a jump leads. A register that calls must give back still holds a call's target. A ring file lacks
/// the slots through which libraries are reached, and one of those is taken to lead to `callee`.
fn target_of(scene: &Scene, exit: &Instruction, registers: &Registers, callee: u64) -> Option<u64> {
    match exit.indirect_target() {
        Some(Operand::Register(register)) if exit.is_call() => register.value_in(registers),
        Some(Operand::Register(_)) => None,
        Some(Operand::Memory(slot)) if slot.fixed().is_none() => None,
        _ if scene.process.threads.is_empty() => {
            let direct =
                if let Flow::Call(Operand::Constant(target)) = exit.flow { Some(target) } else { exit.jump_target() };
            direct.filter(|&target| !scene.image.symbols_at(target).is_empty()).or(Some(callee))
        }
        _ => scene.fixed_target(exit),
    }
}

/// The jumps that led from the call before `return_address` to the function at `callee`, and whether that is all of them.
fn jumps_between(scene: &Scene, return_address: u64, registers: &Registers, callee: u64) -> (Vec<u64>, bool) {
    let mut jumps = Vec::new();
    let entry = scene.image.function_around(callee).map(|function| function.start);
    let is_callee = |target: u64| {
        scene.image.function_around(target).map(|function| function.start) == entry || scene.is_in_runtime(target)
    };
    let Some(code) = scene.code_around(return_address.wrapping_sub(1)) else { return (jumps, true) };
    let Some(call) = code.call_before(return_address) else { return (jumps, true) };
    let Some(mut target) = target_of(scene, &code.instructions[call], registers, callee) else { return (jumps, false) };
    while !is_callee(target) && jumps.len() < MAX_JUMPS {
        let Some(code) = scene.code_around(target) else { return (jumps, false) };
        let exits = code.instructions.iter().enumerate().filter(|(index, _)| code.may_jump_out(*index));
        let exits: Vec<(u64, Option<u64>)> =
            exits.map(|(_, jump)| (jump.address, target_of(scene, jump, registers, callee))).collect();
        let arriving: Vec<u64> = exits.iter().filter(|(_, to)| to.is_some_and(is_callee)).map(|&(at, _)| at).collect();
        match (&exits[..], &arriving[..]) {
            (&[(at, Some(next))], _) => {
                jumps.push(at);
                target = next;
            }
            // Where several jumps fit, the function's entry stands for them.
            _ => {
                jumps.push(if let [only] = arriving[..] { only } else { target });
                return (jumps, !arriving.is_empty());
            }
        }
    }
    (jumps, is_callee(target))
}
