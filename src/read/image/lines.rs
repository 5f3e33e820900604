//! Files, lines and inlined frames, from DWARF.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, EndianSlice, LittleEndian, SectionId};
use rayon::prelude::*;
use typed_arena::Arena;

use super::{Binary, Locator, debug_files};
use crate::base::bytes::Fields;

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Debug, Clone, Default)]
pub struct SourceFrame {
    /// As the compiler wrote it, so perhaps mangled.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// Keeps alive whatever the DWARF readers borrow.
#[derive(Default)]
pub(super) struct Storage {
    files: Arena<Arc<Binary>>,
    sections: Arena<Vec<u8>>,
}

const SECTIONS: [SectionId; 16] = {
    use SectionId::*;
    [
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
        DebugCuIndex,
        DebugTypes,
        DebugLoc,
        DebugLocLists,
        DebugMacro,
        DebugMacinfo,
    ]
};

/// Location lists and macros are large, and say nothing about lines or types. Only a package insists on them.
fn name_if_needed(id: SectionId) -> Option<&'static str> {
    use SectionId::*;
    (!matches!(id, DebugLoc | DebugLocLists | DebugMacro | DebugMacinfo)).then(|| id.name())
}

impl Storage {
    /// A loader of `file`'s sections, which it inflates side by side.
    fn sections<'a>(
        &'a self,
        file: Arc<Binary>,
        name_of: fn(SectionId) -> Option<&'static str>,
    ) -> impl Fn(SectionId) -> gimli::Result<Reader<'a>> {
        let file: &'a Binary = self.files.alloc(file);
        let inflated: Vec<_> = SECTIONS.par_iter().map(|&id| file.inflated_section(name_of(id)?)).collect();
        let sections: Vec<&'a [u8]> = (inflated.into_iter().map(Option::unwrap_or_default))
            .map(|bytes| match bytes {
                Cow::Borrowed(bytes) => bytes,
                Cow::Owned(bytes) => self.sections.alloc(bytes),
            })
            .collect();
        move |id| {
            let bytes = SECTIONS.iter().position(|&needed| needed == id).map(|index| sections[index]);
            Ok(EndianSlice::new(bytes.unwrap_or_default(), LittleEndian))
        }
    }

    pub fn dwarf<'a>(&'a self, file: &Arc<Binary>, locator: &Locator) -> Option<Dwarf<Reader<'a>>> {
        let mut dwarf = Dwarf::load(self.sections(file.clone(), name_if_needed)).ok()?;
        if let Some(supplement) = debug_files::supplement(locator, file) {
            dwarf.load_sup(self.sections(supplement, name_if_needed)).ok()?;
        }
        Some(dwarf)
    }

    fn package(&self, file: &Binary, locator: &Locator) -> Option<DwarfPackage<Reader<'_>>> {
        let sections = self.sections(debug_files::package(locator, file)?, SectionId::dwo_name);
        DwarfPackage::load(sections, EndianSlice::new(&[], LittleEndian)).ok()
    }

    /// Only a file with the unit's id is taken, so a stale `.dwo` gives no names.
    fn split_unit<'a>(
        &'a self,
        wanted: &SplitDwarfLoad<Reader<'a>>,
        file: &Binary,
        locator: &Locator,
    ) -> Option<Dwarf<Reader<'a>>> {
        let folder = wanted.comp_dir.map_or_else(PathBuf::new, |folder| folder.slice().c_path());
        let path = folder.join(wanted.path?.slice().c_path());
        debug_files::split_files(locator, file, &path).find_map(|split| {
            let mut dwarf = Dwarf::load(self.sections(split, SectionId::dwo_name)).ok()?;
            dwarf.make_dwo(&wanted.parent);
            let mut headers = dwarf.units();
            let mut units = std::iter::from_fn(|| headers.next().ok().flatten()).flat_map(|header| dwarf.unit(header));
            units.any(|unit| unit.dwo_id == Some(wanted.dwo_id)).then_some(dwarf)
        })
    }
}

/// For each address, the inlined frames and then the function itself. Damaged DWARF gives none.
pub fn source_frames(file: &Arc<Binary>, locator: &Locator, addresses: &[u64]) -> Option<Vec<Vec<SourceFrame>>> {
    let storage = Storage::default();
    let context = Context::from_dwarf(storage.dwarf(file, locator)?).ok()?;
    let package = storage.package(file, locator);
    let frames_at = |&address| {
        let mut lookup = context.find_frames(address);
        let mut frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames.ok()?,
                LookupResult::Load { load, continuation } => {
                    let packed =
                        package.as_ref().and_then(|package| package.find_cu(load.dwo_id, &load.parent).ok()?);
                    lookup =
                        continuation.resume(packed.or_else(|| storage.split_unit(&load, file, locator)).map(Arc::new));
                }
            }
        };
        let frames = std::iter::from_fn(|| frames.next().ok().flatten()).map(|frame| SourceFrame {
            function: frame.function.map(|function| function.name.to_string_lossy().into_owned()),
            file: frame.location.as_ref().and_then(|location| location.file).map(String::from),
            line: frame.location.and_then(|location| location.line).filter(|&line| line > 0),
        });
        Some(frames.collect())
    };
    Some(addresses.iter().map(|address| frames_at(address).unwrap_or_default()).collect())
}
