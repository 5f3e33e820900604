//! Whether a system call can have written a word. The kernel's writes set off no watchpoint.

use crate::read::target::Registers;

/// The DWARF numbers of x86-64's registers for a system call's result and arguments.
const RESULT: u16 = 0;
const ARGUMENTS: [u16; 6] = [5, 4, 1, 10, 8, 9];
/// The calls that fill a list of buffers, which may lie anywhere.
const WITH_LISTS: [i64; 5] =
    [libc::SYS_readv, libc::SYS_preadv, libc::SYS_preadv2, libc::SYS_recvmsg, libc::SYS_recvmmsg];
const LARGEST_STRUCT: u64 = 4096;

/// `registers` are those of a thread that has stopped at a system call, and `word` is an address.
pub fn may_have_filled(registers: &Registers, word: u64) -> bool {
    let result = registers.get(RESULT).unwrap_or(0) as i64;
    // The kernel shows this result for a call that is only beginning.
    if result == -i64::from(libc::ENOSYS) {
        return false;
    }
    let reach = LARGEST_STRUCT.max(result.max(0) as u64);
    let mut arguments = ARGUMENTS.into_iter().filter_map(|number| registers.get(number));
    arguments.any(|argument| word.wrapping_sub(argument) < reach)
        || registers.system_call.is_some_and(|number| WITH_LISTS.contains(&(number as i64)))
}
