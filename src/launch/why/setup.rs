//! How one run differs from the plain command.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::launch::record::Guard;
use crate::launch::supervise::{Limits, Plan};

#[derive(Clone, Default)]
pub struct Setup {
    /// Only the first run's output is shown.
    pub is_first: bool,
    pub is_unrecorded: bool,
    /// Whether the run is to repeat a hang, so that its timeout is what is wanted.
    pub expects_hang: bool,
    pub has_random_addresses: bool,
    /// Whether the program has a Python that would refuse to start without its own allocator.
    pub needs_python_pools: bool,
    pub guard: Option<Guard>,
    pub plan: Option<Plan>,
    pub limits: Limits,
}

/// Where the system refuses, as Docker does, words are found again by their distances from what moves. It calls libc
/// directly, since nix drops the bits of a personality that are no flags.
fn fix_addresses(command: &mut Command) {
    const ONLY_ASK: libc::c_ulong = 0xffff_ffff;
    // SAFETY: `personality` is a bare system call that takes no pointer, and so is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            libc::personality((libc::personality(ONLY_ASK) | libc::ADDR_NO_RANDOMIZE) as libc::c_ulong);
            Ok(())
        })
    };
}

fn set_unless_given(command: &mut Command, name: &str, value: &str) {
    if std::env::var_os(name).is_none() {
        command.env(name, value);
    }
}

impl Setup {
    pub fn apply_to(&self, command: &mut Command) {
        command.env("CORETRACE_ANNOUNCE", "1");
        // Python's hashes, and so the order of its allocations, are random unless this is set.
        set_unless_given(command, "PYTHONHASHSEED", "1");
        match &self.guard {
            Some(guard) => guard.apply_to(command),
            None => Guard::remove_from(command),
        }
        // Python's own allocator hides its objects from the guard.
        if self.guard.is_some() && !self.needs_python_pools {
            set_unless_given(command, "PYTHONMALLOC", "malloc");
        }
        if !self.has_random_addresses {
            fix_addresses(command);
        }
    }
}
