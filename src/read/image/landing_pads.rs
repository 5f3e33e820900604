//! Where an exception goes on in a function, by the table that the compiler wrote for its personality routine.

use gimli::{DwEhPe, LittleEndian, Pointer, Reader as _, Vendor, constants};

use super::{Image, Reader};

impl Image {
    /// The handler or the clean-up code for an exception that comes out of the call that returns to this address.
    pub fn landing_pad(&self, return_address: u64) -> Option<u64> {
        let module = self.module_at(return_address)?;
        let (binary, call) = (module.binary()?, module.file_address(return_address).checked_sub(1)?);
        let entry = binary.unwind_entry(call, Vendor::Default)?.entry;
        let Pointer::Direct(table) = entry.lsda()? else { return None };
        let pad = pad_in(Reader::new(binary.constant_bytes(table)?, LittleEndian), call - entry.initial_address())?;
        Some(entry.initial_address().wrapping_add(pad).wrapping_add(module.identity.bias))
    }
}

/// Looks up a call's landing pad in a function's table of call sites. `call` and the result are offsets from the start
/// of the function.
fn pad_in(mut table: Reader, call: u64) -> Option<u64> {
    let has_field = |table: &mut Reader| Some(DwEhPe(table.read_u8().ok()?) != constants::DW_EH_PE_omit);
    // Give up if the table names its own base for the pads. Only a function that is split into many sections does.
    (!has_field(&mut table)?).then_some(())?;
    if has_field(&mut table)? {
        table.read_uleb128().ok()?;
    }
    let encoding = DwEhPe(table.read_u8().ok()?);
    let length = table.read_uleb128().ok()?;
    table.truncate(length as usize).ok()?;
    let number = |table: &mut Reader| match encoding {
        constants::DW_EH_PE_uleb128 => table.read_uleb128().ok(),
        constants::DW_EH_PE_udata4 => table.read_u32().ok().map(u64::from),
        _ => None,
    };
    loop {
        let (start, length, pad) = (number(&mut table)?, number(&mut table)?, number(&mut table)?);
        table.read_uleb128().ok()?;
        if (start..start.saturating_add(length)).contains(&call) {
            return (pad != 0).then_some(pad);
        }
    }
}
