//! The arguments and local variables that are in scope at an instruction, and where they are kept.

use std::sync::Arc;

use gimli::{Operation, constants as dw};

use super::Type;
use super::dwarf::{DebugInfo, Entry, SectionReader};

/// Bounds the nesting of blocks and inlined functions.
const MAX_SCOPES: usize = 512;

#[derive(Clone)]
pub struct LocalVariable {
    pub name: String,
    pub of_type: Type,
    pub is_parameter: bool,
    pub location: Location,
    /// Which of the functions at the instruction it belongs to: 0 for the innermost inlined one, and so on outwards.
    pub function: usize,
}

/// Where a variable is at one instruction, as far as that can be told without registers. Registers have DWARF's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Location {
    Register(u16),
    /// In memory, at the register's value plus the offset.
    AtRegister {
        register: u16,
        offset: i64,
    },
    /// In memory, at the canonical frame address plus the offset.
    AtCfa(i64),
    /// In pieces, computed, constant, static or optimised out.
    Other,
}

/// Innermost inlined function first, and in each function the innermost block first.
pub fn variables_at(info: &Arc<DebugInfo>, address: u64) -> Vec<LocalVariable> {
    let Some(function) = info.function_at(address) else { return Vec::new() };
    let only_operation = |entry: &Entry, name| {
        let expression = info.expression_at(&entry.unit, entry.value(name)?, address)?;
        let mut operations = expression.operations(entry.unit.get().encoding());
        operations.next().ok()?.filter(|_| matches!(operations.next(), Ok(None)))
    };
    let frame_base = only_operation(&function, dw::DW_AT_frame_base);
    let (mut variables, mut inlined) = (Vec::new(), 0);
    for (scope, children) in scopes_at(function, address).into_iter().rev() {
        variables.extend(declared_in(&scope, children).into_iter().filter_map(|entry| {
            let operation = only_operation(&entry, dw::DW_AT_location);
            Some(LocalVariable {
                name: entry.holder_of(dw::DW_AT_name)?.name(),
                of_type: Type::new(info, entry.type_place()),
                is_parameter: entry.tag() == dw::DW_TAG_formal_parameter,
                location: operation.map_or(Location::Other, |operation| simple_location(operation, &frame_base)),
                function: inlined,
            })
        }));
        inlined += usize::from(scope.tag() == dw::DW_TAG_inlined_subroutine);
    }
    variables
}

/// The function, and then the blocks and inlined functions within it that hold the address, each with its children.
fn scopes_at(function: Entry, address: u64) -> Vec<(Entry, Vec<Entry>)> {
    let (mut scopes, mut next) = (Vec::new(), Some(function));
    while let Some(scope) = next.filter(|_| scopes.len() < MAX_SCOPES) {
        let children = scope.children();
        let is_scope = |entry: &&Entry| matches!(entry.tag(), dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine);
        let holds_address = |entry: &&Entry| entry.ranges().any(|range| range.contains(&address));
        next = children.iter().filter(is_scope).find(holds_address).cloned();
        scopes.push((scope, children));
    }
    scopes
}

/// The variables of a scope, in the order of the source. An inlined or cloned copy of a function may list them in
/// another order, and leave out those that were optimised away, so the original's list counts.
fn declared_in(scope: &Entry, mut children: Vec<Entry>) -> Vec<Entry> {
    let is_variable = |entry: &Entry| match entry.tag() {
        dw::DW_TAG_formal_parameter => true,
        // The compiler's own variables, such as `__func__`, are left out. So are `extern` declarations.
        dw::DW_TAG_variable => {
            [dw::DW_AT_artificial, dw::DW_AT_declaration].iter().all(|&it| entry.holder_of(it).is_none())
        }
        _ => false,
    };
    children.retain(is_variable);
    let original = scope.follow(dw::DW_AT_abstract_origin).and_then(|place| place.entry());
    let originals = original.iter().flat_map(Entry::children).filter(is_variable);
    let mut variables: Vec<Entry> = originals
        .map(|original| {
            let is_copy = |entry: &Entry| entry.with_origins().any(|origin| origin.place() == original.place());
            children.iter().position(is_copy).map_or(original.clone(), |index| children.remove(index))
        })
        .collect();
    variables.append(&mut children);
    variables.sort_by_key(|entry| entry.tag() != dw::DW_TAG_formal_parameter);
    variables
}

fn simple_location(operation: Operation<SectionReader>, frame_base: &Option<Operation<SectionReader>>) -> Location {
    match (operation, frame_base) {
        (Operation::Register { register }, _) => Location::Register(register.0),
        (Operation::RegisterOffset { register, offset, .. }, _) => {
            Location::AtRegister { register: register.0, offset }
        }
        (Operation::FrameOffset { offset }, Some(Operation::CallFrameCFA)) => Location::AtCfa(offset),
        (Operation::FrameOffset { offset }, Some(Operation::Register { register })) => {
            Location::AtRegister { register: register.0, offset }
        }
        (Operation::FrameOffset { offset }, Some(Operation::RegisterOffset { register, offset: base, .. })) => {
            Location::AtRegister { register: register.0, offset: base.wrapping_add(offset) }
        }
        _ => Location::Other,
    }
}
