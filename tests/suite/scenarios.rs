//! Crashes each program in testdata/scenarios, and compares the timeline with the truth in its first lines:
//!
//! - `calls:` some thread's whole tree, of `main` and the functions marked FN
//! - `open:` a pattern for some thread's chain of last calls
//! - `unwound:` a pattern for all the calls that were left without a return; none if absent
//! - `name:` some thread's name
//! - `signal:` the signal
//! - `notes:` all the diagnostics; none if absent

use std::fs;

use regex_lite::Regex;

use crate::harness::trace::{Extracted, last_chain};
use crate::harness::{ROOT, Sandbox};

pub struct Scenario {
    /// Relative to testdata.
    pub path: String,
    text: String,
}

impl Scenario {
    pub fn named(name: &str) -> Self {
        let path = format!("scenarios/{name}");
        Self { text: fs::read_to_string(format!("{ROOT}/testdata/{path}")).unwrap(), path }
    }

    pub fn all() -> Vec<Self> {
        let names = fs::read_dir(format!("{ROOT}/testdata/scenarios")).unwrap().map(|entry| entry.unwrap().file_name());
        let all: Vec<_> =
            names.map(|name| Self::named(name.to_str().unwrap())).filter(|each| !each.path.ends_with(".h")).collect();
        assert!(all.len() > 20);
        all
    }

    pub fn compiler<'a>(&self, c: &'a str, cxx: &'a str) -> &'a str {
        if self.path.ends_with(".c") { c } else { cxx }
    }

    fn truths(&self, kind: &str) -> Vec<&str> {
        self.text.lines().filter_map(|line| line.strip_prefix(&format!("// {kind}: "))).collect()
    }

    /// The ways in which `found` departs from the given kinds of truth.
    pub fn faults(&self, found: Extracted, kinds: &[&str]) -> Vec<String> {
        let marked = Regex::new(r"(?m)^FN [^(]*?(\w+)\(").unwrap();
        let names: Vec<_> = marked.captures_iter(&self.text).map(|found| found[1].to_owned()).collect();
        let found = found.keeping(|name| name == "main" || names.iter().any(|each| each == name));
        let unwound = found.slices().filter(|slice| slice.args["end"] == "unwound").map(|slice| slice.name.as_str());
        let unwound = unwound.collect::<Vec<_>>().join(" ");
        let mut faults = Vec::new();
        for &kind in kinds {
            let seen: Vec<String> = match kind {
                "calls" => found.trees(),
                "open" => found.threads.values().map(|slices| last_chain(slices)).collect(),
                "unwound" => vec![unwound.clone()],
                "name" => {
                    found.events.iter().filter_map(|event| event["args"]["name"].as_str().map(String::from)).collect()
                }
                "signal" => vec![found.report["signal"]["name"].as_str().unwrap_or_default().into()],
                _ => vec![found.notes().join(" ")],
            };
            let mut truths = self.truths(kind);
            truths.extend((truths.is_empty() && matches!(kind, "unwound" | "notes")).then_some(""));
            for truth in truths {
                let pattern = if matches!(kind, "open" | "unwound") { truth.into() } else { regex_lite::escape(truth) };
                if !seen.iter().any(|each| Regex::new(&format!("^(?:{pattern})$")).unwrap().is_match(each)) {
                    faults.push(format!("{} {kind}: want {truth}, got {:.300}", self.path, seen.join(" | ")));
                }
            }
        }
        faults
    }
}

pub const EVERYTHING: &[&str] = &["calls", "open", "unwound", "name", "signal", "notes"];

fn check_all(c: &str, cxx: &str) {
    let check = |scenario: &Scenario| {
        let sandbox = Sandbox::with_program(scenario.compiler(c, cxx), &scenario.path);
        let with_clock = |clock| {
            sandbox.crash(&format!("env CORETRACE_CLOCK={clock} ./program"));
            scenario.faults(sandbox.extract(), EVERYTHING).into_iter().map(move |fault| format!("{clock}: {fault}"))
        };
        ["exact", "sampled"].into_iter().flat_map(with_clock).collect::<Vec<_>>()
    };
    assert_eq!(Scenario::all().iter().flat_map(check).collect::<Vec<_>>().join("\n"), "");
}

#[test]
fn gcc() {
    check_all("gcc", "g++");
}

#[test]
fn clang() {
    check_all("clang", "clang++");
}

#[test]
fn a_longjmp_is_followed_wherever_libc_keeps_its_key() {
    // With a scheme that the recorder does not know, the hooks notice the jump unless the next frame is larger.
    for (rotation, name) in [(17, "large_frames.c"), (17, "long_jump.c"), (23, "long_jump.c")] {
        let scenario = Scenario::named(name);
        for compiler in ["gcc", "clang"] {
            let compiler = format!("{compiler} -DROTATION={rotation} $DATA/programs/own_setjmp.S");
            let found = Sandbox::with_core(&compiler, &scenario.path).extract();
            assert_eq!(scenario.faults(found, EVERYTHING), [""; 0], "{compiler}");
        }
    }
}

#[test]
fn gcore_gives_the_same_timelines() {
    for name in ["named_thread.c", "own_handler.c", "wrapped_ring.c", "exited_thread.c"] {
        let scenario = Scenario::named(name);
        let sandbox = Sandbox::with_program("gcc", &scenario.path);
        sandbox.crash_under_gdb("./program");
        assert_eq!(scenario.faults(sandbox.extract(), EVERYTHING), [""; 0]);
    }
}
