//! The debug registers of a stopped thread. Only those of x86-64 are known.

use nix::errno::Errno;

use crate::model::ids::Tid;
use crate::read::target::live::for_kernel;

pub const COUNT: usize = 4;
const STATUS: usize = 6;
const CONTROL: usize = 7;

/// The address and the size of what each register watches.
pub type Watched = [Option<(u64, u8)>; COUNT];

#[cfg(target_arch = "x86_64")]
fn place(register: usize) -> Result<nix::sys::ptrace::AddressType, Errno> {
    Ok((std::mem::offset_of!(libc::user, u_debugreg) + 8 * register) as _)
}

#[cfg(not(target_arch = "x86_64"))]
fn place(_register: usize) -> Result<nix::sys::ptrace::AddressType, Errno> {
    Err(Errno::ENOTSUP)
}

fn set(tid: Tid, register: usize, value: u64) -> Result<(), Errno> {
    nix::sys::ptrace::write_user(for_kernel(tid), place(register)?, value as libc::c_long)
}

/// Makes the thread stop after each write to these words. A register covers 1, 2, 4 or 8 aligned bytes, so of a
/// misaligned word it covers only the start. A size of 0 makes it stop before the instruction at that address instead.
pub fn watch(tid: Tid, watched: &Watched) -> Result<(), Errno> {
    const ON_EXECUTION: u64 = 0b00;
    const ON_WRITE: u64 = 0b01;
    set(tid, CONTROL, 0)?;
    let mut control = 0;
    for (register, word) in watched.iter().enumerate() {
        let Some((address, size)) = *word else { continue };
        let lengths = [(8, 0b10), (4, 0b11), (2, 0b01)];
        let fitting = lengths.into_iter().find(|&(length, _)| length <= size.into() && address.is_multiple_of(length));
        // The kernel checks an address against the length that the register had before.
        set(tid, register, 0)?;
        set(tid, CONTROL, control | ON_WRITE << (16 + 4 * register) | 1 << (2 * register))?;
        set(tid, register, address)?;
        let condition = if size == 0 { ON_EXECUTION } else { fitting.map_or(0, |(_, code)| code) << 2 | ON_WRITE };
        control |= condition << (16 + 4 * register) | 1 << (2 * register);
    }
    set(tid, CONTROL, control)
}

/// Those of the thread's `watched` words that made it stop. Reading that resets it.
pub fn take_hits(tid: Tid, watched: &Watched) -> Watched {
    let status = place(STATUS).and_then(|place| nix::sys::ptrace::read_user(for_kernel(tid), place));
    set(tid, STATUS, 0).ok();
    std::array::from_fn(|register| if status.unwrap_or(0) >> register & 1 == 1 { watched[register] } else { None })
}
