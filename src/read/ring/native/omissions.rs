//! What the recorder left out so as not to harm its program.

use crate::base::count::count_of;
use crate::base::diagnostic::{
    Diagnostic, PAST_IN_PARENT, RECORDER_CONFINED, RINGS_SHRUNK, THREADS_FORGOTTEN, THREADS_OUTSIDE_FILE,
    THREADS_UNRECORDED,
};
use crate::format::ring::{NO_COUNTER, NO_HANDLER, NO_ROOM_FOR_HISTORY, PAST_IS_LOST, Process};

pub fn idle_threads(registry: &Process) -> Option<Diagnostic> {
    let count = registry.idle_threads_outside_file;
    let message = format!("{} had made too few calls to get room in the ring file.", count_of(count, "thread"));
    let remedy = "`run --timeout` reads every thread before it kills, and `--budget none` gives each one room at once.";
    (count > 0).then(|| THREADS_OUTSIDE_FILE.because(message).with_remedy(remedy))
}

pub fn diagnostics(registry: &Process) -> impl Iterator<Item = Diagnostic> + use<> {
    let has = |problem: u32| registry.problems & problem != 0;
    let confinement = if has(NO_COUNTER) {
        "The program forbade reading the CPU's counter. The thread that did so was recorded no further, and a fatal \
         signal is not stamped."
    } else {
        "The program has a seccomp filter that forbids the recorder's signal handler, or links libseccomp. A fatal \
         signal is not stamped, and threads may lack their names."
    };
    let lost_past = "This process came from a raw fork or clone system call. Its calls before that are only in its \
                     parent's ring file.";
    let no_history = "A small limit on memory left no room for the history of the heap, locks and library calls.";
    let counted =
        |count: u32, describe: fn(String) -> Diagnostic| (count > 0).then(|| describe(count_of(count, "thread")));
    [
        has(NO_HANDLER).then(|| RECORDER_CONFINED.because(confinement)),
        has(PAST_IS_LOST).then(|| PAST_IN_PARENT.because(lost_past)),
        has(NO_ROOM_FOR_HISTORY).then(|| RINGS_SHRUNK.because(no_history)),
        counted(registry.rings_shrunk, |threads| {
            RINGS_SHRUNK.because(format!("{threads} got smaller rings, to leave the program its memory."))
        }),
        counted(registry.threads_without_ring, |threads| {
            THREADS_UNRECORDED.because(format!("A limit or a sandbox left {threads} without a ring."))
        }),
        counted(registry.threads_outside_file, |threads| {
            THREADS_OUTSIDE_FILE.because(format!("The rings of {threads} could not be put in the ring file."))
        }),
        counted(registry.threads_forgotten, |threads| {
            THREADS_FORGOTTEN.because(format!("The history of {threads} that exited earlier was not kept."))
        }),
    ]
    .into_iter()
    .flatten()
}
