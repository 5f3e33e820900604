//! The report's line of source code.

use super::names::fitted_symbol;
use super::screen::{Form, without_middle};
use super::style::{FAINT, HEADING, NOTICE};
use crate::base::text::fitted;
use crate::model::facts::FoundBy;
use crate::model::timeline::{Lane, Place, Timeline};

/// The line of the blamed frame, and that of the interpreted code which called it. `columns` is the room for a path.
pub fn form(timeline: &Timeline, thread: &Lane, columns: usize) -> Form {
    let mut form = Form::default();
    let Some(frame) = thread.blamed_frame().filter(|_| thread.has_crashed) else { return form };
    add_line(timeline, timeline.place(frame), frame.found_by == FoundBy::FramePointer, columns, &mut form);
    if let Some(caller) = timeline.interpreted_caller(thread) {
        add_line(timeline, caller, false, columns, &mut form);
    }
    form
}

fn add_line(timeline: &Timeline, place: &Place, is_guess: bool, columns: usize, form: &mut Form) {
    let (Some(file), Some(line)) = (&place.file, place.line) else { return };
    let warning = |text: &str| format!("{NOTICE}         {text}{NOTICE:#}");
    form.line(format!("\n{}:{line} in {}", without_middle(file, columns), fitted_symbol(&place.function, 80)));
    if is_guess {
        form.line(warning("This frame is a guess. The crash may be in a function that it called."));
    }
    let Some(source) = timeline.source_of(Some(file)) else { return };
    if let Some(text) = source.text.lines().nth((line as usize).wrapping_sub(1)) {
        let text = fitted(&text.trim().replace('\t', " "), 110);
        form.line(format!("{FAINT}{line:>6} |{FAINT:#} {HEADING}{text}{HEADING:#}"));
    }
    if source.is_newer_than_binary {
        form.line(warning("The file is newer than the binary, so the line may have moved."));
    }
}
