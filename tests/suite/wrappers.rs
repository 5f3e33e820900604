//! Findings name the function that called an allocator's wrapper.

use crate::harness::Sandbox;
use crate::history::{Expected, complaint};

const TWICE: &str = "double_free certain";
const CASES: &[Expected] = &[
    (
        "plain",
        TWICE,
        &[
            "write_off (called by plain) through give made",
            "by sell (called by plain) through give",
            "stock (called by",
        ],
    ),
    ("counted", TWICE, &["by sell_counted (called by counted) through give_counted", "through take_counted had"]),
    ("by_table", TWICE, &["by sell_by_table (called by by_table) through give_by_table"]),
    ("inlined", TWICE, &["by sell_inlined (called by inlined) through give_inlined"]),
    ("shared", TWICE, &["by item_destroy (called by item_unref, called by sell_shared) in"]),
    ("callback", TWICE, &["by on_timer (called by callback) in"]),
];

#[test]
fn a_wrapper_is_known_by_what_it_does() {
    for compiler in ["gcc -O2", "clang -O2", "gcc -O0"] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("{compiler} -g -w -pthread $DATA/history/wrappers.c -o program"));
        let crash = |case: &Expected| {
            sandbox.crash(&format!("coretrace record -- ./program {}", case.0));
            complaint(&sandbox, "extract core", case)
        };
        let complaints: String = CASES.iter().filter_map(crash).collect();
        assert!(complaints.is_empty(), "{compiler}: {complaints}");
    }
}
