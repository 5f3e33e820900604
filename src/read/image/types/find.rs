//! Finds a type in DWARF: by a variable that has it, by its name, or as the definition of a declaration.

use gimli::{DwTag, Operation, constants as dw};
use rustc_hash::FxHashMap;

use crate::read::image::dwarf::{DebugInfo, Entry, EntryRef, Unit, text_of};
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

pub const STRUCT_TAGS: [DwTag; 3] = [dw::DW_TAG_structure_type, dw::DW_TAG_class_type, dw::DW_TAG_union_type];

pub fn find(info: &DebugInfo, query: &TypeQuery) -> Option<EntryRef> {
    const VARIABLES: &[DwTag] = &[dw::DW_TAG_variable];
    match query {
        TypeQuery::VariableNamed { name, unit_hint } => {
            let is_hinted =
                |unit: &Unit| unit.get().name.as_ref().is_some_and(|name| text_of(name).contains(unit_hint));
            let units = info.units().filter(is_hinted).chain(info.units());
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
    units.find_map(|unit| unit.entries_tagged(tags).find_map(|(_, entry)| answer(&entry)))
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

/// An index from declared structs to their definitions, since a unit may declare a struct that only another defines.
/// Building it takes a pass over all units.
#[derive(Default)]
pub struct Definitions {
    /// Each struct's definition and size, by its qualified name. `None` where namesakes differ in size, so neither is
    /// safe.
    defined: FxHashMap<String, Option<(EntryRef, u64)>>,
    declared: FxHashMap<EntryRef, String>,
}

impl Definitions {
    pub fn of(info: &DebugInfo) -> Self {
        let mut index = Self::default();
        // Functions are scanned too, so that a type inside one is not taken for a member of a namespace or struct.
        let tags = [&STRUCT_TAGS[..], &[dw::DW_TAG_namespace, dw::DW_TAG_subprogram]].concat();
        for unit in info.units() {
            let mut scopes = Vec::<(isize, String)>::new();
            for (depth, entry) in unit.entries_tagged(&tags) {
                while scopes.pop_if(|(outer, _)| *outer >= depth).is_some() {}
                if entry.tag() == dw::DW_TAG_subprogram {
                    scopes.push((depth, String::new()));
                    continue;
                }
                let name = format!("{}::{}", scopes.last().map_or("", |(_, outer)| outer), entry.name());
                let size = if entry.has(dw::DW_AT_declaration) { None } else { entry.number(dw::DW_AT_byte_size) };
                match size {
                    Some(size) => {
                        let known = index.defined.entry(name.clone()).or_insert(Some((entry.reference(), size)));
                        known.take_if(|known| known.1 != size);
                    }
                    None => _ = index.declared.insert(entry.reference(), name.clone()),
                }
                scopes.push((depth, name));
            }
        }
        index
    }

    pub fn name_of(&self, declaration: &EntryRef) -> Option<String> {
        self.declared.get(declaration).cloned()
    }

    pub fn definition_of(&self, declaration: &EntryRef) -> Option<EntryRef> {
        Some(self.defined.get(self.declared.get(declaration)?)?.as_ref()?.0.clone())
    }
}
