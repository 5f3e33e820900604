//! A function, and its identity.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::base::runtime_code::is_standard_library;

/// Which function it is: an index into the list of functions. Two functions may have one name, so compare these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FunctionId(pub u32);

impl FunctionId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A function of the process, or the name of a mark or a span, which has no code.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Function {
    /// The demangled name, or `module+0x1234` for a function without a symbol.
    pub name: String,
    /// Whether `name` is only an offset or an address.
    pub is_nameless: bool,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Its runtime addresses, where they are known.
    pub code: Range<u64>,
    /// Whether the function is not the program's own. It is set only for a branch trace, which also has the calls
    /// within libraries such as the C library.
    #[serde(skip)]
    pub is_foreign: bool,
    pub properties: CodeProperties,
}

impl Function {
    /// Whether its name is the program's own words, and not a symbol.
    pub fn is_label(&self) -> bool {
        self.code == (0..0)
    }

    pub fn is_standard_library(&self) -> bool {
        self.is_foreign || is_standard_library(&self.name, self.file.as_deref())
    }
}

/// What a function's name and code tell about its events.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CodeProperties {
    pub has_symbol: bool,
    /// Whether the function's start and end are known. If not, two addresses in it count as two functions.
    pub has_extent: bool,
    /// A C++ thunk, which can log a return without a call.
    pub is_thunk: bool,
    /// Part of the C++ exception runtime, which a recorder logs on behalf of whoever throws or catches.
    pub is_runtime: bool,
    pub is_throw: bool,
    pub is_instrumented: bool,
    /// Whether it is interpreted, or known only from places where it was inlined. Its `code` is then an empty range in
    /// the machine code that runs it.
    #[serde(default)]
    pub has_no_entry: bool,
    /// The functions that its code calls by address. Only gathered for recorders that miss jumps.
    pub callees: BTreeSet<FunctionId>,
}
