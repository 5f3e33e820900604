//! Finds the call that took away the memory at which the thread faulted.

use super::Crash;
use super::heap::Heap;
use super::record::Record;
use crate::base::bytes::Fields;
use crate::base::files::name_of;
use crate::format::ring::history::{LibraryCall, address_in};
use crate::model::ids::InnerTid;
use crate::model::inspection::history::{Loss, Withdrawal};
use crate::read::target::{FileMapping, PAGE};

/// The widest load of a loop over memory, and so how far past the end of a mapping such a loop can first fault.
const LONGEST_STEP: u64 = 64;

pub fn find(record: &Record, heap: &Heap, crash: &Crash) -> Option<Withdrawal> {
    let (process, address) = (record.scene.process, crash.address?);
    match process.region_at(address) {
        None => unmapping(record, crash, address).filter(|_| !heap.is_overrun(address)),
        Some(_) if crash.signal == libc::SIGBUS => truncation(record, process.file_at(address)?, address),
        Some(_) => None,
    }
}

fn covers(call: &LibraryCall, address: u64) -> bool {
    address.wrapping_sub(call.address) < call.length.checked_next_multiple_of(PAGE).unwrap_or(0)
}

/// The last call before `ticks` that mapped a file at `address`.
fn mapping_of(changes: &[LibraryCall], address: u64, ticks: u64) -> Option<&LibraryCall> {
    changes.iter().find(|call| call.function.c_text() == "mmap" && covers(call, address) && call.site.ticks < ticks)
}

fn unmapping(record: &Record, crash: &Crash, address: u64) -> Option<Withdrawal> {
    let scene = record.scene;
    let calls = record.unmappings();
    let mut covering = calls.iter().filter(|call| covers(call, address));
    let call = covering.next()?;
    // An allocator unmaps what the program has freed, and the free is then the cause.
    let module = scene.image.module_at(address_in(call.site.callers));
    let is_allocators = module.is_some_and(|module| !module.identity.is_program && module.name().contains("malloc"));
    let stack_pointer = crash.frames.first()?.1.get(scene.process.arch.stack_pointer());
    if is_allocators || stack_pointer.is_some_and(|pointer| pointer.abs_diff(address) < PAGE) {
        return None;
    }
    let (function, changes) = (call.function.c_text(), record.file_changes());
    let previous_ticks = covering.next().map_or(0, |previous| previous.site.ticks);
    let is_library = function == "dlclose";
    let mapping =
        mapping_of(&changes, address, call.site.ticks).filter(|map| !is_library && map.site.ticks > previous_ticks);
    let operand = crash.instruction.and_then(|instruction| instruction.operand.as_ref());
    // A fault just above another mapping may be a loop that ran off the end of that one, and no use of the unmapped
    // memory.
    let may_be_overrun = scene.process.region_at(address.wrapping_sub(LONGEST_STEP)).is_some();
    Some(Withdrawal {
        call: record.call_at(InnerTid(call.tid), call.site),
        function,
        loss: if is_library {
            Loss::Unloaded
        } else {
            Loss::Unmapped(call.address..call.address.saturating_add(call.length))
        },
        path: Some(mapping.unwrap_or(call).name.c_text()).filter(|name| !name.is_empty()),
        address,
        mapped: mapping.map(|map| record.call_at(InnerTid(map.tid), map.site)),
        is_sure: !may_be_overrun && operand.is_none_or(|operand| !operand.is_index()),
    })
}

/// Finds the call that cut a mapped file short of `address`. The recorder makes no system call to learn which file a
/// descriptor is, so files are matched by their names.
fn truncation(record: &Record, file: &FileMapping, address: u64) -> Option<Withdrawal> {
    let changes = record.file_changes();
    let mapping = mapping_of(&changes, address, u64::MAX);
    let is_same_path = |call: &LibraryCall| mapping.is_some_and(|map| map.name.until_nul() == call.name.until_nul());
    let is_same_descriptor =
        |call: &LibraryCall| is_same_path(call) && mapping.is_some_and(|map| map.descriptor == call.descriptor);
    let has_its_name = |call: &LibraryCall| name_of(&call.name.c_path()) == name_of(&file.path);
    let page = file.offset.wrapping_add(address - file.range.start) / PAGE * PAGE;
    let is_its_resizing =
        |call: &&LibraryCall| call.function.c_text() != "mmap" && (has_its_name(call) || is_same_descriptor(call));
    let resizings: Vec<&LibraryCall> = changes.iter().filter(is_its_resizing).collect();
    // The cause is the call that left the page outside the file. Later ones may have grown the file again.
    let too_short = resizings.iter().take_while(|call| call.length <= page).count();
    let (call, had_the_page) = (*resizings[..too_short].last()?, too_short < resizings.len());
    // A file that was emptied by opening it, and mapped later, has usually been written in between.
    let is_before_mapping = |call: &LibraryCall| mapping.is_some_and(|map| call.site.ticks < map.site.ticks);
    let is_first_opening = |call: &LibraryCall| is_before_mapping(call) && call.function.c_text().contains("open");
    let call = if is_first_opening(call) { *resizings[..too_short - 1].last()? } else { call };
    let is_whole_path = call.name.c_path() == file.path || is_same_path(call) && has_its_name(call);
    let has_only_grown = !had_the_page && resizings[0].length > call.length;
    (!has_only_grown).then(|| Withdrawal {
        call: record.call_at(InnerTid(call.tid), call.site),
        function: call.function.c_text(),
        loss: Loss::Truncated(call.length),
        path: Some(file.path.display().to_string()),
        address,
        mapped: mapping.map(|map| record.call_at(InnerTid(map.tid), map.site)),
        is_sure: is_whole_path && !is_before_mapping(call) && (had_the_page || call.length == 0),
    })
}
