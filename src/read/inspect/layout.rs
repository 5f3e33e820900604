//! From an offset in a type to the member that the program's own code knows it as.

use crate::model::inspection::heap::TypedPointer;
use crate::model::inspection::layout::{Field, Layout, Level};
use crate::read::image::{Type, TypeKind};

const MAX_DEPTH: usize = 32;
const MAX_ARRAYS: usize = 16;

/// Whether a name is a standard library's own member or variable. The user knows the object, and not its insides.
pub fn is_reserved(name: &str) -> bool {
    name.starts_with("__") || name.starts_with("_M_")
}

/// The field at an offset, and the type of its last member or of that member's elements.
pub fn field_at(of_type: &Type, mut offset: u64) -> Option<(Field, Type)> {
    let (mut path, mut inner) = (Vec::new(), of_type.clone());
    for _ in 0..MAX_DEPTH {
        match inner.kind() {
            TypeKind::Array(_) => {
                inner = inner.target()?;
                offset = offset.checked_rem(inner.size()?)?;
            }
            TypeKind::Struct { has_variants: false } if !inner.is_union() => {
                let members = inner.members().into_iter().filter(|member| member.offset <= offset);
                let covers = |size: u64, start: u64| offset - start < size;
                let member = members
                    .filter(|member| member.of_type.size().is_none_or(|size| covers(size, member.offset)))
                    .find(|member| member.of_type.holds_data())?;
                if is_reserved(&member.name) {
                    break;
                }
                path.push(Level { type_name: inner.name().into(), type_size: inner.size()?, member: member.name });
                (offset, inner) = (offset - member.offset, member.of_type);
            }
            _ => break,
        }
    }
    Some((Field { path, within: offset }, inner))
}

/// The offset and the size of each array among a type's members, however deep, or of the type itself if it is one.
pub fn arrays_in(of_type: &Type) -> Vec<(u64, u64)> {
    let (mut arrays, mut pending) = (Vec::new(), vec![(0u64, of_type.clone())]);
    for _ in 0..MAX_DEPTH * MAX_DEPTH {
        let Some((offset, inner)) = pending.pop() else { break };
        if matches!(inner.kind(), TypeKind::Array(_)) {
            arrays.extend(inner.size().map(|size| (offset, size)));
        } else if !inner.is_union() {
            let own = inner.members().into_iter().filter(|member| !is_reserved(&member.name));
            pending.extend(own.map(|member| (offset.wrapping_add(member.offset), member.of_type)));
        }
    }
    arrays.sort_unstable();
    arrays
}

pub fn of(object: &Type, offset: u64) -> Option<Layout> {
    // Of an array of structs, the one element counts.
    let element = if matches!(object.kind(), TypeKind::Array(_)) { object.target() } else { None };
    let (object, offset) = match &element {
        Some(element) => (element, offset.checked_rem(element.size()?)?),
        None => (object, offset),
    };
    let before = arrays_in(object).into_iter().rev().filter(|&(start, size)| start.saturating_add(size) <= offset);
    let arrays = before.take(MAX_ARRAYS).filter_map(|(at, size)| Some((field_at(object, at)?.0, offset - at, size)));
    let (field, member) = field_at(object, offset)?;
    let is_owner = |target: Type| {
        field.path.iter().any(|level| level.type_name == target.name() && Some(level.type_size) == target.size())
    };
    let is_link = member.target().is_some_and(is_owner);
    Some(Layout { is_link, field, offset, object: typed_pointer(object, 0), arrays: arrays.collect() })
}

pub fn typed_pointer(target: &Type, address: u64) -> Option<TypedPointer> {
    let first = target.field_at(0);
    Some(TypedPointer {
        address,
        size: target.size()?,
        starts_with_text: first.as_ref().is_some_and(|(_, field)| field.size() == Some(1)),
        is_polymorphic: first.is_some_and(|(path, _)| path.starts_with("._vptr")),
    })
}
