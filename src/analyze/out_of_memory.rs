//! An allocation failed, or the process was killed while it grew: who asked, and who was allocating without freeing.

use super::case::Case;
use super::shortages::Consumer;
use super::verdict::reasons;
use crate::base::count::count_of;
use crate::base::duration::duration;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind};
use crate::model::inspection::LastWords;
use crate::model::inspection::runtime::Termination;
use crate::model::inspection::shortage::MemoryShortage;
use crate::model::timeline::Lane;

reasons! {
    pub enum Rejected {
        NoFailure => "No allocation of the crashed thread is on record as failing, and the process was not killed.",
        Coped => "The thread carried on after its allocation had failed.",
        NoGrowth => "No function on record was allocating much without freeing it.",
    }
}

/// A killed process whose growth comes to less than this is taken to have been killed for another reason.
const LEAST_FOR_KILL: u64 = 64 << 20;
/// Most of what a process maps may be stacks and arenas that it has not touched, so a holder needs only this share.
const SHARE_OF_MAPPED: u64 = 16;
/// A kill is timed when the process lets go of its ring file, which is after the kernel has freed its memory.
const TIME_TO_DIE: u64 = 2_000_000_000;
/// A container that doubles asks for less than this many times what the process has.
const OUTSIZED: u64 = 8;

pub fn find(case: &Case) -> Result<Finding, Rejected> {
    let (shortage, lane) = (case.inspection.shortages.memory.as_ref(), case.timeline.crashed_thread());
    let is_rusts = matches!(case.inspection.runtime.termination, Some(Termination::RustAllocation));
    match (shortage, lane) {
        (Some(shortage), _) if shortage.failure.is_none() => killed(case, shortage),
        (Some(shortage), Some(lane)) => failed(case, lane, shortage, is_rusts),
        (None, Some(lane)) if is_rusts => {
            let clue = case.final_clue("asked", lane);
            let message =
                format!("An allocation by {} failed, and Rust aborted.", case.who(&clue).trim_end_matches(','));
            Ok(finding(Certainty::Certain, "an allocation failed", message, vec![clue]))
        }
        _ => Err(Rejected::NoFailure),
    }
}

fn finding(certainty: Certainty, title: &str, message: String, evidence: Vec<Clue>) -> Finding {
    Finding { kind: FindingKind::OutOfMemory, certainty, title: title.into(), message, evidence }
}

/// Such as `1.5 GiB`.
fn size(bytes: u64) -> String {
    let power = (bytes.checked_ilog2().unwrap_or(0) / 10) as usize;
    match power {
        0 => count_of(bytes, "byte"),
        _ => format!("{:.1} {}iB", bytes as f64 / (1u64 << (10 * power)) as f64, &"KMGTPE"[power - 1..power]),
    }
}

fn failed(case: &Case, lane: &Lane, shortage: &MemoryShortage, is_rusts: bool) -> Result<Finding, Rejected> {
    let failure = shortage.failure.as_ref().ok_or(Rejected::NoFailure)?;
    let is_bad_alloc = matches!(&case.inspection.last_words,
        Some(LastWords::Exception(exception)) if exception.type_name == "std::bad_alloc" && !exception.was_caught);
    if !is_rusts && !case.died_right_after(lane, &failure.call) {
        return Err(Rejected::Coped);
    }
    // Rust aborts on the spot, and the stack has every caller. So it has if nothing has unwound `bad_alloc`.
    let is_on_stack =
        is_rusts || is_bad_alloc && case.inspection.runtime.exception_path.as_ref().is_some_and(|it| it.is_at_throw);
    let asked = if is_on_stack { case.final_clue("asked", lane) } else { case.clue_of("asked", &failure.call) };
    let (wanted, mapped) = (failure.size.unwrap_or(0), shortage.mapped_bytes.unwrap_or(0));
    let mut message = format!("{} could not allocate {}.", case.who(&asked), size(wanted));
    let is_outsized = wanted / OUTSIZED > mapped;
    if is_outsized {
        message += &format!(" The whole process had only {}, so that size may be wrong.", size(mapped));
    } else if let Some((sentence, clue)) = growth(case, shortage, mapped / SHARE_OF_MAPPED) {
        return Ok(finding(Certainty::Suspect, "out of memory", format!("{message} {sentence}"), vec![clue, asked]));
    }
    if !is_rusts && !is_bad_alloc && !case.died_within(lane, &asked) {
        return Err(Rejected::Coped);
    }
    let certainty = if is_rusts || is_bad_alloc { Certainty::Certain } else { Certainty::Suspect };
    match case.inspection.history.failed_calls.fault_offset {
        // `failed_call` tells whether the fault is the use of that result.
        Some(_) => Err(Rejected::NoGrowth),
        None => Ok(finding(certainty, "an allocation failed", message, vec![asked])),
    }
}

fn killed(case: &Case, shortage: &MemoryShortage) -> Result<Finding, Rejected> {
    let (sentence, clue) = growth(case, shortage, LEAST_FOR_KILL).ok_or(Rejected::NoGrowth)?;
    let message =
        format!("{sentence} The process may have been killed for lack of memory, which the kernel's log would show.");
    Ok(finding(Certainty::Suspect, "killed while its memory grew", message, vec![clue]))
}

/// The largest holder, if at its rate it would have taken `least` bytes over the life of the process.
fn growth(case: &Case, shortage: &MemoryShortage, least: u64) -> Option<(String, Clue)> {
    let span = case.time_of(shortage.since_ticks)?.unsigned_abs().max(1);
    let life = case.time_of(shortage.started_ticks)?.unsigned_abs().max(span);
    let scaled = |bytes: u64, time: u64| u64::try_from(u128::from(bytes) * u128::from(time) / u128::from(span));
    let is_growing = |holder: &Consumer| {
        // As many old blocks go as new ones come, in a queue or a cache that is longer than the record.
        let is_turnover = shortage.older_releases > holder.count / 2 && holder.bytes < least;
        // One large block is no rate.
        let total = if holder.count < 16 { Ok(holder.bytes) } else { scaled(holder.bytes, life) };
        // What was loaded at the start and then kept says nothing of why the process was killed later.
        let is_recent = shortage.failure.is_some()
            || holder.clue.time.is_some_and(|time| time.unsigned_abs() <= (span / 2).max(TIME_TO_DIE));
        !is_turnover && is_recent && total.unwrap_or(u64::MAX) >= least
    };
    let largest = |callers| case.consumers("allocated", &shortage.holdings, callers).into_iter().next();
    let Consumer { clue, count, bytes } = largest(1).filter(is_growing).or_else(|| largest(0).filter(is_growing))?;
    let sentence = format!(
        "In the last {}, {} allocated about {} that it did not free, in blocks of {} on average. That is {} a second.",
        duration(span),
        clue.function_and_caller(),
        size(bytes),
        size(bytes / count.max(1)),
        size(scaled(bytes, 1_000_000_000).unwrap_or(u64::MAX)),
    );
    Some((sentence, clue))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{Sketch, roles};
    use crate::model::facts::Signal;
    use crate::model::inspection::library_calls::Failure;
    use crate::model::inspection::shortage::Unreleased;

    /// `reply` fails to get 100 bytes in a process of 1 GiB. In the last hundredth of its life, `remember` has kept
    /// 1,000 blocks of 4 MiB in all.
    fn outcome(adjust: fn(&mut MemoryShortage)) -> Result<Vec<String>, Rejected> {
        let mut sketch = Sketch::crashed_in(&["reply", "main"]);
        sketch.timeline.signal = Some(Signal::plain(libc::SIGABRT));
        let call = sketch.recorded(1, -900, &["reply", "main"]);
        let mut shortage = MemoryShortage {
            failure: Some(Failure { call, function: "malloc".into(), subject: None, size: Some(100), errno: None }),
            holdings: vec![Unreleased {
                call: sketch.recorded(1, -2000, &["remember", "main"]),
                count: 1000,
                bytes: 4 << 20,
            }],
            since_ticks: Sketch::ticks(-1_000_000),
            started_ticks: Sketch::ticks(-100_000_000),
            older_releases: 0,
            mapped_bytes: Some(1 << 30),
        };
        adjust(&mut shortage);
        sketch.capture.inspection.shortages.memory = Some(shortage);
        find(&sketch.case()).map(|finding| roles(&finding.evidence))
    }

    #[test]
    fn whoever_keeps_allocating_is_named_beside_whoever_failed() {
        assert_eq!(outcome(|_| {}).unwrap(), ["allocated: remember", "asked: reply"]);
        assert_eq!(outcome(|it| it.failure = None).unwrap(), ["allocated: remember"]);
    }

    #[test]
    fn a_holder_is_innocent_of_a_wrong_size_and_of_memory_that_went_elsewhere() {
        assert_eq!(outcome(|it| it.failure.as_mut().unwrap().size = Some(1 << 50)).unwrap(), ["asked: reply"]);
        assert_eq!(outcome(|it| it.holdings[0].bytes = 64 << 10).unwrap(), ["asked: reply"]);
    }

    #[test]
    fn a_function_that_asked_for_too_much_and_returned_has_coped() {
        let ask_elsewhere = |shortage: &mut MemoryShortage| {
            let failure = shortage.failure.as_mut().unwrap();
            (failure.size, failure.call) = (Some(1 << 60), shortage.holdings[0].call.clone());
        };
        assert_eq!(outcome(ask_elsewhere), Err(Rejected::Coped));
    }

    #[test]
    fn a_long_queue_does_not_grow() {
        assert_eq!(outcome(|it| (it.failure, it.older_releases) = (None, 1000)), Err(Rejected::NoGrowth));
    }

    #[test]
    fn sizes_have_binary_units() {
        assert_eq!([1, 1536, u64::MAX].map(size), ["1 byte", "1.5 KiB", "16.0 EiB"]);
    }
}
