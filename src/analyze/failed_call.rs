//! A library call failed, and the fault is what using its result would bring. Programs fail and cope all the time, so
//! coming shortly before the crash is not enough.

use nix::errno::Errno;

use super::case::Case;
use super::verdict::{Conclusion, reasons};
use crate::model::findings::{Certainty, Finding, FindingKind, Lead};
use crate::model::inspection::library_calls::{FailedCall, FailedCalls, Failure};
use crate::model::inspection::{Holder, Obstacle, Operand};
use crate::model::timeline::Lane;

/// Linux maps nothing below this, so a fault there comes of a null pointer and an offset.
const NULL_REACH: i64 = 1 << 16;
/// The widest load, and so how far before a pointer an aligned load of it can begin.
const WIDEST_LOAD: i64 = 64;

#[rustfmt::skip]
const STREAM_USERS: &[&str] = &[
    "fgets", "fgetc", "getc", "ungetc", "getline", "getdelim", "fread", "fwrite", "fputs", "fputc", "putc", "fprintf",
    "vfprintf", "fscanf", "vfscanf", "fseek", "fseeko", "ftell", "ftello", "rewind", "fgetpos", "fsetpos", "feof",
    "ferror", "clearerr", "fileno", "fclose", "pclose", "setvbuf", "setbuf", "setbuffer", "flockfile",
];
const FOLDER_USERS: &[&str] = &["readdir", "readdir_r", "rewinddir", "telldir", "seekdir", "dirfd"];
/// The watched functions that return a descriptor.
const OPENERS: &[&str] = &["open", "openat", "shm_open"];

reasons! {
    pub enum Rejected {
        NoFailure => "No failed call is on record before a fault.",
        DoesNotFit => "The fault is not what using a failed call's result would bring.",
        Tested => "The program tested a failed call's result.",
        WentElsewhere => "The null pointer came from another variable than the one that took a failed call's result.",
        NotLinked => "Nothing leads from a failed call's result to the null pointer.",
    }
}

/// How a failure's result is tied to the fault.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Link {
    /// The code takes the result to where the bad value came from, or nothing else gives such a value.
    Traced,
    /// The null pointer merely has the result's type.
    OfSameType,
}

pub fn find(case: &Case) -> Vec<Result<Conclusion, Rejected>> {
    let (history, failed) = (&case.inspection.history, &case.inspection.history.failed_calls);
    let Some(lane) = case.timeline.crashed_thread() else { return vec![Err(Rejected::NoFailure)] };
    if let Some((last, earlier)) = history.judged.failures.split_first() {
        return vec![Ok(Conclusion::Finding(finding(case, lane, last, earlier.first())))];
    }
    if failed.calls.is_empty() {
        return vec![Err(Rejected::NoFailure)];
    }
    let links: Vec<_> = failed.calls.iter().map(|call| (link_of(case, lane, failed, call), call)).collect();
    let linked = links.iter().filter_map(|(link, call)| Some((link.as_ref().ok()?, call)));
    let Some((link, call)) = linked.min_by_key(|&(link, _)| link) else {
        return links.into_iter().filter_map(|(link, _)| link.err()).map(Err).collect();
    };
    let cause = call.previous.as_ref().filter(|previous| OPENERS.contains(&&*previous.function));
    let finding = finding(case, lane, &call.failure, cause);
    vec![Ok(match link {
        Link::Traced => Conclusion::Finding(finding),
        Link::OfSameType => Conclusion::Lead(Lead::with_doubt(finding, "The pointer may have come from elsewhere.")),
    })]
}

fn link_of(case: &Case, lane: &Lane, failed: &FailedCalls, call: &FailedCall) -> Result<Link, Rejected> {
    let instruction = case.inspection.instruction.as_ref();
    let operand = instruction.and_then(|instruction| instruction.operand.as_ref());
    let is_null = operand.is_some_and(Operand::is_null);
    let fits = match &*call.failure.function {
        "mmap" | "mremap" => !is_null && is_near_map_failed(failed, &call.failure),
        "ftruncate" => {
            call.is_about_faulting_file
                && instruction.is_some_and(|each| matches!(each.obstacle, Obstacle::PastEndOfFile(_)))
        }
        function if OPENERS.contains(&function) => false,
        _ if is_null || failed.fault_offset.is_some_and(|offset| (0..NULL_REACH).contains(&offset)) => {
            return link_of_null(case, lane, failed, call, operand);
        }
        _ => false,
    };
    if fits { Ok(Link::Traced) } else { Err(Rejected::DoesNotFit) }
}

/// Whether the fault is within the length asked for of -1, which passes a test for null.
fn is_near_map_failed(failed: &FailedCalls, failure: &Failure) -> bool {
    let Some(offset) = failed.fault_offset else { return false };
    if offset < 0 {
        return offset >= -WIDEST_LOAD;
    }
    offset.unsigned_abs() < failure.size.unwrap_or(0) && failed.holds_minus_one
}

fn link_of_null(
    case: &Case,
    lane: &Lane,
    failed: &FailedCalls,
    FailedCall { failure, result, .. }: &FailedCall,
    operand: Option<&Operand>,
) -> Result<Link, Rejected> {
    let holders = operand.map_or(&[][..], |operand| &operand.holders);
    let is_its_global = |holder: &Holder| holder.address.is_some_and(|address| result.globals.contains(&address));
    if result.reaches_crash && failure.call.tid == lane.inner_tid || holders.iter().any(is_its_global) {
        return Ok(Link::Traced);
    }
    if result.is_tested {
        return Err(Rejected::Tested);
    }
    let caller = case.names.function_holding(failure.call.tail_caller.unwrap_or(failure.call.code_address));
    let returner = operand.and_then(|operand| case.names.function_holding(operand.returned_by?));
    if caller.is_some() && caller == returner {
        return Ok(Link::Traced);
    }
    let is_inside =
        |users: &[&str]| failed.faulting_functions.iter().any(|function| users.contains(&function.as_str()));
    let is_of_its_type = match &*failure.function {
        "fopen" | "fdopen" | "popen" => is_inside(STREAM_USERS),
        "opendir" => is_inside(FOLDER_USERS),
        // Unlike a missing file or variable, a lack of memory is not routine.
        _ => failure.errno == Some(libc::ENOMEM) && failure.size.is_some(),
    };
    if !is_of_its_type {
        return Err(Rejected::NotLinked);
    }
    let members: Vec<&str> =
        holders.iter().filter_map(|holder| Some(holder.expression.as_ref()?.rsplit_once("->")?.1)).collect();
    if result.fields.iter().any(|field| members.contains(&field.as_str())) {
        return Ok(Link::Traced);
    }
    let has_known_home = !result.globals.is_empty() || !result.fields.is_empty();
    if has_known_home && (!members.is_empty() || holders.iter().any(|holder| holder.is_global)) {
        return Err(Rejected::WentElsewhere);
    }
    Ok(Link::OfSameType)
}

/// Such as `fopen("app.conf") failed with ENOENT (No such file or directory)`.
pub fn what_failed(failure: &Failure) -> String {
    let call = match (&failure.subject, failure.size) {
        (Some(subject), _) => format!("{}(\"{subject}\")", failure.function),
        (None, Some(size)) => format!("{} of {size} bytes", failure.function),
        (None, None) => failure.function.clone(),
    };
    match failure.errno.map(Errno::from_raw) {
        Some(errno) => format!("{call} failed with {errno:?} ({})", errno.desc()),
        None => format!("{call} returned null"),
    }
}

/// `cause` is the earlier failure that made `failure` fail.
fn finding(case: &Case, lane: &Lane, failure: &Failure, cause: Option<&Failure>) -> Finding {
    let (failures, used) = (Vec::from_iter([failure].into_iter().chain(cause)), case.final_clue("crashed", lane));
    let clues = failures.iter().map(|failure| case.clue_of(format!("{} failed", failure.function), &failure.call));
    let evidence: Vec<_> = clues.collect();
    let sentence = |(failure, clue)| format!("{} in {}.", what_failed(failure), case.account(clue));
    let sentences: Vec<String> = failures.into_iter().zip(&evidence).rev().map(sentence).collect();
    let fault = match failure.function.as_str() {
        "mmap" | "mremap" => "used an address that fits MAP_FAILED",
        "ftruncate" => "went past the end of that file",
        _ => "used a null pointer that fits that result",
    };
    Finding {
        kind: FindingKind::FailedCall,
        certainty: Certainty::Suspect,
        title: format!("{} had failed", failure.function),
        message: format!("{} {} then {fault}.", sentences.join(" "), used.function()),
        evidence: [used].into_iter().chain(evidence).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::inspection::library_calls::ResultUse;

    /// `log_line` gives `fprintf` a null that it read from `app->log`, after an `fopen` in `open_files` failed.
    fn outcome(result: ResultUse) -> Result<String, Rejected> {
        let mut sketch = Sketch::crashed_in(&["log_line", "main"]);
        sketch.faults_on_load("log_line", "app->log", 0x5008, true);
        let call = sketch.recorded(1, -900, &["open_files", "main"]);
        let failure = Failure { call, function: "fopen".into(), subject: None, size: None, errno: Some(libc::ENOENT) };
        sketch.capture.inspection.history.failed_calls = FailedCalls {
            calls: vec![FailedCall { failure, previous: None, result, is_about_faulting_file: false }],
            fault_offset: Some(0xc0),
            holds_minus_one: false,
            faulting_functions: vec!["vfprintf".into()],
        };
        find(&sketch.case()).remove(0).map(|conclusion| conclusion.outline())
    }

    fn stored_in(field: &str) -> ResultUse {
        ResultUse { fields: vec![field.into()], ..ResultUse::default() }
    }

    #[test]
    fn a_result_that_went_to_the_null_pointers_variable_is_a_suspect() {
        let in_global = ResultUse { globals: vec![0x5008], ..ResultUse::default() };
        for result in [stored_in("log"), in_global, ResultUse { reaches_crash: true, ..ResultUse::default() }] {
            assert_eq!(outcome(result).unwrap(), "suspect: crashed: log_line, fopen failed: open_files");
        }
    }

    #[test]
    fn a_failure_that_was_handled_is_innocent() {
        assert_eq!(outcome(stored_in("override")), Err(Rejected::WentElsewhere));
        assert_eq!(outcome(ResultUse { is_tested: true, ..ResultUse::default() }), Err(Rejected::Tested));
    }

    #[test]
    fn the_type_alone_gives_only_a_lead() {
        assert_eq!(outcome(ResultUse::default()).unwrap(), "lead: crashed: log_line, fopen failed: open_files");
    }
}
