//! A DWARF expression, with what evaluating it needs from its unit.

use gimli::{AttributeValue, DebugAddrIndex, Evaluation, Operation, UnitOffset, ValueType, constants as dw};

use crate::read::image::dwarf::{EntryRef, SectionReader, Unit, reader_of};

/// Bounds the evaluation of an expression, since damaged DWARF can loop.
const MAX_OPERATIONS: u32 = 10_000;

#[derive(Clone)]
pub struct Expression {
    bytecode: gimli::Expression<SectionReader>,
    unit: Unit,
}

#[derive(PartialEq)]
pub enum Parameter {
    Register(u16),
    /// A parameter that gcc no longer passes to its optimised clone of the function, known by its DWARF entry.
    Dropped(EntryRef),
}

impl Expression {
    pub(super) fn new(bytecode: gimli::Expression<SectionReader>, unit: &Unit) -> Self {
        Self { bytecode, unit: unit.clone() }
    }

    /// An expression that is an operand of this one.
    pub fn nested(&self, bytecode: gimli::Expression<SectionReader>) -> Self {
        Self::new(bytecode, &self.unit)
    }

    /// This expression with `DW_OP_stack_value` appended where it is needed. Without that, gimli takes the result for
    /// an address, and so rejects a float.
    pub fn as_value(&self) -> Self {
        let mut operations = self.bytecode.clone().operations(self.unit.get().encoding());
        match std::iter::from_fn(|| operations.next().ok()?).last() {
            Some(Operation::Register { .. } | Operation::StackValue) => self.clone(),
            _ => self
                .nested(gimli::Expression(reader_of([self.bytecode.0.bytes(), &[dw::DW_OP_stack_value.0]].concat()))),
        }
    }

    pub fn evaluation(&self) -> Evaluation<SectionReader> {
        let mut evaluation = self.bytecode.clone().evaluation(self.unit.get().encoding());
        evaluation.set_max_iterations(MAX_OPERATIONS);
        evaluation
    }

    pub(super) fn only_operation(&self) -> Option<Operation<SectionReader>> {
        let mut operations = self.bytecode.clone().operations(self.unit.get().encoding());
        let (Ok(only), Ok(None)) = (operations.next(), operations.next()) else { return None };
        only
    }

    /// If the whole expression only names a register: that register, and the type in which it is read.
    pub fn register(&self) -> Option<(u16, ValueType)> {
        match self.only_operation()? {
            Operation::Register { register } => Some((register.0, ValueType::Generic)),
            Operation::RegisterOffset { register, offset: 0, base_type } => {
                Some((register.0, self.base_type(base_type)?))
            }
            _ => None,
        }
    }

    /// An entry of the unit's table of file addresses.
    pub fn address(&self, index: DebugAddrIndex) -> Option<u64> {
        self.unit.get().address(index).ok()
    }

    pub fn base_type(&self, offset: UnitOffset) -> Option<ValueType> {
        if offset.0 == 0 {
            return Some(ValueType::Generic);
        }
        let entry = self.unit.entry(offset)?;
        let AttributeValue::Encoding(encoding) = entry.value(dw::DW_AT_encoding)? else { return None };
        let encoding = match encoding {
            dw::DW_ATE_signed_char => dw::DW_ATE_signed,
            dw::DW_ATE_unsigned_char | dw::DW_ATE_boolean => dw::DW_ATE_unsigned,
            other => other,
        };
        ValueType::from_encoding(encoding, entry.number(dw::DW_AT_byte_size)?)
    }

    /// The parameter to which `DW_OP_GNU_parameter_ref` refers.
    pub fn parameter(&self, offset: UnitOffset) -> Parameter {
        Parameter::Dropped(EntryRef { unit: self.unit.clone(), offset })
    }
}
