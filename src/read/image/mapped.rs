//! Modules from a bare list of mappings, as in a funtrace.raw. Its writers differ: the runtime lists exact code
//! segments, at first with their addresses in place of their offsets, and its gdb script lists all pages.

use std::sync::Arc;

use super::headers::{Segment, Shape};
use super::locate::Found;
use super::{Identity, Locator, Module};
use crate::read::target::{FileMapping, PAGE};

pub fn modules(mappings: &[FileMapping], locator: &Arc<Locator>) -> Vec<Module> {
    let module = |(index, own): (usize, &[FileMapping])| {
        let range = own[0].range.start..own[own.len() - 1].range.end;
        let bias = range.start.wrapping_sub(own[0].offset);
        let mut identity = Identity { path: own[0].path.clone(), build_id: None, range, bias, is_program: index == 0 };
        let found = locator.find_fitting(&identity, |binary| bias_of(&binary.shape, own).is_some());
        if let Found::Unverified(binary) = &found
            && let Some(bias) = bias_of(&binary.shape, own)
        {
            (identity.range, identity.bias) = (binary.shape.span(bias), bias);
        }
        Module::new(identity, found, locator)
    };
    mappings.chunk_by(|a, b| a.path == b.path).enumerate().map(module).collect()
}

/// The bias at which one of the mappings is the file's code, from its start to its end.
fn bias_of(shape: &Shape, mappings: &[FileMapping]) -> Option<u64> {
    let floor = |value: u64| value & !(PAGE - 1);
    let fit = |segment: &Segment, mapping: &FileMapping| {
        let bias = floor(mapping.range.start).wrapping_sub(floor(segment.range.start));
        let end = segment.range.end.wrapping_add(bias);
        let has_offset = [segment.offset, segment.range.start].map(floor).contains(&floor(mapping.offset));
        (has_offset && [end, floor(end.wrapping_add(PAGE - 1))].contains(&mapping.range.end)).then_some(bias)
    };
    let code = shape.segments.iter().filter(|segment| segment.executable);
    let fits = code.flat_map(|segment| mappings.iter().filter_map(move |mapping| fit(segment, mapping)));
    // lld maps the first page of a file several times, and only one bias covers all the mappings.
    fits.max_by_key(|&bias| mappings.iter().filter(|mapping| shape.span(bias).contains(&mapping.range.start)).count())
}
