//! Variables and registers, as version 2 stores them.

use crate::format::bundle::upgrade::{Upgrade, released};
use crate::model::{inspection, values};

released!(struct ThreadValues for inspection::ThreadValues { tid: u32, registers: Vec<Register>, frames: Vec<FrameValues> } lacks { interpreted });

released!(struct Register for values::Register { name: String, value: u64 });

released!(struct FrameValues for inspection::FrameValues { code_address: u64, inlining: u32, variables: Vec<Variable> });

released!(struct Variable for values::Variable {
    name: String,
    is_argument: bool,
    content: Content,
    fields: Vec<Field>,
    has_more_fields: bool,
});

released!(struct Field for values::Field { name: String, content: Content });

released!(enum Content for values::Content {
    Known(text: String) as Known,
    OptimisedOut as OptimisedOut,
    Unavailable as Unavailable,
});
