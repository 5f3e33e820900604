//! What builds or starts other programs.

pub mod cache;
pub mod record;
pub mod supervise;
pub mod toolchain;
pub mod tune;
pub mod why;
