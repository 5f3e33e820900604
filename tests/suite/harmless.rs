//! The differential test: each correct program in testdata/harmless gives the same output and status plain and
//! traced, in every mode of the recorder. `HARMLESS=name cargo test --test suite harmless::gcc` picks programs by a
//! part of their name, and one compiler. Programs named `hungry_SEED` are generated, as many as `HARMLESS_SEEDS` says.
//!
//! To add a program, add its file. Lines of the form `// key: value` at its top say how to build and run it:
//!
//! - `flags:` options for the compiler, after `-O2 -g -pthread`. Each such line is one build
//! - `arguments:` the program's arguments. Each such line is one run
//! - `compilers:` those that apply, of `gcc clang clang-19 musl-gcc`. The first two if absent
//! - `cpus:` `x86-64` if the program cannot run on aarch64 under qemu, or `aarch64` if it runs only there
//! - `library:` a file in testdata/harmless/libraries to link with, which is never traced
//! - `plugin:` a file there that is traced whenever the program is. `dlopen("libNAME.so")` finds it
//! - `built:` a shell command to run in the folder of `program` and its libraries, once they are linked
//! - `limits:` a shell command to run just before the program, such as `ulimit -s 256`
//! - `through:` a command that starts the program, such as `valgrind -q`
//! - `user:` who runs the program if the tests run as root, such as `nobody`
//! - `status:` the status that the shell sees, 0 if absent. It is 128 plus the signal for a program that dies
//! - `reported:` `yes` if `coretrace run` has a death to report although the status is below 128, as of a child
//! - `except:` the names of the modes that do not apply. Say why in a comment

mod hungry;

use std::fs;

use crate::arm64::SYSROOT;
use crate::harness::{ROOT, Sandbox, text};

/// A run that goes wrong must not load the machine, or hold up the suite.
const CPU_SECONDS: u32 = 20;
const WALL_SECONDS: u32 = 120;

const KEYS: &str = "flags arguments compilers cpus library plugin built limits through user status reported except";

struct Mode {
    name: &'static str,
    /// The folder of the build that it runs.
    build: &'static str,
    /// What comes before the command.
    prefix: &'static str,
    works_under_qemu: bool,
}

const PLAIN: Mode = Mode { name: "plain", build: "plain", prefix: "", works_under_qemu: true };

const fn traced(name: &'static str, prefix: &'static str) -> Mode {
    Mode { name, build: "traced", prefix, works_under_qemu: true }
}

const fn recorded(name: &'static str, prefix: &'static str) -> Mode {
    Mode { name, build: PLAIN.build, prefix, works_under_qemu: false }
}

const MODES: &[Mode] = &[
    traced("default", ""),
    traced("sampled", "env CORETRACE_CLOCK=sampled"),
    traced("ring-file", "env CORETRACE_DIR=../rings"),
    traced("tiny-ring", "env CORETRACE_RING_SIZE=4K CORETRACE_EXITED_THREADS=0 CORETRACE_SLOW_US=1"),
    traced("skip", "env CORETRACE_SKIP=../skip.txt"),
    // So small a budget that any busy program has its code switched while it runs.
    traced("budget", "env CORETRACE_BUDGET=0.01%"),
    Mode { works_under_qemu: false, ..traced("perf", "env CORETRACE_PERF=1") },
    Mode { works_under_qemu: false, ..traced("run", "coretrace run --") },
    Mode { name: "marks-only", build: "marks-only", prefix: "", works_under_qemu: false },
    recorded("record", "coretrace record --budget none --"),
    recorded("watched", "coretrace run --"),
    // So small a budget switches functions off in nearly every program.
    recorded("record-switching", "coretrace run --record --budget 0.01% --"),
    recorded("guard", "coretrace record --guard=all --"),
];

/// What these modes add lies in the runtime, and does not depend on the code that the compiler has made.
const ALIKE_FOR_ALL_COMPILERS: [&str; 6] = ["ring-file", "perf", "run", "marks-only", "watched", "guard"];

const BUILDS: [(&str, &str); 3] =
    [("plain", ""), ("traced", "coretrace cc"), ("marks-only", "coretrace cc --marks-only")];

struct Toolchain {
    name: &'static str,
    cpu: &'static str,
    c: &'static str,
    cxx: &'static str,
}

const GCC: Toolchain = Toolchain { name: "gcc", cpu: "x86-64", c: "gcc", cxx: "g++" };

impl Toolchain {
    fn is_emulated(&self) -> bool {
        self.cpu == "aarch64"
    }

    fn compiler_for(&self, file: &str) -> &'static str {
        if file.ends_with(".cpp") { self.cxx } else { self.c }
    }
}

struct Program {
    file: String,
    source: String,
}

impl Program {
    fn all() -> Vec<Self> {
        let paths = fs::read_dir(format!("{ROOT}/testdata/harmless")).unwrap().map(|entry| entry.unwrap().path());
        let read = |path: std::path::PathBuf| Self {
            file: path.file_name().unwrap().to_str().unwrap().into(),
            source: fs::read_to_string(path).unwrap(),
        };
        let is_program = |path: &std::path::PathBuf| path.extension().is_some_and(|end| end == "c" || end == "cpp");
        let mut all: Vec<_> = paths.filter(is_program).map(read).collect();
        let seeds = std::env::var("HARMLESS_SEEDS").map_or(2, |count| count.parse().unwrap());
        all.extend((0..seeds).map(Self::generated));
        let wanted = std::env::var("HARMLESS").unwrap_or_default();
        all.retain(|program| program.file.contains(&wanted));
        assert!(!all.is_empty(), "no program's name holds {wanted:?}");
        all
    }

    /// Leaves a copy in target/tmp, for whoever has to find out why it differs.
    fn generated(seed: u64) -> Self {
        let (file, source) = (format!("hungry_{seed}.c"), hungry::program(seed));
        fs::write(format!("{}/{file}", env!("CARGO_TARGET_TMPDIR")), &source).unwrap();
        Self { file, source }
    }

    /// A comment that starts with one lower-case word and a colon is a setting, so a mistyped key is noticed.
    fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        let comments = self.source.lines().map_while(|line| line.strip_prefix("//"));
        let pairs = comments.filter_map(|comment| comment.trim().split_once(':'));
        pairs.filter(|(key, _)| key.bytes().all(|byte| byte.is_ascii_lowercase())).map(|(key, value)| {
            assert!(KEYS.split(' ').any(|known| known == key), "{}: no such key as {key:?}", self.file);
            (key, value.trim())
        })
    }

    fn values(&self, wanted: &str) -> Vec<&str> {
        self.settings().filter(|&(key, _)| key == wanted).map(|(_, value)| value).collect()
    }

    fn values_or<'a>(&'a self, key: &str, default: &'a str) -> Vec<&'a str> {
        Some(self.values(key)).filter(|values| !values.is_empty()).unwrap_or(vec![default])
    }

    fn lists(&self, key: &str, default: &str, word: &str) -> bool {
        self.values_or(key, default).iter().flat_map(|value| value.split(' ')).any(|each| each == word)
    }

    fn modes<'a>(&'a self, toolchain: &'a Toolchain) -> impl Iterator<Item = &'static Mode> + 'a {
        let can_run = |mode: &&Mode| mode.works_under_qemu || !toolchain.is_emulated();
        // A program that gcc builds too has been through every mode with it.
        let is_repeated = toolchain.name.starts_with("clang") && self.lists("compilers", "gcc", "gcc");
        let adds_something = move |mode: &&Mode| !is_repeated || !ALIKE_FOR_ALL_COMPILERS.contains(&mode.name);
        MODES.iter().filter(can_run).filter(adds_something).filter(|mode| !self.lists("except", "", mode.name))
    }

    /// Leaves `program` and its libraries in a folder for each build, and a list of every other function to skip.
    fn build(&self, toolchain: &Toolchain, flags: &str) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.write(&self.file, &self.source);
        let is_needed = |folder| folder == PLAIN.build || self.modes(toolchain).any(|mode| mode.build == folder);
        in_parallel(BUILDS.iter().filter(|(folder, _)| is_needed(*folder)), |(folder, wrapper)| {
            let common = "-O2 -g -pthread -I$DATA/harmless -Wl,-rpath,'$ORIGIN'";
            let mut script = format!("mkdir {folder}; cd {folder}\n");
            let mut linked = String::new();
            for (key, wrapper) in [("library", ""), ("plugin", *wrapper)] {
                for file in self.values(key) {
                    let (compiler, name) = (toolchain.compiler_for(file), file.split('.').next().unwrap());
                    let source = format!("$DATA/harmless/libraries/{file}");
                    script += &format!("{wrapper} {compiler} {common} -fPIC -shared {source} -o lib{name}.so\n");
                    linked.extend((key == "library").then(|| format!(" -L. -l{name}")));
                }
            }
            let compiler = toolchain.compiler_for(&self.file);
            script += &format!("{wrapper} {compiler} {common} ../{} {flags}{linked} -o program\n", self.file);
            sandbox.run(&(script + &self.values("built").join("\n")))
        });
        sandbox.run(
            "nm --quiet plain/program | awk '$2 ~ /^[tTW]$/ && n++ % 2 { print $3 }' >skip.txt
             mkdir rings; chmod -R a+rwX .",
        );
        sandbox
    }

    /// Runs in a new folder. The program's output goes by descriptor 3, apart from that of `coretrace run`.
    fn outcome(&self, sandbox: &Sandbox, toolchain: &Toolchain, mode: &Mode, arguments: &str) -> Outcome {
        let qemu = format!("qemu-aarch64 -cpu max,pauth-impdef=on -L {SYSROOT}");
        let start = format!(
            "ulimit -c 0 -t {CPU_SECONDS}\n{}\nexec {} {} ../{}/program {arguments} >&3 2>&3 3>&-",
            self.values("limits").join("\n"),
            self.values("through").join(" "),
            if toolchain.is_emulated() { &qemu } else { "" },
            mode.build,
        );
        let user = self.values("user").pop().filter(|_| nix::unistd::geteuid().is_root());
        let as_user = user.map(|user| format!("setpriv --reuid {user} --regid $(id -g {user}) --clear-groups"));
        let script = format!(
            "cd $(mktemp -d -p .); chmod 777 .; exec 3>&1 4>&2 2>/dev/null
             timeout -s KILL {WALL_SECONDS} env --default-signal {} {} bash -ec {} >&4 2>&4 4>&-; exit $?",
            as_user.unwrap_or_default(),
            mode.prefix,
            shlex::try_quote(&start).unwrap(),
        );
        let output = sandbox.attempt(&script);
        Outcome { status: output.status.code().unwrap(), printed: text(&output.stdout), report: text(&output.stderr) }
    }

    /// The ways in which traced runs depart from the plain one.
    fn differences(&self, toolchain: &Toolchain) -> Vec<String> {
        let status: i32 = self.values_or("status", "0")[0].parse().unwrap();
        let may_be_reported = status > 128 || self.lists("reported", "", "yes");
        let mut differences = Vec::new();
        for flags in self.values_or("flags", "") {
            let sandbox = self.build(toolchain, flags);
            for arguments in self.values_or("arguments", "") {
                let case = format!("{} [{flags}] [{arguments}]", self.file);
                let modes: Vec<_> = [&PLAIN].into_iter().chain(self.modes(toolchain)).collect();
                let outcomes = in_parallel(&modes, |mode| self.outcome(&sandbox, toolchain, mode, arguments));
                let plain = &outcomes[0];
                if plain.status != status {
                    differences.push(format!("{case}: the plain build should end with {status}: {plain}"));
                    continue;
                }
                for (mode, traced) in modes.iter().zip(&outcomes) {
                    let is_same = (traced.status, &traced.printed) == (plain.status, &plain.printed);
                    if !is_same || !(may_be_reported || traced.report.is_empty()) {
                        differences.push(format!("{case} {}:\n  plain:  {plain}\n  traced: {traced}", mode.name));
                    }
                }
            }
        }
        differences
    }
}

struct Outcome {
    status: i32,
    printed: String,
    /// What was printed by anything but the program.
    report: String,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "status {}, {:.600} {:.600}", self.status, format!("{:?}", self.printed), self.report)
    }
}

/// A thread for each item, since many of the programs spend their time waiting.
fn in_parallel<T: Send, R: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn check_all(toolchain: &Toolchain) {
    let applies = |program: &Program| {
        program.lists("compilers", "gcc clang", toolchain.name)
            && program.lists("cpus", "x86-64 aarch64", toolchain.cpu)
    };
    let programs = Program::all().into_iter().filter(applies);
    let differences: Vec<_> = programs.flat_map(|program| program.differences(toolchain)).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn gcc() {
    check_all(&GCC);
}

#[test]
fn clang() {
    check_all(&Toolchain { name: "clang", cpu: "x86-64", c: "clang", cxx: "clang++" });
}

#[test]
fn newer_clang() {
    check_all(&Toolchain { name: "clang-19", cpu: "x86-64", c: "clang-19", cxx: "clang++-19" });
}

#[test]
fn musl() {
    check_all(&Toolchain { name: "musl-gcc", c: "musl-gcc", ..GCC });
}

#[test]
fn aarch64_gcc() {
    check_all(&Toolchain { name: "gcc", cpu: "aarch64", c: "aarch64-linux-gnu-gcc", cxx: "aarch64-linux-gnu-g++" });
}

#[test]
fn aarch64_clang() {
    let (c, cxx) = ("clang --target=aarch64-linux-gnu", "clang++ --target=aarch64-linux-gnu");
    check_all(&Toolchain { name: "clang", cpu: "aarch64", c, cxx });
}

#[test]
fn a_difference_is_noticed_in_every_mode() {
    for change in ["puts(\"traced\");", "return 1;"] {
        let source = format!(
            "#include <stdio.h>\n#include <stdlib.h>\n#ifndef CORETRACE\n#define CORETRACE getenv(\"LD_PRELOAD\")\n#endif
             int main(void) {{ if (CORETRACE) {{ {change} }} }}"
        );
        assert_eq!(Program { file: "differs.c".into(), source }.differences(&GCC).len(), MODES.len());
    }
}
