//! A library's file was written over while the process had it mapped.

use super::case::Case;
use super::verdict::{Conclusion, reasons};
use crate::model::findings::{Certainty, Finding, FindingKind, Lead};
use crate::model::inspection::runtime::RevertedLibrary;

reasons! {
    pub enum Rejected {
        Intact => "No library of a crashed process is known to have lost its relocations.",
    }
}

pub fn find(case: &Case) -> Result<Vec<Conclusion>, Rejected> {
    let lane = case.timeline.crashed_thread().ok_or(Rejected::Intact)?;
    let libraries = &case.inspection.runtime.reverted_libraries;
    if libraries.is_empty() {
        return Err(Rejected::Intact);
    }
    // A jump to an address that was never relocated may leave no frame of the library.
    let first_place = case.final_places(lane).next();
    let is_astray = first_place.is_some_and(|place| place.is_nameless && place.module.is_none());
    let conclusion = |RevertedLibrary { path, is_on_stack, emptied }: &RevertedLibrary| {
        let emptied = emptied.as_ref().map(|call| case.clue_of("emptied", call));
        let by = emptied.as_ref().map(|clue| format!(" A file of that name was emptied by {}.", case.account(clue)));
        let finding = Finding {
            kind: FindingKind::OverwrittenLibrary,
            certainty: if *is_on_stack { Certainty::Certain } else { Certainty::Suspect },
            title: "a library was overwritten".into(),
            message: format!(
                "{path} was overwritten while it was loaded, which undid its relocations and reset its variables.{} \
                 Replace a library by renaming a new file over it.",
                by.unwrap_or_default()
            ),
            evidence: [case.final_clue("crashed", lane)].into_iter().chain(emptied).collect(),
        };
        if *is_on_stack || is_astray {
            Conclusion::Finding(finding)
        } else {
            Conclusion::Lead(Lead::with_doubt(finding, "The crash is not in that library."))
        }
    };
    Ok(libraries.iter().map(conclusion).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;

    #[test]
    fn a_library_that_the_crash_is_not_in_is_only_a_lead() {
        let outline = |is_on_stack| {
            let mut sketch = Sketch::crashed_in(&["step", "main"]);
            let library = RevertedLibrary { path: "/opt/libstep.so".into(), is_on_stack, emptied: None };
            sketch.capture.inspection.runtime.reverted_libraries.push(library);
            find(&sketch.case()).unwrap()[0].outline()
        };
        assert_eq!([true, false].map(outline), ["certain: crashed: step", "lead: crashed: step"]);
    }
}
