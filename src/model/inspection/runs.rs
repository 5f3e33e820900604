//! The runs that `coretrace why` made of a command: what each was to find out, and what it showed.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::guard::GuardCatch;
use super::sighting::Sighting;
use super::watch::{Part, WatchedWord, Word};

/// What one run's traps saw of its crash, and where another run could aim its own.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrapFacts {
    pub is_guarded: bool,
    pub catch: Option<GuardCatch>,
    /// The words that the crash hangs on, the nearest to it first.
    pub words: Vec<Word>,
    /// Those of the words that had a watchpoint.
    pub watched: Vec<WatchedWord>,
    /// Whether the crash's bad value is what the guard fills a new block with.
    pub has_unset_value: bool,
}

/// Its code addresses are those that the same code has in the capture that holds it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    /// From 1.
    pub number: u32,
    pub question: Question,
    pub outcome: Outcome,
    /// Empty for the run that the capture is of, since its inspection has them.
    pub traps: TrapFacts,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    DoesItCrash,
    /// Which instruction goes outside a heap block, or into a freed one?
    WhichAccess(Guarding),
    /// Who wrote these words of the run with the number `run`?
    WhoWrote {
        run: u32,
        words: Vec<Word>,
        may_be_kernel: bool,
    },
    DoesItCrashUnrecorded,
}

/// Which heap blocks are guarded, and how.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Guarding {
    pub reach: Reach,
    /// Whether a block starts at a page that faults. Otherwise it ends at one.
    pub guards_start: bool,
    /// All of these blocks are guarded, whatever the reach.
    pub suspects: Vec<SuspectBlocks>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    /// The blocks of rare call sites and samples of the rest, at a cost that a service can bear.
    #[default]
    Some,
    /// The same with ten times as many, which in a short run is all of them.
    Many,
    All,
}

/// The blocks that are like one which a crash involved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SuspectBlocks {
    /// An address in the call that allocates them, if that is known.
    pub call_site: Option<u64>,
    pub sizes: RangeInclusive<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The capture is of this run's crash.
    Reported,
    /// It crashed with the signature of the run that its question is about, or else of the reported one.
    SameCrash,
    OtherCrash,
    NoCrash,
    TimedOut,
    /// The system allowed no watchpoint.
    Refused,
}

impl TrapFacts {
    pub(super) fn all_of<'a>(own: &'a mut Self, runs: &'a mut [Run]) -> impl Iterator<Item = &'a mut Self> {
        [own].into_iter().chain(runs.iter_mut().map(|run| &mut run.traps))
    }

    pub fn sightings(&mut self) -> impl Iterator<Item = &mut Sighting> {
        let of_catch = self.catch.iter_mut().flat_map(GuardCatch::sightings);
        of_catch.chain(self.watched.iter_mut().flat_map(WatchedWord::sightings))
    }

    /// The code addresses that are in no sighting.
    pub fn other_code(&mut self) -> impl Iterator<Item = &mut u64> {
        let of_catch = self.catch.iter_mut().map(|catch| &mut catch.block.call_site);
        of_catch.chain(self.watched.iter_mut().flat_map(WatchedWord::other_code))
    }

    pub(super) fn code_addresses(&self) -> Vec<u64> {
        let mut copy = self.clone();
        let mut addresses: Vec<u64> = copy.other_code().map(|address| *address).collect();
        addresses.extend(copy.sightings().flat_map(|sighting| std::mem::take(&mut sighting.code)));
        addresses
    }

    pub(super) fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        self.sightings().flat_map(|sighting| &mut sighting.thread_name)
    }

    pub(super) fn forget_words(&mut self, is_private: &dyn Fn(u64) -> bool) {
        self.watched.iter_mut().for_each(|word| word.forget_words(is_private));
    }
}

impl Question {
    /// What the run is for, in words that follow `run 2:`.
    pub fn purpose(&self) -> String {
        match self {
            Self::DoesItCrash => "recorded, to see how it crashes".into(),
            Self::DoesItCrashUnrecorded => "unrecorded, to see whether the recorder matters".into(),
            Self::WhichAccess(Guarding { guards_start: true, .. }) => "with guard pages before heap blocks".into(),
            Self::WhichAccess(Guarding { reach: Reach::All, .. }) => "with guard pages after every heap block".into(),
            Self::WhichAccess(_) => "with guard pages after heap blocks".into(),
            Self::WhoWrote { words, may_be_kernel, .. } => {
                let is_named = |word: &&Word| ![Part::Sibling, Part::Load].contains(&word.part);
                let names: Vec<String> = words.iter().filter(is_named).map(Word::description).collect();
                if names.is_empty() {
                    return "with a breakpoint on the load of the bad value, to find its word".into();
                }
                let kernel = if *may_be_kernel { ", and a look at each system call" } else { "" };
                format!("with a watchpoint on {}{kernel}", names.join(" and "))
            }
        }
    }
}

impl SuspectBlocks {
    pub fn include(&self, call_site: u64, size: u64) -> bool {
        self.sizes.contains(&size) && self.call_site.is_none_or(|own| own == call_site)
    }
}
