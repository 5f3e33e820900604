//! What any stage may use: errors, diagnostics, limits, and safe handling of bytes, files and text.

pub mod bytes;
pub mod count;
pub mod diagnostic;
pub mod duration;
pub mod error;
pub mod exception_table;
pub mod files;
pub mod lenient;
pub mod library_functions;
pub mod limits;
pub mod lock;
pub mod memory;
pub mod platform;
pub mod recent;
pub mod runtime_code;
pub mod secrets;
pub mod short_name;
pub mod text;
pub mod wrapped;
