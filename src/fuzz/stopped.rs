//! A real crash that is opened and unwound once, for the targets that try one reader of its memory.
//!
//! One reader looks at few of a core's words, so the edits go only to those that it reads in the unedited core.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Mutex;

use super::edits::edited_words;
use super::specimens::open_core;
use crate::base::bytes::words;
use crate::base::limits::MAX_FRAMES;
use crate::base::lock::lock;
use crate::read::image::Image;
use crate::read::inspect::Scene;
use crate::read::ring::{self, Rings, Source};
use crate::read::target::{Fault, Memory, StoppedThread, Target};
use crate::read::unwind::{Unwinder, Unwound};

/// A longer read is of a whole heap or table, and its zeros are not worth editing.
const LONGEST_READ_OF_STRUCT: usize = 1024;

/// Reads a process, and returns whether it found what the target is about.
pub type Reader = fn(Scene) -> bool;

pub struct Stopped {
    target: Target,
    image: Image,
    rings: Rings,
    stacks: Vec<Unwound>,
    reader: Reader,
    /// The addresses of the words that `reader` reads.
    in_use: Vec<u64>,
}

/// Memory that notes the words that are read.
struct Noting<'a> {
    original: &'a dyn Memory,
    read: Mutex<BTreeSet<u64>>,
}

impl Memory for Noting<'_> {
    fn read_some(&self, address: u64, length: usize) -> Result<Cow<'_, [u8]>, Fault> {
        let bytes = self.original.read_some(address, length)?;
        let places = (address & !7..address + bytes.len() as u64).step_by(8);
        if length <= LONGEST_READ_OF_STRUCT {
            lock(&self.read).extend(places);
        } else {
            lock(&self.read).extend(places.zip(words(&bytes)).filter(|&(_, word)| word != 0).map(|(place, _)| place));
        }
        Ok(bytes)
    }
}

/// Memory with some words replaced.
struct Edited<'a> {
    original: &'a dyn Memory,
    words: BTreeMap<u64, u64>,
}

impl Memory for Edited<'_> {
    fn read_some(&self, address: u64, length: usize) -> Result<Cow<'_, [u8]>, Fault> {
        let mut bytes = self.original.read_some(address, length)?;
        for (&start, word) in self.words.range(address & !7..address.saturating_add(bytes.len() as u64)) {
            for (at, byte) in (start..).zip(word.to_le_bytes()) {
                if let Some(place) = bytes.to_mut().get_mut(at.wrapping_sub(address) as usize) {
                    *place = byte;
                }
            }
        }
        Ok(bytes)
    }
}

impl Stopped {
    /// Opens the `core` in a folder. `None` if `reader` finds nothing in it.
    pub fn open(folder: &Path, reader: Reader) -> Option<Self> {
        let (target, image) = open_core(folder);
        let (process, memory) = (&target.process, image.fill(&*target.memory));
        let rings = ring::read(&Source { process, memory: &memory, image: &image, layouts: &[] });
        let mut unwinder = Unwinder::new(process, &memory, &image);
        let unwind = |thread: &StoppedThread| match rings.crash().and_then(|crash| crash.context) {
            Some(context) if Some(thread.tid) == process.crashed_tid => {
                unwinder.interrupted_stack(&thread.registers, context, MAX_FRAMES).expect("the context was saved")
            }
            _ => unwinder.stack(&thread.registers, MAX_FRAMES),
        };
        let stacks = process.threads.iter().map(unwind).collect();
        drop(unwinder);
        drop(memory);
        let stopped = Self { target, image, rings, stacks, reader, in_use: Vec::new() };
        let noting = Noting { original: &*stopped.target.memory, read: Mutex::default() };
        if !stopped.read(&noting) {
            return None;
        }
        let in_use = lock(&noting.read).iter().copied().collect();
        Some(Self { in_use, ..stopped })
    }

    /// The first byte of `input` picks one of `all`, and the rest are edits to it.
    pub fn read_edited(all: &[Self], input: &[u8]) {
        let Some((&index, edits)) = input.split_first() else { return };
        let stopped = &all[usize::from(index) % all.len()];
        let original = &*stopped.target.memory;
        let words = edited_words(edits, &stopped.in_use, |address| original.read_u64(address).unwrap_or(0));
        stopped.read(&Edited { original, words });
    }

    fn read(&self, memory: &dyn Memory) -> bool {
        let process = &self.target.process;
        (self.reader)(Scene {
            process,
            memory: &self.image.fill(memory),
            image: &self.image,
            stacks: &self.stacks,
            signal: process.signal,
            crashed: process.threads.iter().position(|thread| Some(thread.tid) == process.crashed_tid),
            is_paused: false,
            fault_ticks: None,
            history: self.rings.history.as_ref(),
            python: None,
        })
    }
}
