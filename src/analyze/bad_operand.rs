//! What the faulting instruction did, and which variable held the pointer, the index or the divisor that was at fault.

use super::case::{Case, clue};
use super::verdict::reasons;
use super::words::names::{called_name, function_name, holder_name, object_name};
use crate::model::findings::{Certainty, Clue, Finding, FindingKind};
use crate::model::inspection::{FaultingInstruction, Fill, Holder, Obstacle, Operand, Operation, Pattern};
use crate::model::timeline::{Lane, Place};

/// Linux maps nothing below this.
const NULL_PAGE: u64 = 4096;

reasons! {
    pub enum Rejected {
        NoInstruction => "No instruction is known to have faulted.",
        StackOverflow => "The stack overflowed, and whichever instruction came first is innocent.",
    }
}

pub fn find(case: &Case) -> Result<Finding, Rejected> {
    let instruction = case.inspection.instruction.as_ref().ok_or(Rejected::NoInstruction)?;
    let lane = case.timeline.crashed_thread().ok_or(Rejected::NoInstruction)?;
    if case.timeline.is_stack_overflow {
        return Err(Rejected::StackOverflow);
    }
    Ok(finding(case, instruction, lane))
}

fn finding(case: &Case, instruction: &FaultingInstruction, lane: &Lane) -> Finding {
    let mut crash = case.final_clue(role_of(instruction.operation), lane);
    // A function that jumped away has left no frame.
    if instruction.operation == Operation::Jump
        && let Some(jumper) = case.places_at(instruction.pc).iter().find(|place| case.is_own(place))
        && !is_in(&crash, jumper)
    {
        crash.add_jumper(jumper.clone());
    }
    let holders: Vec<(&Holder, &Place)> =
        instruction.operand.iter().flat_map(|operand| own_holders(case, operand)).collect();
    let mut message = format!("{} {}.", actor(case, instruction, &crash), what_it_did(instruction));
    if let Some(operand) = &instruction.operand {
        message += &account_of_value(case, instruction, operand, &holders, &crash);
    }
    let elsewhere = holders.iter().filter(|(_, place)| !is_in(&crash, place));
    let mut evidence: Vec<Clue> =
        elsewhere.map(|&(_, place)| clue("passed", lane, None, vec![place.clone()])).collect();
    evidence.dedup_by_key(|clue| clue.places[0].function_id);
    let loader = instruction.operand.as_ref().and_then(|operand| loading_caller(case, instruction.pc, operand, &crash));
    if evidence.is_empty()
        && let Some(loader) = loader
    {
        message += &format!(" {} had read that value from memory, and passed it on.", function_name(loader));
        evidence.push(clue("passed", lane, None, vec![loader.clone()]));
    }
    evidence.insert(0, crash);
    // If the faulting address is in a freed block, the operand may have been right for it, so the title blames none.
    let is_taken = super::heap::use_after_free::is_access_to_freed_block(case);
    let (kind, title) = if is_taken {
        (FindingKind::BadPointer, "bad address".into())
    } else {
        heading(instruction, holders.iter().map(|&(holder, _)| holder))
    };
    Finding { kind, certainty: Certainty::Certain, title, message, evidence }
}

fn is_in(clue: &Clue, place: &Place) -> bool {
    clue.places.first().is_some_and(|first| first.function_id == place.function_id)
}

/// Sentences on what the operand is, and on where it came from.
fn account_of_value(
    case: &Case,
    instruction: &FaultingInstruction,
    operand: &Operand,
    holders: &[(&Holder, &Place)],
    crash: &Clue,
) -> String {
    let scope = |holder: &Holder, place: &Place| {
        if holder.is_global || is_in(crash, place) { String::new() } else { format!(" in {}", function_name(place)) }
    };
    let latest =
        holders.first().and_then(|&(holder, place)| Some((holder, object_name(holder)? + &scope(holder, place))));
    let mut account = state(instruction, operand, latest).map_or(String::new(), |state| format!(" {state}."));
    let earlier =
        holders.iter().skip(1).filter_map(|&(holder, place)| Some(holder_name(holder)? + &scope(holder, place)));
    let returner = operand.returned_by.and_then(|address| case.places_at(address).last());
    let returned = returner.filter(|place| !place.is_nameless).map(called_name);
    let sources: Vec<String> = earlier.chain(returned.map(|name| format!("a call of {name}"))).collect();
    if !sources.is_empty() {
        account += &format!(" The value came from {}.", sources.join(", and before that from "));
    }
    account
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
    holders.dedup_by_key(|(holder, place)| (holder.expression.clone(), place.function_id));
    holders
}

/// The caller that loaded the value, where no debug information names the place that it came from. `pc` is the fault's.
fn loading_caller<'a>(case: &Case<'a>, pc: u64, operand: &Operand, crash: &Clue) -> Option<&'a Place> {
    // A holder with no name is always memory, since a register counts only as a variable.
    let load = operand.holders.first()?;
    let is_in_caller = case.names.function_holding(load.code_address)? != case.names.function_holding(pc)?;
    let places = case.places_at(load.code_address);
    if load.expression.is_some() || !is_in_caller || places.iter().any(|place| is_in(crash, place)) {
        return None;
    }
    places.last().filter(|place| case.is_own(place))
}

fn actor(case: &Case, instruction: &FaultingInstruction, crash: &Clue) -> String {
    let own_function = crash.function();
    let places = case.places_at(instruction.pc);
    match places.last() {
        _ if instruction.operation == Operation::Return && instruction.address == Some(instruction.pc) => {
            "A function".into()
        }
        Some(place) if !places.iter().any(|place| case.is_own(place) || is_in(crash, place)) => {
            format!("{}, under {own_function},", called_name(place))
        }
        _ => own_function,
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
        Obstacle::Impossible if instruction.address.is_none() => format!("{verb} {what} that no process can have"),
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
fn state(instruction: &FaultingInstruction, operand: &Operand, holder: Option<(&Holder, String)>) -> Option<String> {
    let noun = match instruction.operation {
        Operation::Divide => "divisor",
        Operation::Return => "overwritten return address",
        _ if operand.is_index() => "index",
        _ => "pointer",
    };
    let (subject, name) = match &holder {
        Some((holder, name)) if holder.is_container => {
            (format!("The {noun} inside {name}"), Some(format!("inside {name}")))
        }
        Some((holder, name)) if holder.is_global => (format!("The {noun}, {name},"), Some(name.clone())),
        Some((_, name)) => (format!("The {noun} {name}"), Some(name.clone())),
        None => (format!("The {noun}"), None),
    };
    if instruction.operation == Operation::Divide {
        return Some(format!("The divisor is {}", name?));
    }
    if operand.is_index() {
        // The index may be right for an array that has shrunk or gone, or that the pointer was meant to lead to.
        let doubt = "The pointer leads to mapped memory, and either of the two may be wrong";
        return Some(match (name, operand.value) {
            (Some(_), Some(value)) => format!("{subject} is {}. {doubt}", value as i64),
            (Some(_), None) => format!("{subject} was added to a pointer. {doubt}"),
            (None, _) => format!("An index or an offset was added to a pointer. {doubt}"),
        });
    }
    if let Some(nature) = nature_of(operand) {
        return Some(format!("{subject} is {nature}"));
    }
    if instruction.operation == Operation::Return {
        return Some("The return address on the stack was overwritten".into());
    }
    let name = name?;
    Some(match operand.value {
        Some(value @ ..NULL_PAGE) if instruction.operation != Operation::Jump => {
            format!("{subject} is {value:#x}, which is a small number or an offset from null")
        }
        Some(value) => format!("{subject} is {value:#x}"),
        None => format!("The {noun} is {name}"),
    })
}

/// What the bits of a pointer that is no address are, such as `really text: "GET /"`.
fn nature_of(operand: &Operand) -> Option<String> {
    let words = match (operand.pattern, operand.value) {
        (Pattern::Plain, _) => return None,
        (Pattern::Text, Some(value)) => {
            return Some(format!(
                "really text: {:?}",
                String::from_utf8_lossy(&value.to_le_bytes()).trim_end_matches('\0')
            ));
        }
        (Pattern::Decimal, Some(value)) => return Some(format!("the bits of the double {:?}", f64::from_bits(value))),
        (Pattern::Zero, _) => "null",
        (Pattern::Text, None) => "really text",
        (Pattern::Decimal, None) => "the bits of a double",
        (Pattern::RepeatedByte, _) => "one byte repeated, as memset or glibc's MALLOC_PERTURB_ leaves it",
        (Pattern::Marker, _) => "a marker that programs write over memory that must not be used",
        (Pattern::Fill(fill), _) => match fill {
            Fill::JemallocFreed => "jemalloc's fill for freed memory",
            Fill::JemallocUnset => "jemalloc's fill for memory that was allocated and never set",
            Fill::ClangUnset => "clang's fill for a variable that was never set",
            Fill::GccUnset => "gcc's fill for a variable that was never set",
            Fill::AddressSanitizerUnset => "AddressSanitizer's fill for memory that was allocated and never set",
            Fill::DebugAllocatorFreed => "a debug allocator's fill for freed memory",
            Fill::DebugAllocatorUnset => "a debug allocator's fill for memory that was allocated and never set",
            Fill::MinusOne => "-1, which mmap and others return when they fail",
        },
    };
    Some(words.into())
}

fn heading<'a>(
    instruction: &FaultingInstruction,
    holders: impl Iterator<Item = &'a Holder> + Clone,
) -> (FindingKind, String) {
    let name = holders.clone().find(|holder| holder.is_global).or(holders.clone().next()).and_then(holder_name);
    let about = |state: &str, unnamed: &str| name.as_ref().map_or(unnamed.into(), |name| format!("{name} {state}"));
    let operand = instruction.operand.as_ref();
    let title = match (&instruction.obstacle, operand.map_or(Pattern::Plain, |operand| operand.pattern)) {
        (Obstacle::ZeroDivisor, _) => {
            return (FindingKind::BadDivision, about("is a zero divisor", "division by zero"));
        }
        (Obstacle::QuotientTooLarge, _) => return (FindingKind::BadDivision, "overflow in a division".into()),
        _ if instruction.operation == Operation::Return => "overwritten return address".into(),
        _ if operand.is_some_and(Operand::is_null) => {
            return (FindingKind::NullPointer, about("is null", "null pointer"));
        }
        _ if operand.is_some_and(Operand::is_index) => {
            name.as_ref().map_or("no memory at an index".into(), |name| format!("no memory at the index from {name}"))
        }
        (_, Pattern::Text) => about("holds text", "a pointer holds text"),
        (_, Pattern::Decimal) => about("holds a number, not an address", "a pointer holds a number"),
        (_, Pattern::Fill(_) | Pattern::RepeatedByte | Pattern::Marker) => {
            about("holds a pattern, not an address", "a pointer holds a pattern")
        }
        (Obstacle::Forbidden, _) => "forbidden access".into(),
        (Obstacle::Misaligned, _) => "misaligned access".into(),
        (Obstacle::PastEndOfFile(_), _) => "a mapped file has no data at the address".into(),
        (Obstacle::Unmapped | Obstacle::Impossible, _) => about("leads to no memory", "bad address"),
    };
    (FindingKind::BadPointer, title)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{Sketch, roles};

    /// `look_up` read 0x8 through an operand with this value, which it had loaded from the global `table`.
    fn faulted(value: u64, change: impl FnOnce(&mut Operand)) -> Sketch {
        let mut sketch = Sketch::crashed_in(&["look_up"]);
        let pc = sketch.code("look_up");
        let holder =
            Holder { expression: Some("table".into()), code_address: pc, is_global: true, ..Holder::default() };
        let mut operand =
            Operand { value: Some(value), pattern: Pattern::of(value), holders: vec![holder], ..Operand::default() };
        change(&mut operand);
        sketch.capture.inspection.instruction = Some(FaultingInstruction {
            pc,
            operation: Operation::Read,
            address: Some(8),
            obstacle: Obstacle::Unmapped,
            target: None,
            operand: Some(operand),
        });
        sketch
    }

    fn title(value: u64, change: impl FnOnce(&mut Operand)) -> String {
        find(&faulted(value, change).case()).unwrap().title
    }

    #[test]
    fn only_a_pointer_that_is_zero_is_called_null() {
        assert_eq!(title(0, |_| {}), "the global `table` is null");
        assert_eq!(title(200, |_| {}), "the global `table` leads to no memory");
        assert_eq!(
            title(0, |operand| operand.holders[0].is_container = true),
            "a field inside the global `table` is null"
        );
    }

    #[test]
    fn a_double_with_printable_bytes_is_no_text() {
        let message = find(&faulted(243.85f64.to_bits(), |_| {}).case()).unwrap().message;
        assert!(message.ends_with("is the bits of the double 243.85."), "{message}");
    }

    #[test]
    fn an_index_is_not_blamed_for_what_its_array_may_have_done() {
        assert_eq!(title(3000, |operand| operand.is_index = true), "no memory at the index from the global `table`");
    }

    #[test]
    fn a_function_is_not_under_one_that_is_inlined_in_it() {
        let message = |stack: &[&str], inlined_at_fault: u32| {
            let mut sketch = Sketch::crashed_in(stack);
            sketch.faults_on_load(stack[0], "block", 8, false);
            let pc = sketch.code(stack[0]);
            sketch.names.addresses.get_mut(&pc).unwrap().places.end += inlined_at_fault;
            find(&sketch.case()).unwrap().message
        };
        assert!(message(&["std::take_block", "std::allocate"], 1).starts_with("std::take_block read"));
        assert!(message(&["std::allocate", "grow"], 0).starts_with("std::allocate, under grow, read"));
    }

    #[test]
    fn a_caller_that_loaded_a_value_with_no_name_is_told() {
        let evidence = |loader: &str| {
            let mut sketch = faulted(0, |_| {});
            let holder = Holder { code_address: sketch.code(loader), address: Some(0x5000), ..Holder::default() };
            sketch.capture.inspection.instruction.as_mut().unwrap().operand.as_mut().unwrap().holders = vec![holder];
            roles(&find(&sketch.case()).unwrap().evidence)
        };
        assert_eq!(evidence("reply"), ["read: look_up", "passed: reply"]);
        assert_eq!(evidence("look_up"), ["read: look_up"]);
    }

    #[test]
    fn the_instruction_that_finds_the_stack_full_is_innocent() {
        let mut sketch = faulted(0, |_| {});
        sketch.timeline.is_stack_overflow = true;
        assert_eq!(find(&sketch.case()).unwrap_err(), Rejected::StackOverflow);
    }
}
