//! Spells a value much as source code would. Text is escaped, and every length and depth is bounded.

use super::library::{Meaning, meaning_of};
use super::object::Absence::Unavailable;
use super::object::{Known, Object};
use super::text::{Speller, Strings};
use crate::base::short_name::short_name;
use crate::model::values::{Content, Field};
use crate::read::image::{Type, TypeKind, demangle};

const MAX_FIELDS: usize = 24;
const MAX_ELEMENTS: u64 = 4;
/// How many containers and enums within one another are opened.
const MAX_DEPTH: u32 = 2;

impl Speller<'_> {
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
        if *pointer.of_type.kind() != TypeKind::Pointer {
            return None;
        }
        let target = Object::at(pointer.word(self.memory, 0).ok()?, pointer.of_type.target()?);
        let is_known = *target.of_type.kind() != TypeKind::Opaque || meaning_of(&target, self.memory).is_some();
        let is_text = is_character(&target.of_type) && !pointer.of_type.is_reference();
        (is_known && !is_text && target.absence(self.memory).is_none()).then_some(target)
    }

    fn spell(&self, object: &Object, depth: u32) -> Known<String> {
        let memory = self.memory;
        let is_scalar = matches!(
            object.of_type.kind(),
            TypeKind::Integer { .. } | TypeKind::Float | TypeKind::Enum { .. } | TypeKind::Pointer
        );
        if is_scalar && let Some(stand_in) = object.number(memory, false).ok().and_then(|bits| self.stand_in_for(bits))
        {
            return Ok(stand_in);
        }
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
                        self.spell_counted_string(&first, length)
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
        text().or_else(|| self.spell_function(address, target.as_ref()?)).unwrap_or_else(|| format!("{address:#x}"))
    }

    /// Only the program's functions are named. Another module's symbols may not be loaded yet, and a live process would
    /// have to wait for that.
    fn spell_function(&self, address: u64, of_type: &Type) -> Option<String> {
        if !of_type.is_function() {
            return None;
        }
        let program = self.image.program()?;
        let offset = program.file_address(address);
        let symbol = program.function_at(offset).filter(|symbol| symbol.range.start == offset)?;
        Some(format!("{address:#x} <{}>", short_name(&demangle(str::from_utf8(symbol.names.first()?).ok()?))))
    }

    /// Whether these are the elements of a buffer whose bytes may not be shown, such as a `Vec<u8>` with a key in it.
    fn is_private_buffer(&self, first: &Object, length: u64) -> bool {
        const MAX_SEARCHED: u64 = 256;
        if first.of_type.size() != Some(1) || matches!(first.of_type.kind(), TypeKind::Integer { is_bool: true, .. }) {
            return false;
        }
        let holds_secret = |bytes: Vec<u8>| !self.secrets.occurrences(&bytes, Default::default()).is_empty();
        self.strings == Strings::Measured
            || first.bytes(self.memory, 0, length.min(MAX_SEARCHED) as usize).is_ok_and(holds_secret)
    }

    fn spell_elements(&self, first: &Object, length: u64, depth: u32) -> String {
        let is_opened = depth > 0 && !self.is_plain_struct(first) && !self.is_private_buffer(first, length);
        let element = |index: u64| {
            let offset = index.wrapping_mul(first.of_type.size()?);
            self.spell(&first.part(offset, first.of_type.clone()), depth - 1).ok()
        };
        let count = if is_opened { length.min(MAX_ELEMENTS) } else { 0 };
        let mut shown: Vec<String> = (0..count).map_while(element).collect();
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
