//! The errors that the guard caught. Each is a true error. It is the cause only if something ties it to the crash.

use super::runs::Trapped;
use super::suspects;
use crate::analyze::case::Case;
use crate::analyze::verdict::reasons;
use crate::analyze::words::names::source_name;
use crate::base::duration::duration;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Role};
use crate::model::inspection::guard::{GuardCatch, Misuse};
use crate::model::inspection::watch::{Part, Write};

/// An access that is this near to a block has hardly come from any other.
const NEAR: u64 = 4096;

reasons! {
    pub enum Rejected {
        NothingCaught => "The guard was off, or caught nothing.",
        FromElsewhere => "An index led to a guarded page from memory that is not guarded, so the block there is innocent.",
        AlreadyTold => "The guard stopped the release of a pointer into a block, which the reported crash shows too.",
        BesideFreedBlock => "The fault is near a freed block and not in it, so that block may be there by chance.",
    }
}

pub fn find(case: &Case) -> Vec<Result<Finding, Rejected>> {
    let mut catches: Vec<(Trapped, &GuardCatch)> = Vec::new();
    for trapped in case.trapped() {
        let Some(catch) = &trapped.facts.catch else { continue };
        if !catches.iter().any(|(_, known)| is_same_error(known, catch)) {
            catches.push((trapped, catch));
        }
    }
    if catches.is_empty() {
        return vec![Err(Rejected::NothingCaught)];
    }
    let mut all: Vec<_> = catches.into_iter().map(|(trapped, catch)| judge(case, trapped, catch)).collect();
    // Both ends of a block can be guarded only in turn, so two runs may catch one write in two ways.
    all.dedup_by(|one, other| match (one, other) {
        (Ok(one), Ok(other)) => one.kind == other.kind && one.evidence[0].has_same_doer(&other.evidence[0]),
        _ => false,
    });
    all
}

/// Whether the reported crash is the guard's own doing, so that the instruction and the heap say nothing more.
pub fn is_the_crash(case: &Case) -> bool {
    let catch = case.inspection.traps.catch.as_ref().filter(|catch| catch.misuse != Misuse::ChangedSlackAtCrash);
    catch.is_some_and(|catch| check(catch).is_ok())
}

/// Why the guard aborted the reported run, with no address, line or size.
pub fn reason_for_abort(case: &Case) -> Option<String> {
    let catch = case.inspection.traps.catch.as_ref()?;
    let misuse = match catch.misuse {
        Misuse::ChangedSlack => "a write outside a block",
        Misuse::SecondRelease => "a second release of a block",
        Misuse::InnerRelease => "a release inside a block",
        Misuse::Read | Misuse::Write | Misuse::Access | Misuse::ChangedSlackAtCrash => return None,
    };
    let allocated = case.clue_of_heap_call("allocated", case.trapped()[0], &catch.block.allocated);
    match allocated.doer() {
        Some(place) if !place.is_nameless => Some(format!("{misuse} from {}", source_name(&place.function))),
        _ => Some(misuse.into()),
    }
}

fn is_same_error(one: &GuardCatch, other: &GuardCatch) -> bool {
    (one.block.call_site, one.misuse) == (other.block.call_site, other.misuse)
}

fn check(catch: &GuardCatch) -> Result<(), Rejected> {
    if catch.is_indexed_from_block == Some(false) {
        return Err(Rejected::FromElsewhere);
    }
    let is_astray = !catch.is_in_blocks_pages && catch.is_indexed_from_block.is_none();
    if catch.block.released.is_some() && is_astray { Err(Rejected::BesideFreedBlock) } else { Ok(()) }
}

/// The write that changed a block's slack, if a later run watched for it.
fn slack_writer<'a>(case: &Case<'a>, catch: &GuardCatch) -> Option<(Trapped<'a>, &'a Write)> {
    case.trapped().into_iter().rev().find_map(|trapped| {
        if !is_same_error(trapped.facts.catch.as_ref()?, catch) {
            return None;
        }
        let slack = trapped.facts.watched.iter().find(|watched| watched.word.part == Part::Slack)?;
        slack
            .writes
            .iter()
            .rfind(|write| !write.by.code.is_empty() && !write.is_by_allocator)
            .map(|write| (trapped, write))
    })
}

/// Whether the error involves what the reported crash does: a block like it, the same function, or the last writer of
/// the word that the crash hung on.
fn is_tied_to_crash(case: &Case, trapped: Trapped, catch: &GuardCatch, writer: Option<&Write>) -> bool {
    let is_at_crash = catch.misuse == Misuse::ChangedSlackAtCrash;
    if trapped.later.is_none() && !is_at_crash {
        return true;
    }
    if suspects::of(case.inspection).iter().any(|blocks| blocks.include(catch.block.call_site, catch.block.size)) {
        return true;
    }
    let crash = case.timeline.crashed_thread().map(|lane| case.final_clue("", lane));
    let crashed_in = crash.and_then(|clue| clue.places.iter().find_map(|place| place.function_id));
    if !is_at_crash && crashed_in.is_some() && crashed_in == case.doer_of(&catch.stopped) {
        return true;
    }
    let doer = match writer {
        Some(write) => case.doer_of(&write.by),
        None if catch.misuse == Misuse::Write => case.doer_of(&catch.stopped),
        None => None,
    };
    let repeats = case.trapped().into_iter().filter(|each| each.is_same_crash).flat_map(|each| &each.facts.watched);
    let mut writes = repeats
        .filter(|watched| watched.word.part != Part::Slack)
        .flat_map(|watched| watched.writes.iter().rev().take(2));
    doer.is_some() && writes.any(|write| case.doer_of(&write.by) == doer)
}

fn judge(case: &Case, trapped: Trapped, catch: &GuardCatch) -> Result<Finding, Rejected> {
    check(catch)?;
    if trapped.later.is_some() && catch.misuse == Misuse::InnerRelease && case.inspection.bad_release.is_some() {
        return Err(Rejected::AlreadyTold);
    }
    let writer = if catch.is_changed_slack() { slack_writer(case, catch) } else { None };
    let mut finding = match (writer, catch.misuse) {
        (Some((watched_in, write)), _) => {
            let own = watched_in.facts.catch.as_ref().unwrap_or(catch);
            let clue = case.clue_of_access("wrote", watched_in, &write.by);
            out_of_bounds(case, watched_in, own, &format!("{} wrote", case.actor(&clue, &write.by)), clue)
        }
        (None, Misuse::ChangedSlack | Misuse::ChangedSlackAtCrash) => changed_slack(case, trapped, catch),
        (None, Misuse::SecondRelease | Misuse::InnerRelease) => bad_release(case, trapped, catch),
        (None, Misuse::Read | Misuse::Write | Misuse::Access) => fault(case, trapped, catch),
    };
    let distance = if catch.offset < 0 {
        catch.offset.unsigned_abs()
    } else {
        (catch.offset as u64).saturating_sub(catch.block.size)
    };
    let doubt = if !is_tied_to_crash(case, trapped, catch, writer.map(|(_, write)| write)) {
        "That is an error in itself, and nothing shows that it led to this crash."
    } else if catch.block.is_address_reused && catch.block.released.is_some() {
        "Other blocks have had that address, so a very old pointer may be to one of those."
    } else if distance > NEAR.max(catch.block.size) && catch.is_indexed_from_block.is_none() {
        "That is so far from the block that the pointer may be to another."
    } else {
        return Ok(finding);
    };
    finding.certainty = Certainty::Suspect;
    finding.message = format!("{} {doubt}", finding.message);
    Ok(finding)
}

fn finding(kind: FindingKind, title: &str, message: String, evidence: Vec<Clue>) -> Finding {
    Finding { kind, certainty: Certainty::Certain, title: title.into(), message, evidence }
}

/// A ring file has no stack, so there the timeline tells where the thread was.
fn stopped_clue(case: &Case, role: &str, trapped: Trapped, catch: &GuardCatch) -> Clue {
    let is_release = !matches!(catch.misuse, Misuse::Read | Misuse::Write | Misuse::Access);
    match case.timeline.crashed_thread() {
        Some(lane) if catch.stopped.code.is_empty() && trapped.later.is_none() => case.final_clue(role, lane),
        _ if is_release => Clue { time: Some(0), ..case.clue_of_heap_call(role, trapped, &catch.stopped) },
        _ => Clue { time: Some(0), ..case.clue_of_access(role, trapped, &catch.stopped) },
    }
}

fn block_words(catch: &GuardCatch) -> String {
    format!("a block of {}", crate::base::count::count_of(catch.block.size, "byte"))
}

fn fault(case: &Case, trapped: Trapped, catch: &GuardCatch) -> Finding {
    let verb = match catch.misuse {
        Misuse::Read => "read",
        Misuse::Write => "wrote",
        _ => "reached",
    };
    let clue = stopped_clue(case, verb, trapped, catch);
    let deed = format!("{} {verb}", case.actor(&clue, &catch.stopped));
    if catch.block.released.is_none() {
        return out_of_bounds(case, trapped, catch, &deed, clue);
    }
    let place = if catch.offset < 0 { String::new() } else { format!(" at offset {}", catch.offset) };
    let (history, clues) = life_of_freed(case, trapped, catch, &clue);
    let message = format!("{deed}{place} in {}{history}", block_words(catch));
    finding(FindingKind::UseAfterFree, "use after free", message, [vec![clue], clues].concat())
}

/// The rest of a sentence on a freed block, a sentence on its allocation, and the clues for both.
fn life_of_freed(case: &Case, trapped: Trapped, catch: &GuardCatch, user: &Clue) -> (String, Vec<Clue>) {
    let allocated = case.clue_of_heap_call("allocated", trapped, &catch.block.allocated);
    let Some(release) = &catch.block.released else { return (".".into(), vec![allocated]) };
    let freed = case.clue_of_heap_call(Role::Freed, trapped, release);
    let how = if catch.block.is_reallocated { "moved, with realloc," } else { "freed" };
    let thread = if release.tid == catch.stopped.tid || freed.thread() == user.thread() && trapped.later.is_none() {
        String::new()
    } else {
        format!(" in {}", freed.thread())
    };
    let when = freed.time.map(|time| format!(", {} earlier", duration(time.unsigned_abs()))).unwrap_or_default();
    let words = format!(
        " that had been {how} by {}{thread}{when}. {} had allocated it. The guard caught this{}.",
        freed.function_and_caller(),
        allocated.function_and_caller(),
        trapped.in_run()
    );
    (words, vec![freed, allocated])
}

fn outside_words(catch: &GuardCatch) -> String {
    let side = if catch.offset < 0 { "before the start" } else { "past the end" };
    format!("{side} of {}, at offset {}", block_words(catch), catch.offset)
}

fn out_of_bounds(case: &Case, trapped: Trapped, catch: &GuardCatch, deed: &str, clue: Clue) -> Finding {
    let allocated = case.clue_of_heap_call("allocated", trapped, &catch.block.allocated);
    let trap = if catch.is_changed_slack() { "A watchpoint" } else { "The guard" };
    let (outside, allocator) = (outside_words(catch), allocated.function_and_caller());
    let message =
        format!("{deed} {outside}. {allocator} had allocated the block. {trap} caught this{}.", trapped.in_run());
    let title = if catch.offset < 0 { "heap underflow" } else { "heap overflow" };
    finding(FindingKind::HeapOverflow, title, message, vec![clue, allocated])
}

fn changed_slack(case: &Case, trapped: Trapped, catch: &GuardCatch) -> Finding {
    let allocated = case.clue_of_heap_call("allocated", trapped, &catch.block.allocated);
    let (outside, allocator) = (outside_words(catch), allocated.function_and_caller());
    let message = format!(
        "Some code wrote {outside}. {allocator} had allocated the block. The guard found the change only later{}.",
        trapped.in_run()
    );
    finding(FindingKind::HeapDamage, "a write outside a heap block", message, vec![allocated])
}

fn bad_release(case: &Case, trapped: Trapped, catch: &GuardCatch) -> Finding {
    let clue = stopped_clue(case, "released", trapped, catch);
    let releaser = clue.function_and_caller();
    if catch.misuse == Misuse::SecondRelease {
        let (history, clues) = life_of_freed(case, trapped, catch, &clue);
        let message = format!("{releaser} released {}{history}", block_words(catch));
        return finding(FindingKind::DoubleFree, "double free", message, [vec![clue], clues].concat());
    }
    let allocated = case.clue_of_heap_call("allocated", trapped, &catch.block.allocated);
    let message = format!(
        "{releaser} released a pointer to offset {} of {}, which {} had allocated. The guard caught this{}.",
        catch.offset,
        block_words(catch),
        allocated.function_and_caller(),
        trapped.in_run()
    );
    finding(FindingKind::BadRelease, "release of a pointer into a block", message, vec![clue, allocated])
}
