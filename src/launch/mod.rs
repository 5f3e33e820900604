//! What builds or starts other programs.

pub mod supervise;
pub mod toolchain;
pub mod tune;
