//! Reads one type's entry. The types that it leads to are read when they are asked for.

use std::sync::Arc;

use gimli::{AttributeValue, constants as dw};

use super::{Member, Node, TypeKind, Types, Variants};
use crate::read::image::dwarf::{Entry, EntryRef, Value, is_struct};

pub fn node(types: &Types, reference: &EntryRef) -> Option<Node> {
    let entry = reference.entry()?;
    let is_declaration = entry.has(dw::DW_AT_declaration);
    let is_struct = is_struct(entry.tag());
    let declared = (is_declaration && is_struct).then_some(reference);
    let elsewhere = entry.follow(dw::DW_AT_signature).or_else(|| types.info.definition_of(declared?));
    if elsewhere.is_some() {
        return Some(Node { kind: TypeKind::Alias, target: elsewhere, ..Node::default() });
    }
    let (name, size) = (entry.name(), entry.number(dw::DW_AT_byte_size));
    let spell = |parts: Vec<&[u8]>| parts.iter().map(|part| format!("::{}", String::from_utf8_lossy(part))).collect();
    let declared_as = declared.and_then(EntryRef::qualified_name).map(spell);
    let mut node = Node { name, size, declared_as, tag: Some(entry.tag()), ..Node::default() };
    node.kind = match entry.tag() {
        dw::DW_TAG_typedef
        | dw::DW_TAG_const_type
        | dw::DW_TAG_volatile_type
        | dw::DW_TAG_atomic_type
        | dw::DW_TAG_restrict_type => TypeKind::Alias,
        dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => TypeKind::Pointer,
        dw::DW_TAG_base_type if size == Some(0) => TypeKind::Struct { has_variants: false },
        dw::DW_TAG_base_type => base_kind(&entry),
        dw::DW_TAG_enumeration_type => enum_kind(&entry),
        dw::DW_TAG_array_type => TypeKind::Array(entry.children().iter().map(length_of).collect()),
        _ if is_struct && !is_declaration => add_members(&entry, &mut node),
        _ => return Some(node),
    };
    node.target = entry.follow(dw::DW_AT_type);
    Some(node)
}

fn add_members(holder: &Entry, node: &mut Node) -> TypeKind {
    for entry in holder.children() {
        let is_static = entry.has(dw::DW_AT_declaration) || entry.has(dw::DW_AT_external);
        match entry.tag() {
            dw::DW_TAG_template_type_parameter if node.first_argument.is_none() => {
                node.first_argument = entry.follow(dw::DW_AT_type)
            }
            dw::DW_TAG_member | dw::DW_TAG_inheritance if !is_static => node.members.extend(member(&entry)),
            dw::DW_TAG_variant_part => {
                let variants = variants(&entry);
                node.members.extend(variants.cases.iter().map(|(_, case)| case.clone()));
                node.variants = Some(variants);
            }
            _ => {}
        }
    }
    TypeKind::Struct { has_variants: node.variants.is_some() }
}

fn variants(part: &Entry) -> Variants<EntryRef> {
    let case = |variant: &Entry| {
        let tag = match variant.value(dw::DW_AT_discr_value) {
            // A tag that is too wide to read must not turn its case into the default one.
            Some(tag) => Some(bits_of(tag)?),
            None => None,
        };
        Some((tag, variant.children().iter().find_map(member)?))
    };
    Variants {
        tag: part.follow(dw::DW_AT_discr).and_then(|reference| member(&reference.entry()?)),
        cases: part.children().iter().filter(|entry| entry.tag() == dw::DW_TAG_variant).filter_map(case).collect(),
    }
}

/// A number in a signed or an unsigned form.
fn bits_of(number: Value) -> Option<u64> {
    number.udata_value().or(number.sdata_value().map(|signed| signed as u64))
}

fn member(entry: &Entry) -> Option<Member<EntryRef>> {
    // A virtual base's offset is an expression, so it is left out. A union's member has no offset, which means zero.
    let offset = entry.value(dw::DW_AT_data_member_location).map_or(Some(0), |value| value.udata_value())?;
    let width = entry.number(dw::DW_AT_bit_size);
    // Before DWARF 4, a bit field's `DW_AT_bit_offset` counts from the highest bit of its storage unit.
    let from_top = || {
        let above = bits_of(entry.value(dw::DW_AT_bit_offset)?)?;
        Some(entry.number(dw::DW_AT_byte_size)?.wrapping_mul(8).wrapping_sub(above).wrapping_sub(width?))
    };
    let shift = entry.number(dw::DW_AT_data_bit_offset).or_else(from_top).unwrap_or(0);
    Some(Member {
        name: entry.name(),
        offset: offset.wrapping_add((shift as i64 >> 3) as u64),
        bits: width.map(|width| ((shift % 8) as u32, width as u32)),
        of_type: entry.follow(dw::DW_AT_type)?,
    })
}

fn base_kind(entry: &Entry) -> TypeKind {
    let Some(AttributeValue::Encoding(encoding)) = entry.value(dw::DW_AT_encoding) else {
        return TypeKind::Opaque;
    };
    match encoding {
        dw::DW_ATE_float => TypeKind::Float,
        dw::DW_ATE_complex_float | dw::DW_ATE_decimal_float => TypeKind::Opaque,
        _ => TypeKind::Integer {
            is_signed: [dw::DW_ATE_signed, dw::DW_ATE_signed_char].contains(&encoding),
            is_char: entry.number(dw::DW_AT_byte_size) == Some(1) && encoding != dw::DW_ATE_boolean,
            is_bool: encoding == dw::DW_ATE_boolean,
        },
    }
}

/// An enum's names and values. Compilers write a negative value in the signed form, so other forms count as unsigned.
fn enum_kind(holder: &Entry) -> TypeKind {
    let named = holder.children().into_iter().filter_map(|entry| match entry.value(dw::DW_AT_const_value)? {
        AttributeValue::Sdata(value) => Some((value.into(), entry.name())),
        value => Some((value.udata_value()?.into(), entry.name())),
    });
    let names: Arc<[(i128, String)]> = named.collect();
    TypeKind::Enum { is_signed: names.iter().any(|&(value, _)| value < 0), names }
}

fn length_of(subrange: &Entry) -> Option<u64> {
    (subrange.number(dw::DW_AT_count))
        .or_else(|| subrange.number(dw::DW_AT_upper_bound)?.checked_add(1))
        .filter(|&length| length > 0)
}
