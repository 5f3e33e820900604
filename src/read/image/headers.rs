//! The ELF and program headers of a module, from its file or from the process's memory.

use std::ops::Range;

use object::read::elf::{FileHeader as _, NoteIterator, ProgramHeader as _};
use object::{LittleEndian as Le, elf, pod};

use crate::read::target::{Fault, Memory, PAGE};

pub type FileHeader = elf::FileHeader64<Le>;
pub type ProgramHeader = elf::ProgramHeader64<Le>;

/// What the headers say about how a module is laid out in memory. Its addresses are file addresses, without the bias.
#[derive(Debug, Clone)]
pub struct Shape {
    pub entry: u64,
    pub segments: Vec<Segment>,
    pub dynamic: Option<Range<u64>>,
    pub has_interpreter: bool,
    /// The template of the thread-local variables, and its alignment.
    pub tls: Option<(Range<u64>, u64)>,
}

#[derive(Debug, Clone)]
pub struct Segment {
    pub range: Range<u64>,
    pub offset: u64,
    pub file_size: u64,
    pub writable: bool,
    pub executable: bool,
}

fn range_of(header: &ProgramHeader) -> Range<u64> {
    header.p_vaddr(Le)..header.p_vaddr(Le).saturating_add(header.p_memsz(Le))
}

impl Shape {
    pub fn new(header: &FileHeader, table: &[ProgramHeader]) -> Self {
        let of_type = |wanted| table.iter().filter(move |header| header.p_type(Le) == wanted);
        let segment = |header: &ProgramHeader| Segment {
            range: range_of(header),
            offset: header.p_offset(Le),
            file_size: header.p_filesz(Le),
            writable: header.p_flags(Le).contains(elf::PF_W),
            executable: header.p_flags(Le).contains(elf::PF_X),
        };
        Self {
            entry: header.e_entry(Le),
            segments: of_type(elf::PT_LOAD).map(segment).collect(),
            dynamic: of_type(elf::PT_DYNAMIC).map(range_of).next(),
            tls: of_type(elf::PT_TLS).map(|header| (range_of(header), header.p_align(Le))).next(),
            has_interpreter: of_type(elf::PT_INTERP).next().is_some(),
        }
    }

    /// The module's runtime addresses, from the page that holds the ELF header to the end of the last segment.
    pub fn span(&self, bias: u64) -> Range<u64> {
        let start = self.segments.iter().map(|segment| segment.range.start).min().unwrap_or(0) & !(PAGE - 1);
        let end = self.segments.iter().map(|segment| segment.range.end).max().unwrap_or(0);
        start.wrapping_add(bias)..end.wrapping_add(bias)
    }

    /// Whether two modules have the same entry point and segments. That stands in for a missing build id, since
    /// stripping keeps both, and most changes to the code do not.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let ranges = |shape: &Self| shape.segments.iter().map(|segment| segment.range.clone()).collect::<Vec<_>>();
        self.entry == other.entry && ranges(self) == ranges(other)
    }
}

pub struct Loaded {
    pub shape: Shape,
    pub bias: u64,
    pub build_id: Option<Vec<u8>>,
}

/// The module whose first page is at `start`, or `None` if something else is there.
pub fn read_loaded(memory: &dyn Memory, start: u64) -> Result<Option<Loaded>, Fault> {
    const MAX_NOTES: u64 = 1 << 16;
    let header = memory.read(start, size_of::<FileHeader>())?;
    let Ok(header) = FileHeader::parse(&*header) else { return Ok(None) };
    let table_size = usize::from(header.e_phnum(Le)) * size_of::<ProgramHeader>();
    let table = memory.read(start.wrapping_add(header.e_phoff(Le)), table_size)?;
    let Ok(table) = pod::slice_from_all_bytes::<ProgramHeader>(&table) else { return Ok(None) };
    let shape = Shape::new(header, table);
    let bias = start.wrapping_sub(shape.span(0).start);
    let build_id = table.iter().filter(|header| header.p_type(Le) == elf::PT_NOTE).find_map(|header| {
        let size = header.p_filesz(Le).min(MAX_NOTES) as usize;
        let bytes = memory.read(header.p_vaddr(Le).wrapping_add(bias), size).ok()?;
        let mut notes = NoteIterator::<FileHeader>::new(Le, header.p_align(Le), &bytes).ok()?;
        std::iter::from_fn(|| notes.next().ok().flatten())
            .find(|note| note.name() == b"GNU" && note.n_type(Le) == elf::NT_GNU_BUILD_ID)
            .map(|note| note.desc().to_vec())
    });
    Ok((!shape.segments.is_empty()).then_some(Loaded { shape, bias, build_id }))
}
