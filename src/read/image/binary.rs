//! One ELF file: an executable, a library or a debug file.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, FrameDescriptionEntry, LittleEndian, UnwindSection, Vendor};
use object::read::elf::ElfFile64;
use object::{CompressionFormat, LittleEndian as Le, Object, ObjectSection};

use super::headers::Shape;
use crate::base::bytes::Fields;
use crate::base::files::{self, Contents};

pub type Reader<'a> = gimli::EndianSlice<'a, LittleEndian>;
pub(super) type Elf<'a> = ElfFile64<'a, Le>;

pub struct Binary {
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
    pub(super) shape: Shape,
    bytes: Box<dyn Contents + Send>,
    sections: Vec<(String, u64, Range<usize>)>,
}

#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

pub struct UnwindEntry<'a> {
    pub section: EhFrame<Reader<'a>>,
    pub bases: BaseAddresses,
    pub entry: FrameDescriptionEntry<Reader<'a>>,
}

impl Binary {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::from_bytes(path.into(), files::map(&files::open_regular(path)?)?)
    }

    pub(super) fn from_bytes(path: PathBuf, bytes: impl Contents + Send + 'static) -> io::Result<Self> {
        let elf =
            Elf::parse(&*bytes).map_err(|error| io::Error::other(format!("it is no 64-bit ELF file ({error})")))?;
        let sections = elf.sections().filter_map(|section| {
            let (offset, size) = section.file_range().filter(|&(_, size)| size > 0)?;
            Some((section.name().ok()?.into(), section.address(), offset as usize..offset.checked_add(size)? as usize))
        });
        Ok(Self {
            path,
            build_id: elf.build_id().ok().flatten().map(<[u8]>::to_vec),
            shape: Shape::new(elf.elf_header(), elf.elf_program_headers()),
            sections: sections.collect(),
            bytes: Box::new(bytes),
        })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn elf(&self) -> Option<Elf<'_>> {
        Elf::parse(self.bytes()).ok()
    }

    /// The section with this name as the file stores it, so perhaps compressed.
    pub fn section(&self, name: &str) -> Option<Section<'_>> {
        let (_, address, range) = self.sections.iter().find(|(each, ..)| each == name)?;
        Some(Section { address: *address, bytes: self.bytes.get(range.clone())? })
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.section(name).is_some()
    }

    /// How a section is compressed, where it is in the file, and its size once it is inflated.
    pub(super) fn stored_section(&self, name: &str) -> Option<(CompressionFormat, Range<usize>, usize)> {
        let stored = self.elf()?.section_by_name(name)?.compressed_file_range().ok()?;
        let range = stored.offset as usize..stored.offset.checked_add(stored.compressed_size)? as usize;
        (range.end <= self.bytes.len()).then_some((stored.format, range, stored.uncompressed_size as usize))
    }

    /// Frees the pages of a part of the file that has been read. Bytes that are not the file's are left alone.
    pub(super) fn release(&self, part: &[u8]) {
        if self.bytes.as_ptr_range().contains(&part.as_ptr()) {
            let offset = part.as_ptr().addr() - self.bytes.as_ptr().addr();
            self.bytes.release_part(offset..offset + part.len());
        }
    }

    pub fn inflated_section(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        self.elf()?.section_by_name(name)?.uncompressed_data().ok()
    }

    /// The contents of every section with this name, in order.
    pub(super) fn inflated_sections(&self, name: &str) -> Vec<Cow<'_, [u8]>> {
        let Some(elf) = self.elf() else { return Vec::new() };
        let named = elf.sections().filter(|section| section.name() == Ok(name));
        named.filter_map(|section| section.uncompressed_data().ok()).collect()
    }

    pub(super) fn has_dwarf(&self) -> bool {
        self.has_section(".debug_info") || self.has_section(".zdebug_info")
    }

    /// False for a debug file, whose code sections are empty.
    pub(super) fn has_code(&self) -> bool {
        self.has_section(".text") || self.sections.is_empty()
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.shape.segments.iter().any(|segment| segment.executable && segment.range.contains(&address))
    }

    /// The bytes from a file address to the end of its segment, if the program cannot change them.
    pub fn constant_bytes(&self, address: u64) -> Option<&[u8]> {
        let segment =
            self.shape.segments.iter().find(|segment| !segment.writable && segment.range.contains(&address))?;
        let bytes = self.bytes.get(segment.offset as usize..)?.get(..segment.file_size as usize)?;
        bytes.get((address - segment.range.start) as usize..).filter(|bytes| !bytes.is_empty() && self.has_code())
    }

    /// The `.eh_frame` entry of the function that holds a file address. Even a stripped file has these, for unwinding.
    pub fn unwind_entry(&self, address: u64, vendor: Vendor) -> Option<UnwindEntry<'_>> {
        let (frames, index) = (self.section(".eh_frame")?, self.section(".eh_frame_hdr"));
        let bases = BaseAddresses::default().set_eh_frame(frames.address);
        let bases = bases.set_eh_frame_hdr(index.map_or(0, |index| index.address));
        let mut section = EhFrame::new(frames.bytes, LittleEndian);
        section.set_vendor(vendor);
        let index = index.and_then(|index| EhFrameHdr::new(index.bytes, LittleEndian).parse(&bases, 8).ok());
        let entry = match index.as_ref().and_then(|index| index.table()) {
            Some(table) => table.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset),
            None => section.fde_for_address(&bases, address, EhFrame::cie_from_offset),
        };
        Some(UnwindEntry { entry: entry.ok()?, section, bases })
    }

    pub fn function_range(&self, address: u64) -> Option<Range<u64>> {
        let entry = self.unwind_entry(address, Vendor::Default)?.entry;
        Some(entry.initial_address()..entry.end_address())
    }

    /// The compressed symbol table that Fedora and Android leave in stripped files.
    pub(super) fn mini_debug_info(&self) -> Option<Self> {
        const MAX_SIZE: u64 = 1 << 30;
        let mut bytes = Vec::new();
        lzma_rust2::XzReader::new(self.section(".gnu_debugdata")?.bytes, true)
            .take(MAX_SIZE)
            .read_to_end(&mut bytes)
            .ok()?;
        Self::from_bytes(self.path.clone(), bytes).ok()
    }

    /// The debug file's name and CRC.
    pub(super) fn debug_link(&self) -> Option<(PathBuf, u32)> {
        self.elf()?.gnu_debuglink().ok().flatten().map(|(name, crc)| (name.c_path(), crc))
    }

    /// The path and build id of the file in which dwz put shared DWARF.
    pub(super) fn supplement_link(&self) -> Option<(PathBuf, Vec<u8>)> {
        self.elf()?.gnu_debugaltlink().ok().flatten().map(|(name, id)| (name.c_path(), id.to_vec()))
    }
}
