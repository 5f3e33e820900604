//! Finds the words of memory whose values led to the crash.

use super::guard::Guard;
use super::homes::{home_of, thread_with_stack_at};
use super::writes;
use crate::model::inspection::guard::GuardCatch;
use crate::model::inspection::watch::{Home, Part, Word};
use crate::model::inspection::{FaultingInstruction, Holder, Inspection, Operation};
use crate::read::inspect::Scene;
use crate::read::inspect::instruction::Load;
use crate::read::inspect::machine::{Effect, Operand, Origin};
use crate::read::target::watch_log::WatchLog;

/// Where glibc keeps the stack protector's value on x86-64, from the thread pointer.
const CANARY_OFFSET: u64 = 0x28;
/// How many instructions may lie between the load of that value and its store to the frame.
const MAX_CANARY_STEPS: usize = 16;

pub fn of_crash(
    scene: &Scene,
    inspection: &Inspection,
    guard: Option<&Guard>,
    catch: Option<&(GuardCatch, u64)>,
    has_unset_value: bool,
    log: Option<&WatchLog>,
) -> Vec<Word> {
    let word = |part, address, size, expression| Word {
        part,
        address,
        size,
        expression,
        home: home_of(scene, guard, address),
    };
    let mut words = Vec::new();
    let held_at = |part, holder: &Holder, address, load: &Load| {
        let size = if (1..8).contains(&load.size) { load.size as u8 } else { 8 };
        word(part, address, size, if holder.is_container { None } else { holder.expression.clone() })
    };
    let held = |part, holders: &[Holder], value: Option<u64>, is_returned: bool| {
        if let Some((holder, load)) = lost_load(scene, holders) {
            let address = log.and_then(|log| writes::address_of_last_load(scene, log, holder.code_address, value));
            let found = address.map(|address| held_at(part, holder, address, &load));
            return found.into_iter().chain([word(Part::Load, holder.code_address, 0, None)]).collect();
        }
        let Some((holder, address, load)) = origin_among(scene, holders, is_returned) else { return Vec::new() };
        let held = held_at(part, holder, address, &load);
        match (&held.home, load.pointer_from) {
            (Home::Stack { .. }, Some(address)) => {
                vec![held, word(Part::PointerToStack, address, 8, global_at(scene, address))]
            }
            _ => vec![held],
        }
    };
    if let Some(instruction) = &inspection.instruction {
        words.extend(return_address_slot(scene, instruction).map(|slot| word(Part::ReturnAddress, slot, 8, None)));
        if let Some(operand) = &instruction.operand {
            let part = match instruction.operation {
                Operation::Divide => Part::Divisor,
                _ if operand.is_index => Part::Index,
                _ => Part::Pointer,
            };
            words.extend(held(part, &operand.holders, operand.value, operand.returned_by.is_some()));
        }
    }
    // Whoever set the field beside an unset one is likely to have been meant to set both.
    if has_unset_value && let Some(&Word { address, home: Home::Guarded { offset, .. }, .. }) = words.first() {
        words.push(word(Part::Sibling, if offset >= 8 { address - 8 } else { address + 8 } & !7, 8, None));
    }
    words.extend(canary_slot(scene).map(|slot| word(Part::Canary, slot, 8, None)));
    if let Some(release) = &inspection.bad_release {
        words.extend(held(Part::Released, &release.holders, Some(release.pointer), false));
    }
    words.extend(inspection.heap_damage.iter().map(|damage| word(Part::Bookkeeping, damage.word, 8, None)));
    words.extend(catch.filter(|(catch, _)| catch.is_changed_slack()).map(|&(_, at)| word(Part::Slack, at, 1, None)));
    words
}

/// The load that brought the value from memory, if its address is lost: `mov rdi, [rdi + 8]` writes over its own base.
fn lost_load<'a>(scene: &Scene, holders: &'a [Holder]) -> Option<(&'a Holder, Load)> {
    if holders.iter().any(|holder| holder.address.is_some()) {
        return None;
    }
    let holder = holders.last()?;
    let load = scene.load_at(holder.code_address)?;
    let is_on_stack = load.address.is_some_and(|address| thread_with_stack_at(scene, address) == scene.crashed);
    (!is_on_stack).then_some((holder, load))
}

/// The earliest place in memory that held the value, with its address. A frame's own variable counts only if nothing
/// is known of where its value came from, as it is if the value `is_returned` by a call.
fn origin_among<'a>(scene: &Scene, holders: &'a [Holder], is_returned: bool) -> Option<(&'a Holder, u64, Load)> {
    if let Some(holder) = holders.iter().rfind(|holder| holder.address.is_some()) {
        return Some((holder, holder.address?, scene.load_at(holder.code_address).unwrap_or_default()));
    }
    if is_returned {
        return None;
    }
    let holder = holders.last()?;
    let load = scene.load_at(holder.code_address)?;
    let address = load.address.filter(|&address| thread_with_stack_at(scene, address) == scene.crashed)?;
    Some((holder, address, load))
}

pub fn global_at(scene: &Scene, address: u64) -> Option<String> {
    Some(scene.image.global_at(address)?.expression_at(address))
}

/// A return to an impossible address faults before it pops it. Any other faults after.
fn return_address_slot(scene: &Scene, instruction: &FaultingInstruction) -> Option<u64> {
    if instruction.operation != Operation::Return {
        return None;
    }
    let unwound = scene.stacks.get(scene.crashed?)?;
    let stack_pointer = unwound.stack.frames.get(unwound.faulting_frame().unwrap_or(0))?.stack_pointer?;
    stack_pointer.checked_sub(if instruction.address == Some(instruction.pc) { 8 } else { 0 })
}

/// Where the function that called `__stack_chk_fail` keeps its copy of the stack protector's value.
fn canary_slot(scene: &Scene) -> Option<u64> {
    let unwound = scene.stacks.get(scene.crashed?)?;
    let is_check = |address| scene.image.symbols_at(address).contains(&"__stack_chk_fail");
    let index = 1 + unwound.stack.frames.iter().take(32).position(|frame| is_check(frame.code_address()))?;
    let (frame, state) = (unwound.stack.frames.get(index)?, unwound.states.get(index)?);
    let code = scene.code_around(frame.code_address())?;
    let (load, register) = code.instructions.iter().enumerate().find_map(|(index, each)| match each.effect {
        Effect::Copy { to, from: Operand::Memory(from) }
            if from.origin == Origin::ThreadPointer && from.displacement == CANARY_OFFSET =>
        {
            Some((index, to))
        }
        _ => None,
    })?;
    code.instructions[load..].iter().take(MAX_CANARY_STEPS).find_map(|each| match each.effect {
        Effect::Copy { to: Operand::Memory(slot), from } if from == register => slot.value_in(&state.registers),
        _ => None,
    })
}
