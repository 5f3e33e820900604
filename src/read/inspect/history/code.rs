//! What the program's code around a recorded call reveals.

use std::ops::RangeInclusive;

use super::{Crash, pointers};
use crate::base::library_functions::{PARTS_OF_ALLOCATOR, WATCHER_PREFIX};
use crate::model::capture::UnwoundFrame;
use crate::model::inspection::heap::Route;
use crate::model::inspection::library_calls::ResultUse;
use crate::read::inspect::Scene;
use crate::read::inspect::machine::{Code, Effect, Flow, Instruction, Operand, Register, Walker, follows_values};

/// How many instructions are followed from a call or a load towards the crash.
const MAX_STEPS: usize = 256;

/// The addresses and the most public name of the function that holds `address`.
pub fn symbol_at(scene: &Scene, address: u64) -> Option<(std::ops::Range<u64>, String)> {
    let module = scene.image.module_at(address)?;
    let (symbol, bias) = (module.function_at(module.file_address(address))?, module.identity.bias);
    let name = String::from_utf8_lossy(symbol.names.first()?).into();
    Some((symbol.range.start.wrapping_add(bias)..symbol.range.end.wrapping_add(bias), name))
}

pub fn is_watcher(name: &str) -> bool {
    name.starts_with(WATCHER_PREFIX)
}

/// The function that was called directly from before `return_address`, unless the call went to the PLT. The recorder is
/// only ever reached through the PLT, so that function must have made the recorded call as a tail call.
pub fn function_called_before(scene: &Scene, return_address: u64) -> Option<u64> {
    let call = scene.instructions_from(return_address.wrapping_sub(scene.convention().call_size)).next()?;
    let Flow::Call(Operand::Constant(target)) = call.flow else { return None };
    symbol_at(scene, target).filter(|(range, name)| range.start == target && !is_watcher(name)).map(|_| target)
}

/// Whether a site is that of a tail call. The recorder then stores one more than the jump's address.
pub fn is_tail_call(scene: &Scene, return_address: u64) -> bool {
    let jump = scene.instructions_from(return_address.wrapping_sub(1)).next();
    // Only the recorder for x86-64 patches tail calls, and on aarch64 this address is inside an instruction.
    follows_values(scene.process.arch) && jump.is_some_and(|jump| matches!(jump.flow, Flow::Jump(Operand::Constant(_))))
}

/// Whether the crashed thread may still be in the tail call at `site`: the program's innermost call may have led there.
pub fn may_be_in_tail_call(scene: &Scene, crash: &Crash, site: u64) -> bool {
    let is_runtime = |address| scene.is_in_runtime(address);
    let target_of_call = |pc: u64| {
        let code = scene.code_around(pc.wrapping_sub(1))?;
        scene.fixed_target(&code.instructions[code.call_before(pc)?])
    };
    let own = crash.frames.iter().find(|(frame, _)| !is_runtime(frame.code_address()));
    let Some(target) = own.and_then(|(frame, _)| target_of_call(frame.pc)) else { return true };
    if is_runtime(target) {
        return false;
    }
    let Some(callee) = scene.code_around(target) else { return true };
    let mut exits = callee.instructions.iter().enumerate().filter(|(index, _)| callee.may_jump_out(*index));
    exits.any(|(_, jump)| jump.address == site.wrapping_sub(1) || !scene.fixed_target(jump).is_some_and(is_runtime))
}

/// What lies between the instruction at `load` and the one at which its function is on the crashed stack.
pub fn route_to_crash(scene: &Scene, crash: &Crash, load: u64) -> Route {
    let is_on_stack = |instruction: &Instruction| {
        crash.frames.iter().any(|(frame, _)| (instruction.address..instruction.next).contains(&frame.code_address()))
    };
    let end = scene.instructions_from(load).take(MAX_STEPS).find(|each| is_on_stack(each) || each.is_call());
    let (Some(end), Some(code)) = (end.filter(is_on_stack), scene.code_around(load)) else { return Route::Unknown };
    // A jump back to the load, or to before it, makes the load again.
    let closes_loop = |jump: &Instruction| {
        jump.jump_target().is_some_and(|target| load < target && target <= jump.address.min(end.address))
    };
    if code.instructions.iter().any(closes_loop) { Route::ThroughLoop } else { Route::Straight }
}

/// The addresses of the innermost loop around an instruction.
fn loop_around(code: &Code, address: u64) -> Option<RangeInclusive<u64>> {
    let loops = code.instructions.iter().filter_map(|jump| Some(jump.jump_target()?..=jump.address));
    loops.filter(|body| body.contains(&address)).min_by_key(|body| body.end() - body.start())
}

/// Whether the code can lead from the instruction that holds `address` back to it. True also if that is unknown. A jump
/// backwards alone is no loop, since compilers move rare paths to a function's end.
pub fn may_be_in_loop(scene: &Scene, address: u64) -> bool {
    let Some(code) = scene.code_around(address) else { return true };
    let Some(start) = code.instructions.iter().position(|each| (each.address..each.next).contains(&address)) else {
        return true;
    };
    let (mut is_reached, mut pending) = (vec![false; code.instructions.len()], vec![start]);
    while let Some(index) = pending.pop() {
        let instruction = &code.instructions[index];
        if instruction.is_indirect_jump() {
            return true;
        }
        let goes_on = matches!(instruction.flow, Flow::Next | Flow::Call(_) | Flow::Branch { .. });
        let successors = instruction.jump_target().into_iter().chain(goes_on.then_some(instruction.next));
        let indices = successors.filter_map(|address| code.index_of(address));
        pending.extend(indices.filter(|&next| !std::mem::replace(&mut is_reached[next], true)));
    }
    is_reached[start]
}

/// The constant that a loop around the instruction at `address` adds to a register, if there is such a loop.
pub fn step_of_loop(scene: &Scene, address: u64, register: Register) -> Option<u64> {
    let code = scene.code_around(address)?;
    let body = loop_around(&code, address)?;
    let stepped = Operand::Register(register);
    code.instructions.iter().filter(|each| body.contains(&each.address)).find_map(|each| match each.effect {
        Effect::Add { to, amount: Operand::Constant(step) } if to == stepped => Some(step),
        Effect::Subtract { from, amount: Operand::Constant(step) } if from == stepped => Some(step.wrapping_neg()),
        _ => None,
    })
}

/// Whether one of the innermost frames is that of an allocator's function, or of the recorder's watcher for one.
pub fn is_inside_allocator(scene: &Scene, crash: &Crash) -> bool {
    const MAX_FRAMES: usize = 6;
    crash.frames.iter().take(MAX_FRAMES).any(|(frame, _)| is_allocators(scene, frame.code_address()))
}

/// Whether an address is in an allocator's function, in the recorder's watcher for one, or in the guard's stand-in.
pub fn is_allocators(scene: &Scene, address: u64) -> bool {
    scene.image.symbols_at(address).into_iter().any(|symbol| match symbol.strip_prefix(WATCHER_PREFIX) {
        Some(watched) => PARTS_OF_ALLOCATOR.contains(&watched) || watched.starts_with("guarded_"),
        None => PARTS_OF_ALLOCATOR.contains(&symbol) || symbol.starts_with("coretrace_guard_"),
    })
}

/// Whether `frame` is at this instruction, and the instruction uses the tracked value as a pointer or passes it on.
fn is_used_by_frame(scene: &Scene, walker: &Walker, instruction: &Instruction, frame: &UnwoundFrame) -> bool {
    let is_in = |register: Register| walker.is_tracked(Operand::Register(register));
    let is_base = instruction.memory_operand.and_then(|memory| memory.base).is_some_and(is_in);
    let is_used = is_base || instruction.indirect_target().is_some_and(|target| walker.is_tracked(target));
    if frame.was_interrupted() {
        return frame.pc == instruction.address && is_used;
    }
    let is_passed = scene.convention().arguments.iter().map(|&number| Register::whole(number)).any(is_in);
    frame.pc == instruction.next && instruction.is_call() && (is_used || is_passed)
}

/// Follows a call's null result through the code after the call. At a branch that does not test the result, the walk
/// goes straight on.
pub fn use_of_null(scene: &Scene, crash: &Crash, return_address: u64) -> ResultUse {
    let mut result = ResultUse::default();
    if !follows_values(scene.process.arch) || is_tail_call(scene, return_address) {
        return result;
    }
    let mut walker = Walker::new(scene.process.arch, None);
    walker.track(scene.convention().results[0]);
    let (mut next, mut flags_say_null) = (return_address, false);
    for _ in 0..MAX_STEPS {
        let Some(instruction) = scene.instructions_from(next).next() else { break };
        if crash.frames.iter().any(|(frame, _)| is_used_by_frame(scene, &walker, &instruction, frame)) {
            result.reaches_crash = true;
            break;
        }
        flags_say_null &= !instruction.changes_flags;
        if let Effect::Compare { left, right } = instruction.effect
            && walker.is_tracked(left)
        {
            (result.is_tested, flags_say_null) = (true, right == Operand::Constant(0));
        }
        if let Effect::Copy { to: Operand::Memory(member), from } = instruction.effect
            && walker.is_tracked(from)
            && member.base.is_some()
            && !walker.is_on_stack(member)
        {
            result.fields.extend(pointers::members_at(scene, instruction.address, member.displacement));
        }
        walker.step(&instruction);
        if instruction.is_call() && !scene.calls_preserving_hook(&instruction) {
            walker.pass_over_call();
        }
        next = match instruction.flow {
            Flow::Jump(Operand::Constant(target)) => target,
            Flow::Branch { target, is_if_equal: true } if flags_say_null => target,
            Flow::Next | Flow::Call(_) | Flow::Branch { .. } => instruction.next,
            Flow::Jump(_) | Flow::Return | Flow::Stop => break,
        };
    }
    ResultUse { globals: walker.tracked_globals(), ..result }
}
