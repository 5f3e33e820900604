//! What the next run of a command should find out, given what the runs so far have shown.

use super::runs::{Trapped, is_flaky};
use super::suspects::guarding_for;
use crate::analyze::case::Case;
use crate::analyze::cause_of_end::CauseOfEnd;
use crate::analyze::hangs::endless_loop::polled_addresses;
use crate::base::platform::DEBUG_REGISTERS;
use crate::model::findings::{Finding, FindingKind};
use crate::model::inspection::runs::{Guarding, Outcome, Question, Reach, Run};
use crate::model::inspection::watch::{Home, Part, WatchedWord, Word};

/// A run that misses its word, or whose crash the guard prevents, is likely to do so again.
const MOST_ATTEMPTS: usize = 2;

pub fn next(case: &Case, findings: &[Finding]) -> Option<Question> {
    if case.cause_of_end == CauseOfEnd::Timeout {
        return about_hang(case, findings);
    }
    if !may_be_from_bad_memory(case) || findings.iter().any(Finding::names_cause) {
        return None;
    }
    let open = candidates(case).into_iter().filter_map(|question| Some((attempts_if_open(case, &question)?, question)));
    open.min_by_key(|(attempts, _)| *attempts).map(|(_, question)| question)
}

/// How often a question has been asked. `None` once a run has answered it, or too many have missed.
fn attempts_if_open(case: &Case, question: &Question) -> Option<usize> {
    let is_watch = matches!(question, Question::WhoWrote { .. });
    let (mut attempts, mut misses) = (0, 0);
    for run in case.inspection.runs.iter().filter(|run| run.question == *question) {
        attempts += 1;
        match run.outcome {
            Outcome::SameCrash if is_watch && run.traps.watched.is_empty() => misses += 1,
            Outcome::OtherCrash if is_watch => misses += 1,
            Outcome::NoCrash if *question == Question::DoesItCrashUnrecorded => return None,
            // A crash that does not always come is worth waiting for.
            Outcome::NoCrash if is_flaky(case) => {}
            Outcome::NoCrash => misses += 1,
            _ => return None,
        }
    }
    (misses < MOST_ATTEMPTS).then_some(attempts)
}

/// Whether a thread crashed in a way that a trap could explain.
fn may_be_from_bad_memory(case: &Case) -> bool {
    const SIGNALS: [i32; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT, libc::SIGTRAP];
    let timeline = case.timeline;
    if timeline.crashed_thread().is_none() || timeline.is_stack_overflow || case.cause_of_end.is_at_any_place() {
        return false;
    }
    case.fatal_signal().is_none_or(|signal| SIGNALS.contains(&signal.number))
}

/// Who took the lock that nobody is seen to hold. A run that hangs in another way, or not at all, is tried once more.
fn about_hang(case: &Case, findings: &[Finding]) -> Option<Question> {
    let is_open = |finding: &Finding| [FindingKind::EndlessWait, FindingKind::EndlessLoop].contains(&finding.kind);
    let reported = case.trapped()[0];
    let polled = polled_addresses(&case.wait_graph());
    let mut words = reported.facts.words.clone();
    words.retain(|word| word.part != Part::Polled || polled.contains(&word.address));
    let question = who_wrote(case, reported, words, false)?;
    let attempts: Vec<&Run> = case.inspection.runs.iter().filter(|run| run.question == question).collect();
    let has_missed = attempts.len() < MOST_ATTEMPTS && attempts.iter().all(|run| run.outcome != Outcome::SameCrash);
    (findings.first().is_some_and(is_open) && has_missed).then_some(question)
}

fn who_wrote(case: &Case, basis: Trapped, words: Vec<Word>, may_be_kernel: bool) -> Option<Question> {
    let is_refused = case.inspection.runs.iter().any(|run| run.outcome == Outcome::Refused);
    let words: Vec<Word> = words.into_iter().take(DEBUG_REGISTERS).collect();
    (!words.is_empty() && !is_refused).then(|| Question::WhoWrote { run: case.number_of(basis), words, may_be_kernel })
}

fn has_unseen_change(watched: &WatchedWord) -> bool {
    let last = watched.writes.iter().rfind(|write| !(write.is_by_allocator && write.changes_only_flags));
    last.is_some_and(|write| {
        write.by.code.is_empty() || write.is_by_allocator && watched.word.part == Part::Bookkeeping
    })
}

/// What a run's own crash leads on to: its words, if it had no watchpoint on them, or a change that none saw.
fn follow_up(case: &Case, run: Trapped) -> Option<Question> {
    let facts = run.facts;
    let question = case.inspection.runs.iter().find(|each| Some(each.number) == run.later).map(|each| &each.question);
    if let Some(&Question::WhoWrote { may_be_kernel, ref words, .. }) = question {
        let leads_on = |word: &Word| matches!(word.part, Part::Source | Part::Load);
        let has_new_source = facts.words.len() > words.len() && facts.words.iter().any(leads_on);
        let needs_kernel = !may_be_kernel && facts.watched.iter().any(has_unseen_change);
        if !has_new_source && !needs_kernel {
            return None;
        }
        return who_wrote(case, run, facts.words.clone(), may_be_kernel || needs_kernel);
    }
    let slack = facts.words.iter().filter(|word| word.part == Part::Slack);
    if facts.catch.as_ref().is_some_and(|catch| catch.is_changed_slack()) {
        return who_wrote(case, run, slack.cloned().collect(), false);
    }
    // Under the guard, a word of a live block cannot have been reached by a stale pointer or from a neighbour.
    let has_sought_load = case.inspection.runs.iter().filter(|each| each.number < case.number_of(run)).any(|each| {
        let seeks_load = |words: &[Word]| words.first().is_some_and(|word| word.part == Part::Load);
        matches!(&each.question, Question::WhoWrote { words, .. } if seeks_load(words)) && seeks_load(&each.traps.words)
    });
    let is_sure = |word: &Word| {
        if word.part == Part::Load { facts.is_guarded && !has_sought_load } else { word.home != Home::Elsewhere }
    };
    let is_worth_it = (run.is_same_crash || facts.has_unset_value) && facts.words.first().is_some_and(is_sure);
    let is_settled = facts.catch.as_ref().is_some_and(|catch| catch.block.released.is_some());
    if !is_worth_it || is_settled {
        return None;
    }
    who_wrote(case, run, facts.words.clone(), false)
}

/// The questions that are worth a run, the most promising first. Some may have been asked already.
fn candidates(case: &Case) -> Vec<Question> {
    let (all, inspection) = (case.trapped(), case.inspection);
    let reported = all[0];
    let mut questions: Vec<Question> = Vec::new();
    // A repeat has the same words outside the heap as the reported run, which is the better place to watch them.
    let is_new = |run: &&Trapped| {
        let is_outside_heap =
            |word: &Word| word.part != Part::Load && matches!(word.home, Home::Module { .. } | Home::Stack { .. });
        let is_known = run.is_same_crash && reported.facts.words.first().is_some_and(is_outside_heap);
        run.later.is_none() || !is_known || !run.facts.watched.is_empty()
    };
    questions.extend(all.iter().filter(is_new).filter_map(|&run| follow_up(case, run)));

    let is_answered =
        all.iter().filter(|run| run.is_same_crash).flat_map(|run| &run.facts.watched).any(has_whole_story);
    let may_guard = !is_answered && !all.iter().any(|&run| was_guard_refused(case, run));
    let guarding = Guarding { suspects: super::suspects::of(inspection), ..guarding_for(inspection, Reach::Many) };
    if may_guard {
        questions.push(Question::WhichAccess(guarding.clone()));
    }

    let has_bad_memory = inspection.instruction.is_some()
        || inspection.history.heap.is_inside_allocator
        || !reported.facts.words.is_empty();
    if !has_bad_memory {
        return questions;
    }
    let has_catch = all.iter().any(|run| run.facts.catch.is_some());
    let was_passed_over = all.iter().any(|run| {
        run.is_same_crash
            && run.facts.is_guarded
            && run.facts.words.first().is_none_or(|word| word.home == Home::Elsewhere)
    });
    let may_guard_more = may_guard && !has_catch;
    let everything = Question::WhichAccess(Guarding { reach: Reach::All, ..guarding.clone() });
    if may_guard_more && was_passed_over {
        questions.push(everything.clone());
    }
    if !is_answered && !reported.facts.is_guarded {
        questions.extend(who_wrote(case, reported, reported.facts.words.clone(), false));
    }
    if may_guard_more {
        questions.extend([Question::WhichAccess(Guarding { guards_start: true, ..guarding }), everything]);
    }
    if !reported.facts.is_guarded && !has_catch {
        questions.push(Question::DoesItCrashUnrecorded);
    }
    questions
}

/// Whether a watchpoint has seen where a word's bad value began, so that the guard could add nothing.
fn has_whole_story(watched: &WatchedWord) -> bool {
    let is_sure = watched.word.home != Home::Elsewhere && watched.has_last_write && !has_unseen_change(watched);
    is_sure
        && watched.word.part != Part::Load
        && watched.writes.last().is_none_or(|write| !write.after.is_address && write.source.is_none())
}

/// Whether a later run was to be guarded, and was not.
fn was_guard_refused(case: &Case, trapped: Trapped) -> bool {
    let run = case.inspection.runs.iter().find(|run| Some(run.number) == trapped.later);
    run.is_some_and(|run| matches!(run.question, Question::WhichAccess(_))) && !trapped.facts.is_guarded
}
