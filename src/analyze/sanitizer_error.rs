//! The error for which a sanitizer ended the process.

use super::Case;
use super::case::clue;
use super::verdict::reasons;
use crate::base::files::name_of;
use crate::base::short_name::UNSCOPED_CALL;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind};
use crate::model::inspection::SanitizerError;

reasons! {
    pub enum Rejected {
        NoError => "No sanitizer ended the process.",
    }
}

/// Where the error happened, if that is known.
fn place_of(case: &Case, error: &SanitizerError) -> Option<Clue> {
    let lane = case.lane_of(error.tid);
    if let Some(lane) = lane.filter(|lane| lane.has_crashed && !error.is_earlier) {
        return Some(case.final_clue("failed", lane));
    }
    let places = case.own_places(case.places_at(error.call?).iter().filter(|place| place.line.is_some()));
    let of_unknown_thread = || Clue { role: "failed".into(), tid: Some(error.tid.assume_outer()), ..Clue::default() };
    let of_thread = lane.map_or_else(of_unknown_thread, |lane| clue("failed", lane, None, Vec::new()));
    (!places.is_empty()).then_some(Clue { places, ..of_thread })
}

pub fn find(case: &Case) -> Result<Finding, Rejected> {
    let error = case.inspection.sanitizer_error.as_ref().ok_or(Rejected::NoError)?;
    let (sanitizer, clue) = (error.sanitizer.as_deref().unwrap_or("A sanitizer"), place_of(case, error));
    let place = clue.as_ref().map_or(String::new(), |clue| {
        // An inlined lambda's name has its line already.
        let place = clue.places.first().filter(|place| place.function != UNSCOPED_CALL);
        let line = place.and_then(|place| place.file.as_ref().zip(place.line));
        let line = line.map_or(String::new(), |(file, line)| format!(" at {}:{line}", name_of(file.as_ref())));
        format!(" in {}{line}, in {}", clue.function(), clue.thread())
    });
    let kind = error.kind.as_deref().unwrap_or("an error");
    Ok(Finding {
        kind: FindingKind::SanitizerError,
        certainty: Certainty::Certain,
        title: error.kind.clone().unwrap_or("sanitizer's error".into()),
        message: format!("{sanitizer} reported {kind}{place}. Its own output has the details."),
        evidence: clue.into_iter().collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{Sketch, roles};
    use crate::model::ids::InnerTid;

    fn clues(is_earlier: bool) -> Vec<String> {
        let mut sketch = Sketch::crashed_in(&["shut_down", "main"]);
        let error = SanitizerError { sanitizer: None, kind: None, tid: InnerTid(1), call: None, is_earlier };
        sketch.capture.inspection.sanitizer_error = Some(error);
        roles(&find(&sketch.case()).unwrap().evidence)
    }

    #[test]
    fn the_final_stack_shows_an_error_that_ended_the_process_at_once() {
        assert_eq!(clues(false), ["failed: shut_down"]);
    }

    #[test]
    fn the_code_that_ran_last_is_innocent_of_an_earlier_error() {
        assert!(clues(true).is_empty());
    }
}
