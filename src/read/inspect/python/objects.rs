//! Reads Python's objects. Each is checked for its type first, since any pointer may be wild.

use std::borrow::Cow;

use super::constants::Constants;
use super::layout::Layout;
use crate::base::bytes::words;
use crate::read::target::Memory;

/// Offsets in a type, after the header of every object.
const TYPE_NAME: u64 = 8;
const TYPE_FLAGS: u64 = 152;
const TYPE_DICTIONARY: u64 = 248;

/// The bits of a type's flags.
const IS_CLASS: u64 = 1 << 9;
const IS_TUPLE: u64 = 1 << 26;
const IS_BYTES: u64 = 1 << 27;
const IS_STRING: u64 = 1 << 28;
const IS_DICTIONARY: u64 = 1 << 29;

const MAX_NAME: usize = 1024;
const MAX_DICTIONARY_ENTRIES: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub memory: &'a dyn Memory,
    pub layout: &'a Layout,
    pub constants: &'a Constants,
}

/// The start of a string.
pub struct Text {
    pub utf8: Vec<u8>,
    /// How many characters follow those.
    pub characters_left: usize,
    pub is_ascii: bool,
}

impl<'a> Objects<'a> {
    pub fn word(&self, address: u64, offset: u64) -> Option<u64> {
        self.memory.read_u64(address.wrapping_add(offset)).ok()
    }

    pub fn int(&self, address: u64, offset: u64) -> Option<i32> {
        self.memory.read_as(address.wrapping_add(offset)).ok()
    }

    pub fn byte(&self, address: u64, offset: u64) -> Option<u8> {
        self.memory.read_as(address.wrapping_add(offset)).ok()
    }

    /// The word with this index after an object's header.
    pub fn field(&self, object: u64, index: u64) -> Option<u64> {
        self.word(object, self.layout.header + 8 * index)
    }

    /// The object in a frame's slot. From 3.14 the lowest bits of such a pointer say how it is counted.
    pub fn untagged(&self, slot: u64) -> u64 {
        if self.layout.minor >= 14 { slot & !3 } else { slot }
    }

    pub fn type_of(&self, object: u64) -> Option<u64> {
        self.word(object, self.layout.header - 8)
    }

    fn flags_of(&self, object: u64) -> Option<u64> {
        self.word(self.type_of(object)?, self.layout.header + TYPE_FLAGS)
    }

    fn require(&self, object: u64, flag: u64) -> Option<()> {
        (self.flags_of(object)? & flag != 0).then_some(())
    }

    pub fn name_of_type(&self, of_type: u64) -> Option<String> {
        let name =
            self.constants.c_string(self.memory, self.word(of_type, self.layout.header + TYPE_NAME)?, MAX_NAME)?;
        String::from_utf8(name).ok().filter(|name| !name.is_empty())
    }

    /// `None` unless what the object has for a type really is one.
    pub fn type_name(&self, object: u64) -> Option<String> {
        const IS_TYPE: u64 = 1 << 31;
        let of_type = self.type_of(object)?;
        self.require(of_type, IS_TYPE)?;
        self.name_of_type(of_type)
    }

    /// Whether the object's type was made at run time. Such a class may have any name, even `int`.
    pub fn is_of_class(&self, object: u64) -> bool {
        self.require(object, IS_CLASS).is_some()
    }

    pub fn is_builtin(&self, object: u64, type_name: &str) -> bool {
        !self.is_of_class(object) && self.type_name(object).is_some_and(|name| name == type_name)
    }

    /// The first `limit` bytes of a `bytes`, and its length.
    pub fn bytes(&self, object: u64, limit: usize) -> Option<(Cow<'a, [u8]>, usize)> {
        self.require(object, IS_BYTES)?;
        let length = usize::try_from(self.field(object, 0)? as i64).ok()?;
        let start = object.wrapping_add(self.layout.header + 16);
        Some((self.memory.read(start, length.min(limit)).ok()?, length))
    }

    /// The first `limit` items of a tuple.
    pub fn tuple(&self, object: u64, limit: usize) -> Option<Vec<u64>> {
        self.require(object, IS_TUPLE)?;
        self.array(object.wrapping_add(self.layout.tuple_items), (self.field(object, 0)? as usize).min(limit))
    }

    pub fn array(&self, address: u64, count: usize) -> Option<Vec<u64>> {
        Some(words(&self.memory.read(address, 8 * count).ok()?).collect())
    }

    /// The first `limit` characters of a string.
    pub fn text(&self, object: u64, limit: usize) -> Option<Text> {
        self.require(object, IS_STRING)?;
        let Layout { header, ascii_characters, minor, is_free_threaded, .. } = *self.layout;
        let length = usize::try_from(self.field(object, 0)? as i64).ok()?;
        let state = self.int(object, header + 16)? >> if is_free_threaded { 8 } else { 2 };
        let (width, is_compact, is_ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        let after_members = ascii_characters + if minor < 12 { 24 } else { 16 };
        let start = match (is_compact, is_ascii) {
            (true, true) => object.wrapping_add(ascii_characters),
            (true, false) => object.wrapping_add(after_members),
            (false, _) => self.word(object, after_members)?,
        };
        if ![1, 2, 4].contains(&width) {
            return None;
        }
        let mut utf8 = Vec::new();
        for unit in self.memory.read(start, width * length.min(limit)).ok()?.chunks(width) {
            match unit.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte)) {
                0x80.. if is_ascii => return None,
                // This is how Python keeps the bytes of a path that is not UTF-8.
                point @ 0xdc80..=0xdcff => utf8.push(point as u8),
                0xd800..=0xdfff => utf8.extend("\u{fffd}".bytes()),
                point => utf8.extend(char::from_u32(point)?.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        Some(Text { utf8, characters_left: length.saturating_sub(limit), is_ascii })
    }

    /// A string that names something, such as a function or a file.
    pub fn name(&self, object: u64) -> Option<String> {
        let text = self.text(object, MAX_NAME).filter(|text| text.characters_left == 0)?;
        Some(String::from_utf8_lossy(&text.utf8).into())
    }

    /// The keys and values of a dictionary that holds both itself, as a module's and a class's do.
    pub fn entries(&self, dictionary: u64) -> Option<Vec<(u64, u64)>> {
        self.require(dictionary, IS_DICTIONARY)?;
        let keys = self.field(dictionary, 2)?;
        let (count, start, has_hashes) = if self.layout.minor == 10 {
            let size = self.word(keys, 8)?;
            let width = if size <= 0xff {
                1
            } else if size <= 0xffff {
                2
            } else {
                4
            };
            (self.word(keys, 32)?, size.checked_mul(width)?.checked_add(40)?, true)
        } else {
            (self.word(keys, 24)?, 1u64.checked_shl(self.byte(keys, 9)?.into())? + 32, self.byte(keys, 10)? == 0)
        };
        let width = 2 + usize::from(has_hashes);
        let entries = self.array(keys.wrapping_add(start), width * count.min(MAX_DICTIONARY_ENTRIES) as usize)?;
        Some(entries.chunks(width).map(|entry| (entry[width - 2], entry[width - 1])).collect())
    }

    /// The name of the module in which a class was defined.
    pub fn module_of_class(&self, class: u64) -> Option<String> {
        let entries = self.entries(self.word(class, self.layout.header + TYPE_DICTIONARY)?)?;
        let (_, module) =
            entries.into_iter().find(|&(key, _)| self.name(key).is_some_and(|key| key == "__module__"))?;
        self.name(module)
    }
}
