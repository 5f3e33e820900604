//! Programs with one planted bug among random innocent work. No finding may accuse an innocent function.
//!
//! `CORETRACE_TEST_PROGRAMS` is the number of programs, and `CORETRACE_TEST_SEED` the seed of the first. Each later
//! program has the next seed, so a failure names the seed that repeats it alone.

mod bugs;
mod giving_up;
mod noise;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fastrand::Rng;
use rayon::prelude::*;
use serde_json::Value;

use crate::harness::{Sandbox, text};
use bugs::Bug;
use noise::Noise;

static BUGS: LazyLock<Vec<&Bug>> = LazyLock::new(|| bugs::BUGS.iter().chain(giving_up::BUGS).collect());

const PRELUDE: &str = r#"#include "scenario.h"
#include <fcntl.h>
#include <sys/mman.h>
#define SIZE (1 << 20)
#define MAP() ((char *)mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
struct price { long cents; };
struct item { struct item *next; struct price *price; long id[3]; struct price *discount; };
struct files { FILE *overrides, *log; };
struct price price = {5};
struct item *item;
struct price *current = &price;
struct files *files;
char *buffer, *spare;
void *volatile kept;
volatile int never, always = 1;
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
"#;

/// The roles of evidence that blame their function. Others, such as `reused`, only say what else happened.
const BLAMING_ROLES: &[&str] = &[
    "freed",
    "deleted",
    "munmap",
    "thrown",
    "fopen failed",
    "malloc failed",
    "opened",
    "closed",
    "stored",
    "fills",
    "changing",
    "changed",
];

struct Program {
    bug: &'static Bug,
    compiler: String,
    source: String,
}

/// The seed picks the kind of bug in turn, so that a few programs cover every kind.
fn generate(seed: u64) -> Program {
    let (mut rng, bug) = (Rng::with_seed(seed), BUGS[seed as usize % BUGS.len()]);
    let compilers = if bug.is_cpp { ["g++", "clang++"] } else { ["gcc", "clang"] };
    let compiler = format!("{} {}", compilers[rng.usize(..2)], ["-O0", "-O1", "-O2", "-O2"][rng.usize(..4)]);
    let mut noise = Noise::new(rng);
    let mut main = noise.handlers();
    for step in bug.steps {
        main += &noise.calls();
        main += &format!("    {step}\n");
    }
    let (functions, innocent) = (bug.functions, noise.functions);
    let source = format!("{PRELUDE}{functions}\n{innocent}int main(void) {{\n{main}    return 0;\n}}\n");
    Program { bug, compiler, source }
}

/// What is false in a finding. Only the bug's own functions are not named `innocent_…` or `caller_…`. A caller may be
/// named as one, and never as the doer.
fn accusation(finding: &Value) -> Option<String> {
    let blames_caller = |clue: &Value| {
        let function = clue["function"].as_str().unwrap_or("");
        BLAMING_ROLES.iter().any(|role| clue["role"] == *role)
            && (function == "main" || function.starts_with("caller_"))
    };
    let is_false = finding["message"].as_str().unwrap().contains("innocent_")
        || finding["evidence"].as_array().unwrap().iter().any(blames_caller);
    is_false.then(|| format!("{} {}: {}", finding["kind"], finding["certainty"], finding["message"]))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Named,
    Missed,
    /// The innocent work made the bug harmless, as when it allocates the freed block again.
    Survived,
}

fn try_program(command: &str, seed: u64) -> Result<(&'static Bug, Outcome), String> {
    let (Program { bug, compiler, source }, sandbox) = (generate(seed), Sandbox::new());
    let file = if bug.is_cpp { "program.cpp" } else { "program.c" };
    sandbox.write(file, &source);
    sandbox.run(&format!("{compiler} -g -w -pthread -I$DATA/scenarios {file} -o program"));
    let output = sandbox.attempt(&format!("coretrace {command} --json --timeout 60s -- ./program"));
    let failure = |what: String| format!("seed {seed}, {}, {compiler}: {what}\n{source}", bug.name);
    let Ok(report) = serde_json::from_slice::<Value>(&output.stdout) else {
        return match output.status.success() {
            true => Ok((bug, Outcome::Survived)),
            false => Err(failure(format!("there is no report: {}", text(&output.stderr)))),
        };
    };
    let findings = report["findings"].as_array().unwrap();
    if let Some(accusation) = findings.iter().find_map(accusation) {
        return Err(failure(accusation));
    }
    let is_named = findings.iter().any(|finding| finding["message"].as_str().unwrap().contains("culprit"));
    Ok((bug, if is_named { Outcome::Named } else { Outcome::Missed }))
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

#[test]
fn no_finding_names_an_innocent_function() {
    try_programs("run --record");
}

#[test]
fn no_trap_catches_an_innocent_function() {
    try_programs("why");
}

fn try_programs(command: &str) {
    let (first, count) = (setting("CORETRACE_TEST_SEED", 0), setting("CORETRACE_TEST_PROGRAMS", BUGS.len() as u64));
    let results: Vec<_> = (first..first + count).into_par_iter().map(|seed| try_program(command, seed)).collect();
    let mut tally = BTreeMap::<_, BTreeMap<_, u32>>::new();
    for (bug, outcome) in results.iter().flatten() {
        *tally.entry(bug.name).or_default().entry(*outcome).or_default() += 1;
    }
    tally.iter().for_each(|(bug, outcomes)| println!("{bug}: {outcomes:?}"));
    let failures: Vec<&String> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    let headlines: Vec<&str> = failures.iter().filter_map(|failure| failure.lines().next()).collect();
    assert!(failures.is_empty(), "{}\n\nThe first:\n{}", headlines.join("\n"), failures[0]);
    // Silence would accuse nobody too.
    let named = results.iter().flatten().filter(|(_, outcome)| *outcome == Outcome::Named).count();
    assert!(count < BUGS.len() as u64 || named as u64 >= count / 2, "only {named} of {count} culprits were named");
}
