//! Finds a type in DWARF: by a variable that has it, or by its name.

use gimli::{DwTag, Operation, constants as dw};

use crate::read::image::dwarf::{DebugInfo, Entry, EntryRef, Unit};
use crate::read::image::symbols::Variable;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum TypeQuery {
    /// The type of the variable with this name. The compilation units whose names contain the hint are searched first.
    VariableNamed {
        name: &'static str,
        unit_hint: &'static str,
    },
    Variable(Variable),
    Enum(String),
}

pub fn find(info: &DebugInfo, query: &TypeQuery) -> Option<EntryRef> {
    const VARIABLES: &[DwTag] = &[dw::DW_TAG_variable];
    match query {
        TypeQuery::VariableNamed { name, unit_hint } => {
            let units = info.units_named(unit_hint).chain(info.units());
            search(units, VARIABLES, |entry| if entry.is_named(name) { entry.type_reference() } else { None })
        }
        TypeQuery::Variable(variable) => {
            let answer =
                |entry: &Entry| if fixed_location(entry) == Some(*variable) { entry.type_reference() } else { None };
            if variable.is_thread_local {
                search(info.units(), VARIABLES, answer)
            } else {
                search(info.units_mentioning(variable.address), VARIABLES, answer)
            }
        }
        TypeQuery::Enum(name) => {
            search(info.units(), &[dw::DW_TAG_enumeration_type, dw::DW_TAG_typedef], |entry| enum_named(entry, name))
        }
    }
}

/// The definition of the enum, if the entry is that or a typedef of it, and has this name.
fn enum_named(entry: &Entry, name: &str) -> Option<EntryRef> {
    if !entry.is_named(name) {
        return None;
    }
    let found = if entry.tag() == dw::DW_TAG_typedef { entry.type_reference()?.entry()? } else { entry.clone() };
    let is_defined = found.has_children() || found.has(dw::DW_AT_signature);
    (found.tag() == dw::DW_TAG_enumeration_type && is_defined).then(|| found.reference())
}

fn search(
    mut units: impl Iterator<Item = Unit>,
    tags: &[DwTag],
    answer: impl Fn(&Entry) -> Option<EntryRef>,
) -> Option<EntryRef> {
    units.find_map(|unit| unit.entries_tagged(tags).find_map(|entry| answer(&entry)))
}

/// Where a global, static or thread-local variable is.
fn fixed_location(entry: &Entry) -> Option<Variable> {
    let unit = entry.unit.get();
    let mut operations = entry.value(dw::DW_AT_location)?.exprloc_value()?.operations(unit.encoding());
    let address = match operations.next().ok()?? {
        Operation::Address { address } | Operation::UnsignedConstant { value: address } => address,
        Operation::AddressIndex { index } | Operation::ConstantIndex { index } => unit.address(index).ok()?,
        _ => return None,
    };
    match operations.next().ok()? {
        None => Some(Variable { address, is_thread_local: false }),
        Some(Operation::TLS) => Some(Variable { address, is_thread_local: true }),
        Some(_) => None,
    }
}
