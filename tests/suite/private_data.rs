//! What the outputs hold of a process's secrets and strings, and who may read them.

use std::os::unix::process::ExitStatusExt;

use crate::harness::bundle_file::Bundle;
use crate::harness::{Sandbox, assert_mentions, text};

const TOKEN: &str = "madeup_Zq7Xw2Vk9Jr4Ht6Gs8Fp3Dn5Bm1LcYyQxWzKvJuHtGsFrDqBpMoLnC";
const CUSTOMER: &str = "Wilhelmina Oakhurst";
const ALL_FILES: &str = "-o out/a.html -o out/a.pftrace -o out/a.json -o out/a.txt -o out/a.raw -o out/a.ctb";

fn with_program() -> Sandbox {
    let sandbox = Sandbox::new();
    // Without its source, the program's own text cannot get into the outputs.
    sandbox
        .run("cp $DATA/programs/secrets.cpp .; g++ -g -w -fno-stack-protector secrets.cpp -o program; rm secrets.cpp");
    sandbox
}

/// The program's command line has the token across the 80th byte, where a core's notes end.
fn invocation(way: &str) -> String {
    format!("env API_TOKEN={TOKEN} ./program {way} {} --token={TOKEN}", "x".repeat(40))
}

/// What `script` prints, and what the files that it leaves in `out` hold once they are unpacked.
fn published(sandbox: &Sandbox, script: &str) -> String {
    let mut all = text(&sandbox.attempt(&format!("rm -rf out; mkdir out; ulimit -c 0; {script}")).stdout);
    for name in sandbox.run("ls out/*").lines() {
        all += &match name.rsplit('.').next() {
            Some("ctb") => Bundle::of(&sandbox.read(name)).contents.to_string(),
            Some("html") => sandbox.run(&format!(r#"grep -oP 'id="model-data">\K[^<]*' {name} | base64 -d | gunzip"#)),
            _ => text(&sandbox.read(name)),
        };
    }
    all
}

/// No six bytes of `secret` are there as text or in a hexadecimal number, and no eight as a decimal one.
#[track_caller]
fn assert_withholds(all: &str, secret: &str, what: &str) {
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
    let pieces = secret.as_bytes().windows(6).flat_map(|piece| [text(piece), format!("{:x}", number(piece))]);
    for piece in pieces.chain(secret.as_bytes().windows(8).map(|piece| number(piece).to_string())) {
        if let Some(at) = all.find(&piece) {
            panic!("{what} shows {piece}: {}", text(&all.as_bytes()[at.saturating_sub(200)..at + piece.len()]));
        }
    }
}

#[test]
fn every_output_of_a_core_names_the_variable_in_place_of_its_value() {
    let sandbox = with_program();
    for way in ["null", "pointer", "return", "throw"] {
        sandbox.crash(&invocation(way));
        let all = published(&sandbox, &format!("coretrace extract core --json --bundle-values {ALL_FILES}"));
        assert_withholds(&all, TOKEN, way);
        assert_mentions(&all, &["--token=$API_TOKEN"]);
        match way {
            "null" => assert_mentions(&all, &[r#"\"$API_TOKEN\""#, r#"\"$LATE\""#, "Bearer $API_TOKEN", CUSTOMER]),
            "throw" => assert_mentions(&all, &["refused $API_TOKEN...", "...<part of $API_TOKEN>…"]),
            _ => {}
        }
    }
}

#[test]
fn a_live_process_keeps_its_secrets_and_gets_private_files() {
    let sandbox = with_program();
    let (running, _) = sandbox.start(&invocation("wait"), "ready");
    running.await_standstill();
    let in_gdb = format!("-x $ROOT/gdb-scripts/funtrace_gdb.py -ex 'coretrace {ALL_FILES}'");
    for script in [
        format!("coretrace attach {} {ALL_FILES}", running.pid()),
        format!("gdb -nx -batch -iex 'set print frame-arguments none' -p {} {in_gdb}", running.pid()),
    ] {
        let all = published(&sandbox, &format!("umask 022; {script}"));
        assert_withholds(&all, TOKEN, &script);
        assert_mentions(&all, &["Bearer $API_TOKEN", CUSTOMER]);
        assert_eq!(sandbox.run("stat -c %a out/a.html out/a.json out/a.ctb"), "600\n600\n644\n");
    }
}

#[test]
fn logs_get_lengths_and_last_words_unless_strings_are_asked_for() {
    let sandbox = with_program();
    let run = |options: &str, way| {
        published(&sandbox, &format!("umask 022; coretrace run --json --out out {options} -- {}", invocation(way)))
    };
    for way in ["null", "pointer", "customer", "short", "return", "throw", "open"] {
        let all = run("--record", way);
        [TOKEN, CUSTOMER].into_iter().for_each(|secret| assert_withholds(&all, secret, way));
        assert_eq!(sandbox.run("stat -c %a out/* | uniq"), "644\n");
        match way {
            "null" => assert_mentions(&all, &["<text of 19 bytes>", "$API_TOKEN in <text of 61 bytes>"]),
            "throw" => assert_mentions(&all, &["refused $API_TOKEN"]),
            _ => {}
        }
    }
    let all = run("--record --show-strings", "open");
    assert_withholds(&all, TOKEN, "--show-strings");
    assert_mentions(&all, &[CUSTOMER, "<part of $API_TOKEN>___"]);
    assert_eq!(sandbox.run("stat -c %a out/*.html; stat -c %a out/*.ctb"), "600\n644\n");

    assert_mentions(&run("--bundle-values", "null"), &[CUSTOMER]);
    assert_eq!(sandbox.run("stat -c %a out/*.html; stat -c %a out/*.ctb"), "644\n600\n");
    sandbox.run("mkdir found; mv out/*.ctb found");
    sandbox.crash(&invocation("customer"));
    sandbox.run("mv core found");
    let ci = |options: &str| {
        published(&sandbox, &format!("umask 022; GITHUB_STEP_SUMMARY=out/step coretrace ci found --out out {options}"))
    };
    let all = ci("");
    [TOKEN, CUSTOMER].into_iter().for_each(|secret| assert_withholds(&all, secret, "ci"));
    assert_mentions(&all, &["2 crashes", "<text of 19 bytes>"]);
    assert_eq!(sandbox.run("stat -c %a out/* | uniq"), "644\n");
    assert_mentions(&ci("--show-strings"), &[CUSTOMER]);
    assert_eq!(sandbox.run("stat -c %a out/summary.* out/junit.xml | uniq"), "600\n");
}

#[test]
fn a_log_has_the_constants_of_marks_and_the_lengths_of_their_other_strings() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "log.c",
        r#"#include <stdio.h>
           #include <stdlib.h>
           struct { char what[80], detail[80]; } entries[8];
           unsigned count;
           int main(int, char **words) {
               const char *texts[] = {"connected", words[1], getenv("API_TOKEN")};
               for (; count < 3; count++) sprintf(entries[count].what, "%s", texts[count]), sprintf(entries[count].detail, "%s", texts[count]);
               abort();
           }"#,
    );
    sandbox.write(
        "log.toml",
        "[rings]\nsymbol = 'entries'\n[ring]\ncursor = { symbol = 'count' }\ncursor_is = 'count'\n\
         [entry]\nname = 'what'\nvalues = ['detail']",
    );
    sandbox.run("gcc -g -std=c2x log.c -o program; rm log.c");
    let run = |options: &str| {
        let command = format!("--layout log.toml --no-command-line {options} -- ./program '{CUSTOMER}'");
        published(&sandbox, &format!("API_TOKEN={TOKEN} coretrace run --out out {command}"))
    };
    let all = run("");
    [TOKEN, CUSTOMER].into_iter().for_each(|secret| assert_withholds(&all, secret, "marks"));
    assert_mentions(&all, &["connected detail=connected", "<text of 19 bytes> detail=<text of 19 bytes>"]);
    let all = run("--show-strings");
    assert_withholds(&all, TOKEN, "marks");
    assert_mentions(&all, &["$API_TOKEN detail=$API_TOKEN", CUSTOMER]);
    assert_eq!(sandbox.run("stat -c %a out/*.ctb"), "600\n");
}

#[test]
fn a_ring_files_command_line_has_no_secret() {
    let sandbox = with_program();
    // The last word has the token across the end of what the recorder keeps.
    let command = format!("{} {}{TOKEN}", invocation("null"), "y".repeat(100));
    sandbox.attempt(&format!("mkdir rings; ulimit -c 0; CORETRACE_DIR=rings coretrace record -- {command}"));
    let all = published(&sandbox, "coretrace recover rings --json --out out");
    assert_withholds(&all, TOKEN, "recover");
    assert_mentions(&all, &["--token=$API_TOKEN y", "y$API_TOKEN\""]);
}

#[test]
fn files_with_values_are_no_more_readable_than_their_input() {
    let sandbox = with_program();
    sandbox.crash(&invocation("null"));
    for (preparation, arguments, modes) in [
        ("chmod 600 core;", "core", "600 644"),
        ("", "core --no-values", "644 644"),
        ("", "core --bundle-values", "600 600"),
        ("chmod 640 core;", "core", "640 644"),
        ("chmod 644 core;", "core", "644 644"),
        ("cat core |", "-", "600 644"),
        ("umask 077;", "core", "600 600"),
    ] {
        let extract = format!("umask 022; {preparation} coretrace extract {arguments} -o a.html -o a.ctb >/dev/null");
        assert_eq!(sandbox.run(&format!("{extract}; echo -n $(stat -c %a a.html a.ctb)")), modes, "{extract}");
    }
}

#[test]
fn an_interrupted_write_leaves_nothing() {
    let sandbox = with_program();
    sandbox.crash(&invocation("null"));
    // The kernel ends the process with SIGXFSZ in mid-write.
    let output =
        sandbox.attempt("mkdir out; echo old >out/a.html; ulimit -c 0 -f 1; exec coretrace extract core -o out/a.html");
    assert_eq!(output.status.signal(), Some(libc::SIGXFSZ));
    assert_eq!(sandbox.run("ls -A out; cat out/a.html"), "a.html\nold\n");
}
