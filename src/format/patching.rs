//! The numbers with which plans and the registry say what `coretrace record` patched, as in `recorder/layout.h`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::layouts::layouts;

/// Where `Patching` lies in the registry.
pub const OFFSET: u64 = 640;

/// What became of a module.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    NoUnwindInfo = 1,
    HasOwnRecorder,
    Go,
    Sanitizer,
    FragileCode,
    OtherCpu,
    NoPlan,
    Forbidden,
    NoRoomNearby,
}

/// What became of a function in a patched module.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Patched,
    EndUnseen,
    NoRoomAtEntry,
    NotOrdinary,
    /// The function's code in memory differed from its file. It is also counted as `Patched` or `EndUnseen`.
    CodeDiffers,
}

layouts! {
    struct Patching is "coretrace_patching" {
        function_counts: [u32; 5],
        misses_later_modules: u32,
        module_counts: [u32; 10],
        first_modules: [[u8; 28]; 10],
        costly_count: u32,
        first_costly: [u8; 28],
        is_switching_refused: u32,
    }
}

#[test]
fn every_field_and_constant_is_as_in_layout_h() {
    let constants = [
        ("offsetof(struct coretrace_process, patching)", OFFSET),
        ("CORETRACE_NO_UNWIND_INFO", Verdict::NoUnwindInfo as u64),
        ("CORETRACE_HAS_OWN_RECORDER", Verdict::HasOwnRecorder as u64),
        ("CORETRACE_GO", Verdict::Go as u64),
        ("CORETRACE_SANITIZER", Verdict::Sanitizer as u64),
        ("CORETRACE_FRAGILE_CODE", Verdict::FragileCode as u64),
        ("CORETRACE_OTHER_CPU", Verdict::OtherCpu as u64),
        ("CORETRACE_NO_PLAN", Verdict::NoPlan as u64),
        ("CORETRACE_PATCH_FORBIDDEN", Verdict::Forbidden as u64),
        ("CORETRACE_NO_ROOM_NEARBY", Verdict::NoRoomNearby as u64),
        ("CORETRACE_END_UNSEEN", Fate::EndUnseen as u64),
        ("CORETRACE_NO_ROOM_AT_ENTRY", Fate::NoRoomAtEntry as u64),
        ("CORETRACE_NOT_ORDINARY", Fate::NotOrdinary as u64),
        ("CORETRACE_CODE_DIFFERS", Fate::CodeDiffers as u64),
    ];
    assert_eq!(super::layouts::disagreements("layout.h", FIELDS, &constants), "");
}
