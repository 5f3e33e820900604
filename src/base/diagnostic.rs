//! What is missing or doubtful in a result, and what would mend it. docs/diagnostics.md explains each code.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    pub code: String,
    pub message: String,
    pub remedy: String,
}

impl Diagnostic {
    /// Replaces the problem's usual remedy, for a case in which that remedy would not help.
    pub fn with_remedy(self, remedy: impl Display) -> Self {
        Self { remedy: remedy.to_string(), ..self }
    }
}

/// A kind of trouble, with its usual remedy.
pub struct Problem {
    code: &'static str,
    remedy: &'static str,
}

impl Problem {
    pub fn is_kind_of(&self, diagnostic: &Diagnostic) -> bool {
        diagnostic.code == self.code
    }

    pub fn because(&self, message: impl Display) -> Diagnostic {
        Diagnostic { code: self.code.into(), message: message.to_string(), remedy: self.remedy.into() }
    }
}

const fn problem(code: &'static str, remedy: &'static str) -> Problem {
    Problem { code, remedy }
}

pub const CORE_CUT: Problem =
    problem("core-cut", "Copy the whole file, or raise `ulimit -c` and the disk space where cores are written.");
pub const CORE_DAMAGED: Problem = problem("core-damaged", "Copy the core again from where it was written.");
pub const MODULE_MISSING: Problem = problem(
    "module-missing",
    "Point --search-dir at a folder with a copy of it, or --sysroot at a copy of that machine.",
);
pub const MODULE_MISMATCHED: Problem =
    problem("module-mismatched", "Point --search-dir at a folder with the build that ran.");
pub const MODULE_UNVERIFIED: Problem = problem("module-unverified", "Make sure that this is the file that ran.");
pub const NO_SYMBOLS: Problem = problem("no-symbols", "Point --search-dir at the unstripped file or its debug file.");
pub const NO_LINES: Problem =
    problem("no-lines", "If it was built with -g, point --search-dir at its debug file. If not, add -g.");
pub const NO_RINGS: Problem = problem(
    "no-rings",
    "To record C, C++ or Rust, start the program with `coretrace record --`. The first two can also be built with `coretrace cc`.",
);
pub const RINGS_EMPTY: Problem = problem(
    "rings-empty",
    "Compile the program's own files through funtrace's compiler wrappers. Linking its runtime is not enough.",
);
pub const RING_NOT_SAVED: Problem =
    problem("ring-not-saved", "Keep bit 0 of coredump_filter, and do not apply MADV_DONTDUMP to the rings.");
pub const RING_DAMAGED: Problem =
    problem("ring-damaged", "The program probably wrote over it. Look for a wild write, with AddressSanitizer.");
pub const RING_TOO_NEW: Problem = problem("ring-too-new", "Update coretrace to the version that built the program.");
pub const BUNDLE_NEWER: Problem = problem("bundle-newer", "Update coretrace to the version that wrote the bundle.");
pub const RECORDERS_DIFFER: Problem =
    problem("recorders-differ", "Link the program and its libraries again with this version of `coretrace cc`.");
pub const RECORDER_SETTING: Problem =
    problem("recorder-setting", "Correct the variable; `coretrace manual recorder` lists what each takes.");
pub const THREADS_UNRECORDED: Problem = problem(
    "threads-unrecorded",
    "Lower CORETRACE_RING_SIZE, or raise `ulimit -v`, `ulimit -d` and vm.max_map_count. In a sandbox, allow mmap.",
);
pub const RINGS_SHRUNK: Problem =
    problem("rings-shrunk", "Raise `ulimit -v` and `ulimit -d`: the recorder takes a sixteenth of the lower.");
pub const RECORDER_CONFINED: Problem = problem(
    "recorder-confined",
    "Take the stacks from a core, or allow what `coretrace manual recorder` lists under Sandboxes.",
);
pub const PAST_IN_PARENT: Problem =
    problem("past-in-parent", "Fork through the C library, or run without CORETRACE_DIR and read a core.");
pub const THREADS_FORGOTTEN: Problem = problem("threads-forgotten", "Raise CORETRACE_EXITED_THREADS to keep more.");
pub const CLOCK_STEPPED: Problem = problem(
    "clock-stepped",
    "Trust the order of these calls, not their durations. Check that the CPUs' counters are synchronized.",
);
pub const CLOCK_UNKNOWN: Problem = problem("clock-unknown", "Trust the order of the calls, not their durations.");
pub const STACK_CUT: Problem = problem(
    "stack-cut",
    "The stack has all of the thread's recorded calls. Only functions that were not recorded may be missing.",
);
pub const STACK_DISAGREES: Problem = problem(
    "stack-disagrees",
    "Trust the stack for where the thread is. It left those calls by a jump that the recorder did not see.",
);
pub const RETURNS_UNMATCHED: Problem = problem(
    "returns-unmatched",
    "Trust the order of this thread's calls, not their callers. Fibers are exact when they use swapcontext.",
);
pub const RECURSION_FOLDED: Problem =
    problem("recursion-folded", "Viewers cannot nest deeper. The folded slice gives the number of calls in it.");
pub const TRACING_PAUSED: Problem = problem(
    "tracing-paused",
    "The stack shows where the thread got to. The program paused the recorder, or was taking a snapshot.",
);
pub const INPUT_CUT: Problem =
    problem("input-cut", "Copy the whole file. A program that dies while it writes a snapshot leaves it cut.");
pub const MORE_SNAPSHOTS: Problem =
    problem("more-snapshots", "List them with --list-snapshots, and pick one with --snapshot N.");
pub const THREAD_NOT_STOPPED: Problem =
    problem("thread-not-stopped", "It is in an uninterruptible wait. As root, /proc/TID/stack shows where.");
pub const UNPACKING_FAILED: Problem =
    problem("unpacking-failed", "Copy the whole file again. If it is damaged and not just cut, so may the result be.");
pub const DEBUGINFOD_FAILED: Problem =
    problem("debuginfod-failed", "Check that server's entry in DEBUGINFOD_URLS, and the proxy variables.");
pub const CALLS_DROPPED: Problem =
    problem("calls-dropped", "Keep them with --max-calls all, or ask for less with --last or --thread.");
pub const RINGS_TOO_LARGE: Problem = problem("rings-too-large", "Record with smaller rings.");
pub const DEATH_UNSEEN: Problem = problem(
    "death-unseen",
    "For the cause, see its own output and its parent's log. `dmesg` tells if it ran out of memory.",
);
pub const FAULT_HANDLED: Problem = problem(
    "fault-handled",
    "To see the process as it was at the fault, run it once with its crash handler turned off.",
);
pub const TIMED_OUT: Problem = problem("timed-out", "See what each thread waits for, or raise --timeout.");
pub const RING_FILE_NEWER: Problem =
    problem("ring-file-newer", "Use `coretrace attach`, or set bit 3 of the process's coredump_filter.");
pub const RING_FILE_IN_USE: Problem = problem("ring-file-in-use", "Use `coretrace attach` for a live process.");
pub const THREADS_OUTSIDE_FILE: Problem = problem(
    "threads-outside-file",
    "Make room in CORETRACE_DIR, of which a process takes a quarter. Keep it reachable after a chroot, a change of \
     user or a seccomp filter.",
);
pub const FUNCTIONS_SKIPPED: Problem =
    problem("functions-skipped", "Their time counts towards their callers. To trace one, take it out of the file.");
pub const FUNCTIONS_SWITCHED: Problem = problem(
    "functions-switched",
    "While one is off, its time and its callees count as its caller's. --json lists them all. A budget of `none` keeps every call.",
);
pub const SKIP_FAILED: Problem = problem("skip-failed", "Mark the functions CORETRACE_UNTRACED.");
pub const CLOCKS_UNRELATED: Problem = problem(
    "clocks-unrelated",
    "Compare its times only with one another. `coretrace manual layouts` says which clocks can be related.",
);
pub const PERF_REFUSED: Problem = problem(
    "perf-refused",
    "Set kernel.perf_event_paranoid to 2 or less, allow the call in the container, or raise `ulimit -l`.",
);
pub const PERF_COUNTERS_ABSENT: Problem =
    problem("perf-counters-absent", "Most virtual machines hide the CPU's counters. Use one that passes them through.");
pub const LAYOUT_MISMATCHED: Problem =
    problem("layout-mismatched", "Correct the layout file, as `coretrace manual layouts` explains.");
pub const XRAY_UNREADABLE: Problem =
    problem("xray-unreadable", "Use clang 14 to 19 and its xray-fdr mode, and keep the program's symbol table.");
pub const XRAY_ERASES_CALLS: Problem =
    problem("xray-erases-calls", "Pass func_duration_threshold_us=0 to __xray_log_init_mode.");
pub const LAYOUT_UNUSED: Problem = problem(
    "layout-unused",
    "Give it a core or a live process. A bundle keeps the rings that were read when it was written.",
);
pub const FUNCTIONS_UNPATCHED: Problem = problem(
    "functions-unpatched",
    "A function that was left alone has no calls in the timeline, and one that lacks an exit may have a bounded end.",
);
pub const MODULES_UNPATCHED: Problem = problem(
    "modules-unpatched",
    "Its frames are still in the stacks. Code that `coretrace cc` builds needs no patches.",
);
pub const BUDGET_EXCEEDED: Problem = problem(
    "budget-exceeded",
    "`coretrace tune` lists the hot functions for CORETRACE_SKIP, which leaves them out from the start.",
);
pub const TRACE_OVERFLOWED: Problem =
    problem("trace-overflowed", "Ask for fewer packets: leave out `cyc`, or add `cyc_thresh=4` to the event.");
pub const TRACE_MISFITS: Problem = problem(
    "trace-misfits",
    "Make sure that the files are those that ran, and that nothing patched their code in memory.",
);
pub const TRACE_CODE_MISSING: Problem =
    problem("trace-code-missing", "Give the core of the same run with --core: it holds the vDSO and JIT code.");
pub const TRACE_TOO_LONG: Problem =
    problem("trace-too-long", "Read the older part with `perf script --itrace=cr --time`.");
pub const TRACE_ALONE: Problem =
    problem("trace-alone", "Give the core of the same run with --core, for the signal, the stacks and the cause.");
pub const TRACE_ABSENT: Problem =
    problem("trace-absent", "For calls, record with `perf record -e intel_pt/cyc/u --snapshot=e`.");
pub const GUARD_REFUSED: Problem = problem("guard-refused", "Run the program with glibc's allocator, or a shared one.");
pub const GUARD_FULL: Problem =
    problem("guard-full", "Shorten the run, or give --guard a bundle of the crash, so that fewer blocks need a slot.");
pub const WATCH_REFUSED: Problem =
    problem("watch-refused", "Run `coretrace why` on x86-64, where a process may trace its children.");
pub const CRASH_VARIES: Problem = problem(
    "crash-varies",
    "It may depend on timing or on what memory holds. Give --runs a larger number to try again.",
);
pub const ONLY_RECORDED: Problem = problem(
    "only-recorded",
    "The recorder changes timing and addresses, which can bring out a latent bug. If the program is correct, report this.",
);
pub const NOT_ANALYSED: Problem =
    problem("not-analysed", "The stack and its values still hold. If the crash also happens on x86-64, read it there.");
pub const PYTHON_UNKNOWN: Problem =
    problem("python-unknown", "Use CPython 3.10 to 3.15, or get Python's frames from `python -X faulthandler`.");
pub const PYTHON_DAMAGED: Problem = problem(
    "python-damaged",
    "The program may have written over them, or the input lacks that memory. The frames that are shown still hold.",
);
pub const PYMALLOC: Problem =
    problem("pymalloc", "Run it with `coretrace why`, or with PYTHONMALLOC=malloc under `coretrace run --record`.");
pub const MORE_PROCESSES: Problem = problem("more-processes", "Pick another with --pid.");
pub const RECORDS_LOST: Problem =
    problem("records-lost", "Give perf a larger buffer for its records, as in -m 1024,1024.");
