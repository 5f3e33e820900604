//! The public enums. Each is a copy of one in the model, so that a change to the model cannot change the API.

use std::fmt::{self, Display};

use crate::format::keys::Key;
use crate::model::{facts, findings, timeline};

/// Declares a public enum and its conversion from the model's. It prints as the word that the JSON report has for it.
macro_rules! public {
    ($(#[$about:meta])* $name:ident for $model:ty { $($(#[$doc:meta])* $variant:ident = $in_model:ident,)* }) => {
        $(#[$about])*
        ///
        /// It prints as the word that the JSON report has for it.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name { $($(#[$doc])* $variant),* }

        impl $name {
            pub(super) fn of(model: $model) -> Self {
                match model { $(<$model>::$in_model => Self::$variant),* }
            }
        }

        impl Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(match self { $(Self::$variant => <$model>::$in_model.key()),* })
            }
        }
    };
}

public! {
    /// How far the record supports a finding.
    Certainty for findings::Certainty {
        /// The record proves what the message says.
        Certain = Certain,
        /// The message fits the record, and so might something else.
        Suspect = Suspect,
    }
}

public! {
    /// What a finding is about. `coretrace manual findings` says when each kind is given.
    FindingKind for findings::FindingKind {
        /// A sanitizer ended the process.
        SanitizerError = SanitizerError,
        /// A recursion used up a thread's stack.
        StackOverflow = StackOverflow,
        /// An `assert` failed.
        FailedAssertion = FailedAssertion,
        /// A C++ exception was not caught.
        UncaughtException = UncaughtException,
        /// A Rust panic ended the process.
        Panic = Panic,
        /// The fault is in a freed block, or its bad operand was read from one.
        UseAfterFree = UseAfterFree,
        /// A block was released twice.
        DoubleFree = DoubleFree,
        /// One of glibc's own checks failed, such as those of the heap.
        FailedLibcCheck = FailedLibcCheck,
        /// The fault is in a library that `dlclose` had unloaded.
        UnloadedLibrary = UnloadedLibrary,
        /// The fault is in memory that the process had unmapped.
        UnmappedMemory = UnmappedMemory,
        /// The fault is past the end of a mapped file that the process had cut.
        TruncatedFile = TruncatedFile,
        /// Threads wait for one another in a cycle.
        Deadlock = Deadlock,
        /// A thread waits for a lock whose holder will not release it.
        UnreleasedLock = UnreleasedLock,
        /// A condition variable was signalled before its waiter began to wait.
        LostWakeUp = LostWakeUp,
        /// A library call failed, and its result fits the fault.
        FailedCall = FailedCall,
        /// Where the exception that ended the process was thrown.
        ThrowSite = ThrowSite,
        /// The faulting instruction used a null pointer.
        NullPointer = NullPointer,
        /// The faulting instruction used a pointer or an index that is wrong in another way.
        BadPointer = BadPointer,
        /// The faulting instruction divided by zero, or its quotient overflowed.
        BadDivision = BadDivision,
        /// A function may have stored the bad value to the global that it came from.
        StoreToGlobal = StoreToGlobal,
        /// Another thread faulted while the crash was being handled.
        LaterFault = LaterFault,
    }
}

public! {
    /// How the start of a call is known.
    CallStart for timeline::Start {
        /// The entry was recorded.
        Observed = Observed,
        /// The entry was overwritten, so the call started no later than its start.
        BeforeRing = BeforeRing,
        /// The entry lies in a gap, so the call started no later than its start.
        InGap = InGap,
        /// The call's fiber runs again from here.
        Resumed = Resumed,
        /// Only the return was recorded.
        Unrecorded = Unrecorded,
    }
}

public! {
    /// How the end of a call is known.
    CallEnd for timeline::End {
        /// The return was recorded.
        Observed = Observed,
        /// The call was still running at the end.
        Open = Open,
        /// An exception, a `longjmp` or the thread's exit left the call, no later than its end.
        Unwound = Unwound,
        /// The return was not recorded, and came no later than the call's end.
        Unseen = Unseen,
        /// The call jumped to a function that may be untraced, and ran at least until its end.
        TailCall = TailCall,
        /// The call's fiber stops running here.
        Suspended = Suspended,
        /// The end is not in the record.
        Lost = Lost,
    }
}

public! {
    /// Why some of a ring's events are missing.
    GapReason for timeline::GapKind {
        /// The ring wrapped.
        Overwritten = Overwritten,
        /// The ring wrapped, and the calls that took long were kept.
        SlowCallsOnly = SlowCallsOnly,
        /// The events were not saved, or are damaged.
        Missing = Missing,
        /// The program paused the recorder.
        Paused = Paused,
        /// No event is missing, but the sampled clock cannot tell which call took this time.
        Unattributed = Unattributed,
        /// Short calls were dropped to stay within `Options::max_calls`.
        Dropped = Thinned,
    }
}

public! {
    /// How a frame of a stack was found.
    FoundBy for facts::FoundBy {
        /// It is the innermost frame, and comes from the thread's registers.
        Registers = Registers,
        /// The module's unwind rules led to it.
        Cfi = Cfi,
        /// A signal interrupted it, and the kernel saved its registers.
        SignalFrame = SignalFrame,
        /// It made a call to an address that holds no code.
        BadCall = BadCall,
        /// The frame pointer led to it. That is a guess, which can skip a frame.
        FramePointer = FramePointer,
        /// It is an open call of the ring, where the stack was not saved or could not be unwound.
        Ring = Ring,
        /// It is an open call that has jumped out of its frame.
        TailCall = TailCall,
        /// A later release wrote the bundle, and found the frame in a way that this one does not know.
        Unknown = Unknown,
    }
}
