//! Which GoogleTest case a process was running.

use crate::model::timeline::{Lane, Timeline};

/// The class that GoogleTest makes of `TEST(Suite, Name)` is `Suite_Name_Test`.
fn running_case<'a>(timeline: &'a Timeline, thread: &Lane) -> Option<&'a str> {
    thread.stack.iter().flat_map(|stack| &stack.frames).find_map(|frame| {
        let class = timeline.place(frame).function.split_once("::TestBody(")?.0;
        class.split('<').next()?.rsplit("::").next()?.strip_suffix("_Test")
    })
}

/// The one case that the command line selects, as ctest does for each of a program's cases.
fn selected_case(timeline: &Timeline) -> Option<&str> {
    let filter =
        timeline.command.as_ref()?.split(' ').filter_map(|word| word.strip_prefix("--gtest_filter=")).next_back()?;
    (filter.contains('.') && !filter.contains(['*', '?', ':', '-'])).then_some(filter)
}

/// The running test, such as `Ledger.Transfers`. A core cuts the command line short, so where a stack shows a test, the
/// command line's filter counts only if it agrees.
pub fn test_name(timeline: &Timeline) -> Option<String> {
    let selected = selected_case(timeline);
    let Some(running) = timeline.lanes.iter().find_map(|thread| running_case(timeline, thread)) else {
        return selected.map(String::from);
    };
    match selected.filter(|name| name.replace('.', "_").contains(running)) {
        Some(name) => Some(name.into()),
        None if running.matches('_').count() == 1 => Some(running.replace('_', ".")),
        None => Some(running.into()),
    }
}
