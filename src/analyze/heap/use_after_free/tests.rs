use super::*;
use crate::analyze::sketch::{BLOCK, Sketch};
use crate::model::ids::InnerTid;
use crate::model::inspection::heap::{AllocatorSays, BrokenLink, Route, TypedPointer};
use crate::model::inspection::heap_damage::{BadRelease, Pointee, ReleaseFunction};
use crate::model::inspection::history::{Access, Neighbour};

type Life = (&'static str, Option<&'static str>);
const CLOSED: Life = ("open", Some("close"));
const TEMPORARY: Life = ("tidy", Some("tidy"));
const NAMED: &str = "certain: used: port_of, freed: close, allocated: open";
const LEAD: &str = "lead: used: port_of, freed: close, allocated: open";

fn outcome(sketch: &Sketch) -> Result<Vec<String>, Rejected> {
    find(&sketch.case()).into_iter().map(|verdict| verdict.map(|conclusion| conclusion.outline())).collect()
}

/// `port_of` faults on what it has just read at offset 24 of memory with these blocks.
fn after_load(lives: &[Life], adjust: impl FnOnce(&mut Load)) -> Sketch {
    let mut sketch = Sketch::crashed_in(&["port_of", "main"]);
    sketch.faults_on_load("port_of", "session->peer", BLOCK + 24, false);
    let (memory, code_address) = (sketch.occupancy(24, lives), sketch.code("port_of"));
    let mut load = Load { memory, code_address, route: Route::Straight, ..Load::default() };
    adjust(&mut load);
    sketch.capture.inspection.history.heap.loads.push(load);
    sketch
}

fn by_other_thread(load: &mut Load) {
    load.memory.blocks[0].released.as_mut().unwrap().call.tid = InnerTid(2);
}

fn typed(size: u64, starts_with_text: bool) -> Option<TypedPointer> {
    Some(TypedPointer { address: BLOCK, size, starts_with_text, is_polymorphic: false })
}

#[test]
fn a_load_from_a_free_block_names_its_releaser() {
    assert_eq!(outcome(&after_load(&[CLOSED], |_| {})).unwrap(), [NAMED]);
    assert_eq!(outcome(&after_load(&[CLOSED], by_other_thread)).unwrap(), [NAMED]);
}

#[test]
fn the_allocator_has_the_last_word_on_whether_a_block_is_free() {
    let says = |says| after_load(&[CLOSED], |load| load.memory.allocator_says = says);
    assert_eq!(outcome(&says(AllocatorSays::InUse)), Err(Rejected::NotFree));
    let mut unchecked = says(AllocatorSays::Unknown);
    unchecked.capture.inspection.history.heap.is_whole_since = None;
    assert_eq!(outcome(&unchecked), Err(Rejected::NotFree));
    unchecked.capture.inspection.history.heap.is_whole_since = Some(0);
    assert_eq!(outcome(&unchecked).unwrap(), [NAMED.replace("certain", "suspect")]);
}

#[test]
fn a_load_may_have_come_before_the_threads_own_release() {
    let mut sketch = after_load(&[CLOSED], |load| load.route = Route::Unknown);
    assert_eq!(outcome(&sketch), Err(Rejected::LoadedBeforeRelease));
    sketch.ran(1, "port_of", -10, None);
    assert_eq!(outcome(&sketch).unwrap(), [NAMED]);
}

#[test]
fn another_thread_may_have_freed_the_block_while_a_loop_ran() {
    let mut sketch = after_load(&[CLOSED], |load| {
        by_other_thread(load);
        load.route = Route::ThroughLoop;
    });
    sketch.ran(1, "port_of", -5000, None);
    assert_eq!(outcome(&sketch).unwrap(), [LEAD]);
    sketch.capture.inspection.history.heap.loads[0].got_allocators_link = true;
    assert_eq!(outcome(&sketch).unwrap(), [NAMED]);
}

#[test]
fn a_release_during_the_callee_came_after_its_argument_was_loaded() {
    let mut sketch = after_load(&[CLOSED], by_other_thread);
    sketch.capture.inspection.history.heap.loads[0].code_address = sketch.code("main");
    sketch.ran(1, "port_of", -5000, None);
    assert_eq!(outcome(&sketch), Err(Rejected::FreedAfterLoad));
}

#[test]
fn an_index_past_a_live_block_is_no_use_of_the_free_one_beside_it() {
    assert_eq!(outcome(&after_load(&[CLOSED], |load| load.indexed_from = Some(BLOCK - 64))), Err(Rejected::Indexed));
    assert_eq!(outcome(&after_load(&[CLOSED], |load| load.indexed_from = Some(BLOCK))).unwrap(), [NAMED]);
}

#[test]
fn a_live_block_may_begin_where_a_larger_one_was_freed() {
    let sketch = after_load(&[CLOSED], |load| (load.indexed_from, load.starts_in_live_block) = (Some(BLOCK), true));
    assert_eq!(outcome(&sketch).unwrap(), [LEAD]);
}

#[test]
fn nor_is_a_walk_past_the_end_of_a_live_block() {
    assert_eq!(outcome(&after_load(&[CLOSED], |load| load.base = Some(BLOCK - 16))), Err(Rejected::Indexed));
    let stepping = |base| after_load(&[CLOSED], |load| (load.base, load.may_step_from_live_block) = (Some(base), true));
    assert_eq!(outcome(&stepping(BLOCK + 24)).unwrap(), [LEAD]);
    assert_eq!(outcome(&stepping(BLOCK)).unwrap(), [NAMED]);
}

#[test]
fn a_temporary_is_never_accused_for_having_used_the_same_memory() {
    assert_eq!(outcome(&after_load(&[CLOSED, TEMPORARY], |_| {})).unwrap(), [NAMED]);
    assert_eq!(
        outcome(&after_load(&[TEMPORARY, CLOSED], |_| {})).unwrap(),
        ["certain: used: port_of", "lead: freed: tidy, allocated: tidy", "lead: freed: close, allocated: open"]
    );
    let told_by_type = after_load(&[TEMPORARY, CLOSED], |load| {
        (load.memory.pointer, load.memory.blocks[0].size) = (typed(48, false), Some(50));
    });
    assert_eq!(outcome(&told_by_type).unwrap(), [NAMED]);
}

#[test]
fn a_block_of_the_types_own_size_does_not_rule_out_a_derived_object() {
    let smaller = ("grow", Some("shrink"));
    for (lives, index, is_polymorphic) in [([CLOSED, smaller], 1, false), ([smaller, CLOSED], 0, true)] {
        let sketch = after_load(&lives, |load| {
            load.memory.pointer = typed(32, false).map(|typed| TypedPointer { is_polymorphic, ..typed });
            load.memory.blocks[index].size = Some(32);
        });
        assert_eq!(outcome(&sketch).unwrap()[0], "certain: used: port_of");
    }
}

#[test]
fn a_busy_temporary_is_not_accused_for_being_the_only_block_on_record() {
    let mut sketch = after_load(&[TEMPORARY], |load| load.memory.blocks[0].repeats = 10_000);
    sketch.capture.inspection.history.heap.is_whole_since = Some(Sketch::ticks(-5000));
    assert_eq!(outcome(&sketch).unwrap(), ["suspect: used: port_of", "lead: freed: tidy, allocated: tidy"]);
    sketch.capture.inspection.history.heap.is_whole_since = Some(0);
    assert_eq!(outcome(&sketch).unwrap(), ["certain: used: port_of, freed: tidy, allocated: tidy"]);
}

#[test]
fn a_pointer_into_busy_memory_may_be_older_than_the_record() {
    let mut sketch = after_load(&[CLOSED], |load| load.memory.blocks[0].repeats = 50);
    sketch.capture.inspection.history.heap.is_whole_since = Some(Sketch::ticks(-5000));
    assert_eq!(outcome(&sketch).unwrap(), [NAMED.replace("certain", "suspect")]);
}

#[test]
fn an_earlier_block_that_fits_as_well_leaves_both_as_leads() {
    let lives = [CLOSED, ("load", Some("unload"))];
    let earlier = "lead: freed: unload, allocated: load";
    let found = outcome(&after_load(&lives, |_| {})).unwrap();
    assert_eq!(found, ["certain: used: port_of", "lead: freed: close, allocated: open", earlier]);
    let after_routine = outcome(&after_load(&lives, |load| load.memory.blocks[1].repeats = 50)).unwrap();
    assert_eq!(after_routine, [&NAMED.replace("certain", "suspect"), earlier]);
}

#[test]
fn reuse_counts_only_if_the_present_block_cannot_be_the_pointers() {
    let reused = |size, adjust: fn(&mut Occupancy)| {
        let sketch = after_load(&[("measure", None), CLOSED], |load| {
            (load.memory.pointer, load.memory.blocks[0].size) = (typed(48, false), Some(size));
            adjust(&mut load.memory);
        });
        outcome(&sketch)
            .map(|found| found[0].replace(": used: port_of, reused: measure, freed: close, allocated: open", ""))
    };
    assert_eq!(reused(41, |_| {}).unwrap(), "suspect");
    assert_eq!(reused(56, |memory| memory.is_plain_data = true).unwrap(), "suspect");
    assert_eq!(reused(48, |memory| memory.text = Some(String::new())).unwrap(), "suspect");
    assert_eq!(reused(56, |_| {}).unwrap(), "lead", "a flexible array member makes a block larger than its type");
    assert_eq!(reused(48, |_| {}), Err(Rejected::FitsLiveBlock));
    assert_eq!(
        reused(48, |memory| (memory.text, memory.pointer) = (Some(String::new()), typed(48, true))),
        Err(Rejected::FitsLiveBlock)
    );
    assert_eq!(reused(41, |memory| memory.allocator_says = AllocatorSays::Damaged), Err(Rejected::Overflowed));
}

#[test]
fn equal_links_accuse_only_the_block_that_the_thread_can_have_reached() {
    let mut sketch = Sketch::crashed_in(&["port_of", "main"]);
    let copies =
        [TEMPORARY, CLOSED].map(|life| PointerCopy { memory: sketch.occupancy(0, &[life]), ..PointerCopy::default() });
    sketch.capture.inspection.history.heap.copies = copies.into();
    assert_eq!(outcome(&sketch), Err(Rejected::ManyCopies));
    sketch.capture.inspection.history.heap.copies[1].is_linked_to = true;
    assert_eq!(outcome(&sketch).unwrap(), [NAMED.replace("certain", "suspect")]);
    // A block that was handed out keeps the link as its first word, until the program sets it.
    let uninitialised = PointerCopy { memory: sketch.occupancy(0, &[("open", None)]), ..PointerCopy::default() };
    sketch.capture.inspection.history.heap.copies.push(uninitialised);
    assert_eq!(outcome(&sketch), Err(Rejected::ManyCopies));
}

#[test]
fn equal_links_in_reach_name_a_releaser_only_if_it_freed_them_all() {
    let with_copies = |lives: [Life; 2]| {
        let mut sketch = Sketch::crashed_in(&["port_of", "main"]);
        let copy =
            |life| PointerCopy { memory: sketch.occupancy(0, &[life]), is_linked_to: true, ..Default::default() };
        sketch.capture.inspection.history.heap.copies = lives.map(copy).into();
        outcome(&sketch)
    };
    assert_eq!(with_copies([CLOSED, CLOSED]).unwrap(), [NAMED.replace("certain", "suspect")]);
    assert_eq!(with_copies([CLOSED, ("load", Some("unload"))]), Err(Rejected::ManyCopies));
}

#[test]
fn a_fault_that_a_walk_through_the_next_block_explains_is_a_lead() {
    let mut sketch = Sketch::crashed_in(&["port_of", "main"]);
    sketch.capture.inspection.history.heap.accessed = Some(sketch.occupancy(40, &[CLOSED]));
    let access = Access { address: BLOCK + 40, pointer: Some(BLOCK + 40), ..Access::default() };
    sketch.capture.inspection.history.access = Some(access.clone());
    assert_eq!(outcome(&sketch).unwrap(), [NAMED]);
    let neighbours = vec![Neighbour { range: BLOCK + 4096..BLOCK + (1 << 20), is_pointed_to: false }];
    sketch.capture.inspection.history.access = Some(Access { neighbours, ..access });
    assert_eq!(outcome(&sketch).unwrap(), [LEAD]);
}

#[test]
fn a_broken_link_within_a_stride_of_a_live_block_is_a_lead() {
    let mut sketch = Sketch::crashed_in(&["grow", "main"]);
    let link = BrokenLink { memory: sketch.occupancy(0, &[CLOSED]), neighbours: Vec::new() };
    sketch.capture.inspection.history.heap.broken_links.push(link);
    assert_eq!(outcome(&sketch).unwrap(), ["suspect: noticed: grow, freed: close, allocated: open"]);
    let before = Neighbour { range: BLOCK - 4016..BLOCK - 16, is_pointed_to: false };
    sketch.capture.inspection.history.heap.broken_links[0].neighbours.push(before);
    assert_eq!(outcome(&sketch).unwrap(), ["lead: noticed: grow, freed: close, allocated: open"]);
}

/// Code that the recorder does not see may have allocated the memory after `close`, and be the one that freed it.
#[test]
fn a_hole_in_the_history_after_the_release_leaves_a_suspect() {
    for whole_since in [None, Some(u64::MAX)] {
        let mut sketch = after_load(&[CLOSED], |_| {});
        sketch.capture.inspection.history.heap.is_whole_since = whole_since;
        assert_eq!(outcome(&sketch).unwrap(), [NAMED.replace("certain", "suspect")]);
    }
}

#[test]
fn a_pointer_that_the_allocator_refused_may_come_from_a_freed_block() {
    let refused = |route| {
        let mut sketch = after_load(&[CLOSED], |load| load.route = route);
        let inspection = &mut sketch.capture.inspection;
        let holders = inspection.instruction.take().unwrap().operand.unwrap().holders;
        let (function, pointee) = (ReleaseFunction::Free, Pointee::Unmapped);
        inspection.bad_release = Some(BadRelease { pointer: 1 << 40, function, pointee, holders });
        inspection.history.heap.is_inside_allocator = true;
        sketch
    };
    assert_eq!(outcome(&refused(Route::Straight)).unwrap(), [NAMED]);
    let read_earlier = find(&refused(Route::Unknown).case()).into_iter().map(Result::unwrap_err);
    assert_eq!(Vec::from_iter(read_earlier), [Rejected::InsideAllocator, Rejected::LoadedBeforeRelease]);
}
