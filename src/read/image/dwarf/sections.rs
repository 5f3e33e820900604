//! The bytes of DWARF sections, shared so that whatever is parsed from them can be kept.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use gimli::{EndianReader, LittleEndian, Reader as _, SectionId, UnitType};
use object::CompressionFormat;

use super::workers;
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

/// The sections that are read whole. The large ones are read in `Pieces`.
const SMALL: &[SectionId] = {
    use SectionId::*;
    &[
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

pub fn text_of(string: &SectionReader) -> String {
    string.to_string_lossy().unwrap_or_default().into_owned()
}

pub fn reader_of(bytes: Vec<u8>) -> SectionReader {
    SectionReader::new(SharedBytes::Owned(Arc::new(bytes)), LittleEndian)
}

pub fn empty() -> SectionReader {
    reader_of(Vec::new())
}

pub fn is_compressed(file: &Binary, id: SectionId) -> bool {
    file.stored_section(id.name()).is_some_and(|(format, ..)| format != CompressionFormat::None)
}

pub fn read(file: &Arc<Binary>, name: &str) -> Option<SectionReader> {
    Some(match file.stored_section(name)? {
        (CompressionFormat::None, range, _) => {
            SectionReader::new(SharedBytes::InFile(file.clone(), range), LittleEndian)
        }
        _ => reader_of(file.inflated_section(name)?.into_owned()),
    })
}

/// A loader for gimli that gives the small sections, and leaves the others empty.
pub fn loader(file: &Arc<Binary>) -> impl Fn(SectionId) -> gimli::Result<SectionReader> + use<> {
    let (compressed, plain): (Vec<_>, Vec<_>) = SMALL.iter().copied().partition(|&id| is_compressed(file, id));
    let section = |id: SectionId| Some((id, read(file, id.name())?));
    let inflated = workers::fold(compressed.into_iter(), |sections: &mut Vec<_>, id| sections.extend(section(id)));
    let sections: Vec<_> = inflated.into_iter().flatten().chain(plain.into_iter().filter_map(section)).collect();
    move |id| Ok(sections.iter().find(|(each, _)| *each == id).map_or_else(empty, |(_, bytes)| bytes.clone()))
}

/// A loader of all the sections of a `.dwp` file.
pub fn split_loader(file: &Arc<Binary>) -> impl Fn(SectionId) -> gimli::Result<SectionReader> {
    |id| Ok(id.dwo_name().and_then(|name| read(file, name)).unwrap_or_else(empty))
}

/// A loader of all the sections of a `.dwo` file.
///
/// No linker has been over it, so gcc's has a section for each type unit. Those are joined here. A unit refers to
/// another only by its signature, so their order is free. The compilation's own unit is put first.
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
