//! Spells the arguments and locals of Python's frames, much as `repr` would. It runs no code, so only the built-in
//! types have a value, and any other object has the name of its class.

use super::text::{MAX_SEARCHED, Speller, Strings};
use crate::base::count::count_of;
use crate::model::inspection::InterpretedValues;
use crate::model::values::{Content, Variable};
use crate::read::inspect::python::{Objects, Python};

const MAX_VARIABLES: usize = 48;
const MAX_ITEMS: usize = 4;
/// How far a string that is not ASCII is read, to learn its length in bytes.
const MAX_MEASURED: usize = 1 << 16;
const BITS_PER_DIGIT: u32 = 30;
/// As many as fit in an `i128`.
const MAX_DIGITS: u64 = 4;

/// The values in the innermost frames of a thread, less those of Python's own library.
pub fn values_of(python: &Python, thread: usize, max_frames: usize, speller: &Speller) -> Vec<InterpretedValues> {
    let Some(objects) = python.objects(speller.memory) else { return Vec::new() };
    let reader = ValueReader { objects, speller };
    let own = python.frames_of(thread).iter().enumerate().filter(|(_, frame)| frame.is_programs());
    let values = own.take(max_frames).map(|(index, frame)| {
        let named = frame
            .variables(reader.objects)
            .into_iter()
            .filter_map(|(slot, word)| Some((slot.name?, slot.is_argument, word)));
        // The compiler and pytest add variables with names that no program can write, such as `.0`.
        let named = named.filter(|(name, ..)| !name.starts_with(['.', '@']));
        let variable = |(name, is_argument, word)| Variable {
            name,
            is_argument,
            content: reader.spell_slot(word).map_or(Content::Unavailable, Content::Known),
            fields: Vec::new(),
            has_more_fields: false,
        };
        let mut variables: Vec<Variable> = named.take(MAX_VARIABLES).map(variable).collect();
        variables.sort_by_key(|variable| !variable.is_argument);
        InterpretedValues { index, variables }
    });
    values.filter(|values| !values.variables.is_empty()).collect()
}

struct ValueReader<'a> {
    objects: Objects<'a>,
    speller: &'a Speller<'a>,
}

impl ValueReader<'_> {
    fn spell_slot(&self, word: u64) -> Option<String> {
        // From 3.14 a slot may hold a small number in place of a pointer.
        if self.objects.layout.minor >= 14 && word & 3 == 3 {
            return Some((word as i64 >> 2).to_string());
        }
        self.spell(self.objects.untagged(word), true)
    }

    fn spell(&self, object: u64, with_items: bool) -> Option<String> {
        let (objects, type_name) = (self.objects, self.objects.type_name(object)?);
        let sized = |field: u64, unit: &str| {
            Some(format!("<{type_name} of {}>", count_of(objects.field(object, field)?, unit)))
        };
        match type_name.as_str() {
            _ if objects.is_of_class(object) => Some(format!("<{type_name} object>")),
            "NoneType" => Some("None".into()),
            "bool" => Some(if self.integer(object)?? == 0 { "False" } else { "True" }.into()),
            "int" => Some(self.integer(object)?.map_or("<large int>".into(), |number| {
                self.speller.stand_in_for(number.unsigned_abs()).unwrap_or_else(|| number.to_string())
            })),
            "float" => Some(format!("{:?}", f64::from_bits(objects.field(object, 0)?))),
            "str" => self.string(object),
            "bytes" => {
                let (start, length) = objects.bytes(object, MAX_SEARCHED)?;
                let spelled = self.speller.spell_text(&start, length, true);
                Some(if spelled.starts_with('"') { format!("b{spelled}") } else { spelled })
            }
            "tuple" if with_items => {
                Some(format!("({})", self.items(object, object.wrapping_add(objects.layout.tuple_items))?))
            }
            "list" if with_items => Some(format!("[{}]", self.items(object, objects.field(object, 1)?)?)),
            "tuple" | "list" | "dict" => sized(0, "item"),
            "set" | "frozenset" => sized(1, "item"),
            "bytearray" => sized(0, "byte"),
            _ => Some(format!("<{type_name} object>")),
        }
    }

    /// The inner result is `None` for a number that is too large to spell.
    fn integer(&self, object: u64) -> Option<Option<i128>> {
        let size = self.objects.field(object, 0)?;
        let (count, is_negative) = match self.objects.layout.minor {
            ..12 => ((size as i64).unsigned_abs(), (size as i64) < 0),
            _ => (size >> 3, size & 3 == 2),
        };
        if count > MAX_DIGITS {
            return Some(None);
        }
        let mut number = 0;
        for index in (0..count).rev() {
            let digit = self.objects.int(object, self.objects.layout.header + 8 + 4 * index)?;
            if digit >> BITS_PER_DIGIT != 0 {
                return None;
            }
            number = number << BITS_PER_DIGIT | i128::from(digit);
        }
        Some(Some(if is_negative { -number } else { number }))
    }

    fn string(&self, object: u64) -> Option<String> {
        let is_measured = self.speller.strings == Strings::Measured;
        let mut text = self.objects.text(object, MAX_SEARCHED)?;
        if is_measured && !text.is_ascii {
            text = self.objects.text(object, MAX_MEASURED)?;
        }
        let has_known_length = text.is_ascii || text.characters_left == 0;
        let start = &text.utf8[..text.utf8.len().min(MAX_SEARCHED)];
        let spelled =
            self.speller.spell_text(start, text.utf8.len().saturating_add(text.characters_left), has_known_length);
        Some(if is_measured && !has_known_length { spelled + "…" } else { spelled })
    }

    /// Such as `1, 2, 3, 4, … 96 more`, for a list or a tuple whose items lie at `array`.
    fn items(&self, object: u64, array: u64) -> Option<String> {
        let count = usize::try_from(self.objects.field(object, 0)? as i64).ok()?;
        let items = self.objects.array(array, count.min(MAX_ITEMS))?;
        let spelled = items.into_iter().map(|item| self.spell(item, false).unwrap_or("<unavailable>".into()));
        let more = (count > MAX_ITEMS).then(|| format!("… {} more", count - MAX_ITEMS));
        Some(spelled.chain(more).collect::<Vec<_>>().join(", "))
    }
}
