//! Evaluates DWARF's location of a variable against a frame's registers and the process's memory.

use std::sync::Arc;

use gimli::{EvaluationResult, Location, Piece, Value, ValueType};

use super::Scene;
use super::object::Absence::{OptimisedOut, Unavailable};
use super::object::{Known, Storage, little_endian};
use crate::model::facts::FoundBy;
use crate::read::image::{
    Callee, Definition, Expression, LocalVariable, Location as VariableLocation, Module, Parameter, Scope,
    SectionReader, ThreadLocals,
};
use crate::read::unwind::FrameState;

/// How many expressions one variable may take. An entry value is an expression in the caller, which may use its own.
const MAX_EXPRESSIONS: u32 = 24;
/// How much of a variable is gathered from pieces.
const MAX_GATHERED: usize = 4096;

/// One of a thread's frames in the program's own code.
pub struct Frame<'a> {
    pub scene: &'a Scene<'a>,
    pub thread: usize,
    pub index: usize,
    pub state: &'a FrameState,
    pub code_address: u64,
    pub module: &'a Module,
    pub scope: Arc<Scope>,
}

type Evaluated = gimli::Evaluation<SectionReader>;

impl Frame<'_> {
    /// Recovers an argument whose register a call has overwritten. clang's DWARF keeps the argument in that register to
    /// the very end of the call, so the register that it names from the return on is read, if the code shows that it
    /// held a copy.
    fn saved_copy_of(&self, variable: &LocalVariable) -> Option<Vec<u8>> {
        let (VariableLocation::Register(lost), Some(kept)) = (variable.location, variable.next_register) else {
            return None;
        };
        let (Err(OptimisedOut), Ok(copy)) = (self.register(lost), self.register(kept)) else { return None };
        self.scene.is_copy_at_call(self.code_address.wrapping_add(1), kept, lost).then_some(copy)
    }

    pub fn storage_of(&self, variable: &LocalVariable) -> Storage {
        if let Some(bytes) = self.saved_copy_of(variable) {
            return Storage::Gathered(bytes.into_iter().map(Ok).collect());
        }
        let located = |expression| match self.evaluate(expression, &mut { MAX_EXPRESSIONS })?.as_result() {
            [Piece { size_in_bits: None, location: Location::Address { address }, .. }] => {
                Ok(Storage::Memory(*address))
            }
            pieces => Ok(Storage::Gathered(self.gather(pieces)?.into())),
        };
        match &variable.definition {
            Definition::Located(expression) => located(expression).unwrap_or_else(Storage::Absent),
            Definition::Constant(bytes) => Storage::Gathered(bytes.iter().copied().map(Ok).collect()),
            Definition::OptimisedOut => Storage::Absent(OptimisedOut),
        }
    }

    fn gather(&self, pieces: &[Piece<SectionReader>]) -> Known<Vec<Known<u8>>> {
        let mut gathered = Vec::new();
        for Piece { size_in_bits, bit_offset, location } in pieces {
            if size_in_bits.is_some_and(|bits| bits % 8 != 0) || bit_offset.is_some_and(|bits| bits != 0) {
                return Err(Unavailable);
            }
            let size = size_in_bits.map(|bits| ((bits / 8) as usize).min(MAX_GATHERED - gathered.len()));
            let bytes = match location {
                Location::Register { register } => self.register(register.0),
                Location::Address { address } => self.memory(*address, size.unwrap_or(0)),
                Location::Value { value } => Ok(bytes_of(*value)),
                Location::Bytes { value } => Ok(value.to_vec()),
                // An implicit pointer is one whose target never had an address.
                Location::Empty | Location::ImplicitPointer { .. } => Err(OptimisedOut),
            };
            let size = size.unwrap_or(bytes.as_ref().map_or(16, Vec::len).min(MAX_GATHERED - gathered.len()));
            let byte = |index| bytes.as_ref().map_err(|absence| *absence)?.get(index).copied().ok_or(Unavailable);
            gathered.extend((0..size).map(byte));
        }
        Ok(gathered)
    }

    fn memory(&self, address: u64, size: usize) -> Known<Vec<u8>> {
        self.scene.memory.read(address, size).map(Vec::from).or(Err(Unavailable))
    }

    fn register(&self, number: u16) -> Known<Vec<u8>> {
        let (arch, registers) = (self.scene.process.arch, &self.state.registers);
        let general = registers.get(number).map(|value| value.to_le_bytes().to_vec());
        // What a call was free to overwrite is gone for good. Any other register is only missing from the input.
        let is_lost = !self.scene.stacks[self.thread].stack.frames[self.index].was_interrupted()
            && !arch.survives_calls(number)
            && !arch.vector_registers().contains(&number);
        general.or_else(|| registers.vector(arch, number).map(Vec::from)).ok_or(if is_lost {
            OptimisedOut
        } else {
            Unavailable
        })
    }

    fn evaluate(&self, expression: &Expression, budget: &mut u32) -> Known<Evaluated> {
        *budget = budget.checked_sub(1).ok_or(OptimisedOut)?;
        let type_at = |offset| expression.base_type(offset).ok_or(Unavailable);
        let bias = self.module.identity.bias;
        let mut evaluation = expression.evaluation();
        let mut step = evaluation.evaluate();
        loop {
            step = match step.or(Err(Unavailable))? {
                EvaluationResult::Complete => return Ok(evaluation),
                EvaluationResult::RequiresMemory { address, size, space: None, base_type } => {
                    evaluation.resume_with_memory(value_of(&self.memory(address, size.into())?, type_at(base_type)?))
                }
                EvaluationResult::RequiresRegister { register, base_type } => {
                    evaluation.resume_with_register(value_of(&self.register(register.0)?, type_at(base_type)?))
                }
                EvaluationResult::RequiresFrameBase => {
                    let base = self.bytes_given_by(self.scope.frame_base.as_ref().ok_or(Unavailable)?, budget)?;
                    evaluation.resume_with_frame_base(little_endian(&base) as u64)
                }
                EvaluationResult::RequiresCallFrameCfa => {
                    evaluation.resume_with_call_frame_cfa(self.state.cfa.ok_or(Unavailable)?)
                }
                EvaluationResult::RequiresTls(offset) => {
                    evaluation.resume_with_tls(self.thread_locals().ok_or(Unavailable)?.wrapping_add(offset))
                }
                EvaluationResult::RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(address.wrapping_add(bias))
                }
                EvaluationResult::RequiresIndexedAddress { index, relocate } => {
                    let address = expression.address(index).ok_or(Unavailable)?;
                    evaluation.resume_with_indexed_address(address.wrapping_add(if relocate { bias } else { 0 }))
                }
                EvaluationResult::RequiresBaseType(offset) => evaluation.resume_with_base_type(type_at(offset)?),
                EvaluationResult::RequiresEntryValue(inner) => {
                    let (register, of_type) = expression.nested(inner).register().ok_or(OptimisedOut)?;
                    let passed = self.passed(&Parameter::Register(register), budget).ok_or(OptimisedOut)?;
                    evaluation.resume_with_entry_value(value_of(&passed, of_type))
                }
                EvaluationResult::RequiresParameterRef(offset) => {
                    let passed = self.passed(&expression.parameter(offset), budget).ok_or(OptimisedOut)?;
                    evaluation.resume_with_parameter_ref(little_endian(&passed) as u64)
                }
                _ => return Err(Unavailable),
            };
        }
    }

    /// The result of an expression that stands for a value, and not for a place.
    fn bytes_given_by(&self, expression: &Expression, budget: &mut u32) -> Known<Vec<u8>> {
        let evaluation = self.evaluate(&expression.as_value(), budget)?;
        match evaluation.as_result() {
            [Piece { location: Location::Register { register }, .. }] => self.register(register.0),
            [Piece { location: Location::Value { value }, .. }] => Ok(bytes_of(*value)),
            _ => Err(Unavailable),
        }
    }

    fn thread_locals(&self) -> Option<u64> {
        let Scene { process, memory, image, .. } = *self.scene;
        ThreadLocals::of(self.module, image, memory, process.arch)?
            .start(self.state.registers.thread_pointer?, memory)
            .ok()?
    }

    /// The value that the caller passed for a parameter. A tail call leaves no frame, so the caller's call site counts
    /// only if it called this very function.
    fn passed(&self, parameter: &Parameter, budget: &mut u32) -> Option<Vec<u8>> {
        let found_by = self.scene.stacks[self.thread].stack.frames.get(self.index + 1)?.found_by;
        if found_by != FoundBy::Cfi {
            return None;
        }
        let caller = self.scene.frame_with_scope(self.thread, self.index + 1)?;
        let call = caller.scope.call()?;
        let (_, value) = call.arguments.iter().find(|(each, _)| each == parameter)?;
        let function = self.module.function_at(self.module.file_address(self.code_address))?;
        let is_own_address = |address: u64| {
            let is_in_module = self.module.identity.range.contains(&address);
            is_in_module
                && self
                    .module
                    .function_at(self.module.file_address(address))
                    .is_some_and(|it| it.range == function.range)
        };
        let is_callee = match &call.callee {
            Callee::At(address) => is_own_address(address.wrapping_add(caller.module.identity.bias)),
            Callee::Named(symbol) => function.names.contains(&symbol.as_bytes()),
            Callee::Computed(target) => {
                is_own_address(little_endian(&caller.bytes_given_by(target, budget).ok()?) as u64)
            }
        };
        if !is_callee || self.module.may_reenter(&self.scope) {
            return None;
        }
        caller.bytes_given_by(value, budget).ok()
    }
}

/// The value as eight little-endian bytes.
fn bytes_of(value: Value) -> Vec<u8> {
    let bits = match value {
        Value::F32(number) => number.to_bits().into(),
        Value::F64(number) => number.to_bits(),
        integer => integer.to_u64(u64::MAX).unwrap_or_default(),
    };
    bits.to_le_bytes().into()
}

fn value_of(bytes: &[u8], of_type: ValueType) -> Value {
    let bits = little_endian(bytes) as u64;
    match of_type {
        ValueType::F32 => Value::F32(f32::from_bits(bits as u32)),
        ValueType::F64 => Value::F64(f64::from_bits(bits)),
        integer => Value::from_u64(integer, bits).unwrap_or(Value::Generic(bits)),
    }
}
