//! Where an exception goes on in a function, by the table that the compiler wrote for its personality routine.

use gimli::{Pointer, Vendor};

use super::Image;
use crate::base::exception_table::{self, ThrowingCode};

impl Image {
    /// The handler or the clean-up code for an exception that comes out of the call that returns to this address.
    pub fn landing_pad(&self, return_address: u64) -> Option<u64> {
        let (calls, call) = self.throwing_code(return_address.checked_sub(1)?)?;
        let pad = calls.into_iter().find(|each| each.addresses.contains(&call))?.landing_pad?;
        Some(pad.wrapping_add(self.module_at(return_address)?.identity.bias))
    }

    /// Whether the function has a table that leaves out the call at this address, as gcc's `noexcept` functions do.
    pub fn stops_exceptions(&self, address: u64) -> bool {
        self.throwing_code(address)
            .is_some_and(|(calls, call)| calls.iter().all(|each| !each.addresses.contains(&call)))
    }

    /// The table of the function around an address, and that address in the table's terms.
    fn throwing_code(&self, address: u64) -> Option<(Vec<ThrowingCode>, u64)> {
        let module = self.module_at(address)?;
        let (binary, call) = (module.binary()?, module.file_address(address));
        let entry = binary.unwind_entry(call, Vendor::Default)?.entry;
        let Pointer::Direct(table) = entry.lsda()? else { return None };
        Some((exception_table::calls(binary.constant_bytes(table)?, table, entry.initial_address())?, call))
    }
}
