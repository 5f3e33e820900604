//! The faulting instruction, as version 2 stores it.

use serde::Deserialize;

use crate::format::bundle::upgrade::{Upgrade, released};
use crate::model::inspection::{self, Fill, Pattern, Stored};

released!(struct Instruction for inspection::FaultingInstruction {
    pc: u64,
    operation: Operation,
    address: Option<u64>,
    obstacle: Obstacle,
    target: Option<String>,
    operand: Option<Operand>,
});

released!(enum Operation for inspection::Operation { Read as Read, Write as Write, Jump as Jump, Return as Return, Divide as Divide });

released!(enum Obstacle for inspection::Obstacle {
    Unmapped as Unmapped,
    Impossible as Impossible,
    Forbidden as Forbidden,
    Misaligned as Misaligned,
    PastEndOfFile(path: String) as PastEndOfFile,
    ZeroDivisor as ZeroDivisor,
    QuotientTooLarge as QuotientTooLarge,
});

#[derive(Deserialize)]
pub struct Operand {
    value: Option<u64>,
    look: Look,
    holders: Vec<Holder>,
    returned_by: Option<u64>,
    stores: Vec<Store>,
}

#[derive(Deserialize)]
enum Look {
    Zero,
    Text,
    /// The text says whose pattern it is.
    Poison(String),
    Index,
    Ordinary,
}

/// How each of the texts of `Look::Poison` starts.
const POISONS: [(&str, Pattern); 10] = [
    ("jemalloc's fill for freed", Pattern::Fill(Fill::JemallocFreed)),
    ("jemalloc's fill for memory", Pattern::Fill(Fill::JemallocUnset)),
    ("clang's", Pattern::Fill(Fill::ClangUnset)),
    ("gcc's", Pattern::Fill(Fill::GccUnset)),
    ("AddressSanitizer's", Pattern::Fill(Fill::AddressSanitizerUnset)),
    ("a debug allocator's fill for freed", Pattern::Fill(Fill::DebugAllocatorFreed)),
    ("a debug allocator's fill for memory", Pattern::Fill(Fill::DebugAllocatorUnset)),
    ("-1", Pattern::Fill(Fill::MinusOne)),
    ("a marker", Pattern::Marker),
    ("one byte repeated", Pattern::RepeatedByte),
];

impl Upgrade<inspection::Operand> for Operand {
    fn upgrade(self) -> inspection::Operand {
        let pattern = match &self.look {
            Look::Zero => Pattern::Zero,
            Look::Text => self.value.map_or(Pattern::Text, Pattern::of),
            Look::Poison(text) => {
                POISONS.iter().find(|(start, _)| text.starts_with(start)).map_or(Pattern::Marker, |poison| poison.1)
            }
            Look::Index | Look::Ordinary => Pattern::Plain,
        };
        inspection::Operand {
            value: self.value,
            pattern,
            is_index: matches!(self.look, Look::Index),
            holders: self.holders.upgrade(),
            returned_by: self.returned_by,
            stores: self.stores.upgrade(),
            ..Default::default()
        }
    }
}

released!(struct Holder for inspection::Holder { expression: Option<String>, code_address: u64, inline_depth: u32, address: Option<u64>, is_global: bool } lacks others);

#[derive(Deserialize)]
struct Store {
    code_address: u64,
    stores_the_value: bool,
}

impl Upgrade<inspection::Store> for Store {
    fn upgrade(self) -> inspection::Store {
        let stored = if self.stores_the_value { Stored::BadValue } else { Stored::Computed };
        inspection::Store { code_address: self.code_address, stored, is_unavoidable: None, passed_by: None }
    }
}
