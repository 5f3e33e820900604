//! `coretrace ci`.

use serde_json::{Value, json};

use crate::harness::{Sandbox, assert_mentions, text};

const ON_GITHUB: &str = "GITHUB_ACTIONS=true GITHUB_WORKSPACE=$ROOT GITHUB_STEP_SUMMARY=step.md";

fn summary(sandbox: &Sandbox) -> Value {
    serde_json::from_slice(&sandbox.read("out/summary.json")).unwrap()
}

/// The tag of each case's outcome, by a real XML parser.
fn junit_outcomes(sandbox: &Sandbox) -> String {
    sandbox.run("python3 -c \"import xml.etree.ElementTree as E; print(*(case[0].tag for case in E.parse('out/junit.xml').iter('testcase')))\"")
}

#[test]
fn a_job_with_several_crashes() {
    let sandbox = Sandbox::new();
    sandbox.run("mkdir -p job/bin job/cores");
    for (name, flags, source) in
        [("a", "-O2", "null_write"), ("b", "-O1 -no-pie", "null_write"), ("c", "-O2", "long_jump")]
    {
        sandbox.run(&format!("coretrace cc gcc {flags} -g $DATA/scenarios/{source}.c -o program"));
        sandbox.crash("./program");
        sandbox.run(&format!("mv program job/bin/{name}; mv core job/cores/{name}.dump"));
    }
    sandbox.run("cd job/cores; zstd -q --rm b.dump; head -c 80 a.dump >0.cut; echo text >core; gzip <../bin/a >core.gz; echo before >../../step.md");
    let printed = sandbox.run(&format!("{ON_GITHUB} coretrace ci job absent --out out"));
    assert_mentions(
        &printed,
        &["3 crashes with 2 signatures, and 1 unreadable core", "2 × SIGSEGV in store < save < main", "#0 finish"],
    );
    assert_mentions(
        &printed,
        &[
            "\n::error file=testdata/scenarios/null_write.c,line=7,title=program crashed (2×)::store wrote to ",
            "(SIGSEGV at 0x8",
        ],
    );
    let counts: Vec<_> =
        summary(&sandbox)["groups"].as_array().unwrap().iter().map(|group| group["count"].clone()).collect();
    assert_eq!((json!(counts), junit_outcomes(&sandbox)), (json!([2, 1]), "failure failure failure error\n".into()));
    assert_eq!(sandbox.run("cat step.md"), sandbox.run("echo before; cat out/summary.md"));
    assert_eq!(sandbox.run("ls out/*.{html,pftrace,ctb} | wc -l"), "9\n");
    assert_eq!(sandbox.attempt("coretrace ci job --out out --fail-on-crash").status.code(), Some(3));

    let size = sandbox.run(&format!(
        "head -c 1046500 /dev/zero >step.md; {ON_GITHUB} coretrace ci job --out out >/dev/null; stat -c %s step.md"
    ));
    assert!((1_046_600..=1 << 20).contains(&size.trim().parse().unwrap()));
    assert_mentions(&sandbox.run("tail -1 step.md"), &["does not fit"]);
    assert_mentions(
        &sandbox.run("touch -d '2 hours ago' job/cores/*; coretrace ci job --out out --since 1h --fail-on-crash"),
        &["No crash found"],
    );
}

/// The pattern is only covered over, in a mount namespace of the test's own.
#[test]
fn cores_are_found_where_the_system_puts_them_or_their_absence_is_explained() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    let with_pattern = |pattern: &str, setup: &str| {
        sandbox.write("job", format!("mount --bind pattern /proc/sys/kernel/core_pattern; mount -t tmpfs none /var; {setup}; coretrace ci empty --out out"));
        sandbox.run(&format!("mkdir -p empty; echo '{pattern}' >pattern; unshare -Urm bash -e job"))
    };
    for (pattern, setup) in [
        ("/var/cores/%e/core.%p", "mkdir -p /var/cores/program; cp core /var/cores/program/core.1"),
        (
            "|/lib/systemd/systemd-coredump %P",
            "mkdir -p /var/lib/systemd/coredump; cd $_; zstd -q $OLDPWD/core -o new.zst; cp new.zst old.zst; touch -d yesterday old.zst; cd -",
        ),
        (
            "|/usr/share/apport/apport -p%p",
            "mkdir /var/crash; printf 'ProblemType: Crash\\nCoreDump: base64\\n %s\\n' $(gzip <core | base64 -w0) >/var/crash/p.crash",
        ),
    ] {
        assert_mentions(&with_pattern(pattern, setup), &["1 crash with 1 signature", "#0 store"]);
    }
    assert_mentions(
        &with_pattern("core", "ulimit -c 0"),
        &["No crash found", "hard `ulimit -c` is 0", "working folder", "coretrace run"],
    );
    assert_mentions(
        &with_pattern("|/bin/false", "true"),
        &["hands cores to `|/bin/false`", "sysctl kernel.core_pattern"],
    );
    assert_mentions(&with_pattern("|/usr/share/apport/apport", "true"), &["/var/crash cannot be read"]);
    assert_eq!(junit_outcomes(&sandbox), "\n");
}

#[test]
fn text_from_a_crash_is_no_command_no_markdown_and_no_xml() {
    let sandbox = crate::text::hostile_crash();
    let program = "'::error::##[group]``` <b>&]]>'";
    sandbox.run(&format!("mv core first; sed 's|FAULT();|FAULT(); /* ``` ##[warning] */|' $DATA/scenarios/null_write.c >a%0A,b.c; coretrace cc gcc -g a%0A,b.c -o {program}"));
    sandbox.crash(&format!("./{program}"));
    let output = sandbox.attempt(&format!("mv core $'x\\n::notice::'; {ON_GITHUB} coretrace ci --out out 2>&1"));
    let printed = text(&output.stdout);
    let commands: Vec<_> =
        printed.lines().filter(|line| line.trim_start().starts_with("::") || line.contains("##[")).collect();
    assert!(
        commands.len() == 2 && commands.iter().all(|line| line.starts_with("::error file=") && !line.contains("##[")),
        "{printed}"
    );
    assert_mentions(&printed, &["a%250A%2Cb.c,line=7"]);
    assert_eq!(junit_outcomes(&sandbox), "failure failure\n");
    crate::text::assert_inert(output.stdout);
    let outside_code = "from markdown_it import MarkdownIt; print(*(t.content for t in MarkdownIt().parse(open('step.md').read()) if t.type != 'fence'))";
    let prose = sandbox.run(&format!("PYTHONPATH=$ROOT/target/test-tools python3 -c \"{outside_code}\""));
    assert!(
        regex_lite::Regex::new(r"^ *coretrace: 2 crashes with 2 signatures( +1 × SIGSEGV, signature `\w+`){2}\s*$")
            .unwrap()
            .is_match(&prose),
        "{prose}"
    );
}

#[test]
fn the_action_passes_actionlint_and_its_script_works() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    sandbox.run(
        "PYTHONPATH=$ROOT/target/test-tools python3 $ROOT/tests/tools/action_step.py $ROOT/action.yml >step.sh
         git init -q; mkdir -p .github/workflows third_party/coretrace; cp $ROOT/action.yml third_party/coretrace
         cp action_steps.yml $ROOT/docs/examples/github.yml .github/workflows
         PATH=$PATH:$ROOT/target/actionlint/bin actionlint",
    );
    let step = sandbox.attempt(
        "mkdir 'a b'; mv core 'a b'; DIRS=$'a b\\n' OUT=out SINCE=1h FAIL_ON_CRASH=true bash -eo pipefail step.sh",
    );
    assert_eq!((step.status.code(), &summary(&sandbox)["crashes"][0]["line"]), (Some(3), &7.into()));
}
