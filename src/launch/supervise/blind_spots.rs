//! The parts of the tree from which no crash can be heard, and what the user can do about each.

use std::collections::{BTreeMap, BTreeSet};

use super::switchboard::Unwatched;
use crate::base::error::Error;

const MAX_NAMES: usize = 3;

/// For each cause, the names of the first processes that started such a program.
#[derive(Default)]
pub struct BlindSpots(BTreeMap<Unwatched, BTreeSet<String>>);

impl BlindSpots {
    pub fn add(&mut self, cause: Unwatched, starter: String) {
        let starters = self.0.entry(cause).or_default();
        if starters.len() < MAX_NAMES {
            starters.insert(starter);
        }
    }

    pub fn notes(self) -> impl Iterator<Item = Error> {
        const PASS_ON: &str = "have it pass on LD_PRELOAD, ASAN_OPTIONS and CORETRACE_*, as with tox's pass_env, or put \
                               `coretrace run` in front of the inner command";
        self.0.into_iter().map(|(cause, starters)| {
            let (how, remedy) = match cause {
                Unwatched::LacksSettings => ("without the CORETRACE_ variables", PASS_ON),
                Unwatched::LacksPreload => ("without coretrace's library in LD_PRELOAD", PASS_ON),
                Unwatched::LibraryOutOfReach => (
                    "under a user or a root folder that cannot reach coretrace's library",
                    "set TMPDIR to a folder that it can read, or put `coretrace run` in front of the inner command",
                ),
            };
            let starters = Vec::from_iter(starters).join(", ");
            Error::new(format!("{starters} started a program {how}, so a crash in it cannot be read"), remedy)
        })
    }
}
