//! The thread died releasing a pointer that is no block in use.

use super::heap_damage::{block_words, bytes};
use crate::analyze::case::Case;
use crate::analyze::verdict::reasons;
use crate::analyze::words::names::holder_name;
use crate::base::runtime_code::is_c_library;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind};
use crate::model::inspection::Holder;
use crate::model::inspection::heap_damage::{BadRelease, Pointee, ReleaseFunction};

reasons! {
    pub enum Rejected {
        NoBadRelease => "The thread did not die releasing a pointer that is known to be no block.",
        DoubleFree => "The pointer is to a freed block, and the record tells who freed that.",
        Unmapped => "The pointer leads to no memory, as the faulting instruction already shows.",
    }
}

pub fn find(case: &Case) -> Result<Finding, Rejected> {
    let release = case.inspection.bad_release.as_ref().ok_or(Rejected::NoBadRelease)?;
    let lane = case.timeline.crashed_thread().ok_or(Rejected::NoBadRelease)?;
    if super::double_free::is_the_crash(case) {
        return Err(Rejected::DoubleFree);
    }
    let mut released = case.final_clue("released", lane);
    // A function that jumped to `free` has left no frame.
    let loader = release.holders.first().and_then(|holder| case.own_places(case.places_at(holder.code_address)).pop());
    let is_running = |id| case.final_places(lane).any(|place| place.function_id == id);
    if let Some(jumper) = loader.filter(|place| case.is_own(place) && !is_running(place.function_id)) {
        released.add_jumper(jumper);
    }
    let function = match release.function {
        ReleaseFunction::Free => "free",
        ReleaseFunction::Realloc => "realloc",
        ReleaseFunction::Delete => "delete",
        ReleaseFunction::DeleteArray => "delete[]",
    };
    let is_own = |holder: &&Holder| {
        let place = case.places_at(holder.code_address).get(holder.inline_depth as usize);
        holder.is_global || place.is_some_and(|place| case.is_own(place))
    };
    let name = release.holders.iter().filter(is_own).find_map(holder_name).unwrap_or("a pointer".into());
    let (place, evidence) = pointee(case, release)?;
    Ok(Finding {
        kind: FindingKind::BadRelease,
        certainty: Certainty::Certain,
        title: format!("{function} of a pointer that is no block"),
        message: format!("{} passed {name} to {function}, and it points {place}", released.function_and_caller()),
        evidence: [released].into_iter().chain(evidence).collect(),
    })
}

/// The end of the message, which says where the pointer leads.
fn pointee(case: &Case, release: &BadRelease) -> Result<(String, Option<Clue>), Rejected> {
    Ok(match &release.pointee {
        Pointee::Inside { block, offset } => {
            let mut words = format!("{} into {}.", bytes(*offset), block_words(block, block.size()));
            if release.function == ReleaseFunction::Delete && *offset == 8 {
                words += " An array from new[] starts there, and so may a base class with no virtual destructor.";
            }
            // The block may merely lie where the pointer's own block once did, so its allocator is not named.
            (words, block.allocated().map(|call| case.clue_of("allocated", call)))
        }
        Pointee::FreeMemory => ("to memory that is already free, as in a double free.".into(), None),
        Pointee::Stack { tid, code_address, variable } => {
            let places = code_address.map_or(Vec::new(), |address| case.own_places(case.places_at(address)));
            let lane = case.timeline.lanes.iter().find(|lane| lane.tid == *tid);
            let thread_name = lane.and_then(|lane| lane.name.clone());
            let clue = Clue { role: "owns".into(), tid: Some(*tid), thread_name, places, ..Clue::default() };
            match variable {
                Some(name) if !clue.places.is_empty() => {
                    let words =
                        format!("to `{name}`, a local of {} on the stack of {}.", clue.function(), clue.thread());
                    (words, Some(clue))
                }
                // The frame may have taken the place of the one that the pointer was to.
                _ => (format!("into the stack of {}.", clue.thread()), None),
            }
        }
        Pointee::Global(name) => (format!("to the global `{name}`."), None),
        Pointee::Constant(module) => {
            let module = if is_c_library(module) { "the C library" } else { module };
            (format!("to a literal, or other constant data, of {module}."), None)
        }
        Pointee::Unmapped if case.inspection.instruction.is_some() => return Err(Rejected::Unmapped),
        Pointee::Unmapped => ("to no memory.".into(), None),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{BLOCK, Sketch};
    use crate::model::inspection::heap_damage::HeapBlock;

    fn releasing(pointee: impl FnOnce(&mut Sketch) -> Pointee) -> Result<String, Rejected> {
        let mut sketch = Sketch::crashed_in(&["drop_line", "main"]);
        let pointee = pointee(&mut sketch);
        let release = BadRelease { pointer: BLOCK, function: ReleaseFunction::Free, pointee, holders: Vec::new() };
        sketch.capture.inspection.bad_release = Some(release);
        Ok(find(&sketch.case())?.message)
    }

    #[test]
    fn the_owner_of_the_block_around_the_pointer_is_not_accused() {
        let message = releasing(|sketch| {
            let recorded = Some(sketch.occupancy(0, &[("read_line", None)]));
            Pointee::Inside { block: HeapBlock { address: BLOCK, recorded, ..HeapBlock::default() }, offset: 3 }
        });
        let expected = "passed a pointer to free, and it points 3 bytes into a block of 48 bytes at 0x50000010.";
        assert_eq!(message.unwrap(), format!("drop_line (called by main) {expected}"));
    }

    #[test]
    fn a_double_free_that_is_on_record_is_not_told_twice() {
        assert!(releasing(|_| Pointee::FreeMemory).unwrap().contains("already free"));
        let recorded = releasing(|sketch| {
            sketch.capture.inspection.history.heap.releasing = Some(sketch.occupancy(0, &[("stock", Some("sell"))]));
            Pointee::FreeMemory
        });
        assert_eq!(recorded, Err(Rejected::DoubleFree));
    }

    #[test]
    fn the_c_library_is_not_named_by_its_file() {
        let message = |module: &str| releasing(|_| Pointee::Constant(module.into())).unwrap();
        assert!(message("libc.so.6").ends_with("of the C library.") && message("shop").ends_with("of shop."));
    }
}
