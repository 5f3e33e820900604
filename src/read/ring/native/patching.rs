//! What `coretrace record` left alone, and why.

use crate::base::bytes::Fields;
use crate::base::count::HumanCount;
use crate::base::diagnostic::{BUDGET_EXCEEDED, Diagnostic, FUNCTIONS_UNPATCHED, MODULES_UNPATCHED};
use crate::format::patching::{Fate, Patching, Verdict};

const MODULE_REASONS: [(Verdict, &str); 9] = [
    (Verdict::NoUnwindInfo, "there is no unwind information to find functions by"),
    (Verdict::HasOwnRecorder, "`coretrace cc` built it, and its own recorder is used"),
    (Verdict::Go, "Go runs on stacks of its own"),
    (Verdict::Sanitizer, "it is built with a sanitizer"),
    (Verdict::FragileCode, "it rewrites or checks its own code, or depends on its exact addresses"),
    (Verdict::OtherCpu, "only x86-64 code is patched"),
    (
        Verdict::NoPlan,
        "no plan was cached, and none could be made under these limits, in this sandbox or from this file",
    ),
    (Verdict::Forbidden, "the system forbids writable code, or has a shadow stack"),
    (Verdict::NoRoomNearby, "there was no room near it, or under the limit on address space"),
];

const FUNCTION_REASONS: [(Fate, &str); 3] = [
    (Fate::NoRoomAtEntry, "with no room for a jump at the entry"),
    (Fate::NotOrdinary, "not known to be ordinary compiled code"),
    (Fate::CodeDiffers, "changed in memory, as by a breakpoint"),
];

pub fn diagnostics(patching: &Patching) -> impl Iterator<Item = Diagnostic> {
    let module = |&(verdict, reason): &(Verdict, &str)| {
        unpatched(patching.module_counts[verdict as usize], &patching.first_modules[verdict as usize], reason)
    };
    let costly =
        unpatched(patching.costly_count, &patching.first_costly, "installed code costs too much to patch here")
            .map(|note| note.with_remedy("Its frames are still in the stacks. For its calls, name it with --module."));
    let refusal = "The recorder might not change code, so hot functions cost more than the budget while they were off.";
    let refusal = (patching.is_switching_refused != 0).then(|| BUDGET_EXCEEDED.because(refusal));
    let later = "Libraries that dlopen loaded are left unpatched, because this loader could not be watched.";
    let later = (patching.misses_later_modules != 0).then(|| MODULES_UNPATCHED.because(later));
    functions(patching)
        .into_iter()
        .chain(MODULE_REASONS.iter().filter_map(module))
        .chain(costly)
        .chain(later)
        .chain(refusal)
}

fn unpatched(count: u32, first: &[u8], reason: &str) -> Option<Diagnostic> {
    let (first, others) = (first.c_text(), if count > 1 { format!(" and {} more", count - 1) } else { String::new() });
    (count > 0).then(|| MODULES_UNPATCHED.because(format!("Left unpatched: {first}{others}, because {reason}.")))
}

fn functions(patching: &Patching) -> Option<Diagnostic> {
    let count = |fate: Fate| u64::from(patching.function_counts[fate as usize]);
    let total: u64 = [Fate::Patched, Fate::EndUnseen, Fate::NoRoomAtEntry, Fate::NotOrdinary].map(count).iter().sum();
    let left: u64 = FUNCTION_REASONS.iter().map(|&(fate, _)| count(fate)).sum();
    let reasons = FUNCTION_REASONS
        .iter()
        .filter(|&&(fate, _)| count(fate) > 0)
        .map(|&(fate, why)| format!("{} {why}", HumanCount(count(fate))));
    let mut message =
        format!("{} of {} functions were patched", HumanCount(total.saturating_sub(left)), HumanCount(total));
    message.extend(
        (count(Fate::EndUnseen) > 0)
            .then(|| format!(", {} of them without every exit", HumanCount(count(Fate::EndUnseen)))),
    );
    message.extend((left > 0).then(|| format!(". Left alone: {}", reasons.collect::<Vec<_>>().join(", "))));
    (left + count(Fate::EndUnseen) > 0).then(|| FUNCTIONS_UNPATCHED.because(message + "."))
}
