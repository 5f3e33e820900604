//! Where an exception goes on in a function, by the table that the compiler wrote for its personality routine.

use gimli::{Pointer, Vendor};

use super::Image;
use crate::base::exception_table;

impl Image {
    /// The handler or the clean-up code for an exception that comes out of the call that returns to this address.
    pub fn landing_pad(&self, return_address: u64) -> Option<u64> {
        let module = self.module_at(return_address)?;
        let (binary, call) = (module.binary()?, module.file_address(return_address).checked_sub(1)?);
        let entry = binary.unwind_entry(call, Vendor::Default)?.entry;
        let Pointer::Direct(table) = entry.lsda()? else { return None };
        let calls = exception_table::calls(binary.constant_bytes(table)?, table, entry.initial_address())?;
        let pad = calls.into_iter().find(|each| each.addresses.contains(&call))?.landing_pad?;
        Some(pad.wrapping_add(module.identity.bias))
    }
}
