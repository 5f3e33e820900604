//! A damaged heap, and the release of what is no block.

use crate::harness::glibc;
use crate::harness::verdicts::{Expected, check};

const KINDS: &[&str] = &["heap_damage", "bad_release"];
const NAME: &str = "new_name";

const RECORDED: &[Expected] = &[
    (
        "text_into_used",
        "heap_damage suspect",
        &["25 bytes or more past the end of a block of 24 bytes", NAME, "set_name (called by"],
    ),
    ("text_into_top", "heap_damage suspect", &["the size of the top chunk", NAME]),
    ("in_threads_arena", "heap_damage suspect", &["\"worker\"", NAME]),
    ("text_into_unsorted", "heap_damage suspect", &["the size of the next chunk", NAME]),
    ("text_into_cached", "heap_damage suspect", &[NAME]),
    ("one_byte", "heap_damage suspect", &["for 1 byte or more", NAME]),
    ("plausible_size", "heap_damage suspect", &["for 1 byte or more", NAME]),
    ("numbers_into_used", "heap_damage suspect", &["a block of 56 bytes", "new_samples", "fill (called by"]),
    ("into_a_pointer", "heap_damage suspect", &["new_samples", "`sensor->limit`, lay 8 bytes after"]),
    ("underflow", "heap_damage suspect", &["the size of a block of 64 bytes", "!new_name"]),
    ("cached_link", "heap_damage suspect", &["the thread's cache", "freed by cancel", "new_request", "!release"]),
    ("fast_link", "heap_damage suspect", &["a fast bin", "!release"]),
    ("inside", "bad_release certain", &["drop_line", "`line->text` to free", "3 bytes into a block of 49 bytes"]),
    ("inside_by_jump", "bad_release certain", &["3 bytes into a block of 49 bytes"]),
    ("literal", "bad_release certain", &["to a literal"]),
    ("global", "bad_release certain", &["the global `scratch`"]),
    ("local", "bad_release certain", &["`buffer`, a local of local"]),
    ("sound", "", &[]),
    ("sound_arena", "", &[]),
];

const UNRECORDED: &[Expected] = &[
    ("text_into_used", "heap_damage certain", &["25 bytes or more past the end of a block of up to 24 bytes"]),
    ("in_threads_arena", "heap_damage certain", &["a block of up to 24 bytes"]),
    ("text_into_top", "heap_damage certain", &["the top chunk"]),
    ("plausible_size", "heap_damage certain", &["for 1 byte or more past the end of a block of up to 24 bytes"]),
    ("into_a_pointer", "heap_damage suspect", &["a block of up to 56 bytes"]),
    ("inside", "bad_release certain", &["3 bytes into a block of up to 56 bytes"]),
    ("sound", "", &[]),
];

#[test]
fn damage_names_the_block_that_overflowed() {
    for compiler in ["gcc -O2", "clang -O2", "gcc -O0", &format!("gcc -O2 {}", glibc::CURRENT)] {
        check(&format!("coretrace cc {compiler}"), "damage.c", KINDS, RECORDED);
    }
}

#[test]
fn the_walk_needs_no_recorder_and_no_symbols_of_glibc() {
    for options in ["", "-static", glibc::CURRENT, glibc::OLDEST] {
        // The oldest glibc does not check the top chunk's size.
        let cases = UNRECORDED.iter().filter(|case| options != glibc::OLDEST || case.0 != "text_into_top");
        check(&format!("gcc -O0 -pthread {options}"), "damage.c", KINDS, &Vec::from_iter(cases.copied()));
    }
}

#[test]
fn a_release_that_fails_half_way_is_not_called_a_second_one() {
    let cases: &[Expected] = &[
        ("unsorted_at_release", "", &[]),
        ("fast_bin_at_release", "", &[]),
        ("twice", "bad_release certain", &["already free"]),
    ];
    for options in ["", glibc::CURRENT] {
        check(&format!("gcc -O0 -pthread {options}"), "damage.c", &["bad_release"], cases);
    }
}
