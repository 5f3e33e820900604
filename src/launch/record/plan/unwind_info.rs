//! What a module's unwind information says about its code. Even a stripped module has it.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian, Pointer, RegisterRule,
    UnwindContext, UnwindSection, X86_64,
};
use iced_x86::Register;

use super::code::Code;
use crate::base::exception_table;

/// The registers that a function of the C convention keeps for its caller, and their numbers in DWARF.
pub const PRESERVED: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];
const PRESERVED_COLUMNS: [gimli::Register; PRESERVED.len()] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];

/// The code that one FDE describes: a function, or a part that the compiler split from one.
pub struct Piece {
    pub range: Range<u64>,
    /// Where the stack is as a call leaves it, with the return address on top.
    frameless: Vec<Range<u64>>,
    /// Where another register than the stack pointer holds the frame.
    with_frame_register: Vec<Range<u64>>,
    /// For each of `PRESERVED`, whether a rule says where it is saved.
    saved: [bool; PRESERVED.len()],
    /// Where exceptions land. `None` if the table could not be read.
    pub landing_pads: Option<Vec<u64>>,
}

impl Piece {
    pub fn is_frameless_at(&self, address: u64) -> bool {
        any_holds(&self.frameless, address)
    }

    pub fn has_frame_register_at(&self, address: u64) -> bool {
        any_holds(&self.with_frame_register, address)
    }

    pub fn saves(&self, register: Register) -> bool {
        PRESERVED.into_iter().zip(self.saved).any(|each| each == (register, true))
    }
}

fn any_holds(sorted: &[Range<u64>], address: u64) -> bool {
    sorted.get(sorted.partition_point(|range| range.end <= address)).is_some_and(|range| range.contains(&address))
}

type Section<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;

fn section_of<'a>(code: &Code<'a>) -> (Section<'a>, BaseAddresses) {
    let place = code.section(".eh_frame").unwrap_or_default();
    let section = EhFrame::new(code.bytes_in(&place).unwrap_or_default(), LittleEndian);
    (section, BaseAddresses::default().set_eh_frame(place.start))
}

/// The entries that describe the module's own code, each with its addresses.
fn entries_of<'a>(
    code: &Code,
    section: &Section<'a>,
    bases: &BaseAddresses,
) -> impl Iterator<Item = (Range<u64>, FrameDescriptionEntry<EndianSlice<'a, LittleEndian>>)> {
    let mut entries = section.entries(bases);
    std::iter::from_fn(move || entries.next().ok()?).filter_map(|entry| {
        let CieOrFde::Fde(partial) = entry else { return None };
        let entry = partial.parse(EhFrame::cie_from_offset).ok()?;
        let range = entry.initial_address()..entry.end_address();
        let is_in_code = !range.is_empty() && code.is_code(range.start) && code.bytes_in(&range).is_some();
        (is_in_code && !code.is_stub(range.start)).then_some((range, entry))
    })
}

/// Only the addresses of the pieces, in no order, which is much quicker than reading their rules.
pub fn ranges_of_pieces(code: &Code) -> Vec<Range<u64>> {
    let (section, bases) = section_of(code);
    entries_of(code, &section, &bases).map(|(range, _)| range).collect()
}

/// The pieces that `.eh_frame` describes, sorted by address. Those that overlap get no `landing_pads`, which keeps
/// them from being patched.
pub fn described_ranges(code: &Code) -> Vec<Piece> {
    let (section, bases) = section_of(code);
    let (mut context, mut pieces) = (UnwindContext::new(), Vec::new());
    for (range, entry) in entries_of(code, &section, &bases) {
        let (mut frameless, mut with_frame_register, mut saved) = (Vec::new(), Vec::new(), [false; PRESERVED.len()]);
        let mut rows =
            if entry.is_signal_trampoline() { None } else { entry.rows(&section, &bases, &mut context).ok() };
        while let Some(row) = rows.as_mut().and_then(|rows| rows.next_row().ok()?) {
            let has_return_address =
                row.registers().any(|(register, rule)| *register == X86_64::RA && *rule == RegisterRule::Offset(-8));
            if *row.cfa() == (CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 }) && has_return_address {
                frameless.push(row.start_address()..row.end_address());
            }
            if !matches!(row.cfa(), CfaRule::RegisterAndOffset { register: X86_64::RSP, .. }) {
                with_frame_register.push(row.start_address()..row.end_address());
            }
            for (is_saved, column) in saved.iter_mut().zip(PRESERVED_COLUMNS) {
                *is_saved |= row.registers().any(|(register, _)| *register == column);
            }
        }
        let landing_pads = match entry.lsda() {
            None | Some(Pointer::Direct(0)) => Some(Vec::new()),
            Some(Pointer::Direct(table)) => {
                let calls = exception_table::calls(code.bytes_from(table), table, range.start);
                calls.map(|calls| calls.into_iter().filter_map(|call| call.landing_pad).collect())
            }
            Some(Pointer::Indirect(_)) => None,
        };
        pieces.push(Piece { range, frameless, with_frame_register, saved, landing_pads });
    }
    pieces.sort_by_key(|piece| piece.range.start);
    // Code with two descriptions is hand-written, and neither can be trusted.
    let mut furthest = 0;
    for index in 1..pieces.len() {
        if pieces[index].range.start < pieces[furthest].range.end {
            (pieces[furthest].landing_pads, pieces[index].landing_pads) = (None, None);
        }
        if pieces[index].range.end > pieces[furthest].range.end {
            furthest = index;
        }
    }
    pieces
}
