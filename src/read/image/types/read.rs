//! Finds a type in DWARF, and reads every type that it leads to.

use std::cell::OnceCell;
use std::sync::Arc;

use gimli::{
    AttributeValue, DebuggingInformationEntry, DwAt, Dwarf, Operation, Unit, UnitOffset, UnitType, constants as dw,
};
use rustc_hash::FxHashMap;

use super::{Member, Node, Type, TypeKind};
use crate::read::image::lines::{Reader, Storage};
use crate::read::image::symbols::Variable;
use crate::read::image::{Binary, Locator};

/// Far more than any ring's structures reach; it bounds a walk through a whole program's types.
const MAX_TYPES: usize = 20_000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum TypeQuery {
    /// The quickest, since it searches one compilation unit first and leaves declarations as they are.
    VariableNamed {
        name: &'static str,
        unit_hint: &'static str,
    },
    Variable(Variable),
    Enum(String),
}

type Entry<'data> = DebuggingInformationEntry<Reader<'data>>;
/// A unit's index, and an entry in it.
type Place = (usize, UnitOffset);

pub fn read(file: &Arc<Binary>, locator: &Locator, query: &TypeQuery) -> Option<Type> {
    let storage = Storage::default();
    let dwarf = storage.dwarf(file, locator)?;
    let mut units = Vec::new();
    for dwarf in [&dwarf].into_iter().chain(dwarf.sup()) {
        let (mut headers, mut type_headers) = (dwarf.units(), dwarf.type_units());
        let headers =
            std::iter::from_fn(|| headers.next().ok().flatten().or_else(|| type_headers.next().ok().flatten()));
        units.extend(headers.filter_map(|header| Some((dwarf, dwarf.unit(header).ok()?))));
    }
    let info = Info { units, definitions: OnceCell::new() };
    let completes = !matches!(query, TypeQuery::VariableNamed { .. });
    let mut graph = GraphReader { info: &info, completes, indices: FxHashMap::default(), places: Vec::new() };
    let root = graph.queue(info.find(query)?);
    let mut nodes = Vec::new();
    while let Some(&place) = graph.places.get(nodes.len()) {
        nodes.push(if nodes.len() < MAX_TYPES { graph.node(place).unwrap_or_default() } else { Node::default() });
    }
    Some(Type { graph: nodes.into(), index: root }.at(root))
}

fn number(entry: &Entry, name: DwAt) -> Option<u64> {
    entry.attr_value(name)?.udata_value()
}

/// By qualified name. `None` where they disagree.
type Definitions = FxHashMap<String, Option<(Place, u64)>>;

struct Info<'a, 'data> {
    units: Vec<(&'a Dwarf<Reader<'data>>, Unit<Reader<'data>>)>,
    definitions: OnceCell<(Definitions, FxHashMap<Place, String>)>,
}

impl<'data> Info<'_, 'data> {
    fn name(&self, unit: usize, entry: &Entry<'data>) -> Option<Reader<'data>> {
        let (dwarf, unit) = &self.units[unit];
        dwarf.attr_string(unit, entry.attr_value(dw::DW_AT_name)?).ok()
    }

    fn text(&self, unit: usize, entry: &Entry<'data>) -> String {
        self.name(unit, entry).map(|name| name.to_string_lossy().into()).unwrap_or_default()
    }

    fn follow(&self, from: usize, entry: &Entry<'data>, name: DwAt) -> Option<Place> {
        let mut units = self.units.iter().enumerate();
        let own = self.units[from].0;
        let (dwarf, offset) = match entry.attr_value(name)? {
            AttributeValue::UnitRef(offset) => return Some((from, offset)),
            AttributeValue::DebugInfoRef(offset) => (own, offset),
            AttributeValue::DebugInfoRefSup(offset) => (own.sup()?, offset),
            AttributeValue::DebugTypesRef(wanted) => {
                return units.find_map(|(index, (_, unit))| match unit.header.type_() {
                    UnitType::Type { type_signature, type_offset } if type_signature == wanted => {
                        Some((index, type_offset))
                    }
                    _ => None,
                });
            }
            _ => return None,
        };
        units
            .filter(|(_, each)| std::ptr::eq(each.0, dwarf))
            .find_map(|(index, (_, unit))| Some((index, offset.to_unit_offset(&unit.header)?)))
    }

    fn entry(&self, (unit, offset): Place) -> Option<Entry<'data>> {
        self.units[unit].1.entry(offset).ok()
    }

    fn find(&self, query: &TypeQuery) -> Option<Place> {
        let mut order: Vec<usize> = (0..self.units.len()).collect();
        if let TypeQuery::VariableNamed { unit_hint, .. } = query {
            order.sort_by_key(|&index| {
                !self.units[index].1.name.is_some_and(|name| name.to_string_lossy().contains(unit_hint))
            });
        }
        order.into_iter().find_map(|unit| {
            let mut entries = self.units[unit].1.entries();
            loop {
                if let Some(place) = self.answer(unit, entries.next_dfs().ok()??, query) {
                    return Some(place);
                }
            }
        })
    }

    fn answer(&self, unit: usize, entry: &Entry<'data>, query: &TypeQuery) -> Option<Place> {
        let is_named = |wanted: &str| self.name(unit, entry).is_some_and(|own| own.slice() == wanted.as_bytes());
        match (query, entry.tag()) {
            (TypeQuery::VariableNamed { name, .. }, dw::DW_TAG_variable) if is_named(name) => {
                self.follow(unit, entry, dw::DW_AT_type)
            }
            (TypeQuery::Variable(variable), dw::DW_TAG_variable) if self.location(unit, entry) == Some(*variable) => {
                self.follow(unit, entry, dw::DW_AT_type).or_else(|| {
                    let origins = [dw::DW_AT_specification, dw::DW_AT_abstract_origin];
                    let declared = origins.into_iter().find_map(|name| self.follow(unit, entry, name))?;
                    self.follow(declared.0, &self.entry(declared)?, dw::DW_AT_type)
                })
            }
            (TypeQuery::Enum(name), dw::DW_TAG_enumeration_type) if is_named(name) && entry.has_children() => {
                Some((unit, entry.offset()))
            }
            (TypeQuery::Enum(name), dw::DW_TAG_typedef) if is_named(name) => self
                .follow(unit, entry, dw::DW_AT_type)
                .filter(|&place| self.entry(place).is_some_and(|it| it.tag() == dw::DW_TAG_enumeration_type)),
            _ => None,
        }
    }

    fn location(&self, unit: usize, entry: &Entry<'data>) -> Option<Variable> {
        let (dwarf, unit) = &self.units[unit];
        let mut operations = entry.attr_value(dw::DW_AT_location)?.exprloc_value()?.operations(unit.encoding());
        let address = match operations.next().ok()?? {
            Operation::Address { address } | Operation::UnsignedConstant { value: address } => address,
            Operation::AddressIndex { index } | Operation::ConstantIndex { index } => {
                dwarf.address(unit, index).ok()?
            }
            _ => return None,
        };
        match operations.next().ok()? {
            None => Some(Variable { address, is_thread_local: false }),
            Some(Operation::TLS) => Some(Variable { address, is_thread_local: true }),
            Some(_) => None,
        }
    }

    /// A unit may only declare a struct that another one defines.
    fn definition_of(&self, declaration: Place) -> Option<Place> {
        let (definitions, declarations) = self.definitions.get_or_init(|| {
            let (mut definitions, mut declarations) = (FxHashMap::default(), FxHashMap::default());
            for (index, (_, unit)) in self.units.iter().enumerate() {
                let (mut entries, mut scopes) = (unit.entries(), Vec::<(isize, String)>::new());
                while let Ok(Some(entry)) = entries.next_dfs() {
                    while scopes.pop_if(|(depth, _)| *depth >= entry.depth()).is_some() {}
                    if !is_struct(entry) && entry.tag() != dw::DW_TAG_namespace {
                        continue;
                    }
                    let name = format!("{}::{}", scopes.last().map_or("", |(_, outer)| outer), self.text(index, entry));
                    let place = (index, entry.offset());
                    match number(entry, dw::DW_AT_byte_size).filter(|_| !entry.has_attr(dw::DW_AT_declaration)) {
                        Some(size) => {
                            _ = definitions
                                .entry(name.clone())
                                .or_insert(Some((place, size)))
                                .take_if(|known| known.1 != size)
                        }
                        None => _ = declarations.insert(place, name.clone()),
                    }
                    scopes.push((entry.depth(), name));
                }
            }
            (definitions, declarations)
        });
        Some(definitions.get(declarations.get(&declaration)?)?.as_ref()?.0)
    }
}

fn is_struct(entry: &Entry) -> bool {
    [dw::DW_TAG_structure_type, dw::DW_TAG_class_type, dw::DW_TAG_union_type].contains(&entry.tag())
}

struct GraphReader<'a, 'data> {
    info: &'a Info<'a, 'data>,
    completes: bool,
    indices: FxHashMap<Place, usize>,
    places: Vec<Place>,
}

impl<'data> GraphReader<'_, 'data> {
    /// Returns the index that the type will have.
    fn queue(&mut self, place: Place) -> usize {
        *self.indices.entry(place).or_insert_with(|| {
            self.places.push(place);
            self.places.len() - 1
        })
    }

    fn type_of(&mut self, unit: usize, entry: &Entry<'data>) -> Option<usize> {
        self.info.follow(unit, entry, dw::DW_AT_type).map(|place| self.queue(place))
    }

    fn children(&self, (unit, offset): Place) -> Vec<Entry<'data>> {
        let read = || {
            let mut tree = self.info.units[unit].1.entries_tree(Some(offset)).ok()?;
            let mut children = tree.root().ok()?.children();
            Some(std::iter::from_fn(|| Some(children.next().ok()??.entry().clone())).collect())
        };
        read().unwrap_or_default()
    }

    fn node(&mut self, place: Place) -> Option<Node> {
        let (info, unit) = (self.info, place.0);
        let entry = info.entry(place)?;
        let name = info.text(unit, &entry);
        let is_declaration = entry.has_attr(dw::DW_AT_declaration);
        let elsewhere = info.follow(unit, &entry, dw::DW_AT_signature);
        let elsewhere = elsewhere.or_else(|| info.definition_of((is_declaration && self.completes).then_some(place)?));
        if let Some(definition) = elsewhere {
            return Some(Node { kind: TypeKind::Alias, target: Some(self.queue(definition)), ..Node::default() });
        }
        let mut node = Node { name, size: number(&entry, dw::DW_AT_byte_size), ..Node::default() };
        node.kind = match entry.tag() {
            dw::DW_TAG_typedef
            | dw::DW_TAG_const_type
            | dw::DW_TAG_volatile_type
            | dw::DW_TAG_atomic_type
            | dw::DW_TAG_restrict_type => TypeKind::Alias,
            dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type => TypeKind::Pointer,
            dw::DW_TAG_base_type if node.size == Some(0) => TypeKind::Struct { has_variants: false },
            dw::DW_TAG_base_type => base_kind(&entry),
            dw::DW_TAG_enumeration_type => {
                enum_kind(self.children(place).iter().map(|each| (each, info.text(unit, each))))
            }
            dw::DW_TAG_array_type => TypeKind::Array(self.children(place).iter().map(length_of).collect()),
            _ if is_struct(&entry) && !is_declaration => self.add_members(place, &mut node),
            _ => return Some(node),
        };
        node.target = self.type_of(unit, &entry);
        Some(node)
    }

    fn add_members(&mut self, place: Place, node: &mut Node) -> TypeKind {
        let (unit, mut entries) = (place.0, self.children(place));
        let inside = |entry: &Entry| self.children((unit, entry.offset()));
        let part = entries.iter().find(|entry| entry.tag() == dw::DW_TAG_variant_part);
        let kind = TypeKind::Struct { has_variants: part.is_some() };
        let variants = part.map(inside).unwrap_or_default();
        entries.extend(variants.iter().filter(|entry| entry.tag() == dw::DW_TAG_variant).flat_map(inside));
        for entry in &entries {
            let is_static = entry.has_attr(dw::DW_AT_declaration) || entry.has_attr(dw::DW_AT_external);
            match entry.tag() {
                dw::DW_TAG_template_type_parameter if node.first_argument.is_none() => {
                    node.first_argument = self.type_of(unit, entry)
                }
                dw::DW_TAG_member | dw::DW_TAG_inheritance if !is_static => {
                    node.members.extend(self.member(unit, entry))
                }
                _ => {}
            }
        }
        kind
    }

    fn member(&mut self, unit: usize, entry: &Entry<'data>) -> Option<Member<usize>> {
        // A virtual base has an expression here, and is left out. A union's member has nothing.
        let offset = entry.attr_value(dw::DW_AT_data_member_location).map_or(Some(0), |value| value.udata_value())?;
        let width = number(entry, dw::DW_AT_bit_size);
        // The older form counts from the highest bit of a storage unit.
        let from_top = || {
            let above = entry
                .attr_value(dw::DW_AT_bit_offset)
                .and_then(|value| value.udata_value().or(value.sdata_value().map(|it| it as u64)))?;
            Some(number(entry, dw::DW_AT_byte_size)?.wrapping_mul(8).wrapping_sub(above).wrapping_sub(width?))
        };
        let shift = number(entry, dw::DW_AT_data_bit_offset).or_else(from_top).unwrap_or(0);
        Some(Member {
            name: self.info.text(unit, entry),
            offset: offset.wrapping_add(shift / 8),
            bits: width.map(|width| ((shift % 8) as u32, width as u32)),
            of_type: self.type_of(unit, entry)?,
        })
    }
}

fn base_kind(entry: &Entry) -> TypeKind {
    let Some(AttributeValue::Encoding(encoding)) = entry.attr_value(dw::DW_AT_encoding) else {
        return TypeKind::Opaque;
    };
    match encoding {
        dw::DW_ATE_float => TypeKind::Float,
        _ => TypeKind::Integer {
            is_signed: [dw::DW_ATE_signed, dw::DW_ATE_signed_char].contains(&encoding),
            is_char: number(entry, dw::DW_AT_byte_size) == Some(1) && encoding != dw::DW_ATE_boolean,
        },
    }
}

/// Compilers write a negative value in the signed form, so the others count as unsigned.
fn enum_kind<'a, 'data: 'a>(enumerators: impl Iterator<Item = (&'a Entry<'data>, String)>) -> TypeKind {
    let named = enumerators.filter_map(|(entry, name)| match entry.attr_value(dw::DW_AT_const_value)? {
        AttributeValue::Sdata(value) => Some((value.into(), name)),
        value => Some((value.udata_value()?.into(), name)),
    });
    let names: Arc<[(i128, String)]> = named.collect();
    TypeKind::Enum { is_signed: names.iter().any(|&(value, _)| value < 0), names }
}

fn length_of(subrange: &Entry) -> Option<u64> {
    number(subrange, dw::DW_AT_count)
        .or_else(|| number(subrange, dw::DW_AT_upper_bound)?.checked_add(1))
        .filter(|&length| length > 0)
}
