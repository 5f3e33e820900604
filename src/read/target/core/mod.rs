//! ELF core files, as the kernel, gcore and qemu-user write them.

mod notes;

use std::borrow::Cow;
use std::ops::{Deref, Range};

use bytesize::ByteSize;
use object::read::elf::ProgramHeader as _;
use object::{LittleEndian as Le, elf, pod};

use super::{Arch, Fault, FaultCause, Memory, Process, Region, Target, find_range};
use crate::base::bytes::{Fields, present_part};
use crate::base::diagnostic::{CORE_CUT, CORE_DAMAGED};
use crate::base::error::{Error, Result};
use crate::base::limits::MAX_THREADS;

type Header = elf::FileHeader64<Le>;
type ProgramHeader = elf::ProgramHeader64<Le>;

pub fn is_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x7fELF")
}

/// Whether the bytes start an ELF core. Either byte order counts, so that a core of an unsupported CPU is still
/// recognized.
pub fn is_core(bytes: &[u8]) -> bool {
    is_elf(bytes) && matches!(bytes.array_at(16), Some([4, 0] | [0, 4]))
}

/// The size of a whole core, if `head` holds all of its program headers.
pub fn declared_size(head: &[u8]) -> Option<u64> {
    let headers = program_headers(head)
        .filter(|headers| is_core(head) && head.get(4) == Some(&2) && size_of_val(*headers) < head.len() / 2)?;
    Some(size_of_segments(headers))
}

fn size_of_segments(headers: &[ProgramHeader]) -> u64 {
    let ranges = headers.iter().map(|header| header.file_range(Le)).filter(|&(_, saved)| saved > 0);
    ranges.map(|(offset, saved)| offset.saturating_add(saved)).max().unwrap_or(0)
}

/// Reads a core's threads, mappings and memory. `name` is what error messages call the file.
pub fn open(bytes: impl Deref<Target = [u8]> + Sync + 'static, name: &str) -> Result<Target> {
    let mut process = Process { arch: arch_of(&bytes, name)?, ..Process::default() };
    let headers = program_headers(&bytes).filter(|headers| !headers.is_empty()).ok_or_else(|| {
        Error::new(
            format!("{name} ends within its headers, after {} bytes", bytes.len()),
            "copy the whole file, or raise `ulimit -c` where it was written",
        )
    })?;
    let mut segments = Vec::new();
    let whole_size = size_of_segments(headers);
    let claimed: u64 = headers
        .iter()
        .map(|header| present_part(&bytes, header.p_offset(Le), header.p_filesz(Le)).len() as u64)
        .fold(0, u64::saturating_add);
    if claimed / 4 > bytes.len() as u64 {
        return Err(Error::new(
            format!("{name} is damaged: its segments claim the same bytes many times over"),
            "copy it again",
        ));
    }
    for header in headers {
        let (offset, saved) = header.file_range(Le);
        if header.p_type(Le) == elf::PT_NOTE {
            let notes = present_part(&bytes, offset, saved);
            refuse_other_systems(&bytes, notes, name)?;
            notes::read(notes, &mut process);
        } else if header.p_type(Le) == elf::PT_LOAD && header.p_memsz(Le) > 0 {
            let range = header.p_vaddr(Le)..header.p_vaddr(Le).saturating_add(header.p_memsz(Le));
            let has = |flag| header.p_flags(Le).contains(flag);
            process.regions.push(Region { range: range.clone(), writable: has(elf::PF_W), executable: has(elf::PF_X) });
            segments.push(Segment { range, offset, saved });
        }
    }
    if process.threads.len() > MAX_THREADS {
        let cause = format!("{name} has {} threads, and the limit is {MAX_THREADS}", process.threads.len());
        return Err(Error::new(cause, "if the core is not damaged, use gdb for it"));
    }
    segments.sort_by_key(|segment| segment.range.start);
    process.regions.sort_by_key(|region| region.range.start);
    process.files.sort_by_key(|file| file.range.start);
    if let missing @ 1.. = whole_size.saturating_sub(bytes.len() as u64) {
        let message = format!("The core is cut short: it lacks {} of its {}.", ByteSize(missing), ByteSize(whole_size));
        process.diagnostics.push(CORE_CUT.because(message));
    }
    if process.threads.is_empty() {
        process.diagnostics.push(CORE_DAMAGED.because("The core holds no registers, so there are no stacks."));
    }
    Ok(Target { process, memory: Box::new(CoreMemory { bytes, segments }) })
}

/// Fails for the core of anything but a Linux process. Other systems lay their notes out differently, so their cores
/// would seem to have no threads.
fn refuse_other_systems(bytes: &[u8], notes: &[u8], name: &str) -> Result<()> {
    const OS_ABI: usize = 7;
    let by_header = match bytes.get(OS_ABI) {
        Some(2) => Some("a NetBSD process"),
        Some(6) => Some("a Solaris or illumos process"),
        Some(9) => Some("a FreeBSD process"),
        Some(12) => Some("an OpenBSD process"),
        _ => None,
    };
    notes::foreign_owner(notes).or(by_header).map_or(Ok(()), |owner| {
        Err(Error::new(
            format!("{name} is the core of {owner}"),
            "coretrace reads the cores of Linux processes only, so use a debugger of that system",
        ))
    })
}

fn arch_of(bytes: &[u8], name: &str) -> Result<Arch> {
    let big_endian = bytes.get(5) == Some(&2);
    let machine = bytes.array_at(18).map(if big_endian { u16::from_be_bytes } else { u16::from_le_bytes });
    let bits = if bytes.get(4) == Some(&1) { 32 } else { 64 };
    let cpu: Cow<str> = match (machine.unwrap_or_default(), bits, big_endian) {
        (62, 64, false) => return Ok(Arch::X86_64),
        (183, 64, false) => return Ok(Arch::Aarch64),
        (3, ..) => "x86 (i386)".into(),
        (8, ..) => "MIPS".into(),
        (20 | 21, ..) => "PowerPC".into(),
        (22, ..) => "s390".into(),
        (40, ..) => "ARM".into(),
        (43, ..) => "SPARC".into(),
        (62, ..) => "x86-64 (x32)".into(),
        (183, ..) => "aarch64".into(),
        (243, ..) => "RISC-V".into(),
        (258, ..) => "LoongArch".into(),
        (other, ..) => format!("ELF machine {other}").into(),
    };
    let order = if big_endian { "big-endian " } else { "" };
    Err(Error::new(
        format!("{name} is the core of a {bits}-bit {order}{cpu} process"),
        "coretrace reads 64-bit x86-64 and aarch64 cores only, so use gdb for this one",
    ))
}

/// The core's program headers, or as many of them as a cut file still holds.
fn program_headers(bytes: &[u8]) -> Option<&[ProgramHeader]> {
    const PN_XNUM: u16 = 0xffff;
    let (header, _) = pod::from_bytes::<Header>(bytes).ok()?;
    let table = present_part(bytes, header.e_phoff.get(Le), u64::MAX);
    let (present, _) = pod::slice_from_bytes::<ProgramHeader>(table, table.len() / size_of::<ProgramHeader>()).ok()?;
    let count = match header.e_phnum.get(Le) {
        // The true count is in the first section header. That is at the end of a kernel core and so is the
        // first thing to be cut off; the table then ends where the first segment's data begins.
        PN_XNUM => match pod::from_bytes::<elf::SectionHeader64<Le>>(present_part(bytes, header.e_shoff.get(Le), 64)) {
            Ok((section, _)) => section.sh_info.get(Le) as usize,
            Err(()) => {
                let table_size = present.first()?.p_offset(Le).saturating_sub(header.e_phoff.get(Le));
                table_size as usize / size_of::<ProgramHeader>()
            }
        },
        count => count.into(),
    };
    Some(&present[..count.min(present.len())])
}

pub(super) struct Segment {
    pub range: Range<u64>,
    pub offset: u64,
    pub saved: u64,
}

pub(super) struct CoreMemory<Bytes> {
    pub bytes: Bytes,
    /// Sorted by address.
    pub segments: Vec<Segment>,
}

impl<Bytes: Deref<Target = [u8]> + Sync> Memory for CoreMemory<Bytes> {
    fn read_some(&self, address: u64, length: usize) -> std::result::Result<Cow<'_, [u8]>, Fault> {
        let fault = |cause| Fault { address, cause };
        let segment = find_range(&self.segments, address, |segment| &segment.range).ok_or(fault(FaultCause::Absent))?;
        let within = address - segment.range.start;
        let saved = segment.saved.saturating_sub(within).min(segment.range.end - address);
        if saved == 0 {
            return Err(fault(FaultCause::NotSaved));
        }
        match present_part(&self.bytes, segment.offset.saturating_add(within), saved.min(length as u64)) {
            [] => Err(fault(FaultCause::Cut)),
            bytes => Ok(bytes.into()),
        }
    }
}
