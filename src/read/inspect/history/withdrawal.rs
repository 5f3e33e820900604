//! Finds the calls that unmapped the faulting address, or that resized the file which is mapped there.

use super::record::Record;
use crate::base::bytes::Fields;
use crate::base::files::name_of;
use crate::format::ring::history::{LibraryCall, address_in};
use crate::model::inspection::history::HistoryFacts;
use crate::model::inspection::library_calls::{Resizing, ShortFile, Unmapping};
use crate::read::image::{Identity, Image, demangle};
use crate::read::inspect::Scene;
use crate::read::target::PAGE;

const MAX_UNMAPPINGS: usize = 8;

fn covers(call: &LibraryCall, address: u64) -> bool {
    address.wrapping_sub(call.address) < call.length.checked_next_multiple_of(PAGE).unwrap_or(0)
}

/// The last call before `ticks` that mapped a file at `address`.
fn mapping_of(changes: &[LibraryCall], address: u64, ticks: u64) -> Option<&LibraryCall> {
    changes.iter().find(|call| call.function.c_text() == "mmap" && covers(call, address) && call.site.ticks < ticks)
}

/// Empty if the address is mapped.
pub fn unmappings(record: &Record, address: u64) -> Vec<Unmapping> {
    if record.scene.process.region_at(address).is_some() {
        return Vec::new();
    }
    let (mut calls, changes) = (record.unmappings(), record.file_changes());
    calls.retain(|call| covers(call, address));
    let is_alike = |one: &LibraryCall, other: &LibraryCall| {
        (one.site.callers, one.address, one.length) == (other.site.callers, other.address, other.length)
    };
    let unmapping = |index: usize| {
        let (call, earlier) = (&calls[index], &calls[index + 1..]);
        let (function, previous_ticks) = (call.function.c_text(), earlier.first().map_or(0, |each| each.site.ticks));
        let mapping = mapping_of(&changes, address, call.site.ticks)
            .filter(|mapping| function != "dlclose" && mapping.site.ticks > previous_ticks);
        let module = record.scene.image.module_at(address_in(call.site.callers));
        Unmapping {
            call: record.library_call(call),
            function,
            range: call.address..call.address.saturating_add(call.length),
            path: Some(mapping.unwrap_or(call).name.c_text()).filter(|name| !name.is_empty()),
            mapped: mapping.map(|mapping| record.library_call(mapping)),
            is_by_allocator: module.is_some_and(|each| !each.identity.is_program && each.defines_function("malloc")),
            function_there: None,
            repeats: earlier.iter().filter(|other| is_alike(call, other)).count() as u32,
        }
    };
    let is_latest_of_its_kind = |&index: &usize| !calls[..index].iter().any(|later| is_alike(later, &calls[index]));
    (0..calls.len()).filter(is_latest_of_its_kind).take(MAX_UNMAPPINGS).map(unmapping).collect()
}

impl Scene<'_> {
    /// Names the function at the faulting address in each library that `dlclose` took from there. `unloaded` has the
    /// recorder's notes on those libraries, whose build ids tell them from files that have replaced them.
    pub fn name_unloaded_functions(&self, history: &mut HistoryFacts, unloaded: &[(u64, Identity)]) {
        let Some(address) = history.access.as_ref().map(|access| access.address) else { return };
        for unmapping in history.unmappings.iter_mut().filter(|unmapping| unmapping.function == "dlclose") {
            let later =
                unloaded.iter().filter(|(ticks, it)| *ticks >= unmapping.call.ticks && it.range.contains(&address));
            let is_it = |identity: &Identity| {
                unmapping.path.as_ref().is_some_and(|it| name_of(it.as_ref()) == name_of(&identity.path))
            };
            let library = later.min_by_key(|(ticks, _)| ticks).filter(|(_, it)| it.build_id.is_some() && is_it(it));
            let image =
                library.and_then(|(_, it)| Image::of_identities(vec![it.clone()], self.image.locator.clone()).ok());
            unmapping.function_there = image.and_then(|image| Some(demangle(image.symbols_at(address).first()?)));
        }
    }
}

/// The recorder makes no system call to learn which file a descriptor is, so files are matched by their names.
pub fn short_file(record: &Record, address: u64) -> Option<ShortFile> {
    let (file, changes) = (record.scene.process.file_at(address)?, record.file_changes());
    let mapping = mapping_of(&changes, address, u64::MAX);
    let is_mapped_path = |call: &LibraryCall| mapping.is_some_and(|map| map.name.until_nul() == call.name.until_nul());
    let is_same_descriptor =
        |call: &LibraryCall| is_mapped_path(call) && mapping.is_some_and(|map| map.descriptor == call.descriptor);
    let has_its_name = |call: &LibraryCall| name_of(&call.name.c_path()) == name_of(&file.path);
    let is_its_resizing =
        |call: &&LibraryCall| call.function.c_text() != "mmap" && (has_its_name(call) || is_same_descriptor(call));
    let resizing = |call: &LibraryCall| Resizing {
        call: record.library_call(call),
        function: call.function.c_text(),
        length: call.length,
        has_same_path: call.name.c_path() == file.path || is_mapped_path(call) && has_its_name(call),
    };
    Some(ShortFile {
        path: file.path.display().to_string(),
        page: file.offset.wrapping_add(address - file.range.start) / PAGE * PAGE,
        mapped: mapping.map(|mapping| record.library_call(mapping)),
        resizings: changes.iter().filter(is_its_resizing).map(resizing).collect(),
    })
}
