//! The finders that name who wrote a bad value, by the code that can write there and by when that code ran.

pub mod data_race;
pub mod overflow_writers;
pub mod overrun_array;
pub mod store_to_field;
pub mod store_to_global;
mod writer_calls;
