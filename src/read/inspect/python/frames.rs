//! Walks the frames of one thread's state.
//!
//! Each call of the interpreter's loop keeps a link of some list on the native stack. Its address is the *anchor* of the
//! frames which that call runs, and gives their place among the native ones.
//!
//! | Version | The link | The frames that it anchors |
//! |---|---|---|
//! | 3.10 | A `CFrame`, in a list of its own | One. The two lists are paired by counting |
//! | 3.11 | A `_PyCFrame`, in a list of its own | From the one that it points to, up to that of the next link |
//! | From 3.12 | An entry frame, in the list of frames | Those since the entry frame before |

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{Code, Slot, unreadable_line};
use super::objects::Objects;
use crate::base::runtime_code::is_pythons_library;
use crate::model::interpreter::InterpretedLine;

const OWNED_BY_GENERATOR: u8 = 1;
/// This owner, or a later one, marks an entry frame.
const OWNED_BY_INTERPRETER: u8 = 3;

#[derive(Clone)]
pub struct Frame {
    address: u64,
    code: u64,
    instruction: Option<u64>,
    pub source: Arc<InterpretedLine>,
    pub anchor: Option<u64>,
}

pub struct Chain {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Whether every frame is there, and has its name, file and table of lines.
    pub is_whole: bool,
}

/// What is known of one instruction of one code object.
#[derive(Clone)]
struct Position {
    source: Arc<InterpretedLine>,
    is_code: bool,
    is_whole: bool,
    /// Whether a frame that is here has not begun yet. Python's own tracebacks leave such a frame out.
    is_prologue: bool,
}

pub struct FrameReader<'a> {
    objects: Objects<'a>,
    positions: FxHashMap<(u64, Option<u64>), Position>,
}

/// The items of a linked list, and whether it ends properly within `limit` of them.
pub fn follow(objects: Objects, first: Option<u64>, link: u64, limit: usize) -> (Vec<u64>, bool) {
    let (mut items, mut seen, mut next) = (Vec::new(), FxHashSet::default(), first);
    while let Some(item) = next {
        if item == 0 {
            return (items, true);
        }
        if items.len() == limit || !seen.insert(item) {
            break;
        }
        next = objects.word(item, link);
        items.extend(next.map(|_| item));
    }
    (items, false)
}

impl<'a> FrameReader<'a> {
    pub fn new(objects: Objects<'a>) -> Self {
        Self { objects, positions: FxHashMap::default() }
    }

    pub fn chain_of(&mut self, thread_state: u64, limit: usize) -> Chain {
        let (objects, layout) = (self.objects, self.objects.layout);
        let current = objects.word(thread_state, layout.thread.current);
        let innermost = match layout.minor {
            11 => current.and_then(|link| objects.word(link, 8)),
            12 => current.and_then(|link| objects.word(link, 0)),
            _ => current,
        };
        let (addresses, is_whole) = follow(objects, innermost, layout.frame.previous, limit);
        let anchors = match layout.minor {
            10 => self.anchors_by_counting(thread_state, &addresses, is_whole),
            11 => self.anchors_by_pointers(thread_state, &addresses),
            _ => self.anchors_by_entry_frames(&addresses),
        };
        let (mut chain, mut proven) = (Chain { frames: Vec::new(), is_whole }, 0);
        for (address, anchor) in addresses.into_iter().zip(anchors) {
            if self.is_entry_frame(address) {
                continue;
            }
            let code = objects.untagged(objects.word(address, layout.frame.code).unwrap_or(0));
            let instruction = self.instruction_of(address, code);
            let position = self.position(code, instruction);
            if position.is_prologue && self.owner_of(address) != Some(OWNED_BY_GENERATOR) {
                continue;
            }
            let instruction = instruction.and_then(|index| u64::try_from(index).ok());
            chain.frames.push(Frame { address, code, instruction, source: position.source, anchor });
            chain.is_whole &= position.is_whole;
            if position.is_code {
                proven = chain.frames.len();
            }
        }
        // What follows the last frame with real code may be no frames at all.
        chain.frames.truncate(proven);
        chain
    }

    fn owner_of(&self, frame: u64) -> Option<u8> {
        self.objects.byte(frame, self.objects.layout.frame.owner)
    }

    fn is_entry_frame(&self, frame: u64) -> bool {
        self.objects.layout.minor >= 12 && self.owner_of(frame) >= Some(OWNED_BY_INTERPRETER)
    }

    /// The index of the frame's instruction. It is -1 before the first.
    fn instruction_of(&self, frame: u64, code: u64) -> Option<i64> {
        let (objects, layout) = (self.objects, self.objects.layout);
        if layout.minor == 10 {
            return Some(objects.int(frame, layout.frame.instruction)?.max(0).into());
        }
        let start = match layout.code.copies.zip(layout.frame.copy_index) {
            Some((copies, index)) => {
                let index = u32::try_from(objects.int(frame, index)?).ok()?;
                objects.word(objects.word(code, copies)?, 8 + 8 * u64::from(index))?
            }
            None => code.wrapping_add(layout.code.instructions),
        };
        let index = objects.word(frame, layout.frame.instruction)?.wrapping_sub(start) as i64 >> 1;
        (-1..objects.field(code, 0)? as i64).contains(&index).then_some(index)
    }

    fn position(&mut self, code: u64, instruction: Option<i64>) -> Position {
        let objects = self.objects;
        let read = || {
            let Some(code) = Code::at(objects, code) else {
                return Position {
                    source: unreadable_line().into(),
                    is_code: false,
                    is_whole: false,
                    is_prologue: false,
                };
            };
            let (line, is_whole) = code.line_at(instruction.map(|index| index.max(0) as u64));
            let first_own = if objects.layout.minor == 10 { None } else { code.first_own_instruction() };
            let is_prologue = instruction.zip(first_own).is_some_and(|(index, first)| index < first.into());
            Position { source: line.into(), is_code: true, is_whole, is_prologue }
        };
        self.positions.entry((code, instruction.map(|index| index as u64))).or_insert_with(read).clone()
    }

    fn anchors_by_counting(&self, thread_state: u64, frames: &[u64], are_all: bool) -> Vec<Option<u64>> {
        let (mut links, has_all_links) = follow(self.objects, self.objects.word(thread_state, 48), 8, frames.len() + 2);
        let is_running: Vec<bool> = frames.iter().map(|&frame| self.is_thrown_through(frame) != Some(true)).collect();
        let mut next = 0;
        // The two lists do not grow in one step, so their outer ends are the ones that are sure to agree.
        if are_all && has_all_links {
            // The last link is the thread state's own.
            links.pop();
            next = links.len() as isize - is_running.iter().filter(|&&is_running| is_running).count() as isize;
        }
        let anchor = |is_running: bool| {
            let link = links.get(next.max(0) as usize).copied();
            next += isize::from(is_running);
            link
        };
        is_running.into_iter().map(anchor).collect()
    }

    /// In 3.10: whether the frame is a generator's that has no call of the loop, and is in the list only because an
    /// exception is thrown into the one that it awaits. It has saved its stack's depth, and will next run `YIELD_FROM`.
    fn is_thrown_through(&self, frame: u64) -> Option<bool> {
        const SAVED_DEPTH: u64 = 80;
        const INSTRUCTIONS: u64 = 48;
        const YIELD_FROM: u8 = 72;
        let objects = self.objects;
        if objects.int(frame, SAVED_DEPTH)? < 1 {
            return Some(false);
        }
        let code = objects.word(frame, objects.layout.frame.code)?;
        let next = 2 * (self.instruction_of(frame, code)? as usize + 1);
        Some(objects.bytes(objects.word(code, INSTRUCTIONS)?, next + 1)?.0.get(next) == Some(&YIELD_FROM))
    }

    fn anchors_by_pointers(&self, thread_state: u64, frames: &[u64]) -> Vec<Option<u64>> {
        let innermost = self.objects.word(thread_state, self.objects.layout.thread.current);
        let (links, _) = follow(self.objects, innermost, 16, frames.len() + 2);
        let mut index = 0;
        let anchor = |&frame: &u64| {
            while links.get(index + 1).is_some_and(|&outer| self.objects.word(outer, 8) == Some(frame)) {
                index += 1;
            }
            links.get(index).copied()
        };
        frames.iter().map(anchor).collect()
    }

    fn anchors_by_entry_frames(&self, frames: &[u64]) -> Vec<Option<u64>> {
        let mut anchors = Vec::with_capacity(frames.len());
        for (index, &frame) in frames.iter().enumerate() {
            if self.is_entry_frame(frame) {
                anchors.resize(index + 1, Some(frame));
            }
        }
        anchors.resize(frames.len(), None);
        anchors
    }
}

impl Frame {
    pub fn is_programs(&self) -> bool {
        self.source.file.as_deref().is_some_and(|file| !is_pythons_library(file))
    }

    pub fn is_in(&self, file_ending: &str, function: &str) -> bool {
        self.source.function == function && self.source.file.as_ref().is_some_and(|file| file.ends_with(file_ending))
    }

    /// The variables that are bound, each with the word that its slot or its cell holds.
    pub fn variables(&self, objects: Objects) -> Vec<(Slot, u64)> {
        let slots = Code::at(objects, self.code).and_then(|code| code.slots()).unwrap_or_default();
        let words = objects.array(self.address.wrapping_add(objects.layout.frame.slots), slots.len());
        let bound = |(slot, word): (Slot, u64)| {
            let object = objects.untagged(word);
            let word =
                if slot.is_cell && objects.is_builtin(object, "cell") { objects.field(object, 0)? } else { word };
            (objects.untagged(word) != 0).then_some((slot, word))
        };
        slots.into_iter().zip(words.unwrap_or_default()).filter_map(bound).collect()
    }

    pub fn variable(&self, objects: Objects, name: &str) -> Option<u64> {
        let (_, word) = self.variables(objects).into_iter().find(|(slot, _)| slot.name.as_deref() == Some(name))?;
        Some(objects.untagged(word))
    }

    /// The dictionary of the frame's module.
    pub fn globals(&self, objects: Objects) -> Option<u64> {
        objects.word(self.address, objects.layout.frame.globals)
    }

    /// The operands that the enclosing statements keep on the frame's stack, such as what ends each `with`. The slots
    /// above these may hold leftovers.
    pub fn kept_operands(&self, objects: Objects) -> Option<Vec<u64>> {
        const MAX_DEPTH: usize = 256;
        let code = Code::at(objects, self.code)?;
        let depth =
            if objects.layout.minor == 10 { self.depth_of_block(objects)? } else { code.depth_at(self.instruction?)? };
        if depth == 0 {
            return Some(Vec::new());
        }
        let start = self.address.wrapping_add(objects.layout.frame.slots + 8 * code.slots()?.len() as u64);
        Some(objects.array(start, depth.min(MAX_DEPTH))?.into_iter().map(|word| objects.untagged(word)).collect())
    }

    /// 3.10 keeps a stack of the open `try` and `with` blocks in the frame. Each is three `int`s, and ends with a depth.
    fn depth_of_block(&self, objects: Objects) -> Option<usize> {
        const BLOCK_COUNT: u64 = 104;
        const BLOCKS: u64 = 112;
        match u8::try_from(objects.int(self.address, BLOCK_COUNT)?).ok()? {
            0 => Some(0),
            count => objects.int(self.address, BLOCKS + 12 * u64::from(count) - 4)?.try_into().ok(),
        }
    }
}
