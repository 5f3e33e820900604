//! Each death under `coretrace run` or in a ring folder is reported once, and nothing else is.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use serde_json::Value;

use crate::harness::{Sandbox, assert_mentions, text};
use crate::run::run;

/// With programs/fates.c as `program`, which has a recorder, and as `plain`.
pub fn with_deaths() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O2 -shared -fPIC $DATA/programs/fates_library.c -o libfates.so; chmod 755 .
         coretrace cc gcc -O2 -g $DATA/programs/fates.c $PWD/libfates.so -o program
         gcc -O2 -g $DATA/programs/fates.c $PWD/libfates.so -o plain
         gcc -O2 -g -fno-plt $DATA/programs/fates.c $PWD/libfates.so -o no-plt",
    );
    sandbox
}

/// The signal, and the first frame that has a line in `file`.
fn fate(report: &Value, file: &str) -> String {
    let mut frames = report["threads"][0]["stack"].as_array().unwrap().iter();
    let own = frames.find(|frame| frame["file"].as_str().is_some_and(|path| path.ends_with(file)));
    let own = own.unwrap_or_else(|| panic!("{report}"));
    let signal = report["signal"]["name"].as_str().unwrap_or("none");
    format!("{signal} {}:{}", own["function"].as_str().unwrap(), own["line"])
}

fn fates(reports: &[Value]) -> Vec<String> {
    reports.iter().map(|report| fate(report, "fates.c")).collect()
}

/// What `recover` reports after `command`, which leaves no file behind.
fn recovered(sandbox: &Sandbox, command: &str) -> Vec<Value> {
    let script = format!(
        "mkdir -p rings; ulimit -c 0; CORETRACE_DIR=$PWD/rings {command} || true
         coretrace recover rings --json --out out; rmdir rings"
    );
    sandbox.run(&script).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

const FAULT: &str = "SIGSEGV fault:10";

#[test]
fn a_crash_wins_over_another_threads_exit() {
    let sandbox = with_deaths();
    for program in ["./program", "./plain", "./no-plt", "--record ./plain"] {
        for how in ["exit", "_exit", "exec"] {
            let (code, reports) = run(&sandbox, &format!("{program} {how}-meanwhile"));
            assert_eq!((code, fates(&reports)), (Some(139), vec![FAULT.into()]), "{program} {how}");
        }
    }
    let (code, reports) = run(&sandbox, "./program bare-exit-meanwhile");
    assert_eq!((code, reports.len(), &reports[0]["signal"]["name"]), (Some(139), 1, &"SIGSEGV".into()));
}

#[test]
fn a_second_thread_that_faults_is_named() {
    let sandbox = with_deaths();
    for program in ["./program", "./plain"] {
        // The second fault races with the reading, which stops every thread.
        let mut all = (0..20).map(|_| run(&sandbox, &format!("{program} second-fault")).1);
        let both = all.find(|reports| reports[0]["findings"].to_string().contains("later_fault")).unwrap();
        assert_eq!(fates(&both), [FAULT]);
        let again = sandbox.run("coretrace extract out/*.ctb -o calls.txt");
        assert_mentions(&again, &["main in thread", "also got a fatal SIGSEGV at 0x1230"]);
    }
}

#[test]
fn a_program_without_a_recorder_gets_its_stack_and_findings() {
    let sandbox = with_deaths();
    let (code, reports) = run(&sandbox, "sh -c './plain fault; ./plain overflow; true'");
    assert_eq!((code, fates(&reports)), (Some(0), vec![FAULT.into(), "SIGSEGV recurse:11".into()]));
    assert_eq!(
        (&reports[0]["findings"][0]["kind"], &reports[0]["diagnostics"][0]["code"], &reports[0]["command"]),
        (&"bad_pointer".into(), &"no-rings".into(), &"./plain fault".into())
    );
    for command in ["timeout 60 ./plain fault", "unshare -Urpf ./plain fault", "prlimit -n20 ./plain no-descriptors"] {
        assert_eq!(fates(&run(&sandbox, &format!("-- {command}")).1), [FAULT], "{command}");
    }
    assert_eq!(run(&sandbox, "./plain child-and-parent-abort").1.len(), 2);
    assert_eq!(run(&sandbox, "--no-preload ./plain fault"), (Some(139), vec![]));

    sandbox.run("gcc -O2 -static $DATA/programs/fates.c $DATA/programs/fates_library.c -o static");
    for (command, words) in [("./static fault", "died of SIGSEGV"), ("sh -c './static fault; true'", "a child of sh,")]
    {
        let said = text(&sandbox.attempt(&format!("ulimit -c 0; coretrace run {command}")).stderr);
        assert_eq!(said.matches("could not be read").count(), 1, "{said}");
        assert_mentions(&said, &[words]);
    }
}

#[test]
fn processes_that_share_a_pid_are_two_deaths() {
    let sandbox = with_deaths();
    sandbox.run("gcc -O2 -static $DATA/programs/fates.c $DATA/programs/fates_library.c -o static");
    // In each container the program has the pid 2. `run` reads the plain one, and only hears of the static one.
    for (programs, reports, notes) in [("static static", 0, 2), ("plain static plain", 2, 1)] {
        let script = format!("for each in {programs}; do unshare -Urpf sh -c \"./$each fault; true\"; done");
        let output = sandbox.attempt(&format!("ulimit -c 0; coretrace run --json sh -c '{script}'"));
        let said = text(&output.stderr);
        let counts = (text(&output.stdout).lines().count(), said.matches("could not be read").count());
        assert_eq!(counts, (reports, notes), "{said}");
    }
}

#[test]
fn a_runner_that_filters_the_environment_is_named() {
    let sandbox = with_deaths();
    let said = |command: &str| {
        let output = sandbox.attempt(&format!("ulimit -c 0; coretrace run --json -- {command}"));
        text(&output.stderr).lines().filter(|line| line.contains("started a program")).collect::<String>()
    };
    let (no_library, remedy) = ("started a program without coretrace's library in LD_PRELOAD", "pass_env");
    assert_mentions(&said("sh -c 'env -i ./plain fault; true'"), &["env started", no_library, remedy]);
    assert_mentions(&said("env -u CORETRACE_SUPERVISOR false"), &["without the CORETRACE_ variables", remedy]);
    // The crash is two levels down, where no process has the library.
    for start in [
        "subprocess.call(['/bin/sh', '-c', inner], env={})",
        "os.waitpid(os.posix_spawn('/bin/sh', ['sh', '-c', inner], {}), 0)",
        "os.environ.clear(); os.system(inner)",
    ] {
        sandbox.write("runner.py", format!("import os, subprocess\ninner = './plain fault; true'\n{start}\nexit(1)"));
        assert_mentions(&said("/usr/bin/python3 runner.py"), &["python3 started", no_library, remedy]);
    }
    for unhindered in ["env -i true", "sh -c 'env -i true; ./plain fault; false'", "coretrace run false"] {
        assert_eq!(said(unhindered), "", "{unhindered}");
    }
    assert_eq!(sandbox.run("coretrace run --record -- env -i /bin/cat /proc/self/environ 2>&1"), "");
}

#[test]
fn the_loader_run_by_hand_is_no_static_program() {
    let sandbox = with_deaths();
    let loader = "$(readelf -p .interp plain | grep -o '/.*')";
    let output = sandbox.attempt(&format!("ulimit -c 0; coretrace run --record -- {loader} ./plain fault"));
    assert_eq!(text(&output.stderr), "");
    assert_mentions(&text(&output.stdout), &["fates.c:10 in fault", "Last calls"]);
}

#[test]
fn a_handler_in_untraced_code_costs_neither_stack_nor_line() {
    let sandbox = with_deaths();
    for program in ["./program", "./plain", "--record ./plain", "--no-preload ./program"] {
        let (code, reports) = run(&sandbox, &format!("{program} library-handler"));
        assert_eq!((code, fates(&reports)), (Some(139), vec![FAULT.into()]), "{program}");
    }
    sandbox.write("wild.rs", "fn main() {\n    unsafe { (8 as *mut u64).write_volatile(1) }\n}\n");
    sandbox.run("rustc -g wild.rs");
    assert_eq!(fate(&run(&sandbox, "./wild").1[0], "wild.rs"), "SIGSEGV wild::main:2");
    let (code, reports) = run(&sandbox, "python3 -X faulthandler -c 'import ctypes; ctypes.string_at(8)'");
    assert_eq!((code, reports.len(), &reports[0]["fault"]["address"]), (Some(139), 1, &"0x8".into()));
}

/// A child becomes nobody where the tests run as root, and enters a chroot in a user namespace.
#[test]
fn a_worker_that_gave_up_its_rights_is_read_and_its_exit_is_no_death() {
    let sandbox = with_deaths();
    for through in ["", "unshare -Ur"] {
        for program in ["./program", "./plain"] {
            let (_, reports) = run(&sandbox, &format!("-- {through} {program} unprivileged-fault"));
            assert_eq!(fates(&reports), [FAULT], "{through} {program}");
        }
        for program in ["./program", "coretrace record ./plain"] {
            let exits = format!("mkdir rings; CORETRACE_DIR=$PWD/rings {through} {program} unprivileged-exits");
            sandbox.run(&format!("{exits}; rmdir rings"));
            assert_eq!(fates(&recovered(&sandbox, &format!("{through} {program} unprivileged-fault"))), [FAULT]);
            assert_eq!(recovered(&sandbox, &format!("{through} {program} unprivileged-kill")).len(), 1);
        }
    }
}

#[test]
fn a_ring_file_is_there_when_it_is_needed_and_only_then() {
    let sandbox = with_deaths();
    let calls_of = |command: &str| {
        let reports = recovered(&sandbox, command);
        assert_eq!(reports.len(), 1, "{command}");
        let last = |thread: &Value| thread["last_calls"].as_array().unwrap().last().unwrap()["function"].to_string();
        let mut calls: Vec<_> = reports[0]["threads"].as_array().unwrap().iter().map(last).collect();
        calls.sort();
        calls.join(" ").replace('"', "")
    };
    assert_eq!(calls_of("./program child-thread"), "step step");
    // Without history the recorder does not see the thread being started.
    assert_eq!(calls_of("CORETRACE_HISTORY=0 ./program child-thread"), "step");
    assert_eq!(calls_of("./program failed-exec"), "step step");
    assert_eq!(calls_of("./program child-abort"), "step");
    assert_eq!(recovered(&sandbox, "./program library-exit"), [Value::Null; 0]);
}

#[test]
fn a_sanitizer_s_error_has_its_kind_and_its_line() {
    for (compiler, how, words) in [
        (
            "coretrace cc gcc -fsanitize=address",
            "stale",
            "AddressSanitizer reported heap-use-after-free in use at sanitized.c:4",
        ),
        ("clang -fsanitize=address", "stale", "AddressSanitizer reported heap-use-after-free in use at sanitized.c:4"),
        ("gcc -fsanitize=address", "leak", "LeakSanitizer reported memory-leak."),
        ("gcc -fsanitize=undefined -fno-sanitize-recover", "overflow", "reported add-overflow in add at sanitized.c:5"),
        ("gcc -fsanitize=thread", "race", "ThreadSanitizer reported data-race in race at sanitized.c:6"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("{compiler} -O1 -g $DATA/programs/sanitized.c -o program"));
        assert_eq!(run(&sandbox, "setarch -R ./program fine"), (Some(0), vec![]), "{compiler}");
        let (code, reports) = run(&sandbox, &format!("setarch -R ./program {how}"));
        assert_eq!((code, reports.len()), (sandbox.attempt(&format!("setarch -R ./program {how}")).status.code(), 1));
        assert_mentions(&sandbox.run("coretrace extract out/*.ctb -o calls.txt"), &["Ended by a sanitizer", words]);
        let (code, aborted) = run(&sandbox, "setarch -R ./program abort");
        assert_eq!(
            (code, aborted.len(), &aborted[0]["signal"]["name"]),
            (Some(134), 1, &"SIGABRT".into()),
            "{compiler}"
        );
        if how == "race" {
            let message =
                run(&sandbox, "setarch -R ./program then-fault race").1[0]["findings"][0]["message"].to_string();
            assert_mentions(&message, &["reported SIGSEGV in main"]);
        }
        if compiler.starts_with("coretrace") {
            let aborted = run(&sandbox, "env ASAN_OPTIONS=abort_on_error=1 setarch -R ./program stale");
            assert_eq!(
                (aborted.0, aborted.1.len(), &aborted.1[0]["signature"]),
                (Some(134), 1, &reports[0]["signature"])
            );
            let from_file = recovered(&sandbox, "setarch -R ./program stale");
            assert_mentions(from_file[0]["findings"][0]["message"].as_str().unwrap(), &[words]);
        }
    }
}

/// The server answers nothing until both processes have been read and have died.
#[test]
fn no_crash_waits_for_debuginfod() {
    let sandbox = with_deaths();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    sandbox.run("objcopy --only-keep-debug plain debug; strip plain");
    let url = format!("http://{}", server.local_addr().unwrap());
    let (mut running, _) = sandbox.start(
        &format!(
            "env DEBUGINFOD_URLS={url} DEBUGINFOD_TIMEOUT=600 DEBUGINFOD_CACHE_PATH=$PWD/cache coretrace run \
             sh -c 'ulimit -c 0; ./plain fault; ./plain fault; echo both have died'"
        ),
        "both have died",
    );
    let body = sandbox.read("debug");
    let id = sandbox.run("readelf -n plain | awk '/Build ID/ { printf $3 }'");
    std::thread::spawn(move || {
        for mut stream in server.incoming().flatten() {
            let request: String =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let (status, body) = if request.contains(&id) { ("200 OK", &body[..]) } else { ("404 Not Found", &[][..]) };
            let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
            std::io::Write::write_all(&mut stream, &[head.as_bytes(), body].concat()).ok();
        }
    });
    for _ in 0..2 {
        running.await_line("fates.c:10 in fault");
    }
}

#[test]
fn expected_deaths_are_counted_and_the_rest_are_reported() {
    let sandbox = with_deaths();
    let command = "sh -c 'printf unfinished; ./plain fault; ./plain fault; printf \" line\"; ./program child-abort'";
    let outcome = |options: &str| {
        let output = sandbox.attempt(&format!("rm -rf out; ulimit -c 0; coretrace run --out out {options} {command}"));
        (text(&output.stdout), text(&output.stderr))
    };
    let (printed, _) = outcome("");
    assert!(printed.starts_with("unfinished line\n==== signature "), "{printed}");
    let signature = &printed["unfinished line\n==== signature ".len()..][..8];
    for rule in [&format!("signature {signature}"), "crash SIGSEGV in fault*", "command */plain f?ult"] {
        sandbox
            .write("expected", format!("\u{feff}# Death tests\r\n\r\n# More\r  {rule}  # on purpose\r\ntest Other.*"));
        let (printed, said) = outcome("--expect expected");
        assert_eq!((printed.matches("====").count(), printed.contains("SIGABRT")), (1, true), "{printed}");
        assert_mentions(&said, &[&format!("2 deaths as expected by `{rule}`")]);
        assert_eq!(sandbox.run("ls out | wc -l"), "3\n");
    }
    let (printed, said) = outcome("--only-on-failure");
    assert_eq!((&*printed, sandbox.path("out").exists()), ("unfinished line", false));
    assert_mentions(&said, &["3 deaths left unreported"]);
    assert_eq!(run(&sandbox, "--only-on-failure ./plain fault").1.len(), 1);
    for (line, remedy) in
        [("SIGSEGV in x", "start it with"), ("signature 12", "eight hex"), ("test", "after the first")]
    {
        sandbox.write("expected", format!("\n{line}"));
        assert_mentions(&sandbox.refusal("coretrace run --expect expected touch ran"), &["expected:2", remedy]);
    }
    assert!(!sandbox.path("ran").exists());

    let (mut running, _) =
        sandbox.start("coretrace run --at-once sh -c 'ulimit -c 0; ./plain fault; read line'", "====");
    running.tell("");
}

#[test]
fn a_pipeline_s_or_a_harness_s_signals_matter_only_if_the_command_fails() {
    let sandbox = with_deaths();
    let script = "mkfifo line; ./program linger >line & read word <line; rm line; kill $!; wait $!";
    assert_eq!(run(&sandbox, &format!("sh -c '{script}; true'")), (Some(0), vec![]));
    let (code, reports) = run(&sandbox, &format!("sh -c '{script}'"));
    assert_eq!((code, reports.len(), &reports[0]["signal"]["name"]), (Some(143), 1, &"SIGTERM".into()));
    assert_eq!(run(&sandbox, "--record sh -c 'yes | head -1 >/dev/null'"), (Some(0), vec![]));
}

#[test]
fn a_child_that_exits_by_a_bare_system_call_has_not_died() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 $DATA/harmless/unseen_exit.c");
    assert_eq!(sandbox.run("coretrace run --record ./a.out 2>&1"), "0\n1\n");
}
