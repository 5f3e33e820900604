//! The thread faulted on memory that had been unmapped, unloaded with its library, or cut from its file.

use super::case::Case;
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::inspection::history::{Loss, Withdrawal};

pub fn find(case: &Case) -> Vec<Finding> {
    let (Some(withdrawal), Some(lane)) = (&case.inspection.history.withdrawal, case.timeline.crashed_thread()) else {
        return Vec::new();
    };
    let Withdrawal { function, address, .. } = withdrawal;
    let (used, taken) = (case.final_clue("used", lane), case.clue_of(function, &withdrawal.call));
    let (user, account) = (used.function(), case.account(&taken));
    let path = withdrawal.path.as_deref();
    let (kind, title, message) = match &withdrawal.loss {
        Loss::Unmapped(range) => {
            let (size, of_file) = (range.end.wrapping_sub(range.start), path.map(|path| format!(" of {path}")));
            let memory = format!("{size} bytes{}", of_file.unwrap_or_default());
            let message =
                format!("{user} used {address:#x}, among {memory} that were unmapped with {function} by {account}.");
            (FindingKind::UnmappedMemory, "use of unmapped memory", message)
        }
        Loss::Unloaded => {
            let library = path.unwrap_or("a library");
            let message =
                format!("{user} used {address:#x} in {library}, which was unloaded with dlclose by {account}.");
            (FindingKind::UnloadedLibrary, "use of an unloaded library", message)
        }
        Loss::Truncated(length) => {
            let file = path.unwrap_or("a mapped file");
            let message = format!(
                "{user} went past the end of {file}, which was truncated to {length} bytes with {function} by {account}."
            );
            (FindingKind::TruncatedFile, "a mapped file was truncated", message)
        }
    };
    let doubt = match withdrawal.loss {
        _ if withdrawal.is_sure => "",
        Loss::Truncated(_) => " The record does not prove that this call made this file shorter.",
        Loss::Unmapped(_) | Loss::Unloaded => " An overrun of other memory may have led there by chance.",
    };
    let mapped = withdrawal.mapped.iter().map(|call| case.clue_of("mapped", call));
    vec![Finding {
        kind,
        certainty: if withdrawal.is_sure { Certainty::Certain } else { Certainty::Suspect },
        title: title.into(),
        message: message + doubt,
        evidence: [used, taken].into_iter().chain(mapped).collect(),
    }]
}
