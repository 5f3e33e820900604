//! A module's bytes by their addresses, and its instructions.

use std::ops::Range;

use goblin::elf::{Elf, program_header};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

pub struct Code<'a> {
    segments: Vec<Segment<'a>>,
    sections: Vec<(&'a str, Range<u64>)>,
    /// Whether its addresses are the ones that it runs at, so that any constant may be a pointer.
    pub is_at_fixed_address: bool,
}

struct Segment<'a> {
    address: u64,
    bytes: &'a [u8],
    is_code: bool,
}

impl<'a> Code<'a> {
    /// `None` if a segment lies outside the file, or if the module reaches too far for 32-bit distances.
    pub fn of(elf: &Elf<'a>, bytes: &'a [u8]) -> Option<Self> {
        let loaded = elf.program_headers.iter().filter(|header| header.p_type == program_header::PT_LOAD);
        let segment = |header: &program_header::ProgramHeader| {
            let is_code = header.is_executable() && header.is_read() && !header.is_write();
            let bytes = bytes.get(header.p_offset as usize..)?.get(..header.p_filesz as usize)?;
            if header.p_vaddr.checked_add(header.p_memsz)? >= 1 << 31 {
                return None;
            }
            Some(Segment { address: header.p_vaddr, bytes, is_code })
        };
        let sections = elf.section_headers.iter().filter_map(|section| {
            Some((
                elf.shdr_strtab.get_at(section.sh_name)?,
                section.sh_addr..section.sh_addr.checked_add(section.sh_size)?,
            ))
        });
        Some(Self {
            segments: loaded.map(segment).collect::<Option<_>>()?,
            sections: sections.collect(),
            is_at_fixed_address: elf.header.e_type == goblin::elf::header::ET_EXEC,
        })
    }

    fn segment_at(&self, address: u64) -> Option<&Segment<'a>> {
        self.segments.iter().find(|segment| address.wrapping_sub(segment.address) < segment.bytes.len() as u64)
    }

    /// The bytes from an address to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> &'a [u8] {
        self.segment_at(address).map_or(&[], |segment| &segment.bytes[(address - segment.address) as usize..])
    }

    pub fn bytes_in(&self, range: &Range<u64>) -> Option<&'a [u8]> {
        self.bytes_from(range.start).get(..range.end.checked_sub(range.start)? as usize)
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.segment_at(address).is_some_and(|segment| segment.is_code)
    }

    pub fn section(&self, name: &str) -> Option<Range<u64>> {
        self.sections.iter().find(|(each, _)| *each == name).map(|(_, range)| range.clone())
    }

    /// Whether the address is in a PLT. Those stubs, through which a module calls its imports, are no functions.
    pub fn is_stub(&self, address: u64) -> bool {
        self.sections.iter().any(|(name, range)| {
            range.contains(&address) && [".plt", ".iplt"].iter().any(|stubs| name.starts_with(stubs))
        })
    }

    /// Each segment's addresses, with whether it is code.
    pub fn ranges(&self) -> impl Iterator<Item = (Range<u64>, bool)> {
        self.segments
            .iter()
            .map(|segment| (segment.address..segment.address + segment.bytes.len() as u64, segment.is_code))
    }

    pub fn decoder(&self, range: &Range<u64>) -> Decoder<'a> {
        Decoder::with_ip(64, self.bytes_in(range).unwrap_or_default(), range.start, DecoderOptions::NONE)
    }
}

/// Whether the next instruction can run straight after this one.
pub fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
        || instruction.is_invalid()
}

pub fn is_filler(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

pub fn is_call(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Call
}

/// Where a direct call or jump leads.
pub fn direct_target(instruction: &Instruction) -> Option<u64> {
    Some(instruction.near_branch_target()).filter(|&target| target != 0)
}

/// A jump through a register or a table, which is a `switch`, a computed goto or a tail call.
pub fn is_computed_jump(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::IndirectBranch && !instruction.is_ip_rel_memory_operand()
}
