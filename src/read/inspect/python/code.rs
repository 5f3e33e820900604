//! A code object: what the calls of one function have in common.

use super::objects::Objects;
use super::tables;
use crate::model::interpreter::InterpretedLine;

const MAX_TABLE_SIZE: usize = 1 << 22;
const MAX_VARIABLES: usize = 4096;
/// Stands for the name of a function whose code object is damaged.
const UNREADABLE: &str = "(unreadable)";

#[derive(Clone, Copy)]
pub struct Code<'a> {
    objects: Objects<'a>,
    address: u64,
}

/// One of a function's variables. Each has a slot in the frame, in the same order.
pub struct Slot {
    pub name: Option<String>,
    pub is_argument: bool,
    /// Whether the slot holds a cell with the value, since an inner function uses the variable too.
    pub is_cell: bool,
}

pub fn unreadable_line() -> InterpretedLine {
    InterpretedLine { language: "python".into(), function: UNREADABLE.into(), file: None, line: None }
}

impl<'a> Code<'a> {
    pub fn at(objects: Objects<'a>, address: u64) -> Option<Self> {
        objects.is_builtin(address, "code").then_some(Self { objects, address })
    }

    fn word(&self, offset: u64) -> Option<u64> {
        self.objects.word(self.address, offset)
    }

    /// The second result is false if a part is damaged.
    pub fn line_at(&self, instruction: Option<u64>) -> (InterpretedLine, bool) {
        let (objects, layout) = (self.objects, self.objects.layout);
        let name_at = |offset: u64| objects.name(self.word(offset)?);
        let (function, file) = (name_at(layout.code.name), name_at(layout.code.file));
        let table = self.word(layout.code.line_table).and_then(|table| objects.bytes(table, MAX_TABLE_SIZE));
        let is_whole = function.is_some() && file.is_some() && table.is_some() && instruction.is_some();
        let decode = if layout.minor == 10 { tables::line_in_pairs } else { tables::line_in_locations };
        let line = table
            .and_then(|(table, _)| decode(&table, objects.int(self.address, layout.code.first_line)?, instruction?));
        let unreadable = unreadable_line();
        (InterpretedLine { function: function.unwrap_or(unreadable.function), file, line, ..unreadable }, is_whole)
    }

    /// From 3.11 on: the index of the first instruction after those that set a frame up.
    pub fn first_own_instruction(&self) -> Option<i32> {
        let layout = &self.objects.layout.code;
        self.objects.int(self.address, layout.copies.unwrap_or(layout.instructions).wrapping_sub(16))
    }

    /// From 3.11 on: how many operands the statements around an instruction keep on the frame's stack.
    pub fn depth_at(&self, instruction: u64) -> Option<usize> {
        let table = self.word(self.objects.layout.code.flags.wrapping_sub(8))?;
        Some(tables::depth_at_handler(&self.objects.bytes(table, MAX_TABLE_SIZE)?.0, instruction))
    }

    pub fn slots(&self) -> Option<Vec<Slot>> {
        const IS_CELL: u8 = 0x40 | 0x80;
        let (objects, offset) = (self.objects, self.objects.layout.code.variable_names);
        let tuple_at = |offset: u64| objects.tuple(self.word(offset)?, MAX_VARIABLES);
        let mut names = tuple_at(offset)?;
        let mut kinds = vec![0; names.len()];
        if objects.layout.minor == 10 {
            // Its own cells come first, though the code object lists the borrowed ones first.
            names.extend(tuple_at(offset + 16)?.into_iter().chain(tuple_at(offset + 8)?));
            kinds.resize(names.len(), IS_CELL);
        } else {
            kinds = objects.bytes(self.word(offset + 8)?, MAX_VARIABLES)?.0.into();
        }
        let arguments = names.get(..self.argument_count()?)?;
        let slot = |(&name, kind): (&u64, u8)| Slot {
            name: objects.name(name),
            is_argument: arguments.contains(&name),
            is_cell: kind & IS_CELL != 0,
        };
        Some(names.iter().zip(kinds).map(slot).collect())
    }

    fn argument_count(&self) -> Option<usize> {
        const HAS_STARRED_ARGUMENTS: i32 = 4 | 8;
        let layout = &self.objects.layout.code;
        let int = |offset: u64| self.objects.int(self.address, offset);
        let named = int(layout.argument_count)?.checked_add(int(layout.argument_count + 8)?)?;
        Some(usize::try_from(named).ok()? + (int(layout.flags)? & HAS_STARRED_ARGUMENTS).count_ones() as usize)
    }
}
