//! The finders of misused heap blocks, and of memory that had been unmapped or cut from its file.

pub mod bad_release;
pub mod double_free;
mod former_owner;
mod freed_block;
pub mod heap_damage;
mod neighbours;
pub mod use_after_free;
pub mod withdrawn_memory;
