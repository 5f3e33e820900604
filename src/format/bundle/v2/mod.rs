//! Version 2 of the bundle: the two parts of version 1, and these additions as a third.
//! docs/bundle-format.md describes it.

mod history;
mod instruction;
mod last_words;
mod values;

use serde::{Deserialize, Serialize};

use super::stored::{Stores, stored};
use crate::model::{capture, facts, inspection};
use instruction::Instruction;
use last_words::LastWords;
use values::ThreadValues;

#[derive(Serialize, Deserialize)]
pub struct Additions {
    pub ending: Ending,
    pub inspection: Inspection,
    /// The switched-off functions of each recording, in the order of the recordings.
    pub switches: Vec<Vec<Switch>>,
    /// What this version adds to each history, for the histories of all recordings in order.
    pub histories: Vec<HistoryAdditions>,
}

#[derive(Serialize, Deserialize)]
pub struct HistoryAdditions {
    pub follows_branches: bool,
    pub samples: Vec<Sample>,
}

stored!(struct Sample for capture::RecordedSample {
    ticks: u64,
    address: u64,
    kind: Option<super::v1::TallyKind>,
    count: u64,
    branches: Vec<u64>,
    is_call_stack: bool,
});

stored!(struct Switch for capture::Switch {
    address: u64,
    first_off_ticks: u64,
    last_off_ticks: u64,
    last_on_ticks: Option<u64>,
});

stored!(enum Ending for facts::Ending {
    Evident as Evident,
    Unexplained as Unexplained,
    TimedOut as TimedOut,
    Panicked as Panicked,
    Sanitized as Sanitized,
});

stored!(struct Inspection for inspection::Inspection {
    instruction: Option<Instruction>,
    last_words: Option<LastWords>,
    sanitizer_error: Option<SanitizerError>,
    later_faults: Vec<LaterFault>,
    final_address: Option<u64>,
    handled_fault_pc: Option<u64>,
    has_full_stack: bool,
    backstory as history: history::HistoryFacts,
    values: Vec<ThreadValues>,
});

stored!(struct SanitizerError for inspection::SanitizerError {
    sanitizer: Option<String>,
    kind: Option<String>,
    tid: u32,
    call: Option<u64>,
    is_earlier: bool,
});

stored!(struct LaterFault for inspection::LaterFault { tid: u32, signal: super::v1::Signal });
