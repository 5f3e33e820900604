//! Both trace formats, in Perfetto's own importer.

use serde_json::json;

use crate::harness::Sandbox;
use crate::harness::trace::Extracted;

/// Needs trace.json and trace.pftrace. Some malformed packets only count at severity `info`.
#[track_caller]
pub fn assert_loads(sandbox: &Sandbox, found: &Extracted) {
    let lists = found.rings().flat_map(|ring| [&ring["gaps"], &ring["switched_off"]]);
    let gaps: usize = lists.map(|list| list.as_array().unwrap().len()).sum();
    let total = |key: &str| found.rings().map(|ring| ring[key].as_u64().unwrap()).sum::<u64>();
    let calls = total("call_count");
    let (depth, time) =
        found.slices().fold((0, 0), |(depth, time), slice| (depth + slice.depth, time + slice.end - slice.start));
    for trace in ["trace.json", "trace.pftrace"] {
        let rows = sandbox.perfetto(trace, &[
            "select name, value from stats where value > 0 and (severity != 'info' or name glob '*_error*' or name glob '*invalid*')",
            "select count(*) calls, sum(depth) depth, sum(dur) time from slice where ifnull(category, '') not in ('gap', 'end', 'state', 'mark', 'finding')",
            "select sum(category = 'gap') gaps, sum(category = 'end') ends from slice",
        ]);
        let expected =
            [json!([]), json!([{"calls": calls, "depth": depth, "time": time}]), json!([{"gaps": gaps, "ends": 1}])];
        assert_eq!(rows, expected, "{trace}");
    }
}

#[test]
fn every_slice_arrives_with_its_depth_and_duration() {
    for source in
        ["scenarios/stack_overflow.c", "scenarios/long_jump.c", "scenarios/exited_thread.c", "workloads/busy.c"]
    {
        let sandbox = Sandbox::with_core("gcc", source);
        assert_loads(&sandbox, &sandbox.report("extract core -o trace.pftrace"));
    }
}

#[test]
fn threads_sources_and_remarks_arrive() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/named_thread.c");
    sandbox.run("coretrace extract core");
    let query = "select thread_name, extract_arg(arg_set_id, 'debug.end') ended, extract_arg(arg_set_id, 'source.line_number') line
                 from thread_slice where name = 'flush'";
    let rows = sandbox.perfetto("core.pftrace", &["include perfetto module slices.with_context", query]);
    assert_eq!(rows[1], json!([{"thread_name": "disk \"flush\"", "ended": "open", "line": 6}]));
}
