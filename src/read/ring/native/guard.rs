//! Says why the guard did less than it was asked to.

use crate::base::diagnostic::{Diagnostic, GUARD_FULL, GUARD_REFUSED};
use crate::format::ring::guard::{ALLOCATOR_IS_BUILT_IN, ALLOCATOR_IS_USED_BY_NAME, Notes, STARTED_LATE, Table};
use crate::read::target::Memory;

pub fn shortfall(memory: &dyn Memory, notes: &Notes) -> Option<Diagnostic> {
    let because = |reason: &str| GUARD_REFUSED.because(format!("No heap block was guarded, since {reason}."));
    Some(match notes.refusal {
        0 if notes.error != 0 || memory.read_as::<Table>(notes.table).ok()?.has_run_out == 0 => return None,
        0 => GUARD_FULL.because("The guard ran out of slots, so some heap blocks were not guarded."),
        ALLOCATOR_IS_BUILT_IN => because("the program has an allocator of its own"),
        ALLOCATOR_IS_USED_BY_NAME if notes.table != 0 => GUARD_REFUSED.because(
            "The guard took no more blocks once the program had opened a library that calls the allocator by names other than the standard ones.",
        ),
        ALLOCATOR_IS_USED_BY_NAME => because("the program calls its allocator by names other than the standard ones"),
        STARTED_LATE => because("other libraries had started before the guard")
            .with_remedy("Run the program on glibc 2.34 or later."),
        _ => because("the system refused the memory or the rights that the guard needs")
            .with_remedy("Raise `ulimit -v` and `ulimit -d`. In a sandbox, allow mprotect."),
    })
}
