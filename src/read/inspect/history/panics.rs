//! The earlier panics of a Rust program whose last panic is about one of them.

use super::record::Record;
use super::stack_copies;
use crate::model::inspection::LastWords;
use crate::model::inspection::history::RecordedCall;
use crate::model::inspection::runtime::{Aftermath, EarlierPanic, EarlierPanics};
use crate::read::image::demangle;
use crate::read::inspect::Scene;

/// How the standard library's messages end, also after the words that `expect` puts first.
const MESSAGES: &[(&str, Aftermath)] = &[
    ("PoisonError { .. }", Aftermath::Poison),
    ("\"Poisoned(..)\"", Aftermath::Poison),
    ("instance has previously been poisoned", Aftermath::Poison),
    (": Any { .. }", Aftermath::FailedThread),
    ("a scoped thread panicked", Aftermath::FailedThread),
];

impl Scene<'_> {
    pub(in crate::read::inspect) fn earlier_panics(&self, last_words: Option<&LastWords>) -> Option<EarlierPanics> {
        let Some(LastWords::Panic(Some(text))) = last_words else { return None };
        let &(_, aftermath) = MESSAGES.iter().find(|(ending, _)| text.ends_with(ending))?;
        let record = Record::read(self)?;
        let (count, noted) = record.panics();
        let panic = |(key, mut call): (u64, RecordedCall)| {
            stack_copies::add_callers(&record, key, &mut call);
            EarlierPanic { met_poison: self.unwrapped_poison(&call), call }
        };
        let panics: Vec<EarlierPanic> = noted.into_iter().map(panic).collect();
        Some(EarlierPanics { aftermath, unrecorded: count.saturating_sub(panics.len() as u64), panics })
    }

    /// `unwrap_failed` takes the error as a `&dyn Debug`, whose virtual table is its fourth word and has `fmt` fourth.
    fn unwrapped_poison(&self, panic: &RecordedCall) -> bool {
        let names_at = |address: u64| self.image.symbols_at(address).into_iter().map(demangle);
        let is_unwrap = |pair: &&[u64]| names_at(pair[0]).any(|name| name == "core::result::unwrap_failed");
        let call = panic.unwound_callers.windows(2).find(is_unwrap);
        let table = call.and_then(|pair| self.constant_argument(pair[1].wrapping_add(1), 3));
        let format = table.and_then(|table| self.memory.read_u64(table.wrapping_add(24)).ok());
        format
            .into_iter()
            .flat_map(names_at)
            .any(|name| name.split('<').nth(1) == Some("std::sync::poison::PoisonError"))
    }
}
