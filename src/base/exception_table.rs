//! A function's table of call sites, which says where an exception goes on. C++, Rust and C's cleanups share its format,
//! which is that of the Itanium ABI's personality routines.

use std::ops::Range;

use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader};

pub struct ThrowingCode {
    pub addresses: Range<u64>,
    /// The handler or the clean-up code for an exception that comes out of a call there.
    pub landing_pad: Option<u64>,
}

/// Reads the table in `bytes`, which lie at `address`, of the function that starts at `function`. `None` if the table is
/// damaged.
pub fn calls(bytes: &[u8], address: u64, function: u64) -> Option<Vec<ThrowingCode>> {
    let mut reader = EndianSlice::new(bytes, LittleEndian);
    let encoded = |reader: &mut EndianSlice<LittleEndian>, encoding: DwEhPe| {
        let here = address.wrapping_add((bytes.len() - reader.len()) as u64);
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
    let base_of_pads = match DwEhPe(reader.read_u8().ok()?) {
        gimli::DW_EH_PE_omit => function,
        encoding => encoded(&mut reader, encoding)?,
    };
    let has_types = DwEhPe(reader.read_u8().ok()?) != gimli::DW_EH_PE_omit;
    if has_types {
        reader.read_uleb128().ok()?;
    }
    let encoding = DwEhPe(reader.read_u8().ok()?);
    let length = reader.read_uleb128().ok()?;
    let end = reader.len().checked_sub(length as usize)?;
    let mut calls = Vec::new();
    while reader.len() > end {
        let start = function.wrapping_add(encoded(&mut reader, encoding)?);
        let addresses = start..start.saturating_add(encoded(&mut reader, encoding)?);
        let pad = encoded(&mut reader, encoding)?;
        let _action = reader.read_uleb128().ok()?;
        calls.push(ThrowingCode { addresses, landing_pad: (pad != 0).then(|| base_of_pads.wrapping_add(pad)) });
    }
    Some(calls)
}
