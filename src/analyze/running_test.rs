//! Which test the process was running, and in which threads.

use crate::model::inspection::RunningTest;
use crate::model::timeline::{Lane, Place, Timeline};

/// Linux cuts a thread's name to this many bytes.
const LONGEST_THREAD_NAME: usize = 15;
/// A test begins within this many of the outermost frames. A stack that has overflowed has millions.
const MAX_OUTER_FRAMES: usize = 1024;

/// Marks the threads that run a test, and names the test that the report is about. `told` are the tests that harnesses
/// have named themselves.
pub fn attach(timeline: &mut Timeline, told: &[RunningTest]) {
    let name_in = |lane: &Lane| {
        let of_harness =
            told.iter().find(|test| test.tid == Some(lane.tid) && !lane.is_extra).map(|test| test.name.clone());
        of_harness
            .or_else(|| of_googletest(timeline, lane))
            .or_else(|| of_rust(timeline, lane))
            .or_else(|| of_pytest(timeline, lane))
    };
    let names: Vec<Option<String>> = timeline.lanes.iter().map(name_in).collect();
    for (lane, name) in timeline.lanes.iter_mut().zip(&names) {
        lane.runs_test = name.is_some();
    }
    let name_of = |wanted: &Lane| names[timeline.lanes.iter().position(|lane| std::ptr::eq(lane, wanted))?].clone();
    let featured = timeline.lanes_by_interest().first().and_then(|lanes| name_of(&lanes[0]));
    // Tests may run side by side, and nothing says which of them started a thread that runs none.
    let own = match names.iter().flatten().collect::<Vec<_>>()[..] {
        [] => None,
        [only] => Some(only.clone()),
        _ => featured,
    };
    let of_parent = || told.iter().find(|test| test.tid.is_none()).map(|test| test.name.clone());
    timeline.test = own.or_else(|| googletest_filter(timeline).map(String::from)).or_else(of_parent);
}

fn places_of<'a>(timeline: &'a Timeline, lane: &'a Lane) -> impl DoubleEndedIterator<Item = &'a Place> {
    lane.stack.iter().flat_map(|stack| &stack.frames).map(|frame| timeline.place(frame))
}

/// Such as `Ledger.Transfers`. The class that GoogleTest makes of `TEST(Suite, Name)` is `Suite_Name_Test`, and the
/// command line's filter tells where the dot goes if it agrees.
fn of_googletest(timeline: &Timeline, lane: &Lane) -> Option<String> {
    let running = places_of(timeline, lane).rev().take(MAX_OUTER_FRAMES).find_map(|place| {
        let class = place.function.split_once("::TestBody(")?.0;
        class.split('<').next()?.rsplit("::").next()?.strip_suffix("_Test")
    })?;
    Some(match googletest_filter(timeline).filter(|name| name.replace('.', "_").contains(running)) {
        Some(name) => name.into(),
        None if running.matches('_').count() == 1 => running.replace('_', "."),
        None => running.into(),
    })
}

/// The one case that the command line selects, as ctest does for each of a program's cases.
fn googletest_filter(timeline: &Timeline) -> Option<&str> {
    let filter =
        timeline.command.as_ref()?.split(' ').filter_map(|word| word.strip_prefix("--gtest_filter=")).next_back()?;
    (filter.contains('.') && !filter.contains(['*', '?', ':', '-'])).then_some(filter)
}

/// Such as `cart::tests::adds_up`. Rust's harness calls a closure within the test's function, and names the thread
/// after the test. An optimised build without debug information may have only the second.
fn of_rust(timeline: &Timeline, lane: &Lane) -> Option<String> {
    let outer = places_of(timeline, lane).rev().take(MAX_OUTER_FRAMES);
    let mut inwards = outer.skip_while(|place| !place.function.starts_with("test::__rust_begin_short_backtrace"));
    inwards.next()?;
    let body = inwards.find(|place| !place.is_standard_library()).map(|place| place.function.as_str());
    let function = body.and_then(|name| name.strip_suffix("::{{closure}}").or(name.strip_suffix("::{closure#0}")));
    let of_function = function.and_then(|path| path.split_once("::")).map(|(_crate, path)| path);
    let is_first_thread = timeline.pid.is_some_and(|pid| pid.first_thread() == lane.tid);
    let of_thread = if is_first_thread { None } else { lane.name.as_deref() };
    let agrees = |name: &&str| of_thread.is_none_or(|start| name.starts_with(start.trim_end_matches('\u{fffd}')));
    if let Some(name) = of_function.filter(agrees).or(exact_filter(timeline).filter(agrees)) {
        return Some(name.into());
    }
    of_thread.map(|name| if name.len() < LONGEST_THREAD_NAME { name.into() } else { format!("{name}…") })
}

/// The one test of a Rust program that the command line selects, as nextest does for each.
fn exact_filter(timeline: &Timeline) -> Option<&str> {
    let (flags, names): (Vec<&str>, Vec<&str>) =
        timeline.command.as_ref()?.split_whitespace().skip(1).partition(|word| word.starts_with('-'));
    if let [name] = names[..] { flags.contains(&"--exact").then_some(name) } else { None }
}

/// Such as `test_cart.py::test_total`, for a test that has cleared the variable in which pytest keeps its whole name.
fn of_pytest(timeline: &Timeline, lane: &Lane) -> Option<String> {
    let interpreted = places_of(timeline, lane).rev().take(MAX_OUTER_FRAMES).filter(|place| place.language.is_some());
    let test =
        interpreted.skip_while(|place| place.function != "pytest_pyfunc_call").find(|place| !place.is_of_runtime())?;
    Some(format!("{}::{}", test.file.as_ref()?.rsplit('/').next()?, test.function))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::ids::Tid;

    const HARNESS: [&str; 2] = ["core::ops::function::FnOnce::call_once", "test::__rust_begin_short_backtrace"];

    fn with_rust_test(sketch: &mut Sketch, tid: u32, inner: &[&str]) {
        sketch.thread(tid, &[inner, &HARNESS].concat());
    }

    fn name(mut sketch: Sketch) -> Option<String> {
        attach(&mut sketch.timeline, &sketch.capture.inspection.running_tests);
        sketch.timeline.test
    }

    #[test]
    fn a_helpers_crash_is_put_down_to_a_test_only_if_no_other_runs() {
        let with_tests = |count: u32| {
            let mut sketch = Sketch::crashed_in(&["shop::worker"]);
            for tid in 2..2 + count {
                with_rust_test(&mut sketch, tid, &[&format!("shop::tests::t{tid}::{{{{closure}}}}")]);
            }
            name(sketch)
        };
        assert_eq!([with_tests(1), with_tests(2)], [Some("tests::t2".into()), None]);
    }

    #[test]
    fn a_function_that_an_inlined_test_called_is_not_the_test() {
        let mut sketch = Sketch::new();
        with_rust_test(&mut sketch, 2, &["shop::total"]);
        assert_eq!(name(sketch), None);

        let mut sketch = Sketch::new();
        with_rust_test(&mut sketch, 2, &["shop::total::{{closure}}"]);
        sketch.lane(2).name = Some("tests::adds_up_".into());
        assert_eq!(name(sketch).as_deref(), Some("tests::adds_up_…"));
    }

    #[test]
    fn a_process_own_test_goes_before_its_parents_and_its_thread_is_featured() {
        let mut sketch = Sketch::new();
        sketch.thread(1, &["main"]);
        sketch.thread(2, &["run"]);
        let told = [("outer", None), ("inner", Some(Tid(2)))].map(|(name, tid)| RunningTest { name: name.into(), tid });
        attach(&mut sketch.timeline, &told);
        assert_eq!(
            (sketch.timeline.test.as_deref(), sketch.timeline.lanes_by_interest()[0][0].tid),
            (Some("inner"), Tid(2))
        );
    }
}
