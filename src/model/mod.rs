//! The plain data that the stages hand to one another. Nothing here reads memory or files, or is stored as it stands.

pub mod capture;
pub mod facts;
pub mod findings;
pub mod ids;
pub mod inspection;
pub mod names;
pub mod timeline;
pub mod values;
