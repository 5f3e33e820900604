//! Sees through the string, container and pointer types of the standard libraries of C++ and Rust.

use super::object::Absence::Unavailable;
use super::object::{Known, Object};
use crate::read::image::{Member, Type, TypeKind};
use crate::read::target::Memory;

/// What a library's type stands for.
pub enum Meaning {
    /// A string: its first character, and its length in bytes.
    Text(Known<(Object, u64)>),
    /// A container: its first element, and how many there are.
    Elements(Known<(Object, u64)>),
    /// A wrapper, such as a smart pointer or an atomic: the pointer or number inside it.
    Inner(Object),
}

pub fn meaning_of(object: &Object, memory: &dyn Memory) -> Option<Meaning> {
    let of_type = &object.of_type;
    let find = |names: &[&str]| of_type.find_member(names);
    let word = |member: &Member| object.word(memory, member.offset);
    // A pointer is followed only when there is something behind it, since an empty container's may be optimised out.
    let span = |pointer: Member, length: Known<u64>, element: Type| {
        length.and_then(|length| Ok((Object::at(if length == 0 { 0 } else { word(&pointer)? }, element), length)))
    };
    let (name, arguments) = of_type.name().split_once('<').unwrap_or((of_type.name(), ""));
    let is_of_char = arguments.starts_with("char,");
    Some(match name {
        "basic_string" if is_of_char => Meaning::Text(cxx_string(object, memory)?),
        "basic_string_view" if is_of_char => {
            let length = word(&find(&["_M_len", "__size", "__size_"])?);
            Meaning::Text(span(find(&["_M_str", "__data", "__data_"])?, length, of_type.clone()))
        }
        "vector" => {
            let (begin, end) = (find(&["_M_start", "__begin_"])?, find(&["_M_finish", "__end_"])?);
            let element = begin.of_type.target()?;
            let size = element.size()?;
            let count = |(begin, end): (u64, u64)| end.checked_sub(begin)?.checked_div(size);
            let length = word(&begin).and_then(|begin| count((begin, word(&end)?)).ok_or(Unavailable));
            Meaning::Elements(span(begin, length, element))
        }
        "unique_ptr" | "atomic" | "Atomic" | "NonNull" | "Cell" => Meaning::Inner(innermost(object)?),
        "shared_ptr" => Meaning::Inner(object.member(find(&["_M_ptr", "__ptr_"])?)),
        "String" => Meaning::Text(span(find(&["pointer"])?, word(&of_type.member("vec.len")?), of_type.clone())),
        "Vec" => Meaning::Elements(span(find(&["pointer"])?, word(&of_type.member("len")?), of_type.first_argument()?)),
        // Rust's slices, whether behind a reference or a box.
        _ => {
            let (pointer, length) = (of_type.member("data_ptr")?, word(&of_type.member("length")?));
            let element = pointer.of_type.target()?;
            let is_text = ["&str", "&mut str", "*const str"].contains(&name) || arguments.starts_with("str,");
            (if is_text { Meaning::Text } else { Meaning::Elements })(span(pointer, length, element))
        }
    })
}

/// The scalar within wrappers that hold nothing else. A type that is only declared wraps nothing, whatever its name.
fn innermost(object: &Object) -> Option<Object> {
    let layers = std::iter::successors(Some(object.clone()), |outer| Some(outer.member(outer.of_type.wrapped()?)));
    layers.skip(1).take(16).last().filter(|inner| !matches!(inner.of_type.kind(), TypeKind::Struct { .. }))
}

/// The text and length of a `std::string`. It is read by the fixed layouts of libstdc++ and libc++, because clang only
/// declares the type in a program's DWARF.
fn cxx_string(object: &Object, memory: &dyn Memory) -> Option<Known<(Object, u64)>> {
    let of_type = &object.of_type;
    let is_from = |namespace: &str, members: &[&str]| match of_type.declared_as() {
        Some(name) => name.starts_with(namespace),
        None => of_type.find_member(members).is_some(),
    };
    let behind = |pointer: u64, length: u64| {
        Ok((Object::at(object.word(memory, pointer)?, of_type.clone()), object.word(memory, length)?))
    };
    if is_from("::std::__cxx11::", &["_M_string_length"]) {
        return Some(behind(0, 8));
    }
    // libc++ marks a long string in the lowest bit. A short one has its length above that, and its text in place.
    is_from("::std::__1::", &["__r_", "__rep_"]).then(|| match object.bytes(memory, 0, 1)?[0] {
        first if first & 1 == 1 => behind(16, 8),
        first if first >> 1 < 23 => Ok((object.part(1, of_type.clone()), u64::from(first >> 1))),
        _ => Err(Unavailable),
    })
}
