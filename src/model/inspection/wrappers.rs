//! The functions that only pass on their caller's allocation or release.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Forwarder {
    /// An address in the function.
    pub code_address: u64,
    /// If the function is inlined there: how many other inlined functions lie inside it.
    pub inline_depth: Option<u32>,
    pub role: Forwarding,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Forwarding {
    /// It deals in untyped memory, as `xmalloc` and `PyMem_Free` do.
    Wrapper,
    /// It makes or destroys an object for its caller, as `session_new` and a destructor do.
    Lifecycle,
}
