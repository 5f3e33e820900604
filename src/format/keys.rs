//! The words that machine-readable outputs have for the model's variants. They are promised, unlike labels.

use crate::model::facts::{FoundBy, ModuleStatus, StackEnd};
use crate::model::findings::{Certainty, FindingKind};
use crate::model::timeline::{End, GapKind, Start};
use crate::model::values::Content;

pub trait Key {
    fn key(&self) -> &'static str;
}

impl Key for Start {
    fn key(&self) -> &'static str {
        match self {
            Self::Observed => "observed",
            Self::BeforeRing => "before_ring",
            Self::InGap => "in_gap",
            Self::Resumed => "resumed",
            Self::Unrecorded => "unrecorded",
        }
    }
}

impl Key for End {
    fn key(&self) -> &'static str {
        match self {
            Self::Observed => "observed",
            Self::Unwound => "unwound",
            Self::Unseen => "unseen",
            Self::TailCall => "tail_call",
            Self::Suspended => "suspended",
            Self::Lost => "lost",
            Self::Open => "open",
        }
    }
}

impl Key for GapKind {
    fn key(&self) -> &'static str {
        match self {
            Self::Overwritten => "overwritten",
            Self::Missing => "missing",
            Self::Thinned => "dropped",
            Self::SlowCallsOnly => "slow_calls_only",
            Self::Paused => "paused",
            Self::Unattributed => "unattributed",
        }
    }
}

impl Key for StackEnd {
    fn key(&self) -> &'static str {
        match self {
            Self::Outermost => "outermost",
            Self::Fiber => "fiber",
            Self::NoRegisters => "no_registers",
            Self::BadReturnAddress(_) => "bad_return_address",
            Self::Unreadable(_) => "unreadable",
            Self::NoUnwindInfo(_) => "no_unwind_info",
            Self::Loops => "loops",
            Self::TooDeep(_) => "too_deep",
            Self::Unknown => "unknown",
        }
    }
}

impl Key for FoundBy {
    fn key(&self) -> &'static str {
        match self {
            Self::Registers => "registers",
            Self::Cfi => "cfi",
            Self::SignalFrame => "signal_frame",
            Self::BadCall => "bad_call",
            Self::FramePointer => "frame_pointer",
            Self::Ring => "ring",
            Self::Unknown => "unknown",
            Self::TailCall => "tail_call",
        }
    }
}

impl Key for ModuleStatus {
    fn key(&self) -> &'static str {
        match self {
            Self::Verified => "verified",
            Self::Unverified => "unverified",
            Self::Mismatched => "mismatched",
            Self::Missing => "missing",
        }
    }
}

impl Key for Content {
    fn key(&self) -> &'static str {
        match self {
            Self::Known(_) => "known",
            Self::OptimisedOut => "optimised_out",
            Self::Unavailable => "unavailable",
        }
    }
}

impl Key for Certainty {
    fn key(&self) -> &'static str {
        match self {
            Self::Certain => "certain",
            Self::Suspect => "suspect",
        }
    }
}

impl Key for FindingKind {
    fn key(&self) -> &'static str {
        match self {
            Self::SanitizerError => "sanitizer_error",
            Self::StackOverflow => "stack_overflow",
            Self::LaterFault => "later_fault",
            Self::FailedAssertion => "failed_assertion",
            Self::UncaughtException => "uncaught_exception",
            Self::Panic => "panic",
            Self::FailedLibcCheck => "failed_libc_check",
            Self::UseAfterFree => "use_after_free",
            Self::DoubleFree => "double_free",
            Self::UnloadedLibrary => "unloaded_library",
            Self::UnmappedMemory => "unmapped_memory",
            Self::TruncatedFile => "truncated_file",
            Self::Deadlock => "deadlock",
            Self::UnreleasedLock => "unreleased_lock",
            Self::LostWakeUp => "lost_wake_up",
            Self::FailedCall => "failed_call",
            Self::ThrowSite => "throw_site",
            Self::NullPointer => "null_pointer",
            Self::BadPointer => "bad_pointer",
            Self::BadDivision => "bad_division",
            Self::StoreToGlobal => "store_to_global",
        }
    }
}
