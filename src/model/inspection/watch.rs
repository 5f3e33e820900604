//! The words of memory that a crash hangs on, and what a watchpoint saw written to them.

use serde::{Deserialize, Serialize};

use super::Pattern;
use super::guard::GuardedBlock;
use super::sighting::Sighting;

/// A word whose value led to the crash.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Word {
    pub part: Part,
    pub address: u64,
    /// In bytes, up to eight.
    pub size: u8,
    /// As the source would spell it, such as `session->peer`.
    pub expression: Option<String>,
    pub home: Home,
}

/// The part that a word played.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// It held the pointer that faulted.
    Pointer,
    Index,
    Divisor,
    /// It held the pointer that was released, and is no block.
    Released,
    /// It is a size or a link of the allocator's.
    Bookkeeping,
    Canary,
    ReturnAddress,
    /// It lies just outside a guarded block.
    Slack,
    /// It held the pointer through which the bad value was loaded from a stack.
    PointerToStack,
    /// The bad value was copied from it.
    Source,
    /// It lies beside a field that was never set.
    Sibling,
    /// It is no data, but the instruction that loaded the bad value from an address which is no longer known.
    Load,
    /// It is a lock that a thread of a hang waits for. Only the writes that took it are kept.
    Lock,
    /// A loop of a hang keeps reading it.
    Polled,
}

/// Where a word lies, in terms by which another run can find it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Home {
    Module {
        path: String,
        offset: u64,
    },
    Stack {
        is_first_threads: bool,
    },
    /// In or beside the block with this ordinal, of the `count` that its site had allocated by the end.
    Guarded {
        site: u32,
        ordinal: u32,
        count: u32,
        offset: i64,
    },
    /// The rest of the heap, or any other mapping.
    Elsewhere,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WatchedWord {
    pub word: Word,
    /// The last few writes that changed the word, oldest first.
    pub writes: Vec<Write>,
    /// Whether `writes` has every change since the watch began. For a guarded block, that was at its allocation.
    pub has_every_write: bool,
    /// Whether the watchpoint stayed on from the last of `writes` to the crash.
    pub has_last_write: bool,
    /// The last write, if it left the word as it was.
    pub idle_write: Option<Write>,
    pub block: Option<GuardedBlock>,
    /// For a word of a stack: an address in the function whose frame holds it at the crash. `None` if no frame does.
    pub frame: Option<u64>,
    /// For a word of the unguarded heap: whether the history shows that only one block has ever held it.
    pub has_had_one_block: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Write {
    /// It has no code if the word was only found to have changed.
    pub by: Sighting,
    pub before: Content,
    pub after: Content,
    pub is_system_call: bool,
    pub is_by_allocator: bool,
    /// Whether the new value was worked out from the old one.
    pub is_step: bool,
    /// Whether at most the three lowest bits changed, in which glibc keeps a chunk's flags.
    pub changes_only_flags: bool,
    /// The address from which the value had been loaded, where the code tells.
    pub source: Option<u64>,
    /// The frame of the writing thread that held the word at the time.
    pub frame_of_word: Option<FrameThen>,
    /// The frame of the writing thread that the new value pointed into.
    pub frame_of_value: Option<FrameThen>,
}

/// What a word held.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Content {
    /// `None` where values are withheld, or the word was not mapped.
    pub value: Option<u64>,
    pub pattern: Pattern,
    /// Whether it led to mapped memory at the time.
    pub is_address: bool,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FrameThen {
    /// An address in the frame's function.
    pub code_address: u64,
    /// Whether the frame is that of the writing instruction.
    pub is_innermost: bool,
    /// Whether the function had returned by the time of the crash.
    pub is_gone: bool,
}

impl Word {
    pub fn description(&self) -> String {
        let unnamed = match self.part {
            Part::Bookkeeping => "the damaged word of the heap",
            Part::Canary => "the stack protector's word",
            Part::ReturnAddress => "the return address",
            Part::Slack => "the changed byte beside a heap block",
            Part::PointerToStack => "the pointer that led to it",
            Part::Lock => "the lock",
            Part::Polled => "the word that the loop reads",
            Part::Source => "the word that it was copied from",
            _ => "the word that held the bad value",
        };
        self.expression.as_ref().map_or(unnamed.into(), |expression| format!("`{expression}`"))
    }
}

impl WatchedWord {
    fn all_writes(&mut self) -> impl Iterator<Item = &mut Write> {
        self.writes.iter_mut().chain(&mut self.idle_write)
    }

    pub(super) fn sightings(&mut self) -> impl Iterator<Item = &mut Sighting> {
        let writes = self.writes.iter_mut().chain(&mut self.idle_write).map(|write| &mut write.by);
        writes.chain(self.block.iter_mut().flat_map(GuardedBlock::sightings))
    }

    /// The code addresses that are in no sighting.
    pub(super) fn other_code(&mut self) -> impl Iterator<Item = &mut u64> {
        let writes = self.writes.iter_mut().chain(&mut self.idle_write);
        let frames = writes.flat_map(|write| write.frame_of_word.iter_mut().chain(&mut write.frame_of_value));
        let of_block = self.block.iter_mut().map(|block| &mut block.call_site);
        frames.map(|frame| &mut frame.code_address).chain(&mut self.frame).chain(of_block)
    }

    pub(super) fn forget_words(&mut self, is_private: &dyn Fn(u64) -> bool) {
        for content in self.all_writes().flat_map(|write| [&mut write.before, &mut write.after]) {
            content.value.take_if(|value| is_private(*value));
        }
    }
}
