//! What the guard and the watchpoints of `coretrace why` showed, and what the next run should find out.

pub mod caught;
pub mod last_writer;
pub mod lock_taker;
mod overwrite;
pub mod question;
pub mod runs;
mod sightings;
mod subject;
mod suspects;
#[cfg(test)]
mod tests;
mod unwritten;

pub use suspects::guarding_for;
