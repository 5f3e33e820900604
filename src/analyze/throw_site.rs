//! Where the exception that ended the program was thrown, if the final stack does not show it.

use super::case::Case;
use super::verdict::reasons;
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::inspection::LastWords;

reasons! {
    pub enum Rejected {
        NoException => "No exception ended the program.",
        NotRecorded => "The exception's throw is not on record.",
        OnTheStack => "The function that threw is the one on the final stack.",
    }
}

pub fn find(case: &Case) -> Result<Finding, Rejected> {
    let Some(LastWords::Exception(exception)) = &case.inspection.last_words else { return Err(Rejected::NoException) };
    let lane = case.timeline.crashed_thread().ok_or(Rejected::NoException)?;
    let throw = case.inspection.history.throw.as_ref().ok_or(Rejected::NotRecorded)?;
    let (thrown, ended) = (case.clue_of("thrown", throw), case.final_clue("ended", lane));
    let is_same_function =
        thrown.doer().zip(ended.doer()).is_some_and(|(one, other)| one.function_id == other.function_id);
    if thrown.tid == ended.tid && is_same_function {
        return Err(Rejected::OnTheStack);
    }
    let (certainty, fate) = if exception.was_caught {
        (Certainty::Suspect, "was being handled")
    } else {
        (Certainty::Certain, "ended the program")
    };
    Ok(Finding {
        kind: FindingKind::ThrowSite,
        certainty,
        title: "where the exception was thrown".into(),
        message: format!(
            "The exception that {fate} in {} was first thrown by {}.",
            ended.function(),
            case.account(&thrown)
        ),
        evidence: vec![thrown, ended],
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{Sketch, roles};
    use crate::model::inspection::UncaughtException;

    fn rethrown_by_main(thrower: &[&str], was_caught: bool) -> Sketch {
        let mut sketch = Sketch::crashed_in(&["main"]);
        let exception = UncaughtException { was_caught, object: 0x1000, type_name: "Error".into(), text: None };
        sketch.capture.inspection.last_words = Some(LastWords::Exception(exception));
        sketch.capture.inspection.history.throw = Some(sketch.recorded(1, -500, thrower));
        sketch
    }

    #[test]
    fn the_first_thrower_is_named() {
        let finding = find(&rethrown_by_main(&["parse", "main"], false).case()).unwrap();
        assert_eq!(finding.certainty, Certainty::Certain);
        assert_eq!(roles(&finding.evidence), ["thrown: parse", "ended: main"]);
    }

    #[test]
    fn a_handler_may_have_ended_the_program_for_another_reason() {
        assert_eq!(find(&rethrown_by_main(&["parse", "main"], true).case()).unwrap().certainty, Certainty::Suspect);
    }

    #[test]
    fn a_throw_that_the_stack_shows_is_not_repeated() {
        assert_eq!(find(&rethrown_by_main(&["main"], false).case()).unwrap_err(), Rejected::OnTheStack);
    }
}
