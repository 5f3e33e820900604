//! An interpreter in the process, and the lines of the code that it runs. The only one that is known is CPython.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Interpreter {
    /// The addresses of its own machine code and of the modules that come with it, in order.
    pub code: Vec<Range<u64>>,
    /// `None` for a version or a build whose frames cannot be read.
    pub state: Option<InterpreterState>,
    pub allocator: ObjectAllocator,
}

/// Where an interpreter's global state is, in terms by which another run of the program can find it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InterpreterState {
    /// The path of the module that holds the state.
    pub module: String,
    /// From the start of that module.
    pub offset: u64,
    /// As in `sys.hexversion`.
    pub version: u32,
}

/// Where an interpreter gets the memory for its objects.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ObjectAllocator {
    #[default]
    Malloc,
    /// Pools of its own, which `PYTHONMALLOC=malloc` turns off.
    Optional,
    /// Pools that it cannot do without, as in a free-threaded build. It refuses to start with `PYTHONMALLOC=malloc`.
    Fixed,
}

/// The line that an interpreted frame has reached.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InterpretedLine {
    /// In lower case, such as `python`.
    pub language: String,
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Interpreter {
    pub fn has_code_at(&self, address: u64) -> bool {
        let earlier = &self.code[..self.code.partition_point(|range| range.start <= address)];
        earlier.last().is_some_and(|range| range.contains(&address))
    }
}
