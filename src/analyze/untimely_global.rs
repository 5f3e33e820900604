//! A global was used before its initialiser had run, or after `exit` had destroyed it.

use super::case::Case;
use super::verdict::reasons;
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::inspection::runtime::{Stage, UntimelyGlobal};
use crate::model::inspection::{Check, LastWords};

reasons! {
    pub enum Rejected {
        InItsLifetime => "The crashed code was using no global that is known to be uninitialised or destroyed.",
        InItsDestructor => "The crash may be in the global's own destructor.",
        OtherCause => "The process gave a reason of its own for dying.",
    }
}

pub fn find(case: &Case) -> Result<Finding, Rejected> {
    let lane = case.timeline.crashed_thread().ok_or(Rejected::InItsLifetime)?;
    let UntimelyGlobal { name, stage } =
        case.inspection.runtime.untimely_global.as_ref().ok_or(Rejected::InItsLifetime)?;
    let is_heap_check = |words: &LastWords| matches!(words, LastWords::Abort(message) if message.check == Check::Heap);
    if *stage != Stage::Uninitialised && !case.inspection.last_words.as_ref().is_none_or(is_heap_check) {
        return Err(Rejected::OtherCause);
    }
    let (title, when) = match *stage {
        Stage::Uninitialised => (
            "is used before its initialiser",
            "during static initialisation, before the initialiser that sets it had run".into(),
        ),
        Stage::LastDestroyed(tid) if tid == lane.tid => return Err(Rejected::InItsDestructor),
        Stage::Destroyed(tid) if tid == lane.tid => {
            ("is used after its destructor", "after exit had destroyed it".into())
        }
        Stage::Destroyed(tid) | Stage::LastDestroyed(tid) => {
            let exiting =
                case.timeline.lanes.iter().find(|other| other.tid == tid).map(|it| case.final_clue("exit", it));
            let thread = exiting.map_or("another thread".into(), |clue| clue.thread());
            ("is used after its destructor", format!("after exit, in {thread}, had called its destructor"))
        }
    };
    let clue = case.final_clue("used", lane);
    Ok(Finding {
        kind: FindingKind::GlobalLifetime,
        certainty: Certainty::Suspect,
        title: format!("the global `{name}` {title}"),
        message: format!("{} used the global `{name}` {when}.", case.who(&clue)),
        evidence: vec![clue],
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::ids::Tid;

    fn outcome(stage: Stage) -> Result<String, Rejected> {
        let mut sketch = Sketch::crashed_in(&["log"]);
        sketch.capture.inspection.runtime.untimely_global = Some(UntimelyGlobal { name: "sinks".into(), stage });
        find(&sketch.case()).map(|finding| finding.title)
    }

    #[test]
    fn a_globals_own_destructor_may_use_it() {
        assert_eq!(outcome(Stage::LastDestroyed(Tid(1))), Err(Rejected::InItsDestructor));
        for stage in [Stage::Destroyed(Tid(1)), Stage::LastDestroyed(Tid(2))] {
            assert_eq!(outcome(stage).unwrap(), "the global `sinks` is used after its destructor");
        }
    }
}
