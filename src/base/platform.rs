//! Sizes that Linux and the CPUs fix.

/// The smallest page, and so the smallest unit in which memory is present or absent.
pub const PAGE: u64 = 4096;
/// A function that calls no other may keep values in this many bytes below the stack pointer.
pub const RED_ZONE: u64 = 128;
/// How many words the CPU can watch at a time.
pub const DEBUG_REGISTERS: usize = 4;
