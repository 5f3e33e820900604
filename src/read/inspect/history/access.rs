//! How the crashed thread came to the faulting address, and what lies on each side of that address.

use super::{Crash, code};
use crate::base::bytes::words;
use crate::model::inspection::Operation;
use crate::model::inspection::history::{Access, Neighbour};
use crate::read::inspect::Scene;
use crate::read::target::{PAGE, Region};

/// How far from a stored pointer its companions, such as a buffer's start and end, are sought.
const COMPANION_BYTES: u64 = 64;
/// A loop that walks through a buffer is rarely further than this from the access.
const MAX_LOOPING_FRAMES: usize = 5;
/// A stack pointer this near to the end of a mapping shows that the mapping ends with the stack.
const STACK_TOP_BYTES: u64 = 64 << 10;

pub fn facts(scene: &Scene, crash: &Crash, address: u64) -> Access {
    let (operand, regions) = (crash.operand(), &scene.process.regions);
    let holder = crash.instruction.and_then(|instruction| instruction.loaded_from()?.address);
    let companions = holder
        .and_then(|at| scene.memory.read_some(at.wrapping_sub(COMPANION_BYTES), 2 * COMPANION_BYTES as usize).ok());
    let held: Vec<u64> = crash.register_values(1).chain(words(&companions.unwrap_or_default())).collect();
    let below = regions.iter().rfind(|region| region.range.end <= address);
    let above = regions.iter().find(|region| region.range.start > address);
    let neighbour = |region: &Region| Neighbour {
        range: region.range.clone(),
        is_pointed_to: held.iter().any(|word| region.range.contains(word)),
    };
    let stack_pointer =
        crash.frames.first().and_then(|(_, registers)| registers.get(scene.process.arch.stack_pointer()));
    let is_jump = |operation| matches!(operation, Operation::Jump | Operation::Return);
    Access {
        address,
        pointer: operand.and_then(|operand| operand.base.or(operand.value)),
        is_indexed: operand.is_some_and(|operand| operand.base.is_some()),
        has_known_source: holder.is_some() || operand.is_some_and(|operand| operand.returned_by.is_some()),
        is_outside_loops: operand.is_some() && !may_be_in_loop(scene, crash),
        is_jump: crash.instruction.is_some_and(|instruction| is_jump(instruction.operation))
            || crash.frames.first().is_some_and(|(frame, _)| frame.pc == address),
        is_near_stack_pointer: stack_pointer.is_some_and(|pointer| pointer.abs_diff(address) < PAGE),
        neighbours: below
            .into_iter()
            .chain(above)
            .filter(|region| may_hold_buffer(scene, region))
            .map(neighbour)
            .collect(),
    }
}

/// Whether the faulting instruction is in a loop, or a call of the program's on the way to it is.
fn may_be_in_loop(scene: &Scene, crash: &Crash) -> bool {
    let is_of_runtime = |address| scene.is_in_runtime(address);
    let addresses = crash.frames.iter().map(|(frame, _)| frame.code_address());
    // The pointer's trail ends in some function, whose caller may have computed it.
    let source = crash.operand().and_then(|operand| scene.image.function_around(operand.holders.last()?.code_address));
    let depth = source.and_then(|function| addresses.clone().position(|address| function.contains(&address)));
    let addresses = addresses.take(depth.map_or(MAX_LOOPING_FRAMES, |depth| depth + 2)).enumerate();
    let mut relevant = addresses.filter(|&(depth, address)| depth == 0 || !is_of_runtime(address));
    relevant.any(|(_, address)| code::may_be_in_loop(scene, address))
}

/// False for a module, a thread's stack and a guard page, none of which a program walks through.
fn may_hold_buffer(scene: &Scene, region: &Region) -> bool {
    let (process, range) = (scene.process, &region.range);
    let is_guard =
        !region.writable && range.end.wrapping_sub(range.start) <= 2 * PAGE && process.file_at(range.start).is_none();
    let is_module =
        [range.start, range.end.wrapping_sub(1)].iter().all(|&address| scene.image.module_at(address).is_some());
    let mut stack_pointers =
        process.threads.iter().filter_map(|thread| thread.registers.get(process.arch.stack_pointer()));
    // The kernel merges a buffer that lies just above a stack with that stack.
    let is_stack = stack_pointers.any(|pointer| range.contains(&pointer) && range.end - pointer < STACK_TOP_BYTES);
    !is_guard && !is_module && !is_stack
}
