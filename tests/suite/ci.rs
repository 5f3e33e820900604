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
    let cause = &summary(&sandbox)["crashes"][0]["cause"];
    assert_eq!((&cause["kind"], &cause["certainty"]), (&json!("bad_pointer"), &json!("certain")));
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

#[test]
fn a_fleet_s_cores_bundles_and_ring_files_give_one_summary() {
    let sandbox = Sandbox::new();
    sandbox.run("mkdir -p fleet/{a,b,c}");
    for (machine, flags) in [("a", "-O1"), ("b", "-O2")] {
        sandbox.run(&format!("coretrace cc gcc {flags} -g $DATA/scenarios/null_write.c -o program"));
        // One death in three forms.
        sandbox.crash(&format!("env CORETRACE_DIR=fleet/{machine} ./program"));
        sandbox.run(&format!("coretrace extract core -o fleet/{machine}/crash.ctb; cp program core fleet/{machine}"));
    }
    sandbox.run(
        "ulimit -c 0; for _ in 1 2 3; do CORETRACE_DIR=fleet/c ./program || coretrace run --out fleet/c ./program || true; done
         coretrace cc gcc -O2 -g $DATA/programs/endings.c -o fleet/c/endings; CORETRACE_DIR=fleet/c fleet/c/endings kill || true",
    );
    let (living, _) = sandbox.start("env CORETRACE_DIR=fleet/c fleet/c/endings linger", "ready");
    sandbox.run(&format!("coretrace attach {} -o fleet/c/alive.ctb", living.pid()));
    for _ in 0..2 {
        let printed = sandbox.run("rm -f core; coretrace ci . --out out");
        assert_mentions(&printed, &["with 2 signatures", "8 × SIGSEGV in store < save < main", "(7×), program "]);
        // Each core has a report, and of the other files only the one with a signature of its own.
        assert_eq!(printed.matches("==== ").count(), 3, "{printed}");
    }
    let (group, crashes) = (&summary(&sandbox)["groups"][0], summary(&sandbox)["crashes"].clone());
    assert_eq!((&group["first_time"], &group["builds"][1]["build_id"]), (&crashes[0]["time"], &crashes[0]["build_id"]));
    assert!(group["last_time"].as_str() > crashes[1]["time"].as_str());

    sandbox.write("expected", format!("signature {}\ncommand *endings kill", group["signature"].as_str().unwrap()));
    assert_mentions(
        &sandbox.run("coretrace ci fleet --out out --expect expected --fail-on-crash"),
        &["9 expected deaths"],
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
            "mkdir -p /var/crash /var/lib/apport/coredump; cp core /var/lib/apport/coredump; printf 'ProblemType: Crash\\nCoreDump: base64\\n %s\\n' $(gzip <core | base64 -w0) >/var/crash/p.crash",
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
    let without_rights = "mkdir /var/crash; touch /var/crash/other.crash; chmod 0 /var/crash/*
        setpriv --bounding-set -all coretrace ci empty --out out --fail-on-crash; exit";
    assert_mentions(&with_pattern("|apport", without_rights), &["No crash found\n", "other.crash was passed over"]);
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
        "PYTHONPATH=$ROOT/target/test-tools python3 $ROOT/tests/tools/action_step.py $ROOT/action.yml Report >step.sh
         PYTHONPATH=$ROOT/target/test-tools python3 $ROOT/tests/tools/action_step.py $ROOT/action.yml 'Find coretrace' >find.sh
         git init -q; mkdir -p .github/workflows third_party/coretrace; cp $ROOT/action.yml third_party/coretrace
         cp action_steps.yml $ROOT/docs/examples/github.yml .github/workflows
         PATH=$PATH:$ROOT/target/actionlint/bin actionlint",
    );
    let step = sandbox.attempt(
        "mkdir 'a b'; mv core 'a b'; DIRS=$'a b\\n' OUT=out SINCE=1h FAIL_ON_CRASH=true bash -eo pipefail step.sh",
    );
    assert_eq!((step.status.code(), &summary(&sandbox)["crashes"][0]["line"]), (Some(3), &7.into()));
    let outputs_with = |variables: &str| {
        let runner = "GITHUB_ACTION_PATH=$ROOT GITHUB_OUTPUT=$PWD/outputs GITHUB_PATH=$PWD/path";
        sandbox.run(&format!(": >outputs; {runner} {variables} bash -eo pipefail find.sh; cat outputs"))
    };
    assert_eq!([outputs_with(""), outputs_with("BINARY=$(command -v coretrace) PATH=/usr/bin")], ["", ""]);
    assert!(outputs_with("PATH=/usr/bin").starts_with("key=coretrace-"));
}
