//! The plain data that the stages hand to one another. Nothing here reads memory or files.
//!
//! A type that derives `Serialize` is stored in bundles, under the names that it has here. docs/bundle-format.md says
//! how such a type may change.

pub mod capture;
pub mod disclosure;
pub mod facts;
pub mod findings;
pub mod ids;
pub mod inspection;
pub mod interpreter;
mod keyed;
pub mod names;
pub mod timeline;
pub mod values;
pub mod waiting;
