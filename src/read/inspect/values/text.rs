//! Spells a string: quoted, with each secret's name in its place, or as its length alone.

use std::fmt::Write;

use super::object::{Known, Object};
use crate::base::secrets::{Cut, Secrets, is_really_text};
use crate::model::values::length_of_text;
use crate::read::image::Image;
use crate::read::target::{FaultCause, Memory};

const MAX_QUOTED: usize = 120;
/// How much is searched for secrets. It is far more than is quoted, since a secret's name takes less room than it did.
pub const MAX_SEARCHED: usize = 2048;
/// How far a C string is followed for its length.
const MAX_MEASURED: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strings {
    Quoted,
    Measured,
}

pub struct Speller<'a> {
    pub memory: &'a dyn Memory,
    pub image: &'a Image,
    pub secrets: &'a Secrets,
    pub strings: Strings,
}

impl Speller<'_> {
    /// The characters from `first` up to a NUL, the end of the array, or the first byte that is not known.
    pub(super) fn spell_c_string(&self, first: &Object, capacity: u64) -> Known<String> {
        let limit = if self.strings == Strings::Quoted { MAX_SEARCHED } else { MAX_MEASURED };
        let (bytes, has_nul) = first.bytes_until_nul(self.memory, capacity.min(limit as u64) as usize)?;
        let is_whole = has_nul || bytes.len() as u64 == capacity;
        let spelled = self.spell_text(&bytes[..bytes.len().min(MAX_SEARCHED)], bytes.len(), is_whole);
        Ok(if is_whole || self.strings == Strings::Quoted { spelled } else { spelled + "…" })
    }

    pub(super) fn spell_counted_string(&self, first: &Object, length: u64) -> Known<String> {
        // A corrupt length may lead past the end of the memory, and the start is then still worth showing.
        let read = |limit: usize| first.bytes(self.memory, 0, limit.min(length as usize));
        Ok(self.spell_text(&read(MAX_SEARCHED).or_else(|_| read(MAX_QUOTED))?, length as usize, true))
    }

    /// `start` is the start of a string that has `length` bytes, or more unless `has_known_end`.
    pub(super) fn spell_text(&self, start: &[u8], length: usize, has_known_end: bool) -> String {
        let cut = Cut { at_start: false, at_end: start.len() < length || !has_known_end };
        if self.strings == Strings::Quoted || length == 0 {
            let masked = self.secrets.masked(start, cut);
            return quoted(&masked[..masked.len().min(MAX_QUOTED)], cut.at_end || masked.len() > MAX_QUOTED);
        }
        match self.secrets.occurrences(start, cut).first() {
            Some(secret) => format!("${} in {}", secret.name, length_of_text(length)),
            None => length_of_text(length),
        }
    }

    /// What stands for a number or a pointer whose bytes are really text that may not be shown.
    pub(super) fn stand_in_for(&self, number: u128) -> Option<String> {
        let words = [number as u64, (number >> 64) as u64];
        if let Some(name) = words.into_iter().find_map(|word| self.secrets.source_of(word)) {
            return Some(format!("<part of ${name}>"));
        }
        words.into_iter().any(|word| self.withholds_as_text(word)).then(|| "<text>".into())
    }

    /// Six bytes of text can pass for an address, unless one looks whether there is memory.
    pub(super) fn withholds_as_text(&self, word: u64) -> bool {
        let is_printable = word.to_le_bytes()[..6].iter().all(|byte| (b' '..=b'~').contains(byte));
        let is_absent = || self.memory.read(word, 1).is_err_and(|fault| fault.cause == FaultCause::Absent);
        self.strings == Strings::Measured && (is_really_text(word) || word >> 48 == 0 && is_printable && is_absent())
    }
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
