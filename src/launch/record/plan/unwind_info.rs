//! What a module's unwind information says about its code. Even a stripped module has it.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DwEhPe, EhFrame, EndianSlice, LittleEndian, Pointer, Reader, RegisterRule,
    UnwindContext, UnwindSection, X86_64,
};

use super::code::Code;

/// The code that one FDE describes: a function, or a part that the compiler split from one.
pub struct Piece {
    pub range: Range<u64>,
    /// Where the stack is as a call leaves it, with the return address on top.
    frameless: Vec<Range<u64>>,
    /// Where exceptions land. `None` if the table could not be read.
    pub landing_pads: Option<Vec<u64>>,
}

impl Piece {
    pub fn is_frameless_at(&self, address: u64) -> bool {
        self.frameless
            .get(self.frameless.partition_point(|range| range.end <= address))
            .is_some_and(|range| range.contains(&address))
    }
}

/// The pieces that `.eh_frame` describes, sorted by address. Those that overlap get no `landing_pads`, which keeps
/// them from being patched.
pub fn described_ranges(code: &Code) -> Vec<Piece> {
    let Some(place) = code.section(".eh_frame") else { return Vec::new() };
    let section = EhFrame::new(code.bytes_in(&place).unwrap_or_default(), LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(place.start);
    let (mut entries, mut context, mut pieces) = (section.entries(&bases), UnwindContext::new(), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let Ok(entry) = partial.parse(EhFrame::cie_from_offset) else { continue };
        let range = entry.initial_address()..entry.end_address();
        if range.is_empty()
            || !code.is_code(range.start)
            || code.bytes_in(&range).is_none()
            || code.is_stub(range.start)
        {
            continue;
        }
        let mut frameless = Vec::new();
        let mut rows = entry.rows(&section, &bases, &mut context).ok().filter(|_| !entry.is_signal_trampoline());
        while let Some(row) = rows.as_mut().and_then(|rows| rows.next_row().ok()?) {
            let has_return_address =
                row.registers().any(|(register, rule)| *register == X86_64::RA && *rule == RegisterRule::Offset(-8));
            if *row.cfa() == (CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 }) && has_return_address {
                frameless.push(row.start_address()..row.end_address());
            }
        }
        let landing_pads = match entry.lsda() {
            None | Some(Pointer::Direct(0)) => Some(Vec::new()),
            Some(Pointer::Direct(table)) => landing_pads(code, table, range.start),
            Some(Pointer::Indirect(_)) => None,
        };
        pieces.push(Piece { range, frameless, landing_pads });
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

/// Reads where exceptions land from the call-site table at `table`. C++, Rust and C's cleanups share its format, which
/// is that of the Itanium ABI's personality routines.
fn landing_pads(code: &Code, table: u64, function: u64) -> Option<Vec<u64>> {
    let whole = EndianSlice::new(code.bytes_from(table), LittleEndian);
    let mut reader = whole;
    let encoded = |reader: &mut EndianSlice<LittleEndian>, encoding: DwEhPe| {
        let here = table + (whole.len() - reader.len()) as u64;
        let value = match encoding.format() {
            gimli::DW_EH_PE_uleb128 => reader.read_uleb128().ok()?,
            gimli::DW_EH_PE_udata4 => reader.read_u32().ok()?.into(),
            gimli::DW_EH_PE_sdata4 => reader.read_i32().ok()? as u64,
            gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => reader.read_u64().ok()?,
            _ => return None,
        };
        match encoding.application() {
            gimli::DW_EH_PE_absptr => Some(value),
            gimli::DW_EH_PE_pcrel => Some(value.wrapping_add(here)),
            _ => None,
        }
    };
    let base = match DwEhPe(reader.read_u8().ok()?) {
        gimli::DW_EH_PE_omit => function,
        encoding => encoded(&mut reader, encoding)?,
    };
    if DwEhPe(reader.read_u8().ok()?) != gimli::DW_EH_PE_omit {
        reader.read_uleb128().ok()?;
    }
    let encoding = DwEhPe(reader.read_u8().ok()?);
    let length = reader.read_uleb128().ok()?;
    let end = reader.len().checked_sub(length as usize)?;
    let mut pads = Vec::new();
    while reader.len() > end {
        let [_start, _length, pad] = [(); 3].map(|()| encoded(&mut reader, encoding));
        reader.read_uleb128().ok()?;
        pads.extend(Some(pad?).filter(|&pad| pad != 0).map(|pad| base.wrapping_add(pad)));
    }
    Some(pads)
}
