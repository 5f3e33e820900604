//! The name of the test that died, under each harness.

use serde_json::Value;

use crate::harness::{Sandbox, assert_mentions, text};
use crate::python::with_shop;

/// The test that each report names.
fn tests_of(sandbox: &Sandbox, command: &str) -> Vec<String> {
    let output = sandbox.attempt(&format!("ulimit -c 0; coretrace run --json --out out {command}"));
    let printed = text(&output.stdout);
    let reports =
        printed.lines().filter_map(|line| serde_json::from_str::<Value>(&line[line.find("{\"version\"")?..]).ok());
    let mut names: Vec<String> = reports.map(|report| report["test"].as_str().unwrap_or("none").into()).collect();
    assert!(!names.is_empty(), "{command}: {printed}{}", text(&output.stderr));
    names.sort();
    names
}

#[test]
fn pytest_with_and_without_xdist_and_unittest() {
    let sandbox = with_shop("/usr/bin/python3");
    let pytest = "/usr/bin/python3 -m pytest -q -p no:cacheprovider cases.py";
    let (by_name, lookup) = ("cases.py::test_by_name[green tea]", "cases.py::PriceTest::test_lookup");
    assert_eq!(tests_of(&sandbox, &format!("{pytest} -k by_name")), [by_name]);
    assert_eq!(tests_of(&sandbox, &format!("{pytest} -n 1")), [lookup, by_name, "cases.py::test_without_environment"]);
    assert_mentions(
        &sandbox.run("coretrace ci out --out summary; cat summary/junit.xml"),
        &[&format!("name=\"{by_name}: SIGSEGV")],
    );

    sandbox.write("expected", "test *::test_by_name*\n");
    let output = sandbox.attempt(&format!("ulimit -c 0; coretrace run --expect expected {pytest} -k by_name"));
    assert_mentions(&text(&output.stderr), &["1 death as expected"]);

    assert_eq!(tests_of(&sandbox, "/usr/bin/python3 -m unittest cases"), ["cases.PriceTest.test_lookup"]);
    for version in ["3.10", "3.14t"] {
        let python = format!("$ROOT/target/pythons/{version}/bin/python");
        assert_eq!(
            tests_of(&with_shop(&python), &format!("{python} -m unittest cases")),
            ["cases.PriceTest.test_lookup"]
        );
    }
}

#[test]
fn cargo_test_and_nextest() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "Cargo.toml",
        "[package]\nname = \"shop\"\nedition = \"2021\"\n[lib]\npath = \"cases.rs\"\ndoctest = false\n",
    );
    let cargo = "env -u CARGO_TARGET_DIR PATH=\"$PATH:$ROOT/target/nextest/bin\" cargo";
    sandbox.run(&format!(
        "cp $DATA/harnesses/cases.rs .; {cargo} test -q --no-run; rustc --test -O cases.rs -o optimised"
    ));
    let name = "prices::reads_a_wild_pointer";
    assert_eq!(tests_of(&sandbox, &format!("{cargo} test -- --test-threads 3")), [name]);
    assert_eq!(tests_of(&sandbox, &format!("{cargo} test -- --test-threads 1")), [name]);
    assert_eq!(tests_of(&sandbox, &format!("{cargo} nextest run wild")), [name]);
    assert_eq!(tests_of(&sandbox, &format!("./optimised --exact {name}")), [name]);

    let (running, _) =
        sandbox.start("$(find target/debug/deps -name 'shop-*' -executable) --test-threads 2 waits passes", "stuck");
    let report = sandbox.run(&format!("coretrace attach {} -o out.txt", running.pid()));
    assert_mentions(&report, &["Test: prices::waits_for_ever", "\"prices::waits_f\", "]);
}

#[test]
fn catch2_and_doctest() {
    let version_3 = "-I$ROOT/target/catch2/include -L$ROOT/target/catch2/lib -Wl,-rpath,$ROOT/target/catch2/lib -lCatch2Main -lCatch2";
    for (flags, filter) in [("-DCATCH2", ""), (version_3, ""), ("-DDOCTEST", "-tc=")] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("g++ $DATA/harnesses/cases.cpp {flags} -o cases"));
        assert_eq!(tests_of(&sandbox, &format!("./cases {filter}passes,short")), ["short"], "{flags}");
        assert_eq!(
            tests_of(&sandbox, &format!("./cases '{filter}a helper*'")),
            ["a helper reads the empty table"],
            "{flags}"
        );
    }
}

#[test]
fn ctest_with_plain_programs() {
    let sandbox = Sandbox::new();
    sandbox.run("cmake -S $DATA/harnesses -B build; cmake --build build");
    assert_eq!(tests_of(&sandbox, "ctest --test-dir build"), ["writes [first]", "writes_second"]);
    assert_eq!(tests_of(&sandbox, "$PWD/build/program c"), ["none"]);
}
