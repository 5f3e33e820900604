//! Where the bad value came from a global: the last function in the timeline that has code to store it there.
//!
//! The ring shows that a function ran, and not which branches it took. So a function is a suspect only if every
//! path that it can have taken stores that very value. Any other is a lead.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::writer_calls::WriterCall;
use crate::analyze::case::Case;
use crate::analyze::verdict::{Conclusion, reasons};
use crate::analyze::words::names::{holder_name, source_name};
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead};
use crate::model::inspection::writers::WriteSite;
use crate::model::inspection::{Store, Stored};
use crate::model::timeline::{End, FunctionId, Nanos, Place};

/// With more candidates than this and none in the timeline, a list of them would not help.
const MAX_LISTED: usize = 3;

reasons! {
    pub enum Rejected {
        NotFromGlobal => "No bad value is known to have come from a global.",
        NoStore => "No code outside the faulting function names the global to store such a value there.",
        TooManyStores => "Many functions can store to the global, and none of them has a call on record.",
        OverwrittenSince => "A later call stored another value, so the bad one came in a way that the code does not show.",
    }
}

/// One function's stores to the global.
struct Writer {
    function: FunctionId,
    stores: Vec<Store>,
}

impl Writer {
    /// The store that says most about the bad value. `None` if the function stores only other constants.
    fn telling_store(&self) -> Option<Store> {
        let fitting = self.stores.iter().filter(|store| store.stored != Stored::OtherConstant);
        fitting.max_by_key(|store| store.stored == Stored::BadValue).copied()
    }

    fn always_stores(&self, stored: Stored) -> bool {
        self.stores.iter().all(|store| store.stored == stored)
            && self.stores.iter().any(|store| store.is_unavoidable == Some(true))
    }

    /// A bundle of version 2 does not know a function's paths, and keeps the suspect that it had.
    fn is_unexamined(&self) -> bool {
        self.stores.iter().all(|store| store.is_unavoidable.is_none())
    }

    /// Whether this call of the function must have left such a value in the global.
    fn has_stored(&self, run: WriterCall, stored: Stored) -> bool {
        if run.is_open() {
            return self.stores.iter().any(|store| store.stored == stored && store.passed_by == Some(run.lane.tid));
        }
        run.has_finished() && self.always_stores(stored)
    }
}

pub fn find(case: &Case) -> Result<Conclusion, Rejected> {
    let operand = case.operand().ok_or(Rejected::NotFromGlobal)?;
    let global = operand.holders.iter().find(|holder| holder.is_global).and_then(holder_name);
    let global = global.ok_or(Rejected::NotFromGlobal)?;
    let writers = writers_of(case, &operand.stores);
    let all_runs = runs_of(case, &writers);
    let runs = || all_runs.iter().copied();
    let has_stored = |run: WriterCall, stored: Stored| writers[run.writer].has_stored(run, stored);
    let fitting = runs().filter_map(|run| Some((run, writers[run.writer].telling_store()?)));
    let Some((latest, store)) = fitting.max_by_key(|(run, _)| run.time()) else {
        let mut lead = unseen(case, &global, &operand.stores)?;
        lead.message.extend(caveat(case, &writers, None));
        return Ok(Conclusion::Lead(lead));
    };
    let caveat = caveat(case, &writers, Some(latest.time()));
    let came_after = |run: &WriterCall| !latest.is_open() && run.call().start >= latest.call().end;
    if caveat.is_none() && runs().any(|run| has_stored(run, Stored::OtherConstant) && came_after(&run)) {
        return Err(Rejected::OverwrittenSince);
    }
    // A function that ran within this call, or beside it in another thread, may have stored after it did.
    let is_rival = |run: WriterCall| run.call().function != latest.call().function && run.time() > latest.call().start;
    let is_sure = has_stored(latest, Stored::BadValue) && caveat.is_none() && !runs().any(is_rival);
    let is_suspect = is_sure || writers[latest.writer].is_unexamined() && latest.has_finished();
    let (mut message, stored) = tell(case, &global, latest, store, if is_suspect { "stored" } else { "may store" });
    let (kind, function) = (FindingKind::StoreToGlobal, stored.function());
    if is_suspect {
        message += if is_sure {
            " Every path that it can have taken has that store."
        } else {
            caveat.as_deref().unwrap_or_default()
        };
        let title = format!("{function} stored to {global}");
        return Ok(Conclusion::Finding(Finding {
            kind,
            certainty: Certainty::Suspect,
            title,
            message,
            evidence: vec![stored],
        }));
    }
    message += " The record does not show that the value came from there.";
    if !has_stored(latest, Stored::BadValue)
        && let Some(earlier) = runs().filter(|&run| has_stored(run, Stored::BadValue)).max_by_key(WriterCall::time)
    {
        let name = source_name(&case.timeline.function(earlier.call().function).name);
        message += &format!(" {name} stored that value {}.", case.before_end(earlier.time()));
    }
    message.extend(caveat);
    Ok(Conclusion::Lead(Lead {
        kind,
        title: format!("{function} may have stored to {global}"),
        message,
        evidence: vec![stored],
    }))
}

fn writers_of(case: &Case, stores: &[Store]) -> Vec<Writer> {
    let mut by_function = BTreeMap::<FunctionId, Vec<Store>>::new();
    for store in stores {
        if let Some(function) = case.names.function_holding(store.code_address) {
            by_function.entry(function).or_default().push(*store);
        }
    }
    by_function.into_iter().map(|(function, stores)| Writer { function, stores }).collect()
}

/// Every call of the writers, but for the one that crashed. That has often not reached its store, as in
/// `head = head->next`.
fn runs_of<'a>(case: &Case<'a>, writers: &[Writer]) -> Vec<WriterCall<'a>> {
    let sites: Vec<WriteSite> = writers.iter().map(|writer| vec![writer.stores[0].code_address]).collect();
    let is_the_crash = |run: &WriterCall| {
        let mut later = run.lane.calls_before_dying()[run.index + 1..].iter();
        run.lane.has_crashed && run.is_open() && !later.any(|call| call.ended == End::Open)
    };
    let mut runs = case.runs_of(sites.iter());
    runs.retain(|run| !is_the_crash(run));
    runs
}

/// A sentence on the writers that the budget had switched off, since they may have stored after the last recorded call.
fn caveat(case: &Case, writers: &[Writer], last_call: Option<Nanos>) -> Option<String> {
    let since = last_call.unwrap_or(Nanos::MIN);
    let can_store_it =
        |function| writers.iter().any(|writer| writer.function == function && writer.telling_store().is_some());
    let off =
        case.timeline.switched.iter().filter(|each| can_store_it(each.function) && each.off_from(since).is_some());
    let names: Vec<_> = off.map(|each| source_name(&case.timeline.function(each.function).name)).collect();
    if names.is_empty() {
        return None;
    }
    let (has, it) = if names.len() == 1 { ("has", "it") } else { ("have", "they") };
    let (names, when) = (names.join(", "), if last_call.is_some() { "later, " } else { "" });
    Some(format!(" The budget had switched off {names}, which {has} such code, so {it} may have run {when}unseen."))
}

fn tell(case: &Case, global: &str, run: WriterCall, store: Store, role: &str) -> (String, Clue) {
    let callers = case.places_of_call(run.lane, run.index);
    let stored = case.clue_of_write(role, &vec![store.code_address], Some(run));
    let what = if store.stored == Stored::BadValue { "that value" } else { "a value" };
    let is_inlined = stored.places.first().is_some_and(|place| place.function_id != callers[0].function_id);
    let it = if is_inlined { format!("it, inlined in {},", source_name(&callers[0].function)) } else { "it".into() };
    let ran = if run.is_open() { format!("has been running {it} since") } else { format!("ran {it}") };
    let message = format!(
        "{} has code to store {what} in {global}, and is the last such function in the timeline: {} {ran} {}.",
        stored.function(),
        stored.thread(),
        case.before_end(run.time()),
    );
    (message, stored)
}

/// Lists the functions that have the code, where none of them has a call in the timeline.
fn unseen(case: &Case, global: &str, stores: &[Store]) -> Result<Lead, Rejected> {
    let faulted_in = case.inspection.instruction.as_ref().and_then(|each| case.names.function_holding(each.pc));
    let mut fitting: Vec<&Store> = stores.iter().filter(|store| store.stored != Stored::OtherConstant).collect();
    fitting.sort_by_key(|store| store.stored == Stored::BadValue);
    let mut seen = FxHashSet::from_iter([faulted_in]);
    let is_new = |places: &Vec<Place>| places.first().is_some_and(|place| seen.insert(place.function_id));
    let places = fitting.iter().rev().map(|store| case.own_places(case.places_at(store.code_address)));
    let evidence: Vec<Clue> =
        places.filter(is_new).map(|places| Clue { role: "may store".into(), places, ..Clue::default() }).collect();
    if evidence.is_empty() {
        return Err(Rejected::NoStore);
    }
    if evidence.len() > MAX_LISTED {
        return Err(Rejected::TooManyStores);
    }
    let message = format!(
        "{} {} code to store to {global}. No such call is on record: it may be older than the rings, or the global may never have been set.",
        evidence.iter().map(Clue::function).collect::<Vec<_>>().join(" and "),
        if evidence.len() == 1 { "has" } else { "have" },
    );
    Ok(Lead { kind: FindingKind::StoreToGlobal, title: format!("the code that sets {global}"), message, evidence })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{Sketch, roles};
    use crate::model::inspection::{FaultingInstruction, Holder, Obstacle, Operand, Operation, Pattern};
    use crate::model::timeline::SwitchedFunction;

    /// `log_line` faulted on a null global, and thread 2 has made these calls.
    fn after(calls: &[(&str, Nanos, Option<Nanos>)]) -> Sketch {
        let mut sketch = Sketch::crashed_in(&["log_line"]);
        let stores = [
            ("close_log", Stored::BadValue, true),
            ("maybe_close_log", Stored::BadValue, false),
            ("use_default", Stored::OtherConstant, true),
            ("open_log", Stored::Computed, true),
        ];
        let store = |(name, stored, always)| Store {
            code_address: sketch.code(name),
            stored,
            is_unavoidable: Some(always),
            passed_by: None,
        };
        let (stores, pc) = (stores.map(store).into(), sketch.code("log_line"));
        let holder = Holder { expression: Some("log".into()), code_address: pc, is_global: true, ..Holder::default() };
        let operand = Operand { pattern: Pattern::Zero, holders: vec![holder], stores, ..Operand::default() };
        sketch.capture.inspection.instruction = Some(FaultingInstruction {
            pc,
            operation: Operation::Read,
            address: Some(0),
            obstacle: Obstacle::Unmapped,
            target: None,
            operand: Some(operand),
        });
        sketch.thread(2, &["idle"]);
        calls.iter().for_each(|&(name, start, end)| sketch.ran(2, name, start, end));
        sketch
    }

    fn outcome(sketch: &Sketch) -> String {
        match find(&sketch.case()) {
            Ok(Conclusion::Finding(finding)) => format!("suspect {}", roles(&finding.evidence).join(", ")),
            Ok(Conclusion::Lead(lead)) => format!("lead {}", roles(&lead.evidence).join(", ")),
            Err(reason) => format!("{reason:?}"),
        }
    }

    #[test]
    fn a_finished_call_that_always_stores_the_value_is_a_suspect() {
        let sketch = after(&[("open_log", -90, Some(-80)), ("close_log", -50, Some(-40))]);
        assert_eq!(outcome(&sketch), "suspect stored: close_log");
    }

    #[test]
    fn a_store_that_may_never_have_run_is_a_lead() {
        assert_eq!(outcome(&after(&[("maybe_close_log", -50, Some(-40))])), "lead may store: maybe_close_log");
        assert_eq!(outcome(&after(&[("close_log", -50, None)])), "lead may store: close_log");
        assert!(outcome(&after(&[])).starts_with("lead may store: maybe_close_log"));
    }

    #[test]
    fn a_running_call_is_a_suspect_once_it_is_past_its_store() {
        let mut sketch = after(&[("close_log", -50, None)]);
        let (tid, instruction) = (sketch.lane(2).tid, sketch.capture.inspection.instruction.as_mut().unwrap());
        instruction.operand.as_mut().unwrap().stores[0].passed_by = Some(tid);
        assert_eq!(outcome(&sketch), "suspect stored: close_log");
    }

    #[test]
    fn a_store_of_an_unknown_value_may_have_been_a_good_one() {
        assert_eq!(outcome(&after(&[("open_log", -50, Some(-40))])), "lead may store: open_log");
    }

    #[test]
    fn a_store_that_was_put_right_is_innocent() {
        assert_eq!(
            outcome(&after(&[("close_log", -50, Some(-40)), ("use_default", -30, Some(-20))])),
            "OverwrittenSince"
        );
        let by_its_callee = after(&[("close_log", -50, Some(-20)), ("use_default", -40, Some(-30))]);
        assert_eq!(outcome(&by_its_callee), "lead may store: close_log");
    }

    #[test]
    fn a_writer_that_was_switched_off_may_have_run_later() {
        let mut sketch = after(&[("close_log", -50, Some(-40))]);
        let function = sketch.function("open_log");
        sketch.timeline.switched.push(SwitchedFunction { function, first_off: -70, last_off: -70, last_on: None });
        assert_eq!(outcome(&sketch), "lead may store: close_log");
    }

    #[test]
    fn a_call_whose_return_was_not_recorded_has_finished_too() {
        let mut sketch = after(&[("close_log", -50, Some(-40))]);
        sketch.lane(2).calls[0].ended = End::Unseen;
        assert_eq!(outcome(&sketch), "suspect stored: close_log");
        sketch.lane(2).calls[0].end = 0;
        assert_eq!(outcome(&sketch), "lead may store: close_log");
    }
}
