//! The thread faulted on memory that had been unmapped, unloaded with its library, or cut from its file.

use super::former_owner::{OTHER_OWNER, Owner, owner, unmappings};
use super::freed_block::makers_of;
use super::neighbours::{Approach, MAYBE_OVERRUN, approach};
use crate::analyze::case::Case;
use crate::analyze::verdict::{Conclusion, reasons};
use crate::base::short_name::short_name;
use crate::model::findings::{Certainty, Finding, FindingKind, Lead};
use crate::model::inspection::history::Access;
use crate::model::inspection::library_calls::{Loss, Resizing, ShortFile, Unmapping, Withdrawal};
use crate::model::timeline::Lane;

reasons! {
    pub enum Rejected {
        NotWithdrawn => "No call on record unmapped a faulting address, or resized a file that is mapped there.",
        InBlock => "The pointer is to a heap block that lay at the address, and not to a mapping that did.",
        OnTheStack => "The address is at the stack pointer, so the stack has overflowed.",
        Indexed => "The address is an index away from a pointer to other memory.",
        NotShortened => "No call on record made the file too short for the address.",
    }
}

const MAX_LEADS: usize = 3;

pub fn find(case: &Case) -> Result<Vec<Conclusion>, Rejected> {
    let (history, lane) = (&case.inspection.history, case.timeline.crashed_thread().ok_or(Rejected::NotWithdrawn)?);
    let found = |withdrawal: &Withdrawal| Ok(vec![Conclusion::Finding(finding(case, lane, withdrawal))]);
    if let Some(withdrawal) = &history.judged.withdrawal {
        return found(withdrawal);
    }
    let access = history.access.as_ref().ok_or(Rejected::NotWithdrawn)?;
    if let Some(file) = &history.short_file {
        return found(&truncation(file, access)?);
    }
    let unmappings = unmappings(case, access);
    let (&latest, earlier) = unmappings.split_first().ok_or(Rejected::NotWithdrawn)?;
    if access.is_near_stack_pointer {
        return Err(Rejected::OnTheStack);
    }
    let owner = owner(case, access);
    if owner == Owner::Block {
        return Err(Rejected::InBlock);
    }
    let lead = |unmapping: &Unmapping, doubt| {
        Conclusion::Lead(Lead::with_doubt(finding(case, lane, &withdrawal_by(unmapping, access, true)), doubt))
    };
    let is_stale = match approach(access, &latest.range) {
        Approach::Stale => true,
        Approach::Indexed if is_indexed_from_kept_part(latest, access) => false,
        Approach::Indexed => return Err(Rejected::Indexed),
        Approach::MaybeOverrun => return Ok(vec![lead(latest, MAYBE_OVERRUN)]),
    };
    // As with blocks, the latest is named only if it stands out from calls that were made many times.
    let is_rival = |other: &&Unmapping| {
        makers_of(case, &other.call) != makers_of(case, &latest.call) && (latest.repeats > 0 || other.repeats == 0)
    };
    if owner == Owner::Either || earlier.iter().any(is_rival) {
        return Ok(unmappings.iter().take(MAX_LEADS).map(|unmapping| lead(unmapping, OTHER_OWNER)).collect());
    }
    found(&withdrawal_by(latest, access, is_stale))
}

/// Whether `mremap` shrank a mapping, and the pointer is to the part that it kept.
fn is_indexed_from_kept_part(unmapping: &Unmapping, access: &Access) -> bool {
    let kept = access.neighbours.iter().find(|neighbour| neighbour.range.end == unmapping.range.start);
    unmapping.function == "mremap"
        && kept.zip(access.pointer).is_some_and(|(kept, pointer)| kept.range.contains(&pointer))
}

fn withdrawal_by(unmapping: &Unmapping, access: &Access, is_sure: bool) -> Withdrawal {
    let Unmapping { call, function, range, path, mapped, .. } = unmapping.clone();
    let loss = if function == "dlclose" { Loss::Unloaded } else { Loss::Unmapped(range) };
    Withdrawal { call, function, loss, path, address: access.address, mapped, is_sure }
}

/// The call that left the faulting page outside the file. Later ones may have grown the file again.
fn truncation(file: &ShortFile, access: &Access) -> Result<Withdrawal, Rejected> {
    let too_short = file.resizings.iter().take_while(|resizing| resizing.length <= file.page).count();
    let had_the_page = too_short < file.resizings.len();
    let is_before_mapping =
        |resizing: &Resizing| file.mapped.as_ref().is_some_and(|mapped| resizing.call.ticks < mapped.ticks);
    let mut oldest_first = file.resizings[..too_short].iter().rev().peekable();
    // A file that was emptied by opening it, and mapped later, has usually been written in between.
    oldest_first.next_if(|first| is_before_mapping(first) && !matches!(&*first.function, "truncate" | "ftruncate"));
    let cut = oldest_first.next().ok_or(Rejected::NotShortened)?;
    let has_only_grown = !had_the_page && file.resizings[0].length > cut.length;
    if has_only_grown {
        return Err(Rejected::NotShortened);
    }
    Ok(Withdrawal {
        call: cut.call.clone(),
        function: cut.function.clone(),
        loss: Loss::Truncated(cut.length),
        path: Some(file.path.clone()),
        address: access.address,
        mapped: file.mapped.clone(),
        is_sure: cut.has_same_path && !is_before_mapping(cut) && (had_the_page || cut.length == 0),
    })
}

fn finding(case: &Case, lane: &Lane, withdrawal: &Withdrawal) -> Finding {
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
            let unmapping = case.inspection.history.unmappings.iter().find(|it| it.call.ticks == withdrawal.call.ticks);
            let there = unmapping.and_then(|unmapping| unmapping.function_there.as_deref());
            let function = there.map(|name| format!("the function {} of ", short_name(name))).unwrap_or_default();
            let library = function + path.unwrap_or("a library");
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
    let is_proven = withdrawal.is_sure && !case.inspection.history.has_unwatched_module;
    let doubt = match withdrawal.loss {
        _ if is_proven => "",
        _ if withdrawal.is_sure => " A library's calls are not on record, and it may have done the same later.",
        Loss::Truncated(_) => " The record does not prove that this call made this file shorter.",
        Loss::Unmapped(_) | Loss::Unloaded => " An overrun of other memory may have led there by chance.",
    };
    let mapped = withdrawal.mapped.iter().map(|call| case.clue_of("mapped", call));
    Finding {
        kind,
        certainty: if is_proven { Certainty::Certain } else { Certainty::Suspect },
        title: title.into(),
        message: message + doubt,
        evidence: [used, taken].into_iter().chain(mapped).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{BLOCK, Sketch};
    use crate::model::inspection::history::Neighbour;

    fn outcome(sketch: &Sketch) -> Result<String, Rejected> {
        find(&sketch.case()).map(|found| found.iter().map(Conclusion::outline).collect::<Vec<_>>().join("; "))
    }

    /// `draw` faults on the last byte of what `unload_font` unmapped.
    fn unmapped() -> Sketch {
        let mut sketch = Sketch::crashed_in(&["draw", "main"]);
        let call = sketch.recorded(1, -900, &["unload_font", "main"]);
        let (function, range) = ("munmap".into(), 0x10_0000..0x20_0000);
        let history = &mut sketch.capture.inspection.history;
        history.unmappings.push(Unmapping {
            call,
            function,
            range,
            path: None,
            mapped: None,
            is_by_allocator: false,
            repeats: 0,
            function_there: None,
        });
        history.access = Some(Access { address: 0x1f_ffff, pointer: Some(0x1f_ffff), ..Access::default() });
        sketch
    }

    #[test]
    fn whoever_unmapped_the_address_is_named() {
        assert_eq!(outcome(&unmapped()).unwrap(), "certain: used: draw, munmap: unload_font");
    }

    #[test]
    fn a_library_that_is_not_watched_may_have_mapped_and_unmapped_the_address_since() {
        let mut sketch = unmapped();
        sketch.capture.inspection.history.has_unwatched_module = true;
        assert_eq!(outcome(&sketch).unwrap(), "suspect: used: draw, munmap: unload_font");
    }

    #[test]
    fn a_scan_back_from_the_next_mapping_gives_only_a_lead() {
        let mut sketch = unmapped();
        let above = Neighbour { range: 0x20_0000..0x30_0000, is_pointed_to: false };
        sketch.capture.inspection.history.access.as_mut().unwrap().neighbours.push(above);
        assert_eq!(outcome(&sketch).unwrap(), "lead: used: draw, munmap: unload_font");
    }

    #[test]
    fn a_later_mapping_at_the_same_address_is_not_accused() {
        let mut sketch = unmapped();
        let call = sketch.recorded(1, -500, &["drop_cache", "main"]);
        let history = &mut sketch.capture.inspection.history;
        history.unmappings.insert(0, Unmapping { call, range: 0x8_0000..0x20_0000, ..history.unmappings[0].clone() });
        let both = "lead: used: draw, munmap: drop_cache; lead: used: draw, munmap: unload_font";
        assert_eq!(outcome(&sketch).unwrap(), both);
        sketch.capture.inspection.history.access.as_mut().unwrap().pointer = Some(0x10_0000);
        assert_eq!(outcome(&sketch).unwrap(), "certain: used: draw, munmap: unload_font");
    }

    #[test]
    fn the_pointer_tells_a_mapping_from_a_block_at_the_same_address() {
        let mut sketch = unmapped();
        sketch.capture.inspection.history.heap.accessed = Some(sketch.occupancy(0, &[("open", Some("close"))]));
        assert_eq!(outcome(&sketch).unwrap(), "lead: used: draw, munmap: unload_font");
        sketch.capture.inspection.history.access.as_mut().unwrap().pointer = Some(BLOCK);
        assert_eq!(outcome(&sketch), Err(Rejected::InBlock));
    }

    #[test]
    fn a_wild_index_accuses_nobody() {
        let mut sketch = unmapped();
        let access = sketch.capture.inspection.history.access.as_mut().unwrap();
        (access.pointer, access.is_indexed) = (Some(0x5000), true);
        assert_eq!(outcome(&sketch), Err(Rejected::Indexed));
    }

    /// A fault in the third page of a file that was given these lengths after it was mapped, latest first.
    fn resized(lengths: &[(&str, u64)]) -> Sketch {
        let mut sketch = Sketch::crashed_in(&["draw", "main"]);
        let mapped = Some(sketch.recorded(1, -900, &["main"]));
        let resizing = |&(caller, length): &(&str, u64)| Resizing {
            call: sketch.recorded(1, -100, &[caller]),
            function: "ftruncate".into(),
            length,
            has_same_path: true,
        };
        let resizings = lengths.iter().map(resizing).collect();
        let history = &mut sketch.capture.inspection.history;
        history.short_file = Some(ShortFile { path: "data".into(), page: 8192, mapped, resizings });
        history.access = Some(Access::default());
        sketch
    }

    #[test]
    fn the_call_that_cut_the_page_off_is_named_and_not_one_that_grew_the_file() {
        let sketch = resized(&[("append", 200), ("trim", 100), ("reserve", 65536)]);
        assert_eq!(outcome(&sketch).unwrap(), "certain: used: draw, ftruncate: trim, mapped: main");
        assert_eq!(outcome(&resized(&[("append", 200), ("reserve", 100)])), Err(Rejected::NotShortened));
    }
}
