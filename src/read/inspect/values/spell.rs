//! Spells a value much as source code would. Text is escaped, and every length and depth is bounded.

use std::fmt::Write;

use super::Scene;
use super::library::{Meaning, meaning_of};
use super::object::Absence::Unavailable;
use super::object::{Known, Object};
use crate::base::short_name::short_name;
use crate::model::values::{Content, Field};
use crate::read::image::{Type, TypeKind, demangle};

const MAX_FIELDS: usize = 24;
const MAX_TEXT_BYTES: u64 = 120;
const MAX_ELEMENTS: u64 = 4;
/// How many containers and enums within one another are opened.
const MAX_DEPTH: u32 = 2;

impl Scene<'_> {
    /// A variable's content, its fields, and whether it has more. Only here is a pointer followed to more than text.
    pub(super) fn describe(&self, object: &Object) -> (Content, Vec<Field>, bool) {
        let object = self.unwrapped(object);
        let (head, shown) = match self.pointee(&object) {
            Some(target) if object.of_type.is_reference() => (String::new(), self.unwrapped(&target)),
            Some(target) => (self.spell(&object, 0).unwrap_or_default(), self.unwrapped(&target)),
            None => (String::new(), object),
        };
        if !self.is_plain_struct(&shown) || shown.absence(self.memory).is_some() {
            let text = self.spell(&shown, MAX_DEPTH);
            let whole =
                if head.is_empty() { text } else { Ok(text.map_or(head.clone(), |text| format!("{head} → {text}"))) };
            return (whole.into(), Vec::new(), false);
        }
        // A name with `$` or `.` is the compiler's, such as that of the pointer to the virtual table.
        let members = shown.of_type.members().into_iter().filter(|member| !member.name.contains(['$', '.']));
        let mut fields = members.map(|member| Field {
            name: member.name.clone(),
            content: self.spell(&shown.member(member), MAX_DEPTH - 1).into(),
        });
        let first: Vec<Field> = fields.by_ref().take(MAX_FIELDS).collect();
        let head = if head.is_empty() && first.is_empty() { "{}".into() } else { head };
        (Content::Known(head), first, fields.next().is_some())
    }

    fn unwrapped(&self, object: &Object) -> Object {
        match meaning_of(object, self.memory) {
            Some(Meaning::Inner(inner)) => inner,
            _ => object.clone(),
        }
    }

    fn is_plain_struct(&self, object: &Object) -> bool {
        *object.of_type.kind() == TypeKind::Struct { has_variants: false } && meaning_of(object, self.memory).is_none()
    }

    /// What a pointer leads to, if that is in memory and is more than the text or the function that `spell` shows.
    fn pointee(&self, pointer: &Object) -> Option<Object> {
        let target = pointer.of_type.target().filter(|_| *pointer.of_type.kind() == TypeKind::Pointer)?;
        let target = Object::at(pointer.word(self.memory, 0).ok()?, target);
        let is_known = *target.of_type.kind() != TypeKind::Opaque || meaning_of(&target, self.memory).is_some();
        let is_text = is_character(&target.of_type) && !pointer.of_type.is_reference();
        (is_known && !is_text && target.absence(self.memory).is_none()).then_some(target)
    }

    fn spell(&self, object: &Object, depth: u32) -> Known<String> {
        let memory = self.memory;
        match object.of_type.kind() {
            TypeKind::Integer { is_signed, is_bool, .. } => {
                let number = object.number(memory, *is_signed)?;
                let is_rust_char = object.of_type.name() == "char" && object.of_type.size() == Some(4);
                Ok(match u32::try_from(number).ok().and_then(char::from_u32) {
                    _ if *is_bool && number <= 1 => (number == 1).to_string(),
                    Some(character) if is_rust_char => format!("{character:?}"),
                    Some(character @ ' '..='~') if is_character(&object.of_type) => format!("{number} {character:?}"),
                    _ => decimal(number, *is_signed),
                })
            }
            TypeKind::Float => match (object.of_type.size(), object.number(memory, false)?) {
                (Some(4), bits) => Ok(format!("{:?}", f32::from_bits(bits as u32))),
                (Some(8), bits) => Ok(format!("{:?}", f64::from_bits(bits as u64))),
                _ => Err(Unavailable),
            },
            TypeKind::Enum { is_signed, names } => {
                let is_signed = *is_signed
                    || object
                        .of_type
                        .target()
                        .is_some_and(|base| matches!(base.kind(), TypeKind::Integer { is_signed: true, .. }));
                let number = object.number(memory, is_signed)?;
                let named = names.iter().find(|(value, _)| *value == number as i128);
                Ok(named.map_or_else(|| decimal(number, is_signed), |(_, name)| name.clone()))
            }
            TypeKind::Pointer => Ok(self.spell_pointer(object.word(memory, 0)?, &object.of_type)),
            TypeKind::Array(lengths) => {
                object.absence(memory).map_or(Ok(()), Err)?;
                let first = object.part(0, object.of_type.target().ok_or(Unavailable)?);
                match lengths[..] {
                    [length] if is_character(&first.of_type) => self.spell_c_string(&first, length.unwrap_or(u64::MAX)),
                    [Some(length)] => Ok(self.spell_elements(&first, length, depth)),
                    _ => Ok("[…]".into()),
                }
            }
            TypeKind::Struct { has_variants: true } => self.spell_variant(object, depth),
            TypeKind::Struct { has_variants: false } | TypeKind::Opaque | TypeKind::Alias => {
                match meaning_of(object, memory) {
                    Some(Meaning::Inner(inner)) if inner.of_type.members().is_empty() => self.spell(&inner, 0),
                    Some(Meaning::Text(text)) => {
                        let (first, length) = text?;
                        Ok(quoted(
                            &first.bytes(memory, 0, length.min(MAX_TEXT_BYTES) as usize)?,
                            length > MAX_TEXT_BYTES,
                        ))
                    }
                    Some(Meaning::Elements(elements)) => {
                        let (first, length) = elements?;
                        Ok(format!("size {length} {}", self.spell_elements(&first, length, depth)))
                    }
                    _ if object.of_type.size() == Some(0) => Ok("{}".into()),
                    _ if object.of_type.size().is_none() && object.of_type.declared_as().is_none() => {
                        Err(object.absence(memory).unwrap_or(Unavailable))
                    }
                    _ => object.absence(memory).map_or(Ok("{…}".into()), Err),
                }
            }
        }
    }

    fn spell_pointer(&self, address: u64, of_type: &Type) -> String {
        let target = of_type.target();
        let text = || {
            let character = target.clone().filter(|target| is_character(target) && !of_type.is_reference())?;
            self.spell_c_string(&Object::at(address, character), u64::MAX).ok()
        };
        // Only the program's functions are named. Another module's symbols may not be loaded yet, and a live process
        // would have to wait for that.
        let function = || {
            let program = self.image.program().filter(|_| target.as_ref().is_some_and(Type::is_function))?;
            let offset = program.file_address(address);
            let symbol = program.function_at(offset).filter(|symbol| symbol.range.start == offset)?;
            Some(format!("{address:#x} <{}>", short_name(&demangle(str::from_utf8(symbol.names.first()?).ok()?))))
        };
        text().or_else(function).unwrap_or_else(|| format!("{address:#x}"))
    }

    /// Quotes the characters from `first` up to a NUL, the end of the array, or the first byte that is not known.
    fn spell_c_string(&self, first: &Object, capacity: u64) -> Known<String> {
        let mut text = Vec::new();
        for offset in 0..capacity {
            match first.bytes(self.memory, offset, 1).map(|byte| byte[0]) {
                Ok(0) => break,
                Ok(byte) if offset < MAX_TEXT_BYTES => text.push(byte),
                Err(absence) if offset == 0 => return Err(absence),
                _ => return Ok(quoted(&text, true)),
            }
        }
        Ok(quoted(&text, false))
    }

    fn spell_elements(&self, first: &Object, length: u64, depth: u32) -> String {
        let size = first.of_type.size().filter(|_| depth > 0 && !self.is_plain_struct(first));
        let element =
            |index: u64| self.spell(&first.part(index.wrapping_mul(size?), first.of_type.clone()), depth - 1).ok();
        let mut shown: Vec<String> = (0..length.min(MAX_ELEMENTS)).map_while(element).collect();
        shown.extend(((shown.len() as u64) < length).then(|| "…".into()));
        format!("[{}]", shown.join(", "))
    }

    /// A Rust enum, such as `None` or `Some(3)`.
    fn spell_variant(&self, object: &Object, depth: u32) -> Known<String> {
        let variants = object.of_type.variants().ok_or(Unavailable)?;
        let tag = variants.tag.map(|tag| object.member(tag).number(self.memory, false)).transpose()?;
        let with_tag = |wanted: Option<u128>| variants.cases.iter().find(|(value, _)| value.map(u128::from) == wanted);
        let (_, case) = with_tag(tag).or_else(|| with_tag(None)).ok_or(Unavailable)?;
        let (name, inside) = (&case.name, object.member(case.clone()));
        let members = inside.of_type.members();
        if members.is_empty() {
            return Ok(name.clone());
        }
        let mut parts: Vec<String> = (members.iter().take(if depth > 0 { MAX_ELEMENTS as usize } else { 0 }))
            .map_while(|member| {
                let text = self.spell(&inside.member(member.clone()), depth - 1).ok()?;
                Some(if member.name.starts_with("__") { text } else { format!("{}: {text}", member.name) })
            })
            .collect();
        parts.extend((parts.len() < members.len()).then(|| "…".into()));
        Ok(format!("{name}({})", parts.join(", ")))
    }
}

/// Whether a type is one of C's kinds of `char`, and so is shown as text. Rust's `u8` and `i8` are shown as numbers.
fn is_character(of_type: &Type) -> bool {
    matches!(of_type.kind(), TypeKind::Integer { is_char: true, .. }) && of_type.name().contains("char")
}

fn decimal(number: u128, is_signed: bool) -> String {
    if is_signed { (number as i128).to_string() } else { number.to_string() }
}

fn quoted(bytes: &[u8], has_more: bool) -> String {
    let mut text = String::from('"');
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character == '\'' { text.push(character) } else { text.extend(character.escape_debug()) }
        }
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text + if has_more { "\"…" } else { "\"" }
}
