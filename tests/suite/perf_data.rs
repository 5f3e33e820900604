//! A perf.data as an input: which process is read, its core, its samples, the outputs, and files that are not whole.

use serde_json::{Value, json};

use crate::harness::pt::{Action, Encoding, Entry, Timing, writing};
use crate::harness::{Sandbox, assert_mentions, text};
use crate::intel_pt::{only, stepped};

fn recorded_server(encoding: &Encoding) -> Sandbox {
    let (sandbox, log) = stepped("gcc", "intel_pt/server.c");
    sandbox.record(&log, encoding);
    sandbox
}

#[test]
fn the_process_that_crashed_is_read_unless_another_is_picked() {
    let (sandbox, log) = stepped("gcc", "intel_pt/family.c");
    let born = log.iter().filter(|entry| matches!(entry.action, Action::Born { .. })).map(|entry| entry.pid);
    let [parent, crasher, quiet] = [log[0].pid].into_iter().chain(born).collect::<Vec<_>>()[..] else { panic!() };
    for is_per_cpu in [false, true] {
        // These tests skip the dynamic linker, so a thread's trace jumps at `exec`, as a real one does.
        sandbox.record(&log, &Encoding { is_per_cpu, ..Encoding::default() });
        let read = |options: String| {
            let found = only(sandbox.report(&format!("extract perf.data {options}")), "main crash behave tidy");
            (found.report["pid"].as_u64().unwrap() as u32, found.trees().join(" "), found.notes().join(" "))
        };
        assert_eq!(read(String::new()), (crasher, "main(crash)".into(), "more-processes trace-alone".into()));
        assert_eq!(read(format!("--pid {parent}")), (parent, "main(tidy)".into(), String::new()));
        assert_eq!(read(format!("--pid {quiet}")), (quiet, "main(behave)".into(), String::new()));
    }
    assert_mentions(
        &sandbox.refusal("coretrace extract perf.data --pid 1"),
        &["no process 1", &format!("{parent} (program)")],
    );

    // Where none crashed, the one that ended last.
    let peaceful: Vec<_> = log.iter().filter(|entry| entry.pid != crasher).cloned().collect();
    sandbox.record(&peaceful, &Encoding::default());
    assert_eq!(sandbox.report("extract perf.data").report["pid"], parent);
}

#[test]
fn a_trace_alone_gives_the_line_and_claims_no_signal() {
    let sandbox = recorded_server(&Encoding::default());
    let report = sandbox.run("coretrace extract perf.data program -o out.txt");
    assert_mentions(
        &report,
        &["Ended for a reason that was not recorded", "server.c:10 in reply", "server.c:12", "--core"],
    );
    assert!(!report.contains("SIG") && !report.contains("_dl_fixup"), "{report}");
    sandbox.run("gcc -O1 $DATA/intel_pt/server.c -o other");
    assert_mentions(&sandbox.refusal("coretrace extract perf.data other"), &["is not the build of"]);
}

#[test]
fn a_busy_bystander_is_never_named_as_the_thread_that_died() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g -Wl,-z,now $DATA/intel_pt/endings.c -o program");
    let endings = [
        ("abort", true, "probably of a signal"),
        ("handled", true, "probably of a signal"),
        ("fault", false, "does not show which thread"),
        ("raw-exit", false, "does not show how"),
        ("exit", false, ""),
    ];
    for (ending, is_named, words) in endings {
        let log = sandbox.single_step(&format!("program {ending}"));
        sandbox.record(&log, &Encoding::default());
        let found = sandbox.report("extract perf.data");
        assert_eq!(found.report["crashed_tid"], json!(is_named.then_some(log[0].tid)), "{ending}");
        assert_eq!(found.notes().is_empty(), words.is_empty(), "{ending}");
        assert_mentions(&found.report["diagnostics"].to_string(), &[words]);
        assert!(
            !is_named && ending != "fault" || found.reported_threads().iter().all(|thread| thread["exited"] == false)
        );
    }
}

#[test]
fn what_a_thread_did_on_a_cpu_whose_trace_is_cut_off_is_a_gap() {
    let sandbox = recorded_server(&Encoding::default());
    let bytes = sandbox.read("perf.data");
    let last_trace = memchr::memmem::rfind(&bytes, &[71, 0, 0, 0, 0, 0, 48, 0]).unwrap();
    sandbox.write("cut", &bytes[..last_trace]);
    let found = sandbox.report("extract cut");
    assert!(found.gaps().contains(&"missing") && found.notes().contains(&"input-cut"));
    assert!(found.slices().filter(|slice| slice.name == "checksum").count() < 100);
}

#[test]
fn the_core_of_the_same_run_adds_the_signal_the_stacks_and_the_findings() {
    let (sandbox, log) = stepped("gcc", "scenarios/exited_thread.c");
    sandbox.record(&log, &Encoding::default());
    sandbox.run("zstd -q core");
    let (joined, alone) = (sandbox.report("extract perf.data --core core.zst"), sandbox.report("extract core"));
    assert_eq!((&joined.report["signal"], joined.stack()), (&alone.report["signal"], alone.stack()));
    let suspect = joined.report["findings"][1]["message"].as_str().unwrap();
    assert_mentions(suspect, &["release", "`shared`"]);
    assert!(joined.report["threads"][0]["stack"][1]["elapsed_ns"].as_u64().unwrap() > 0);

    // A trace that stops before the crash must not pass for the crash's last moments.
    sandbox.record(&log[..1000], &Encoding::default());
    assert_eq!(sandbox.report("extract perf.data --core core").gaps(), ["missing"]);
    sandbox.crash("./program");
    assert_mentions(
        &sandbox.refusal("coretrace extract perf.data --core core"),
        &["not of the run", "leave out --core"],
    );
    assert_mentions(&sandbox.refusal("coretrace extract perf.data --core program"), &["program is not a core"]);
    assert_mentions(&sandbox.refusal("coretrace extract core --core perf.data"), &["give the perf.data first"]);
}

#[test]
fn a_crash_in_the_c_library_is_blamed_and_signed_as_without_the_trace() {
    for compiler in ["gcc", "gcc -static"] {
        let (sandbox, log) = stepped(compiler, "intel_pt/server.c");
        sandbox.record(&log, &Encoding::default());
        let signature = |input: &str| sandbox.report(&format!("extract {input}")).report["signature"].clone();
        assert_eq!(signature("perf.data --core core"), signature("core"), "{compiler}");
        assert_mentions(&sandbox.run("coretrace extract perf.data --core core -o out.txt"), &["server.c:10 in reply"]);
    }
}

#[test]
fn samples_are_counters_and_a_table_and_last_branches_are_marks_in_every_output() {
    let sandbox = recorded_server(&Encoding { sample_period: 200, ..Encoding::default() });
    let in_checksum =
        sandbox.run("HOME=$PWD perf script --no-itrace -F event,ip,sym | grep -c 'branch-misses.* checksum'");
    let in_checksum: u64 = in_checksum.trim().parse().unwrap();
    let found = sandbox
        .report("extract perf.data -o out.pftrace -o page.html -o out.ctb -o out.raw -o out.txt --bundle-values");
    let expected = json!({"function": "checksum", "samples": 3 * in_checksum, "page_faults": 0, "cache_misses": 100 * in_checksum, "branch_misses": in_checksum});
    assert_eq!(found.report["sampled_functions"][0], expected);
    assert!(
        found.marks()[0].iter().any(|mark| mark.starts_with("checksum parse ‹ handle ‹ serve ‹ main")),
        "{:?}",
        found.marks()
    );
    assert_eq!(found.slices().filter(|slice| slice.name == "checksum").count(), 100);

    let queries = [
        "select distinct name from thread_counter_track order by name",
        "select count(*) as calls from slice where name like 'checksum%' and dur > 0",
    ];
    let expected = [json!([{"name": "branch misses"}, {"name": "cache misses"}]), json!([{"calls": 100}])];
    assert_eq!(sandbox.perfetto("out.pftrace", &queries), expected);
    let doubts =
        ["start", "end", "time"].map(|key| format!("extract_arg(arg_set_id, 'debug.{key}') as {key}_is")).join(", ");
    let doubts = sandbox.perfetto(
        "out.pftrace",
        &[&format!("select distinct category, {doubts} from slice where name = 'parse' and dur > 0")],
    );
    assert_eq!(
        doubts,
        [json!([{"category": "observed", "start_is": "observed", "end_is": "observed", "time_is": "estimated"}])]
    );
    crate::page::check(&sandbox, "samplesAreCountersAndATable", &format!("~{}", 100 * in_checksum));

    sandbox.run("rm program perf.data");
    let from_bundle = sandbox.report("extract out.ctb");
    assert_eq!(from_bundle.events, found.events);
    for key in ["threads", "sampled_functions", "diagnostics"] {
        assert_eq!(from_bundle.report[key], found.report[key], "{key}");
    }
}

#[test]
fn real_recordings_of_page_faults_agree_with_perf_in_each_of_its_forms() {
    let sandbox = Sandbox::new();
    let source = "static char pages[300 << 12];
        __attribute__((noipa)) void touch(void) { for (int page = 0; page < 300; page++) pages[page << 12] = 1; }
        int main(void) { touch(); return pages[1]; }";
    sandbox.write("touch.c", source);
    sandbox.run("gcc -O1 touch.c -o program");
    let record = "HOME=$PWD perf record -q -e page-faults:u -c 1";
    for options in [
        "-o perf.data",
        "-z -o perf.data",
        "-e cpu-clock:u --call-graph fp --user-callchains --switch-events -o perf.data",
        "-o - >perf.data",
    ] {
        let (options, redirection) =
            options.split_once('>').map_or((options, ""), |(options, _)| (options, ">perf.data"));
        sandbox.run(&format!("rm -f perf.data; {record} {options} ./program {redirection}"));
        let count =
            sandbox.run("HOME=$PWD perf script -G -i perf.data -F event,ip,sym | grep -c 'page-faults.* touch'");
        let found = sandbox.report("extract - <perf.data");
        let first = &found.report["sampled_functions"][0];
        assert_eq!(
            (&first["function"], first["page_faults"].to_string()),
            (&json!("touch"), count.trim().into()),
            "{options}"
        );
        assert!(found.notes().contains(&"trace-absent") && found.slices().next().is_none());
    }
    sandbox.run(&format!("{record} -o perf.data env ./program"));
    let sampled = sandbox.report("extract perf.data").report["sampled_functions"].take();
    let total: u64 = sampled.as_array().unwrap().iter().map(|each| each["samples"].as_u64().unwrap()).sum();
    assert_eq!(total.to_string(), sandbox.run("HOME=$PWD perf script -F ip | wc -l").trim());
    assert_mentions(&sampled.to_string(), &["[before exec]"]);

    sandbox.run("HOME=$PWD perf record -q -e cpu-clock:u -o perf.data ./program");
    assert_mentions(
        &sandbox.refusal("coretrace extract perf.data"),
        &["has no Intel PT trace", "perf record -e intel_pt"],
    );
}

#[test]
fn a_file_that_is_compressed_cut_or_damaged_gives_what_it_can_or_one_sentence() {
    let sandbox = recorded_server(&Encoding { is_per_cpu: false, sync_period: 256, ..Encoding::default() });
    let (whole, bytes) = (sandbox.report("extract perf.data").events, sandbox.read("perf.data"));
    sandbox.run("xz -k perf.data");
    assert_eq!(sandbox.report("extract perf.data.xz").events, whole);

    sandbox.write("cut", &bytes[..bytes.len() - 3000]);
    let found = sandbox.report("extract cut");
    assert!(found.notes().contains(&"input-cut") && found.report["crashed_tid"] == Value::Null);
    assert!((2..10).contains(&found.slices().filter(|slice| slice.name == "handle").count()));
    for (length, cause) in [(50, "header of cut is cut"), (1200, "cut or damaged before")] {
        sandbox.write("cut", &bytes[..length]);
        assert_mentions(&sandbox.refusal("coretrace extract cut"), &[cause, "copy the whole file"]);
    }

    let mut random = fastrand::Rng::with_seed(19);
    for round in 0..60 {
        let mut damaged = bytes.clone();
        let reach = if round % 2 == 0 { bytes.len() } else { 2500 };
        (0..20).for_each(|_| damaged[random.usize(8..reach)] = random.u8(..));
        sandbox.write("damaged", damaged);
        let output = sandbox.attempt("ulimit -t 20; coretrace extract damaged -o out.json");
        let complaint = text(&output.stderr);
        assert!(
            output.status.success() || output.status.code() == Some(1) && complaint.lines().count() == 1,
            "{round}: {complaint}"
        );
    }
}

#[test]
fn only_the_end_of_a_long_trace_is_decoded() {
    let (sandbox, log) = stepped("gcc", "intel_pt/server.c");
    // Two calls of `checksum` are the same instructions, so one repeated is a trace that the program could have left.
    let is_call = |index: &usize| matches!(log[*index].action, Action::Ran(step, _) if step.is_call_near());
    let [first, second] = [1, 2].map(|nth| (writing(&log, 2)..).filter(is_call).nth(nth).unwrap());
    let Action::Ran(_, checksum) = log[first].action else { panic!() };
    let is_told = |entry: &&Entry| !matches!(entry.action, Action::Ran(step, _) if step.flow_control() == iced_x86::FlowControl::Next);
    let once: Vec<_> = log[first..second].iter().filter(is_told).collect();
    let last_round = once.iter().rposition(|entry| matches!(entry.action, Action::Ran(step, _) if step.is_jcc_short() && step.ip() > checksum && step.ip() < checksum + 32));
    let short = [&once[..1], &once[last_round.unwrap()..]].concat();
    let repeated =
        log[..first].iter().chain(short.iter().copied().cycle().take(short.len() * 1_500_000)).chain(&log[first..]);
    sandbox.record_unchecked(
        repeated,
        &Encoding { interrupt_period: usize::MAX, timing: Timing::Mtc, ..Encoding::default() },
    );
    let calls_in_bundle = |last: &str| {
        sandbox.run(&format!("coretrace extract perf.data --last {last} -o out.ctb"));
        let report = sandbox.run("coretrace extract out.ctb --last all --max-calls all --json -o out.ctb");
        serde_json::from_str::<Value>(&report).unwrap()["threads"][0]["call_count"].as_u64().unwrap()
    };
    assert!(calls_in_bundle("all") > 1_500_000);
    assert!((500_000..1_200_000).contains(&calls_in_bundle("1ms")));
}

#[test]
fn a_raw_event_is_known_by_its_name() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.c",
        "char pages[1 << 20]; int main(void) { for (int at = 0; at < 1 << 20; at += 4096) pages[at] = 1; }",
    );
    sandbox.run("gcc main.c -o program");
    for (name, key, output) in [
        ("cache-misses", "cache_misses", "-o perf.data ./program"),
        ("branch-misses", "branch_misses", "-o - ./program >perf.data"),
        ("L1-dcache-load-misses", "cache_misses", "-o perf.data ./program"),
    ] {
        sandbox.run(&format!(
            "rm -f perf.data; HOME=$PWD perf record -q -c 1 -e dummy:u -e 'software/config=2,name={name}/u' {output}"
        ));
        let faults = sandbox.report("extract perf.data").report["sampled_functions"][0]["page_faults"].take();
        assert!(faults.as_u64().unwrap() >= 200, "{faults}");
        // Machines for tests have no counters, so the page faults get the type and the number of Intel's cache misses.
        let mut file = sandbox.read("perf.data");
        let is_faults = |attributes: &[u8]| {
            attributes[..4] == [1, 0, 0, 0] && attributes[6..] == [0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 1, 0]
        };
        let at = file.windows(18).position(is_faults).unwrap();
        file[at] = 4;
        file[at + 8..at + 10].copy_from_slice(&0x412e_u16.to_le_bytes());
        sandbox.write("raw.data", file);
        assert_eq!(sandbox.report("extract raw.data").report["sampled_functions"][0][key], faults, "{name}");
    }
}
