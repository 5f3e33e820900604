//! A watched word as the subject of a verdict, and the reasons for which it may get none.

use super::runs::Trapped;
use crate::analyze::case::Case;
use crate::analyze::verdict::reasons;
use crate::analyze::words::names::variable_name;
use crate::model::inspection::watch::{Home, Part, WatchedWord, Write};

reasons! {
    pub enum Rejected {
        NotWatched => "No run had a watchpoint on a word that its crash hung on.",
        TooHot => "The word is written so often that the watchpoint was off at its last write.",
        Unseen => "The word changed with no write by the program's own code, as when the kernel fills a buffer.",
        AllocatorWrote => "The allocator wrote the word last.",
        WasValid => "The pointer led to memory when it was stored, so whoever stored it is innocent.",
        OwnVariable => "The function that crashed had set its own variable, to a value whose source is not known.",
        OriginLost => "The word was stepped so often that the write which first spoiled it is forgotten.",
        NeverWritten => "Nothing wrote the word, and what it belongs to is not known.",
    }
}

/// A watched word, and the run in which it was watched.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub case: &'a Case<'a>,
    pub trapped: Trapped<'a>,
    pub watched: &'a WatchedWord,
}

impl<'a> Subject<'a> {
    /// The writes up to a time, of which the last must be known.
    pub fn writes_until(self, ticks: u64) -> Result<&'a [Write], Rejected> {
        if !self.watched.has_last_write {
            return Err(Rejected::TooHot);
        }
        let all = &self.watched.writes;
        let writes = &all[..all.iter().position(|write| write.by.ticks > ticks).unwrap_or(all.len())];
        match writes.last() {
            None if !self.watched.has_every_write => Err(Rejected::OriginLost),
            Some(last) if last.by.code.is_empty() => Err(Rejected::Unseen),
            _ => Ok(writes),
        }
    }

    pub fn other(self, is_it: impl Fn(&WatchedWord) -> bool) -> Option<Self> {
        Some(Self { watched: self.trapped.facts.watched.iter().find(|watched| is_it(watched))?, ..self })
    }

    /// Such as ``the global `table` ``, or words for a word that has no name.
    pub fn name(self) -> String {
        let word = &self.watched.word;
        match (&word.expression, &word.home) {
            (Some(expression), home) => variable_name(expression, matches!(home, Home::Module { .. })),
            (None, Home::Guarded { offset, .. }) => format!("the word at offset {offset} of a heap block"),
            (None, _) if word.part == Part::Source => "an earlier holder of the value".into(),
            (None, _) => "the word that held the bad value".into(),
        }
    }

    pub fn is_on_stack(self) -> bool {
        matches!(self.watched.word.home, Home::Stack { .. })
    }
}
