//! Where the bad value came from a field: the recorded call that stored it to that field.
//!
//! The code tells the type of the object and not the object. So a function is a suspect only if it must have stored
//! the value, did so after the object was made and set up, and no other function that can store it has run since then.

use super::writer_calls::WriterCall;
use crate::analyze::case::Case;
use crate::analyze::verdict::{Conclusion, reasons};
use crate::analyze::words::names::holder_name;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead};
use crate::model::inspection::Stored;
use crate::model::inspection::heap_damage::Pointee;
use crate::model::inspection::writers::{FieldWriter, FieldWriters};
use crate::model::timeline::Nanos;

const KIND: FindingKind = FindingKind::StoreToField;
const MAX_LISTED: usize = 3;

reasons! {
    pub enum Rejected {
        NotFromField => "No bad value is known to have come from a member of a type that the debug information describes.",
        NoStore => "No function that may have run since the object was made has code to store such a value there.",
        TooManyStores => "Many functions can have stored the value, and nothing favours one.",
        SetAgain => "A later call stored another constant to that global.",
    }
}

/// What the record shows of one writer, since the object was made.
struct Activity<'a> {
    writer: &'a FieldWriter,
    runs: Vec<WriterCall<'a>>,
    may_have_run_unseen: bool,
    /// The latest store of the bad value that it must have made.
    proof: Option<(Nanos, Clue)>,
}

pub fn find(case: &Case) -> Result<Conclusion, Rejected> {
    let field = case.inspection.writers.field.as_ref().ok_or(Rejected::NotFromField)?;
    let activities = activities(case, field);
    let is_active = |each: &&Activity| !each.runs.is_empty() || each.may_have_run_unseen || each.proof.is_some();
    let has_timeline = case.timeline.lanes.iter().any(|lane| !lane.calls.is_empty());
    let (storers, setters): (Vec<&Activity>, Vec<&Activity>) = (activities.iter())
        .filter(|each| is_active(each) || !has_timeline)
        .partition(|each| each.writer.stored == Stored::BadValue && !each.writer.is_initialiser);
    let (what, place) = (what_was_stored(case), name_of_field(case, field));
    // A function that ran before anything set the field is how the field starts out.
    let first_setting = setters.iter().flat_map(|each| &each.runs).map(|run| run.call().start).min();
    let is_start = |each: &&Activity| {
        let first = each.runs.iter().map(|run| run.call().start).min();
        first.zip(first_setting).is_some_and(|(first, setting)| first < setting) && storers.len() > 1
    };
    let mut suspects: Vec<&Activity> = storers.iter().copied().filter(|each| !is_start(each)).collect();
    if let [only] = suspects[..]
        && let Some((time, stored)) = &only.proof
        && !is_initial(only, *time, &setters)
        && !field.is_link
        && !setters.iter().any(|setter| may_have_left_unset(setter, *time))
    {
        let is_set_again = setters.iter().flat_map(|each| &each.runs).any(|run| run.call().start > *time);
        if !(is_set_again && field.member.is_none()) {
            return Ok(Conclusion::Finding(finding(case, field, (what, &place), stored.clone())));
        }
        return Err(Rejected::SetAgain);
    }
    if suspects.is_empty() {
        suspects = storers;
    }
    if suspects.is_empty() {
        return Err(Rejected::NoStore);
    }
    if suspects.len() > MAX_LISTED && !has_timeline {
        return Err(Rejected::TooManyStores);
    }
    let latest = |each: &Activity<'_>| each.runs.iter().map(WriterCall::time).max();
    suspects.sort_by_key(|each| std::cmp::Reverse((each.proof.is_some(), latest(each))));
    let clue = |each: &&Activity| {
        case.clue_of_write("may store", &each.writer.site, each.runs.iter().copied().max_by_key(WriterCall::time))
    };
    let evidence: Vec<Clue> = suspects.iter().take(MAX_LISTED).map(clue).collect();
    let tell = |clue: &Clue| clue.time.map_or(clue.function(), |_| case.account(clue));
    let message = format!(
        "The code that stores {what} to {place} is in {}. The record does not show that the value came from there.",
        evidence.iter().map(tell).collect::<Vec<_>>().join("; and in ")
    );
    Ok(Conclusion::Lead(Lead { kind: KIND, title: format!("who may have stored to {place}"), message, evidence }))
}

/// Whether a function that ran after `time` is meant to set the field and may not have, on an object that never had it.
fn may_have_left_unset(setter: &Activity, time: Nanos) -> bool {
    let writer = setter.writer;
    !writer.is_initialiser && !writer.always_sets_it && setter.runs.iter().any(|run| run.call().start > time)
}

/// Whether a store is what each object gets first: other code has set the field since, and none did before.
fn is_initial(storer: &Activity, time: Nanos, setters: &[&Activity]) -> bool {
    let first = storer.runs.iter().map(|run| run.call().start).min().unwrap_or(time);
    let mut settings = setters.iter().filter(|each| !each.writer.is_initialiser).flat_map(|each| &each.runs).peekable();
    let is_made_set = setters.iter().any(|each| each.writer.is_initialiser && each.writer.stored != Stored::BadValue);
    !is_made_set && settings.peek().is_some() && settings.all(|run| run.call().start > first)
}

fn activities<'a>(case: &Case<'a>, field: &'a FieldWriters) -> Vec<Activity<'a>> {
    let since = field.allocated.as_ref().and_then(|call| case.time_of(call.ticks)).unwrap_or(Nanos::MIN);
    let mut runs = vec![Vec::new(); field.writers.len()];
    let all = case.runs_of(field.writers.iter().map(|writer| &writer.site));
    all.into_iter().filter(|run| run.call().end >= since).for_each(|run| runs[run.writer].push(run));
    let activity = |(writer, mut runs): (&'a FieldWriter, Vec<WriterCall<'a>>)| {
        let proof = proof(case, writer, &runs).filter(|&(time, _)| time >= since);
        // The crashed thread's open calls have often not reached their stores, as in a `main` that cleans up.
        if writer.stored == Stored::BadValue && !writer.has_other_stores && writer.always_leaves_it {
            runs.retain(|run| !(run.is_open() && run.lane.has_crashed) || writer.passed_by == Some(run.lane.tid));
        }
        Activity { writer, runs, proof, may_have_run_unseen: case.may_have_run_unseen(&writer.site, since) }
    };
    field.writers.iter().zip(runs).map(activity).collect()
}

fn proof(case: &Case, writer: &FieldWriter, runs: &[WriterCall]) -> Option<(Nanos, Clue)> {
    let proving: Vec<_> = writer.proving_callees.iter().filter_map(|&at| case.names.function_holding(at)).collect();
    let has_stored = |run: &WriterCall| {
        if run.is_open() {
            writer.passed_by == Some(run.lane.tid)
        } else {
            run.has_finished()
                && (writer.always_leaves_it || run.callees().any(|callee| proving.contains(&callee.function)))
        }
    };
    let by_run = runs.iter().copied().filter(has_stored).max_by_key(WriterCall::time);
    let by_run = by_run.map(|run| {
        let time = if run.is_open() { 0 } else { run.time() };
        (time, case.clue_of_write("stored", &writer.site, Some(run)))
    });
    let by_call = || {
        let call = writer.proving_call.as_ref()?;
        // The call may be one that the thread is still in, with the store yet to come.
        let time = case.time_of(call.ticks)?;
        if runs.iter().any(|run| run.is_open() && run.call().start <= time && run.lane.inner_tid == call.tid) {
            return None;
        }
        let (mut clue, function) = (case.clue_of("stored", call), case.function_of(&writer.site));
        let callers = case.places_of_recorded(call).into_iter().skip_while(|place| place.function_id != function);
        let places: Vec<_> = case.places_of_site(&writer.site).cloned().chain(callers.skip(1)).collect();
        (clue.places, clue.holes) = (case.own_places(&places), Vec::new());
        Some((time, clue))
    };
    by_call().into_iter().chain(by_run).max_by_key(|&(time, _)| time)
}

fn what_was_stored(case: &Case) -> &'static str {
    let instruction = case.inspection.instruction.as_ref();
    match (&case.inspection.bad_release, instruction.and_then(|each| each.operand.as_ref())) {
        (Some(release), _) if matches!(release.pointee, Pointee::Inside { .. }) => "an advanced pointer",
        (None, Some(operand)) if operand.is_null() && instruction.is_some_and(|each| each.address.is_some()) => "null",
        (None, Some(operand)) if operand.is_null() => "zero",
        _ => "that value",
    }
}

fn name_of_field(case: &Case, field: &FieldWriters) -> String {
    let member = field.member.as_ref().map(|member| format!("`{member}`"));
    member.or_else(|| holder_name(case.holder_at(field.address)?)).unwrap_or("that global".into())
}

fn finding(case: &Case, field: &FieldWriters, (what, place): (&str, &str), stored: Clue) -> Finding {
    let mut message =
        format!("The bad value came from {place}, and {what} was stored there by {}.", case.account(&stored));
    if field.member.is_some() {
        message += " The record does not show that it was the same object.";
    }
    let title = format!("{} stored to {place}", stored.function());
    Finding { kind: KIND, certainty: Certainty::Suspect, title, message, evidence: vec![stored] }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{BLOCK, Sketch};

    /// `serve` faulted on a null member of an object that was made at -100, and thread 2 has made these calls.
    fn outcome(calls: &[(&str, Nanos)]) -> String {
        let mut sketch = Sketch::crashed_in(&["serve"]);
        sketch.faults_on_load("serve", "server->config", BLOCK, true);
        let callee = sketch.code("log_expiry");
        let writers = [
            ("reload", Stored::BadValue, true),
            ("reset", Stored::BadValue, true),
            ("expire", Stored::BadValue, false),
            ("configure", Stored::Computed, false),
            ("maybe_configure", Stored::Computed, false),
            ("new_server", Stored::BadValue, true),
        ];
        let writer = |(name, stored, always_leaves_it)| FieldWriter {
            site: vec![sketch.code(name)],
            stored,
            has_other_stores: false,
            is_initialiser: name == "new_server",
            always_leaves_it,
            always_sets_it: name == "configure",
            passed_by: None,
            proving_callees: Vec::from_iter((name == "expire").then_some(callee)),
            proving_call: None,
        };
        let (writers, allocated) = (writers.map(writer).into(), Some(sketch.recorded(2, -100, &["new_server"])));
        let member = Some("server::config".into());
        sketch.capture.inspection.writers.field =
            Some(FieldWriters { address: BLOCK, is_link: false, member, allocated, writers });
        sketch.thread(2, &["idle"]);
        for &(name, start) in calls {
            sketch.ran(2, name, start, Some(start + if name == "log_expiry" { 1 } else { 5 }));
        }
        find(&sketch.case()).map_or_else(|reason| format!("{reason:?}"), |conclusion| conclusion.outline())
    }

    #[test]
    fn a_call_that_must_have_stored_the_value_is_a_suspect() {
        assert_eq!(outcome(&[("configure", -90), ("reload", -50)]), "suspect: stored: reload");
        assert_eq!(outcome(&[("configure", -90), ("reload", -50), ("new_server", -20)]), "suspect: stored: reload");
    }

    #[test]
    fn a_store_in_one_branch_is_a_lead_until_a_callee_shows_the_branch() {
        assert_eq!(outcome(&[("configure", -90), ("expire", -50)]), "lead: may store: expire");
        assert_eq!(outcome(&[("configure", -90), ("expire", -50), ("log_expiry", -49)]), "suspect: stored: expire");
    }

    #[test]
    fn a_store_before_the_object_was_made_was_to_another() {
        assert_eq!(outcome(&[("reload", -200), ("configure", -90)]), "NoStore");
    }

    #[test]
    fn the_function_that_sets_up_every_object_is_innocent() {
        assert_eq!(outcome(&[("reset", -95), ("configure", -90), ("reset", -50)]), "lead: may store: reset");
        let with_culprit = [("reset", -95), ("configure", -90), ("reload", -70), ("reset", -50)];
        assert_eq!(outcome(&with_culprit), "suspect: stored: reload");
    }

    #[test]
    fn the_clean_up_of_one_object_is_innocent_of_the_next_one_never_being_set() {
        assert_eq!(
            outcome(&[("configure", -90), ("reload", -50), ("maybe_configure", -20)]),
            "lead: may store: reload"
        );
        assert_eq!(outcome(&[("configure", -90), ("reload", -50), ("configure", -20)]), "suspect: stored: reload");
    }

    #[test]
    fn of_two_functions_that_clear_such_objects_neither_is_accused() {
        let found = outcome(&[("configure", -90), ("expire", -70), ("reload", -50)]);
        assert_eq!(found, "lead: may store: reload, may store: expire");
    }
}
