//! What is known of a death besides its fatal signal.

use serde::{Deserialize, Serialize};

use crate::model::facts::Signal;
use crate::model::ids::InnerTid;

/// The error for which a sanitizer ended the process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SanitizerError {
    /// Such as `AddressSanitizer`.
    pub sanitizer: Option<String>,
    /// The kind of error in the sanitizer's own words, such as `heap-use-after-free`.
    pub kind: Option<String>,
    /// The thread that made the error.
    pub tid: InnerTid,
    /// An address in the call of the check that failed.
    pub call: Option<u64>,
    /// Whether the sanitizer let the process run on, so that the final stack does not show the error.
    pub is_earlier: bool,
}

/// A fatal signal that another thread took while the first was being handled.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LaterFault {
    /// The thread that took the signal.
    pub tid: InnerTid,
    pub signal: Signal,
}
