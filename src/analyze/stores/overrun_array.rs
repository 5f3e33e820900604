//! The bad value lies just after an array whose contents run on into it, in one struct or among the globals.

use super::overflow_writers::{self, Fillers};
use crate::analyze::case::Case;
use crate::analyze::verdict::{Conclusion, reasons};
use crate::analyze::words::names::{holder_name, variable_name};
use crate::model::findings::{Certainty, Finding, FindingKind, Lead};
use crate::model::inspection::heap_damage::Spill;
use crate::model::timeline::Nanos;

const KIND: FindingKind = FindingKind::OverrunArray;

reasons! {
    pub enum Rejected {
        NoArray => "No array's contents run on into the word that held the bad value.",
    }
}

pub fn find(case: &Case) -> Result<Vec<Conclusion>, Rejected> {
    let overrun = case.inspection.writers.overrun.as_ref();
    let array = overrun.and_then(|overrun| overrun.array.as_ref()).ok_or(Rejected::NoArray)?;
    let name = variable_name(&array.name, array.is_global);
    let victim = case.holder_at(array.word).and_then(holder_name).unwrap_or("the bad value".into());
    let what = if matches!(array.spill, Spill::Text { .. }) { "Text" } else { "Data" };
    let size = array.range.end.wrapping_sub(array.range.start);
    let mut finding = Finding {
        kind: KIND,
        certainty: Certainty::Suspect,
        title: format!("overflow of {name}"),
        message: format!("{what} runs on past the end of {name}, an array of {size} bytes, and over {victim}."),
        evidence: Vec::new(),
    };
    let mut leads = Vec::new();
    match overflow_writers::of(case, KIND, Nanos::MIN, "that array") {
        Fillers::One(sentence, clue) => {
            finding.message += &sentence;
            finding.evidence.push(clue);
        }
        Fillers::Some(lead) => leads.push(Conclusion::Lead(lead)),
        Fillers::None => {}
    }
    let may_be_other_object = finding.evidence.is_empty() && has_had_other_blocks(case, array.word);
    finding.evidence.extend(case.timeline.crashed_thread().map(|lane| case.final_clue("noticed", lane)));
    let conclusion = if may_be_other_object {
        Conclusion::Lead(Lead::with_doubt(finding, "The memory may now belong to another object."))
    } else {
        Conclusion::Finding(finding)
    };
    Ok([conclusion].into_iter().chain(leads).collect())
}

/// Through a stale pointer, any later block's text looks like an array that has overflowed.
fn has_had_other_blocks(case: &Case, word: u64) -> bool {
    case.inspection.history.heap.loads.iter().any(|load| load.memory.address == word && load.memory.blocks.len() > 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{BLOCK, Sketch};
    use crate::model::inspection::heap::Load;
    use crate::model::inspection::writers::{Overrun, OverrunArray};

    fn outcome(ran: &[&str]) -> Vec<String> {
        outcome_in(Sketch::crashed_in(&["greet"]), ran)
    }

    fn outcome_in(mut sketch: Sketch, ran: &[&str]) -> Vec<String> {
        let (range, spill) = (BLOCK..BLOCK + 16, Spill::Text { before: 16, after: 8 });
        let array = Some(OverrunArray { name: "user::name".into(), is_global: false, range, word: BLOCK + 16, spill });
        let fillers = ["set_name", "set_default"].map(|name| vec![sketch.code(name)]).into();
        sketch.capture.inspection.writers.overrun = Some(Overrun { array, fillers, may_fill_others: false });
        (1..).zip(ran).for_each(|(order, name)| sketch.ran(1, name, -100 / order, Some(-100 / order + 5)));
        find(&sketch.case()).unwrap().iter().map(Conclusion::outline).collect()
    }

    #[test]
    fn the_one_filler_that_ran_is_named() {
        assert_eq!(outcome(&["set_name"]), ["suspect: fills: set_name, noticed: greet"]);
    }

    #[test]
    fn text_that_nobody_is_seen_to_fill_in_may_be_a_later_blocks() {
        let mut sketch = Sketch::crashed_in(&["greet"]);
        let memory = sketch.occupancy(16, &[("log", None), ("open", Some("close"))]);
        sketch.capture.inspection.history.heap.loads.push(Load { memory, ..Load::default() });
        assert_eq!(outcome_in(sketch, &[])[0], "lead: noticed: greet");
    }

    #[test]
    fn of_two_fillers_one_may_be_innocent() {
        let found = outcome(&["set_default", "set_name"]);
        assert_eq!(found, ["suspect: noticed: greet", "lead: may fill: set_name, may fill: set_default"]);
    }
}
