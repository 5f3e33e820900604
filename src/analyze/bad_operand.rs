//! What the faulting instruction did, and which variable held the pointer, the index or the divisor that was at fault.

use super::case::{Case, clue};
use crate::base::short_name::short_name;
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::inspection::history::Usage;
use crate::model::inspection::{FaultingInstruction, Holder, Look, Obstacle, Operand, Operation};
use crate::model::timeline::{Lane, Place};

pub fn find(case: &Case) -> Vec<Finding> {
    // At a stack overflow, whichever instruction came first is innocent.
    let instruction = case.inspection.instruction.as_ref().filter(|_| !case.timeline.is_stack_overflow);
    instruction
        .zip(case.timeline.crashed_thread())
        .map(|(instruction, lane)| finding(case, instruction, lane))
        .into_iter()
        .collect()
}

/// Such as ``the global `routes` `` or `` `user` ``.
pub fn holder_name(holder: &Holder) -> Option<String> {
    Some(format!("{}`{}`", if holder.is_global { "the global " } else { "" }, holder.expression.as_ref()?))
}

fn finding(case: &Case, instruction: &FaultingInstruction, lane: &Lane) -> Finding {
    let mut crash = case.final_clue(role_of(instruction.operation), lane);
    // A function that jumped away has left no frame.
    let at_instruction = case.places_at(instruction.pc).iter().find(|place| case.is_own(place));
    if let Some(place) = at_instruction.filter(|place| {
        instruction.operation == Operation::Jump
            && crash.places.first().is_none_or(|first| first.function != place.function)
    }) {
        crash.places.insert(0, place.clone());
    }
    let holders: Vec<(&Holder, &Place)> =
        instruction.operand.iter().flat_map(|operand| own_holders(case, operand)).collect();
    let actor = actor(case, instruction, &crash.function());
    let mut message = format!("{actor} {}.", what_it_did(instruction));
    let mut evidence = Vec::new();
    if let Some(operand) = &instruction.operand {
        let in_other =
            |place: &Place| Some(short_name(&place.function)).filter(|function| *function != crash.function());
        let mut names = holders.iter().filter_map(|(holder, place)| {
            Some(
                holder_name(holder)?
                    + &in_other(place)
                        .filter(|_| !holder.is_global)
                        .map_or(String::new(), |function| format!(" in {function}")),
            )
        });
        message += &state(instruction, operand, names.next()).map_or(String::new(), |state| format!(" {state}."));
        let returned = operand.returned_by.and_then(|address| case.places_at(address).last());
        let returned = returned
            .filter(|place| !place.function.contains("0x"))
            .map(|place| format!("a call of {}", called_name(place)));
        let sources: Vec<String> = names.chain(returned).collect();
        if !sources.is_empty() {
            message += &format!(" The value came from {}.", sources.join(", and before that from "));
        }
        let elsewhere = holders.iter().filter(|(_, place)| in_other(place).is_some());
        evidence.extend(elsewhere.map(|&(_, place)| clue("passed", lane, None, vec![place.clone()])));
        evidence.dedup_by_key(|clue| clue.function());
    }
    evidence.insert(0, crash);
    // If the faulting address is in a freed block, the operand may have been right for it, so the title blames none.
    let is_taken = case.inspection.history.freed_memory.as_ref().is_some_and(|memory| memory.usage == Usage::Access);
    let (kind, title) = match is_taken {
        true => (FindingKind::BadPointer, "bad address".into()),
        false => heading(instruction, holders.iter().map(|&(holder, _)| holder)),
    };
    Finding { kind, certainty: Certainty::Certain, title, message, evidence }
}

/// The named holders in the program's own code, each with its function, and without repeats.
fn own_holders<'a>(case: &Case<'a>, operand: &'a Operand) -> Vec<(&'a Holder, &'a Place)> {
    let with_place = |holder: &'a Holder| {
        let mut places = case.places_at(holder.code_address).iter().skip(holder.inline_depth as usize);
        let place = if holder.is_global {
            places.clone().find(|place| case.is_own(place)).or(places.next())?
        } else {
            places.next()?
        };
        (holder.expression.is_some() && (holder.is_global || case.is_own(place))).then_some((holder, place))
    };
    let mut holders: Vec<_> = operand.holders.iter().filter_map(with_place).collect();
    holders.dedup_by_key(|(holder, place)| (holder.expression.clone(), place.function.clone()));
    holders
}

/// The name by which the program calls a function that the recorder wraps, or that the C library has variants of.
fn called_name(place: &Place) -> String {
    const CPU_VARIANTS: [&str; 5] = ["_sse", "_ssse", "_avx", "_evex", "_erms"];
    let name = short_name(&place.function);
    let variant = CPU_VARIANTS.iter().filter_map(|suffix| name.find(suffix)).min().filter(|_| name.starts_with("__"));
    variant
        .and_then(|end| name.get(2..end))
        .unwrap_or(name.trim_start_matches("__wrap_").trim_start_matches("coretrace_watch_"))
        .into()
}

fn actor(case: &Case, instruction: &FaultingInstruction, own_function: &str) -> String {
    let places = case.places_at(instruction.pc);
    match places.last() {
        _ if instruction.operation == Operation::Return && instruction.address == Some(instruction.pc) => {
            "A function".into()
        }
        Some(place)
            if !places.iter().any(|place| case.is_own(place)) && short_name(&place.function) != own_function =>
        {
            format!("{}, under {own_function},", called_name(place))
        }
        _ => own_function.into(),
    }
}

fn role_of(operation: Operation) -> &'static str {
    match operation {
        Operation::Read => "read",
        Operation::Write => "wrote",
        Operation::Jump => "jumped",
        Operation::Return => "returned",
        Operation::Divide => "divided",
    }
}

/// What the instruction did, such as `read user->age at 0x8, where nothing is mapped`.
fn what_it_did(instruction: &FaultingInstruction) -> String {
    let address = instruction.address.map(|address| format!("{address:#x}"));
    let what = match (&instruction.target, address) {
        (Some(target), Some(address)) => format!("{target} at {address}"),
        (Some(target), None) => format!("{target} at an address"),
        (None, address) => address.unwrap_or("an address".into()),
    };
    let verb = match instruction.operation {
        Operation::Read => "read",
        Operation::Write => "wrote to",
        Operation::Jump => "jumped to",
        Operation::Return => "returned to",
        Operation::Divide => "divided",
    };
    match &instruction.obstacle {
        Obstacle::Unmapped => format!("{verb} {what}, where nothing is mapped"),
        Obstacle::Impossible => format!("{verb} {what}, which no process can have"),
        Obstacle::Forbidden => format!("{verb} {what}, which the page's permissions forbid"),
        Obstacle::Misaligned => format!("{verb} {what} with a vector instruction that needs a better aligned address"),
        Obstacle::PastEndOfFile(path) => {
            format!(
                "{verb} {what}, in a mapping of {path}. The file has no data there: it is shorter than the mapping, or its disk is full or failing"
            )
        }
        Obstacle::ZeroDivisor => format!("{verb} by zero"),
        Obstacle::QuotientTooLarge => {
            format!("{verb}, and the quotient was too large, as that of the smallest integer and -1 is")
        }
    }
}

/// What is the matter with the operand, such as ``The pointer `user` is null``. `None` if that would add nothing.
fn state(instruction: &FaultingInstruction, operand: &Operand, name: Option<String>) -> Option<String> {
    let noun = match (instruction.operation, &operand.look) {
        (Operation::Divide, _) => return Some(format!("The divisor is {}", name?)),
        (Operation::Return, _) => "The overwritten return address",
        _ if operand.is_index() => "The index",
        _ => "The pointer",
    };
    let subject = match &name {
        Some(global) if global.starts_with("the ") => format!("{noun}, {global},"),
        Some(name) => format!("{noun} {name}"),
        None => noun.into(),
    };
    let text =
        operand.value.map(|value| String::from_utf8_lossy(&value.to_le_bytes()).trim_end_matches('\0').to_owned());
    Some(match (&operand.look, operand.value) {
        (Look::Zero, _) => format!("{subject} is null"),
        (Look::Text, _) => {
            format!("{subject} is really text{}", text.map_or(String::new(), |text| format!(": {text:?}")))
        }
        (Look::Poison(whose), _) => format!("{subject} is {whose}"),
        (Look::Index, Some(value)) if name.is_some() => format!("{subject} is {}", value as i64),
        (Look::Ordinary, _) if instruction.operation == Operation::Return => {
            "The return address on the stack was overwritten".into()
        }
        (Look::Ordinary, Some(value)) if name.is_some() => format!("{subject} is {value:#x}"),
        (Look::Index, _) if name.is_none() => "An index or an offset led there from a good pointer".into(),
        (Look::Index, _) => format!("{subject} led there from a good pointer"),
        (Look::Ordinary, _) => format!("{noun} is {}", name?),
    })
}

fn heading<'a>(
    instruction: &FaultingInstruction,
    holders: impl Iterator<Item = &'a Holder> + Clone,
) -> (FindingKind, String) {
    let name = holders.clone().find(|holder| holder.is_global).or(holders.clone().next()).and_then(holder_name);
    let about = |state: &str, unnamed: &str| name.as_ref().map_or(unnamed.into(), |name| format!("{name} {state}"));
    let look = instruction.operand.as_ref().map(|operand| &operand.look);
    match (&instruction.obstacle, look) {
        (Obstacle::ZeroDivisor, _) => (FindingKind::BadDivision, about("is a zero divisor", "division by zero")),
        (Obstacle::QuotientTooLarge, _) => (FindingKind::BadDivision, "overflow in a division".into()),
        _ if instruction.operation == Operation::Return => {
            (FindingKind::BadPointer, "overwritten return address".into())
        }
        _ if instruction.operand.as_ref().is_some_and(Operand::is_null) => {
            (FindingKind::NullPointer, about("is null", "null pointer"))
        }
        (_, Some(Look::Text)) => (FindingKind::BadPointer, about("holds text", "a pointer holds text")),
        (_, Some(Look::Poison(_))) => {
            (FindingKind::BadPointer, about("holds a pattern, not an address", "a pointer holds a pattern"))
        }
        (_, Some(Look::Index)) => (FindingKind::BadPointer, about("is out of range", "index out of range")),
        (Obstacle::Forbidden, _) => (FindingKind::BadPointer, "forbidden access".into()),
        (Obstacle::Misaligned, _) => (FindingKind::BadPointer, "misaligned access".into()),
        (Obstacle::PastEndOfFile(_), _) => (FindingKind::BadPointer, "a mapped file has no data at the address".into()),
        (Obstacle::Unmapped | Obstacle::Impossible, _) => {
            (FindingKind::BadPointer, about("leads to no memory", "bad address"))
        }
    }
}
