//! The HTML page of real crashes, in Chromium and in Firefox. tests/page/checks/ has the steps, and each of its
//! checks also fails on any console message or request.

use crate::budget::assert_agrees_with_stacks;
use crate::harness::Sandbox;

/// `names` are separated by commas, and share one start of each browser.
#[track_caller]
pub fn check(sandbox: &Sandbox, names: &str, argument: &str) {
    sandbox.run(&format!("node $ROOT/tests/page/check.js {names} page.html {}", shlex::try_quote(argument).unwrap()));
}

fn demo() -> Sandbox {
    let sandbox = Sandbox::with_core("gcc", "../src/cli/demo/shop.c");
    sandbox.run("coretrace extract core --last all -o page.html -o trace.json");
    sandbox
}

fn page_of(compiler: &str, source: &str) -> Sandbox {
    page_of_run(Sandbox::with_program(compiler, source), "./program")
}

fn page_of_run(sandbox: Sandbox, command: &str) -> Sandbox {
    sandbox.crash(command);
    sandbox.run("coretrace extract core --last all -o page.html");
    sandbox
}

fn page_of_text(compiler: &str, file: &str, source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(file, format!("#include <coretrace.h>\n#include \"scenario.h\"\n{source}"));
    sandbox.run(&format!("coretrace cc {compiler} -O2 -g {file} -o program"));
    page_of_run(sandbox, "./program")
}

/// Runs a command under `record`'s default budget, and writes its page and its bundle under `name`.
fn record(sandbox: &Sandbox, name: &str, command: &str) {
    sandbox.run(&format!(
        "ulimit -c 0 -t 120; unset CORETRACE_BUDGET; {command} >printed 2>&1 || true; mv coretrace-reports/*.ctb {name}.ctb
         coretrace extract {name}.ctb --last all -o {name}.html"
    ));
}

const RECORD: &str = "coretrace run --record --bundle-values --last all --";

/// `source` is built plainly, and recorded as `page` by `command`.
fn recorded(source: &str, command: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("gcc -O2 -g -w $DATA/{source} -o program"));
    record(&sandbox, "page", command);
    sandbox
}

#[test]
fn threads_that_slept_through_a_switch_are_drawn_where_they_are() {
    let sandbox = recorded("programs/hot_server.c", &format!("{RECORD} ./program"));
    let found = sandbox.report("extract page.ctb -o trace.pftrace");
    assert_agrees_with_stacks(&found);
    crate::viewers::assert_loads(&sandbox, &found);
    let text = sandbox.run("coretrace extract page.ctb --last all --interleave -o page.txt >printed; cat page.txt");
    assert!(text.contains("~~~ hot functions off for") && !text.contains("< reply (≥"), "{text:.2000}");
    let checks = [
        "noThreadIsDrawnInACallThatItHasLeft",
        "anUnseenEndIsNoEvent",
        "theChartAndTheOverviewShowWhereFunctionsWereOff",
        "theWholeWindowAndTheOverviewAreInTrueTime",
        "aMeasurementSnapsToACallOrIsRough",
    ];
    check(&sandbox, &checks.join(","), "");
}

#[test]
fn a_recursion_that_was_switched_off_never_returns() {
    let sandbox = recorded("scenarios/stack_overflow.c", &format!("ulimit -s 2048; {RECORD} ./program"));
    check(&sandbox, "anUnseenEndIsNoEvent,anOverflowHasAllItsLevelsAndNoFalseMoment", "");
}

#[test]
fn the_page_of_lua_under_the_budget_is_true_and_usable() {
    let sandbox = Sandbox::new();
    sandbox.build_lua("gcc -O0 -g", "program");
    record(&sandbox, "page", &format!("{RECORD} ./program 100"));
    assert_agrees_with_stacks(&sandbox.report("extract page.ctb"));
    let checks = [
        "anUnseenEndIsNoEvent",
        "theCrashingLineComesFirst",
        "timeWithFunctionsOffIsNobodysOwn",
        "lastEventsFollowTheSelectionAndKeepTheirPlace",
        "aSearchKeepsItsPlaceAndItsTyping",
        "keysGoToTheTablesAndALinkKeepsTheSort",
        "oneButtonCopiesABugReport",
        "valuesAndRegistersHaveRoom",
    ];
    check(&sandbox, &checks.join(","), "");
}

#[test]
fn many_busy_threads_under_the_budget_agree_with_their_stacks_and_can_be_pinned() {
    let sandbox = recorded("workloads/busy.c", &format!("CORETRACE_RING_SIZE=16K {RECORD} ./program 160"));
    assert_agrees_with_stacks(&sandbox.report("extract page.ctb"));
    check(&sandbox, "pinsGoToTheClickedThreadAndStay,aLinkShowsItsSelectionInALowerWindow", "");
}

#[test]
fn later_runs_leads_and_other_processes_are_told_apart() {
    let sandbox = recorded("why/bugs.c", "coretrace why --bundle-values -- ./program thread");
    sandbox.run("gcc -O2 -g $DATA/programs/budget.c -o lead; gcc -O2 -g -w $DATA/hangs/processes.c -o processes");
    record(&sandbox, "lead", &format!("{RECORD} ./lead global"));
    record(&sandbox, "processes", &format!("{RECORD} ./processes watchdog"));
    check(&sandbox, "laterRunsLeadsAndOtherProcesses", "");
}

#[test]
fn ten_fresh_demos_show_the_culprit_and_the_crash_without_any_input() {
    let sandbox = demo();
    for number in 1..10 {
        sandbox.crash("./program");
        sandbox.run(&format!("coretrace extract core -o page{number}.html"));
    }
    sandbox.run("node $ROOT/tests/page/check.js theDemoShowsItsCulprit page.html page?.html");
}

#[test]
fn the_demo_leads_from_the_crash_to_the_other_thread() {
    check(&demo(), "demoStory,timeIsCompressedVisiblyAndTrueTimeIsOneKeyAway,themesAndWidths,search", "");
}

#[test]
fn mouse_and_keys_zoom_pan_measure_and_return() {
    let checks = "navigation,aMeasurementKeepsItsStart,aDoubleClickFitsTheMeasurement";
    check(&demo(), &format!("{checks},theOverviewReachesTheCrashAndItsBoxMoves,everythingWorksByKeyboard"), "");
}

#[test]
fn a_view_can_be_linked_to_and_its_text_copied() {
    check(&demo(), "aLinkGivesTheSamePicture,copying", "");
}

#[test]
fn the_function_table_agrees_with_the_chrome_trace_and_the_bytes_repeat() {
    let sandbox = demo();
    sandbox.run("coretrace extract core --last all -o again.html; cmp page.html again.html");
    check(&sandbox, "totalsAgreeWith", "trace.json");
}

#[test]
fn the_evidence_of_a_use_after_free_is_on_the_chart() {
    let sandbox = page_of_run(Sandbox::with_program("gcc", "history/heap.c"), "./program other_thread");
    check(&sandbox, "evidenceIsMarkedAndOneClickAway", "");
}

#[test]
fn a_deadlock_names_its_threads_and_locks() {
    let sandbox = Sandbox::with_program("gcc", "programs/deadlock.c");
    let (running, _) = sandbox.start("./program", "stuck");
    sandbox.run(&format!("coretrace attach {} -o page.html", running.pid()));
    check(&sandbox, "aDeadlockIsTheHeadline", "");
}

#[test]
fn two_deep_threads_fit_in_the_first_view() {
    let source = "static int *volatile table = (int *)&sink;
        FN void clear_table(void) { table = NULL; }
        FN void read_table(void) { sink = *table; }
        FN void nest(int levels, void (*then)(void)) { if (levels) nest(levels - 1, then); else then(); WORK(); }
        FN void *other(void *unused) { nest(40, clear_table); return unused; }
        int main(void) { pthread_t thread; pthread_create(&thread, 0, other, 0); pthread_join(thread, 0); nest(40, read_table); }";
    check(&page_of_text("gcc", "deep.c", source), "deepThreadsShareTheFirstView", "");
}

#[test]
fn one_deep_thread_shows_its_evidence_and_says_when_a_call_is_gone() {
    let source = "#include <stdlib.h>
        void *volatile cached;
        FN void drop(void) { free(cached); WORK(); }
        FN void tick(void) { WORK(); }
        FN long use(long **block) { return **block + 1; }
        FN long down(long **block, int levels) { return (levels ? down(block, levels - 1) : use(block)) + sink; }
        int main(int count, char **arguments) {
            long **block = malloc(16);
            *block = (long *)&sink;
            cached = block;
            drop();
            for (int round = count > 1 ? 100000 : 1; round > 0; round--) tick();
            return down(block, 40) + 1;
        }";
    let sandbox = page_of_text("gcc", "deep.c", source);
    check(&sandbox, "theEvidenceOfOneDeepThreadIsInTheFirstView", "");
    let sandbox = page_of_run(sandbox, "env CORETRACE_RING_SIZE=16K ./program wrap");
    check(&sandbox, "evidenceInAGapSelectsNoOtherCall", "");
}

#[test]
fn last_events_open_on_a_crash_in_a_call_that_began_long_before() {
    let source =
        "FN void tick(void) { WORK(); } int main(void) { for (int round = 0; round < 40; round++) tick(); FAULT(); }";
    check(&page_of_text("gcc", "late.c", source), "lastEventsOpenOnTheEnd", "");
}

#[test]
fn a_shallow_recursion_is_not_taken_for_the_endless_one() {
    let source = "FN int parse_value(int depth);
        FN int parse_list(int depth) { return parse_value(depth + 1) + sink; }
        FN int parse_value(int depth) { return parse_list(depth) + sink; }
        FN int wrap(int levels) { return (levels ? wrap(levels - 1) : parse_value(0)) + sink; }
        int main(void) { return wrap(12) + 1; }";
    check(&page_of_text("gcc", "two.c", source), "theEndlessRecursionIsNamed", "");
}

#[test]
fn two_of_many_threads_can_be_found_and_compared() {
    let sandbox = Sandbox::with_program("gcc", "workloads/busy.c");
    let sandbox = page_of_run(sandbox, "prlimit --cpu=120 env CORETRACE_RING_SIZE=16K ./program 160");
    check(&sandbox, "twoOfManyThreadsCanBeCompared,panelsFollowAPickedThread,keysLeaveAloneWhatIsOffScreen", "");
}

#[test]
fn a_function_that_was_switched_off_has_bounds_for_figures() {
    let sandbox =
        page_of_run(Sandbox::with_program("gcc", "programs/budget.c"), "env CORETRACE_BUDGET=0.33% ./program rare");
    check(&sandbox, "switchedFunctionsAreBounds", "");
}

#[test]
fn a_pause_and_a_huge_counter_show_as_they_were() {
    let source = "FN void before(void) { WORK(); } FN void after(void) { FAULT(); }
        int main(void) { CORETRACE_COUNTER(\"offset\", (1ll << 53) + 1); before(); coretrace_pause(); before(); coretrace_resume(); after(); }";
    check(&page_of_text("gcc", "pause.c", source), "lastEventsSayWhatTheyLack,hugeCountersAreExact", "");
}

#[test]
fn overloads_have_their_parameters() {
    let source = "FN void put(int) { WORK(); } FN void put(double) { WORK(); WORK(); } FN void get(int) { FAULT(); }
        int main() { put(1); put(1.0); get(1); }";
    check(&page_of_text("g++", "overloads.cpp", source), "overloadsDiffer", "");
}

#[test]
fn earlier_events_join_the_table_in_order() {
    check(&page_of("gcc", "scenarios/wrapped_ring.c"), "earlierEvents", "");
}

#[test]
fn markup_in_names_and_source_stays_text() {
    const MARKUP: &str = "</script><img src=x><script>console.log(1)</script>";
    let sandbox = Sandbox::new();
    let source = format!(
        r#"#include "scenario.h"
        int main(void) {{
            pthread_setname_np(pthread_self(), "</script><!--");
            FAULT(); /* {MARKUP} */
        }}"#
    );
    sandbox.write("<b>&amp;.c", source);
    sandbox.run("coretrace cc gcc -O2 -g '<b>&amp;.c' -o '<i>program'");
    sandbox.crash("'./<i>program'");
    sandbox.run("coretrace extract core --last all -o page.html");
    check(&sandbox, "markupIsText", MARKUP);
}

#[test]
fn cpp_names_are_short_on_the_chart_and_whole_in_the_details() {
    check(&page_of("g++", "programs/inlined.cpp"), "longNames", "");
}

#[test]
fn a_stack_overflow_opens_on_how_it_began_and_how_deep_it_went() {
    check(&page_of("gcc", "scenarios/stack_overflow.c"), "stackOverflow", "");
}

#[test]
fn a_core_without_rings_shows_its_stack_and_the_remedy() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $DATA/scenarios/null_write.c -o program");
    sandbox.crash("./program");
    sandbox.run("coretrace extract core -o page.html");
    check(&sandbox, "stacksOnly", "");
}
