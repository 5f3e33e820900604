//! Reads version 2 of the bundle: the two parts of version 1, and these additions as a third. It is released, so no
//! stored name here may change.

mod history;
mod instruction;
mod last_words;
mod locks;
mod values;

use serde::Deserialize;

use super::upgrade::{Upgrade, released};
use super::v1;
use crate::model::names::Names;
use crate::model::{capture, facts, inspection};
use history::{Failure, FreedMemory, RecordedCall, Withdrawal};
use instruction::Instruction;
use last_words::LastWords;
use locks::{LockWait, MissedSignal};
use values::ThreadValues;

pub fn read(unpacked: &[u8]) -> Result<(capture::Capture, Names), rmp_serde::decode::Error> {
    let (capture, names, mut additions): (v1::Capture, v1::Names, Additions) = rmp_serde::from_slice(unpacked)?;
    let waiting = locks::take_waiting(&mut additions.inspection.backstory);
    let (ending, inspection) =
        (additions.ending.upgrade(), inspection::Inspection { waiting, ..additions.inspection.upgrade() });
    let mut capture = capture::Capture { ending, inspection, ..capture.upgrade() };
    for (recording, switches) in capture.recordings.iter_mut().zip(additions.switches) {
        recording.switches = switches.upgrade();
    }
    let histories = capture.recordings.iter_mut().flat_map(|recording| &mut recording.histories);
    for (history, added) in histories.zip(additions.histories) {
        (history.follows_branches, history.samples) = (added.follows_branches, added.samples.upgrade());
    }
    Ok((capture, names.upgrade()))
}

#[derive(Deserialize)]
pub struct Additions {
    pub ending: Ending,
    pub inspection: Inspection,
    /// The switched-off functions of each recording, in the order of the recordings.
    pub switches: Vec<Vec<Switch>>,
    /// What this version adds to each history, for the histories of all recordings in order.
    pub histories: Vec<HistoryAdditions>,
}

#[derive(Deserialize)]
pub struct HistoryAdditions {
    pub follows_branches: bool,
    pub samples: Vec<Sample>,
}

released!(struct Sample for capture::RecordedSample {
    ticks: u64,
    address: u64,
    kind: Option<v1::TallyKind>,
    count: u64,
    branches: Vec<u64>,
    is_call_stack: bool,
});

released!(struct Switch for capture::Switch {
    address: u64,
    first_off_ticks: u64,
    last_off_ticks: u64,
    last_on_ticks: Option<u64>,
});

released!(enum Ending for facts::Ending {
    Evident as Evident,
    Unexplained as Unexplained,
    TimedOut as TimedOut,
    Panicked as Panicked,
    Sanitized as Sanitized,
});

released!(struct Inspection for inspection::Inspection {
    instruction: Option<Instruction>,
    last_words: Option<LastWords>,
    sanitizer_error: Option<SanitizerError>,
    later_faults: Vec<LaterFault>,
    final_address: Option<u64>,
    handled_fault_pc: Option<u64>,
    has_full_stack: bool,
    backstory as history: HistoryFacts,
    values: Vec<ThreadValues>,
} lacks others);

#[derive(Deserialize)]
pub struct HistoryFacts {
    freed_memory: Option<FreedMemory>,
    throw: Option<RecordedCall>,
    failures: Vec<Failure>,
    withdrawal: Option<Withdrawal>,
    lock_waits: Vec<LockWait>,
    missed_signals: Vec<MissedSignal>,
    is_standstill: bool,
}

impl Upgrade<inspection::history::HistoryFacts> for HistoryFacts {
    fn upgrade(self) -> inspection::history::HistoryFacts {
        inspection::history::HistoryFacts {
            judged: inspection::judged::Judged {
                freed_memory: self.freed_memory.upgrade(),
                failures: self.failures.upgrade(),
                withdrawal: self.withdrawal.upgrade(),
            },
            throw: self.throw.upgrade(),
            ..Default::default()
        }
    }
}

released!(struct SanitizerError for inspection::SanitizerError {
    sanitizer: Option<String>,
    kind: Option<String>,
    tid: u32,
    call: Option<u64>,
    is_earlier: bool,
});

released!(struct LaterFault for inspection::LaterFault { tid: u32, signal: v1::Signal });
