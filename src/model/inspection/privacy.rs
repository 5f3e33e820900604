//! The levels of privacy that outputs have. `model/disclosure.rs` cuts a capture down to each.

/// How much of the process's private data may be shown or stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disclosure {
    /// No value and no message.
    Nothing,
    /// Nothing that was copied from the program's heap or stacks. This is what a bundle holds by default.
    NoMemory,
    /// Numbers, the lengths of strings, and the process's last words. This is for logs and artifacts.
    NoStrings,
    #[default]
    Everything,
}
