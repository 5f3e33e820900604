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
    ("zeroed", TWICE, &["stock_zeroed (called by zeroed) through take"]),
    ("keeper", TWICE, &["stock_sized (called by keeper) had"]),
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

#[test]
fn the_caller_of_a_function_that_was_not_patched_is_not_the_doer() {
    let sandbox = Sandbox::new();
    // The jump back into the first bytes of `close_log` leaves no room for a patch.
    let source = r#"#include "scenario.h"
        FILE *volatile log_file;
        void close_log(FILE *);
        __asm__(".text\n.type close_log, @function\nclose_log: .cfi_startproc\npush %rbx\n.cfi_adjust_cfa_offset 8\n"
                "1: test %rdi, %rdi\nje 1b\ncall fclose@PLT\npop %rbx\n.cfi_adjust_cfa_offset -8\nret\n.cfi_endproc\n"
                ".size close_log, . - close_log");
        FN void shut_down(void) { close_log(log_file), WORK(); }
        int main(void) { log_file = fopen("/dev/null", "w"), shut_down(), free(log_file), WORK(); }"#;
    sandbox.write("program.c", source);
    sandbox.run("gcc -O2 -g -w program.c -o program");
    sandbox.crash("coretrace record -- ./program");
    assert_eq!(complaint(&sandbox, "extract core", &("unpatched", TWICE, &["freed by code within shut_down"])), None);
}
