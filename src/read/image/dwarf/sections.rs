//! The bytes of DWARF sections, shared so that whatever is parsed from them can be kept.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use gimli::{EndianReader, LittleEndian, SectionId, UnitType};

use crate::read::image::Binary;

pub type SectionReader = EndianReader<LittleEndian, SharedBytes>;

#[derive(Clone)]
pub enum SharedBytes {
    InFile(Arc<Binary>, Range<usize>),
    Owned(Arc<Vec<u8>>),
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::InFile(file, range) => &file.bytes()[range.clone()],
            Self::Owned(bytes) => bytes,
        }
    }
}

// SAFETY: the bytes lie in a heap allocation or a mapping that the value behind the `Arc` owns, so moving a
// `SharedBytes` does not move them. Nothing gets mutable access to that value while a handle exists.
unsafe impl gimli::StableDeref for SharedBytes {}
// SAFETY: a clone shares the same `Arc` and range, so it derefs to the same bytes and keeps them alive.
unsafe impl gimli::CloneStableDeref for SharedBytes {}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.len())
    }
}

/// The sections that are needed to read functions, lines and types.
pub const COMMON: &[SectionId] = {
    use SectionId::*;
    &[
        DebugInfo,
        DebugLine,
        DebugAbbrev,
        DebugStr,
        DebugLineStr,
        DebugStrOffsets,
        DebugAddr,
        DebugAranges,
        DebugRanges,
        DebugRngLists,
        DebugTypes,
    ]
};

/// The sections that are needed to read location lists. They are large, so they are loaded only to show values.
pub const LOCATIONS: &[SectionId] = &[SectionId::DebugLoc, SectionId::DebugLocLists, SectionId::DebugAddr];

pub fn reader_of(bytes: Vec<u8>) -> SectionReader {
    SectionReader::new(SharedBytes::Owned(Arc::new(bytes)), LittleEndian)
}

pub fn empty() -> SectionReader {
    reader_of(Vec::new())
}

fn read(file: &Arc<Binary>, name: &str) -> Option<SectionReader> {
    Some(match file.plain_section_range(name) {
        Some(range) => SectionReader::new(SharedBytes::InFile(file.clone(), range), LittleEndian),
        None => reader_of(file.inflated_section(name)?.into_owned()),
    })
}

/// A loader for gimli that gives the `wanted` sections, and leaves the others empty.
pub fn loader(file: &Arc<Binary>, wanted: &[SectionId]) -> impl Fn(SectionId) -> gimli::Result<SectionReader> + use<> {
    // Compressed sections are inflated side by side. Rayon cannot do that here: its waiting thread may take up
    // another job that needs the DWARF which is being loaded, and so wait for itself.
    let sections: Vec<(SectionId, SectionReader)> = std::thread::scope(|scope| {
        let start = |id: SectionId| {
            let is_packed = file.has_section(id.name()) && file.plain_section_range(id.name()).is_none();
            let inflate = move || read(file, id.name());
            (id, is_packed.then(|| std::thread::Builder::new().spawn_scoped(scope, inflate).ok()).flatten())
        };
        let started: Vec<_> = wanted.iter().copied().map(start).collect();
        let finished = started.into_iter().filter_map(|(id, thread)| {
            Some((id, thread.map_or_else(|| read(file, id.name()), |thread| thread.join().ok()?)?))
        });
        finished.collect()
    });
    move |id| Ok(sections.iter().find(|(each, _)| *each == id).map_or_else(empty, |(_, bytes)| bytes.clone()))
}

/// A loader of all the sections of a `.dwp` file.
pub fn split_loader(file: &Arc<Binary>) -> impl Fn(SectionId) -> gimli::Result<SectionReader> {
    |id| Ok(id.dwo_name().and_then(|name| read(file, name)).unwrap_or_else(empty))
}

/// A loader of all the sections of a `.dwo` file.
///
/// No linker has been over it, so gcc's has a section for each type unit. Those are joined here. A unit refers to
/// another only by its signature, so their order is free, and addr2line needs the compilation's own unit to be first.
pub fn loose_loader(file: &Arc<Binary>) -> impl Fn(SectionId) -> gimli::Result<SectionReader> {
    |id| match (id, id.dwo_name()) {
        (SectionId::DebugInfo, Some(name)) => {
            Ok(reader_of(with_type_units_last(&file.inflated_sections(name).concat())))
        }
        (SectionId::DebugTypes, Some(name)) => Ok(reader_of(file.inflated_sections(name).concat())),
        _ => split_loader(file)(id),
    }
}

fn with_type_units_last(section: &[u8]) -> Vec<u8> {
    let mut headers = gimli::DebugInfo::new(section, LittleEndian).units();
    let (mut compilations, mut types, mut rest) = (Vec::new(), Vec::new(), section);
    while let Ok(Some(header)) = headers.next()
        && let Some((unit, after)) = rest.split_at_checked(header.length_including_self())
    {
        let is_type = matches!(header.type_(), UnitType::Type { .. } | UnitType::SplitType { .. });
        if is_type { &mut types } else { &mut compilations }.extend_from_slice(unit);
        rest = after;
    }
    [compilations, types].concat()
}
