//! Version 2 of the bundle: the two parts of version 1, and these additions as a third. docs/bundle-format.md describes it.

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
    /// One list for each recording.
    pub switches: Vec<Vec<Switch>>,
}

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
});

stored!(struct Inspection for inspection::Inspection {
    instruction: Option<Instruction>,
    last_words: Option<LastWords>,
    backstory: history::Backstory,
    values: Vec<ThreadValues>,
});
