//! What coretrace concludes about the cause, with the evidence for it. docs/findings.md explains each kind.

use std::fmt::{self, Display};
use std::ops::Deref;

use crate::model::ids::Tid;
use crate::model::keyed::keyed;
use crate::model::timeline::{Nanos, Place};

#[derive(Debug, Clone)]
pub struct Finding {
    pub kind: FindingKind,
    pub certainty: Certainty,
    /// A few words for a heading, such as `use after free`.
    pub title: String,
    /// Whole sentences that stand alone, and name every function, thread, variable, lock and file involved.
    /// It may hold text from the process, so outputs escape it.
    pub message: String,
    pub evidence: Vec<Clue>,
}

impl Finding {
    /// Whether it is about a hang, and says of some thread what that is stuck on.
    pub fn has_stuck_thread(&self) -> bool {
        self.kind.is_hang() && self.evidence.iter().any(|clue| clue.aim.is_some())
    }
}

/// Something that may be involved, though nothing shows that it is. It accuses nobody, so it is kept apart from the
/// findings in every output.
#[derive(Debug, Clone)]
pub struct Lead {
    /// The kind of finding that it would be if it were borne out.
    pub kind: FindingKind,
    pub title: String,
    pub message: String,
    pub evidence: Vec<Clue>,
}

/// Why a finder made no finding of a candidate. It holds nothing from the process.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejection {
    /// The finder's module in `analyze`, such as `use_after_free`.
    pub finder: &'static str,
    /// The variant of the finder's enum of reasons, such as `LoadedBeforeRelease`.
    pub reason: String,
    pub message: &'static str,
}

keyed! {
    /// What a finding is about. `coretrace manual findings` says when each kind is given.
    /// Among findings of equal certainty, a kind that comes earlier here says more about the cause.
    #[derive(PartialOrd, Ord)]
    pub enum FindingKind {
        /// A sanitizer ended the process.
        SanitizerError = "sanitizer_error",
        /// A library's file was written over while it was loaded.
        OverwrittenLibrary = "overwritten_library",
        /// The guard caught an access outside a heap block.
        HeapOverflow = "heap_overflow",
        /// A watchpoint caught the write that put the bad value where the crash found it.
        Overwritten = "overwritten",
        /// Nothing had written the word that held the bad value.
        Uninitialised = "uninitialised",
        /// The crash followed a pointer to a variable of a function that had returned.
        UseAfterReturn = "use_after_return",
        /// A recursion used up a thread's stack.
        StackOverflow = "stack_overflow",
        /// An `assert` failed, or a check of the C++ library.
        FailedAssertion = "failed_assertion",
        /// A C++ exception was not caught.
        UncaughtException = "uncaught_exception",
        /// A Rust panic ended the process.
        Panic = "panic",
        /// The last panic was about a lock that an earlier one had poisoned, or a thread that one had ended.
        EarlierPanic = "earlier_panic",
        /// A pure virtual function was called.
        PureVirtualCall = "pure_virtual_call",
        /// `std::terminate` was called with no exception, as for a thread that was not joined.
        Terminated = "terminated",
        /// The CPU lacks an instruction.
        MissingInstruction = "missing_instruction",
        /// The thread ran into a deliberate trap.
        Trap = "trap",
        /// A global was used before its initialiser or after its destructor.
        GlobalLifetime = "global_lifetime",
        /// The fault is in a freed block, or its bad operand was read from one.
        UseAfterFree = "use_after_free",
        /// A block was released twice.
        DoubleFree = "double_free",
        /// A header or a link of glibc's heap was overwritten.
        HeapDamage = "heap_damage",
        /// A pointer that is no block in use was released.
        BadRelease = "bad_release",
        /// The contents of an array run on into the word that held the bad value.
        OverrunArray = "overrun_array",
        /// One of glibc's own checks failed, such as those of the heap.
        FailedLibcCheck = "failed_libc_check",
        /// The fault is in a library that `dlclose` had unloaded.
        UnloadedLibrary = "unloaded_library",
        /// The fault is in memory that the process had unmapped.
        UnmappedMemory = "unmapped_memory",
        /// The fault is past the end of a mapped file that the process had cut.
        TruncatedFile = "truncated_file",
        /// Threads wait for one another in a cycle.
        Deadlock = "deadlock",
        /// A thread waits for a lock whose holder will not release it.
        UnreleasedLock = "unreleased_lock",
        /// A condition variable was signalled before its waiter began to wait.
        LostWakeUp = "lost_wake_up",
        /// A thread was still in a loop when the process was given up on.
        EndlessLoop = "endless_loop",
        /// A thread was still waiting when the process was given up on, and nothing is seen to end the wait.
        EndlessWait = "endless_wait",
        /// An allocation failed, or the process was killed while its memory grew.
        OutOfMemory = "out_of_memory",
        /// A call failed because no descriptor was left.
        OutOfDescriptors = "out_of_descriptors",
        /// A call failed because its descriptor had been closed.
        ClosedDescriptor = "closed_descriptor",
        /// A library call failed, and its result fits the fault.
        FailedCall = "failed_call",
        /// Where the exception that ended the process was thrown.
        ThrowSite = "throw_site",
        /// The faulting instruction used a null pointer.
        NullPointer = "null_pointer",
        /// The faulting instruction used a pointer or an index that is wrong in another way.
        BadPointer = "bad_pointer",
        /// The faulting instruction divided by zero, or its quotient overflowed.
        BadDivision = "bad_division",
        /// A function may have stored the bad value to the global that it came from.
        StoreToGlobal = "store_to_global",
        /// A function stored the bad value to the member that it came from.
        StoreToField = "store_to_field",
        /// Another thread was changing the object that the bad pointer came from.
        DataRace = "data_race",
        /// Another thread faulted while the crash was being handled.
        LaterFault = "later_fault",
        /// A recorder faulted in its own hook.
        RecorderFault = "recorder_fault",
    }
}

impl FindingKind {
    /// Whether a finding of this kind says only what the bad state was, and not what brought that about.
    pub(crate) fn is_symptom(self) -> bool {
        use FindingKind::*;
        match self {
            NullPointer | BadPointer | BadDivision | FailedLibcCheck | HeapDamage | BadRelease | FailedAssertion
            | UncaughtException | ThrowSite | Panic | LaterFault | PureVirtualCall | Trap => true,
            SanitizerError | OverwrittenLibrary | HeapOverflow | Overwritten | Uninitialised | UseAfterReturn
            | StackOverflow | EarlierPanic | Terminated | MissingInstruction | GlobalLifetime | UseAfterFree
            | DoubleFree | OverrunArray | UnloadedLibrary | UnmappedMemory | TruncatedFile | Deadlock
            | UnreleasedLock | LostWakeUp | EndlessLoop | EndlessWait | OutOfMemory | OutOfDescriptors
            | ClosedDescriptor | FailedCall | StoreToGlobal | StoreToField | DataRace | RecorderFault => false,
        }
    }

    pub(crate) fn is_hang(self) -> bool {
        matches!(self, Self::Deadlock | Self::UnreleasedLock | Self::LostWakeUp | Self::EndlessLoop | Self::EndlessWait)
    }
}

keyed! {
    /// How far the record supports a finding.
    #[derive(PartialOrd, Ord)]
    pub enum Certainty {
        /// The record proves what the message says.
        Certain = "certain",
        /// The message fits the record, and so might something else.
        Suspect = "suspect",
    }
}

/// What happened, in a word or two. A role that code decides by has a variant, so that its words are free to change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    Waits,
    Holds,
    Locked,
    Forked,
    Freed,
    Deleted,
    Reallocated,
    Other(String),
}

impl Role {
    pub fn is_release(&self) -> bool {
        matches!(self, Self::Freed | Self::Deleted | Self::Reallocated)
    }
}

impl Default for Role {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

impl<Words: Into<String>> From<Words> for Role {
    fn from(words: Words) -> Self {
        Self::Other(words.into())
    }
}

impl Deref for Role {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Waits => "waits",
            Self::Holds => "holds",
            Self::Locked => "locked",
            Self::Forked => "forked",
            Self::Freed => "freed",
            Self::Deleted => "deleted",
            Self::Reallocated => "reallocated",
            Self::Other(words) => words,
        }
    }
}

impl Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self)
    }
}

/// One thing that happened, on which a finding rests.
#[derive(Debug, Clone, Default)]
pub struct Clue {
    pub role: Role,
    /// For a thread that is stuck: the words that follow its role, such as ``for the mutex `ledger` ``.
    pub aim: Option<String>,
    /// The number of the later run that showed it. Its time is then from that run's end, and it has no tid.
    pub run: Option<u32>,
    pub tid: Option<Tid>,
    pub thread_name: Option<String>,
    pub time: Option<Nanos>,
    /// The function in which it happened, and then that function's callers.
    pub places: Vec<Place>,
    /// Where `places` may lack functions, in order.
    pub holes: Vec<Hole>,
    /// The allocator's wrapper that the first of `places` called, such as `xfree`.
    pub wrapper: Option<String>,
    /// The function of a distribution's library under which it happened, and which the program called.
    pub library_call: Option<String>,
    /// How many of the first `places` only make or destroy the object for their caller.
    pub helpers: usize,
    /// The interpreted line that led to `places`, where those are native.
    pub interpreted_caller: Option<Box<Place>>,
}

/// A point in a chain of callers at which functions may be missing, such as a library's or those that were switched off.
#[derive(Debug, Clone, Default)]
pub struct Hole {
    /// The index of the place that may have called them.
    pub under: usize,
    /// The names of those that fit, where they are known.
    pub functions: Vec<String>,
}

impl Clue {
    pub fn hole_under(&self, place: usize) -> Option<&Hole> {
        self.holes.iter().find(|hole| hole.under == place)
    }

    /// The place at which it happened. `None` also if that may be in a function which is missing from `places`.
    pub fn doer(&self) -> Option<&Place> {
        if self.hole_under(0).is_some() { None } else { self.places.first() }
    }

    /// Whether both happened in one function, or somewhere under one. Two functions may share a short name.
    pub fn has_same_doer(&self, other: &Self) -> bool {
        let doer = |clue: &Self| (clue.doer().is_some(), clue.places.first().map(|place| place.function_id));
        doer(self) == doer(other)
    }
}

/// A call that ran shortly before the end, of a function that the record otherwise hardly has.
#[derive(Debug, Clone)]
pub struct UnusualCall {
    pub call: Clue,
    /// How many earlier calls of its function the record holds, in all threads.
    pub earlier_calls: u32,
    /// The first few functions that ran within it and are as rare.
    pub rare_callees: Vec<String>,
}

/// One of the runs that `coretrace why` made.
#[derive(Debug, Clone)]
pub struct RunSummary {
    pub number: u32,
    /// Such as `with guard pages after heap blocks`.
    pub purpose: String,
    /// Such as `the same crash`.
    pub outcome: &'static str,
}

/// What crashes or hangs of one kind have in common, in words such as `SIGSEGV in store < save < main`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signature(pub String);

impl Signature {
    const BEFORE_REASON: &str = ", stopped for ";

    /// Tells apart the aborts that have the same frames.
    pub fn with_reason(self, reason: &str) -> Self {
        Self(self.0 + Self::BEFORE_REASON + reason)
    }

    /// The signal and the frames. A trap may change which check notices one bug, and leaves these as they are.
    pub fn without_reason(&self) -> &str {
        self.0.split(Self::BEFORE_REASON).next().unwrap_or_default()
    }

    /// The eight hex digits that stand for it.
    pub fn hash(&self) -> String {
        format!("{:08x}", crc32fast::hash(self.0.as_bytes()))
    }
}
