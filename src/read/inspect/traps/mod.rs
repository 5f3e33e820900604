//! What the guard and the watchpoints saw of a crash, and the words at which another run can aim its own.

mod guard;
mod homes;
mod locks;
mod sighting;
mod words;
mod writes;

use super::Scene;
use crate::format::ring::guard::{Notes, UNSET_BYTE};
use crate::model::inspection::Inspection;
use crate::model::inspection::runs::TrapFacts;
use crate::read::target::watch_log::WatchLog;
use guard::Guard;

impl Scene<'_> {
    /// `inspection` has the other facts on the crash.
    pub fn trap_facts(&self, inspection: &Inspection, guard: Option<&Notes>, log: Option<&WatchLog>) -> TrapFacts {
        if self.signal.is_none() && self.crashed.is_none() {
            return locks::facts(self, inspection, log);
        }
        let guard = guard.filter(|notes| notes.table != 0).map(|notes| Guard::read(self, notes));
        let catch = guard.as_ref().and_then(|guard| guard.catch(inspection));
        let value = inspection.instruction.as_ref().and_then(|instruction| instruction.operand.as_ref()?.value);
        let value = value.or(inspection.bad_release.as_ref().map(|release| release.pointer));
        let has_unset_value = guard.is_some() && value.is_some_and(|value| value.to_le_bytes()[..4] == [UNSET_BYTE; 4]);
        let mut words = words::of_crash(self, inspection, guard.as_ref(), catch.as_ref(), has_unset_value, log);
        let watched = log.map(|log| writes::of_words(self, inspection, guard.as_ref(), log, &mut words));
        TrapFacts {
            is_guarded: guard.is_some(),
            catch: catch.map(|(catch, _)| catch),
            words,
            watched: watched.unwrap_or_default(),
            has_unset_value,
        }
    }
}
