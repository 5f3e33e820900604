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
            search(units, VARIABLES, |entry| entry.is_named(name).then(|| entry.type_reference())?)
        }
        TypeQuery::Variable(variable) => {
            let answer = |entry: &Entry| (fixed_location(entry) == Some(*variable)).then(|| entry.type_reference())?;
            match variable.is_thread_local {
                true => search(info.units(), VARIABLES, answer),
                false => search(info.units_mentioning(variable.address), VARIABLES, answer),
            }
        }
        TypeQuery::Enum(name) => search(info.units(), &[dw::DW_TAG_enumeration_type, dw::DW_TAG_typedef], |entry| {
            let named = entry.is_named(name).then_some(entry)?;
            let found =
                if named.tag() == dw::DW_TAG_typedef { named.type_reference()?.entry()? } else { named.clone() };
            let is_defined = found.has_children() || found.has(dw::DW_AT_signature);
            (found.tag() == dw::DW_TAG_enumeration_type && is_defined).then(|| found.reference())
        }),
    }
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
