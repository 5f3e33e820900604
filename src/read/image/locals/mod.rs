//! The arguments and local variables that are in scope at an instruction, and where they are kept.

mod calls;
mod expression;

use std::sync::{Arc, OnceLock};

use gimli::{AttributeValue, Operation, constants as dw};

pub use calls::{Call, Callee};
pub use expression::{Expression, Parameter};

use super::dwarf::{Entry, SectionReader};
use super::types::Types;
use super::{SourceFrame, Type, lines};

/// Bounds the nesting of blocks and inlined functions.
const MAX_SCOPES: usize = 512;

/// What DWARF says about one instruction.
pub struct Scope {
    /// The inlined functions at the instruction, innermost first, and then the function itself.
    pub functions: Vec<SourceFrame>,
    /// The variables in scope: innermost inlined function first, and in each function the innermost block first.
    pub variables: Vec<LocalVariable>,
    /// What `DW_OP_fbreg` counts from.
    pub frame_base: Option<Expression>,
    function: Entry,
    /// The instruction's file address.
    address: u64,
    call: OnceLock<Option<Call>>,
    may_be_reentered: OnceLock<bool>,
}

#[derive(Clone)]
pub struct LocalVariable {
    pub name: String,
    pub of_type: Type,
    pub is_parameter: bool,
    pub location: Location,
    /// For a parameter that is in a register: the register that holds it one byte of code later. In a frame that waits
    /// for a call, this is where the parameter will be once the call has returned.
    pub next_register: Option<u16>,
    /// Which of the functions at the instruction it belongs to: 0 for the innermost inlined one, and so on outwards.
    pub function: usize,
    /// The line that declares it.
    pub line: Option<u64>,
    pub definition: Definition,
}

/// How to get a variable's value at one instruction.
#[derive(Clone)]
pub enum Definition {
    Located(Expression),
    Constant(Vec<u8>),
    OptimisedOut,
}

/// Where a variable is at one instruction, as far as that can be told without registers. Registers have DWARF's
/// numbers.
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

impl Scope {
    pub(super) fn at(types: &Arc<Types>, address: u64) -> Option<Self> {
        let info = &types.info;
        let function = info.function_at(address)?;
        let expression = |entry: &Entry, name| {
            Some(Expression::new(info.expression_at(&entry.unit, entry.value(name)?, address)?, &entry.unit))
        };
        let frame_base = expression(&function, dw::DW_AT_frame_base);
        let base = frame_base.as_ref().and_then(Expression::only_operation);
        let (mut variables, mut inlined) = (Vec::new(), 0);
        for (scope, children) in scopes_at(function.clone(), address).into_iter().rev() {
            variables.extend(declared_in(&scope, children).into_iter().filter_map(|entry| {
                let located = entry.holder_of(dw::DW_AT_location).and_then(|it| expression(&it, dw::DW_AT_location));
                let operation = located.as_ref().and_then(Expression::only_operation);
                let constant = || constant_of(&entry.holder_of(dw::DW_AT_const_value)?).map(Definition::Constant);
                let is_parameter = entry.tag() == dw::DW_TAG_formal_parameter;
                let next_register = || {
                    let holder = entry.holder_of(dw::DW_AT_location)?;
                    let next = info.expression_at(&holder.unit, holder.value(dw::DW_AT_location)?, address + 1)?;
                    match Expression::new(next, &holder.unit).only_operation()? {
                        Operation::Register { register } => Some(register.0),
                        _ => None,
                    }
                };
                let is_in_register = matches!(operation, Some(Operation::Register { .. }));
                Some(LocalVariable {
                    next_register: if is_parameter && is_in_register { next_register() } else { None },
                    name: entry.holder_of(dw::DW_AT_name)?.name(),
                    of_type: Type::new(types, entry.type_reference()),
                    is_parameter,
                    location: operation.map_or(Location::Other, |operation| simple_location(operation, &base)),
                    function: inlined,
                    line: entry.holder_of(dw::DW_AT_decl_line).and_then(|it| it.number(dw::DW_AT_decl_line)),
                    definition: located.map(Definition::Located).or_else(constant).unwrap_or(Definition::OptimisedOut),
                })
            }));
            inlined += usize::from(scope.tag() == dw::DW_TAG_inlined_subroutine);
        }
        let functions = lines::source_frames(info, address);
        // A block's ranges may leave out code of a call that is inlined in it. A variable could then be credited to the
        // wrong function.
        if functions.len() != inlined + 1 {
            return None;
        }
        Some(Self {
            functions,
            variables,
            frame_base,
            function,
            address,
            call: OnceLock::new(),
            may_be_reentered: OnceLock::new(),
        })
    }
}

/// The bytes of a variable's `DW_AT_const_value`, little-endian. A number is extended to the widest integer type.
fn constant_of(entry: &Entry) -> Option<Vec<u8>> {
    Some(match entry.value(dw::DW_AT_const_value)? {
        AttributeValue::Block(bytes) => bytes.to_vec(),
        AttributeValue::Sdata(value) => i128::from(value).to_le_bytes().into(),
        AttributeValue::Data16(value) => value.to_le_bytes().into(),
        value => match value.udata_value() {
            Some(number) => u128::from(number).to_le_bytes().into(),
            None => [entry.string(dw::DW_AT_const_value)?.bytes(), &[0]].concat(),
        },
    })
}

/// The function, and then the blocks and inlined functions within it that hold the address, each with its children.
fn scopes_at(function: Entry, address: u64) -> Vec<(Entry, Vec<Entry>)> {
    let (mut scopes, mut next) = (Vec::new(), Some(function));
    while let Some(scope) = next
        && scopes.len() < MAX_SCOPES
    {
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
    let original = scope.follow(dw::DW_AT_abstract_origin).and_then(|reference| reference.entry());
    let originals = original.iter().flat_map(Entry::children).filter(is_variable);
    let mut variables: Vec<Entry> = originals
        .map(|original| {
            let is_copy = |entry: &Entry| entry.with_origins().any(|origin| origin.reference() == original.reference());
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
