//! The verdicts that steer a command, and that no report shows.

pub mod before_crash;
pub mod heat;
pub mod survival;
