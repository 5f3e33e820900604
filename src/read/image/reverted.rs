//! Finds the libraries whose files were written over while they were mapped.
//!
//! glibc's loader adds a library's bias to the addresses in its dynamic section, in the process's own copy of that page.
//! Truncating the file drops every such copy, and the process then sees the new file's bytes.

use std::path::PathBuf;

use super::{Image, Module, link_map};
use crate::base::bytes::word_pairs;
use crate::read::target::{Memory, PAGE, Process};

const DT_STRTAB: u64 = 5;

impl Image {
    pub fn reverted_libraries(&self, process: &Process, memory: &dyn Memory) -> Vec<PathBuf> {
        let dynamic = self.program().and_then(Module::dynamic_section);
        let entries = dynamic.map(|dynamic| link_map::read(memory, dynamic)).unwrap_or_default();
        let libraries = entries.iter().filter(|entry| entry.bias != 0 && !self.has_constant_dynamic_section(entry));
        let states: Vec<(bool, &PathBuf)> = libraries
            .filter_map(|entry| Some((is_relocated(entry, process, memory)?, &process.file_at(entry.dynamic)?.path)))
            .collect();
        // musl's loader relocates none.
        if !states.iter().any(|&(is_relocated, _)| is_relocated) {
            return Vec::new();
        }
        states.into_iter().filter(|&(is_relocated, _)| !is_relocated).map(|(_, path)| path.clone()).collect()
    }

    /// Whether the library was linked so that the loader cannot write there, as with `-z rodynamic`.
    fn has_constant_dynamic_section(&self, entry: &link_map::Entry) -> bool {
        let binary = self.module_at(entry.dynamic).and_then(|module| module.binary());
        let address = entry.dynamic.wrapping_sub(entry.bias);
        let Some(shape) = binary.map(|binary| &binary.shape) else { return false };
        shape.dynamic.as_ref().is_some_and(|dynamic| dynamic.start == address)
            && shape.segments.iter().any(|segment| segment.range.contains(&address) && !segment.writable)
    }
}

/// `None` if memory cannot tell.
fn is_relocated(entry: &link_map::Entry, process: &Process, memory: &dyn Memory) -> Option<bool> {
    let in_page = memory.read(entry.dynamic, (PAGE - entry.dynamic % PAGE) as usize);
    let bytes = memory.read(entry.dynamic, PAGE as usize).or(in_page).ok()?;
    let strings = word_pairs(&bytes).take_while(|&(tag, _)| tag != 0).find(|&(tag, _)| tag == DT_STRTAB);
    match strings {
        Some((_, address)) => Some(address >= entry.bias),
        // A stray write of the program's may have done this, unless the page is read-only.
        None => (!process.region_at(entry.dynamic)?.writable && bytes.iter().any(|&byte| byte != 0)).then_some(false),
    }
}
