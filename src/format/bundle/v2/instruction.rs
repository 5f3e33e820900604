//! The faulting instruction, as version 2 stores it.

use crate::format::bundle::upgrade::{Upgrade, released};
use crate::model::inspection;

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

released!(struct Operand for inspection::Operand {
    value: Option<u64>,
    look: Look,
    holders: Vec<Holder>,
    returned_by: Option<u64>,
    stores: Vec<Store>,
} lacks { base });

released!(enum Look for inspection::Look {
    Zero as Zero,
    Text as Text,
    Poison(whose: String) as Poison,
    Index as Index,
    Ordinary as Ordinary,
});

released!(struct Holder for inspection::Holder { expression: Option<String>, code_address: u64, inline_depth: u32, address: Option<u64>, is_global: bool } lacks others);

released!(struct Store for inspection::Store { code_address: u64, stores_the_value: bool });
