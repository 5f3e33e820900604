//! Whether SIGILL came of an instruction that the CPU lacks, or of a trap that was put there on purpose.

use super::case::Case;
use super::verdict::reasons;
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::inspection::runtime::RefusedInstruction;

reasons! {
    pub enum Rejected {
        NotRefused => "The CPU refused no instruction of a known function.",
        AfterLastWords => "The trap only ended a process that had said why it was dying.",
        Basic => "Every CPU of this architecture has the instruction.",
    }
}

pub fn find(case: &Case) -> Result<Finding, Rejected> {
    let lane = case.timeline.crashed_thread().ok_or(Rejected::NotRefused)?;
    let refused = case.inspection.runtime.refused_instruction.as_ref().ok_or(Rejected::NotRefused)?;
    let RefusedInstruction { mnemonic, is_trap, extensions } = refused;
    let clue = case.final_clue("ran", lane);
    let innermost = case.final_places(lane);
    let is_own_code = innermost.take_while(|place| !case.is_own(place)).all(|place| place.is_inlined);
    let who = if is_own_code || !clue.places.iter().any(|place| case.is_own(place)) {
        case.who(&clue)
    } else {
        format!("Library code under {}", case.who(&clue))
    };
    if *is_trap && case.inspection.last_words.is_some() {
        return Err(Rejected::AfterLastWords);
    }
    if !is_trap && extensions.is_empty() {
        return Err(Rejected::Basic);
    }
    let (kind, title, message) = if *is_trap {
        let message = format!(
            "{who} ran {mnemonic}, a deliberate trap, so the CPU lacks nothing. Compilers put one for __builtin_trap, \
             for a failed check, and where behaviour is undefined, as at the end of a function that must return a value."
        );
        (FindingKind::Trap, "a deliberate trap".into(), message)
    } else {
        let needs = extensions.join(" and ");
        let message = format!(
            "{who} ran {mnemonic}, which needs {needs}. This CPU lacks that, or its system has not enabled it. Build \
             for an older CPU, or test for the extension before using it."
        );
        (FindingKind::MissingInstruction, format!("this CPU cannot run {needs}"), message)
    };
    Ok(Finding { kind, certainty: Certainty::Certain, title, message, evidence: vec![clue] })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;

    fn kind(is_trap: bool, extensions: &[&str]) -> Result<FindingKind, Rejected> {
        let mut sketch = Sketch::crashed_in(&["blend", "main"]);
        let extensions = extensions.iter().map(|&name| name.into()).collect();
        let refused = RefusedInstruction { mnemonic: "any".into(), is_trap, extensions };
        sketch.capture.inspection.runtime.refused_instruction = Some(refused);
        find(&sketch.case()).map(|finding| finding.kind)
    }

    #[test]
    fn the_cpu_is_blamed_only_for_an_instruction_of_an_extension() {
        assert_eq!(kind(false, &["AVX512F"]), Ok(FindingKind::MissingInstruction));
        assert_eq!(kind(true, &[]), Ok(FindingKind::Trap));
        assert_eq!(kind(false, &[]), Err(Rejected::Basic));
    }
}
