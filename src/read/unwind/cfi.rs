//! Call frame information: the rules that lead from a frame's registers to its caller's.

use std::borrow::Cow;
use std::rc::Rc;

use gimli::{
    BaseAddresses, CfaRule, DebugFrame, Encoding, EndianSlice, EvaluationResult, Expression, FrameDescriptionEntry,
    LittleEndian, Location, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value, Vendor,
};
use rustc_hash::FxHashMap;

use crate::model::facts::StackEnd;
use crate::read::image::{Binary, Image, Module, Reader};
use crate::read::target::{Arch, Memory, Registers};

/// Looks rules up, and remembers them: a stack overflow asks for the same one a million times.
pub struct Rules<'a> {
    arch: Arch,
    image: &'a Image,
    known: FxHashMap<u64, Option<Rc<Rule>>>,
    /// Each module's `.debug_frame` section, if it has one, by the module's start address.
    debug_frames: FxHashMap<u64, Option<Cow<'a, [u8]>>>,
}

pub struct Rule {
    pub is_signal_frame: bool,
    arch: Arch,
    encoding: Encoding,
    frame_address: Recipe,
    return_register: u16,
    registers: Vec<(u16, Recipe)>,
}

/// How to compute a value from the registers and the frame address.
enum Recipe {
    /// The rules say that there is no such value. For the return address, that marks the outermost frame.
    Undefined,
    Unknown,
    Register(u16, i64),
    FrameAddressPlus(i64),
    Expression(Vec<u8>),
    StoredAt(Box<Recipe>),
}

impl<'a> Rules<'a> {
    pub fn new(arch: Arch, image: &'a Image) -> Self {
        Self { arch, image, known: FxHashMap::default(), debug_frames: FxHashMap::default() }
    }

    pub fn at(&mut self, address: u64) -> Option<Rc<Rule>> {
        if let Some(known) = self.known.get(&address) {
            return known.clone();
        }
        let rule = self.image.module_at(address).and_then(|module| {
            let address = module.file_address(address);
            self.in_eh_frame(module.binary()?, address).or_else(|| self.in_debug_frame(module, address))
        });
        self.known.entry(address).or_insert(rule.map(Rc::new)).clone()
    }

    fn vendor(&self) -> Vendor {
        match self.arch {
            Arch::X86_64 => Vendor::Default,
            Arch::Aarch64 => Vendor::AArch64,
        }
    }

    fn in_eh_frame(&self, binary: &Binary, address: u64) -> Option<Rule> {
        let found = binary.unwind_entry(address, self.vendor())?;
        Rule::new(self.arch, &found.section, &found.bases, &found.entry, address)
    }

    fn in_debug_frame(&mut self, module: &'a Module, address: u64) -> Option<Rule> {
        let vendor = self.vendor();
        let bytes = self.debug_frames.entry(module.identity.range.start);
        let bytes = bytes.or_insert_with(|| module.debug_file()?.inflated_section(".debug_frame")).as_ref()?;
        let mut section = DebugFrame::new(bytes, LittleEndian);
        section.set_vendor(vendor);
        let bases = BaseAddresses::default();
        let entry = section.fde_for_address(&bases, address, DebugFrame::cie_from_offset).ok()?;
        Rule::new(self.arch, &section, &bases, &entry, address)
    }
}

impl Rule {
    fn new<'a>(
        arch: Arch,
        section: &impl UnwindSection<Reader<'a>>,
        bases: &BaseAddresses,
        entry: &FrameDescriptionEntry<Reader<'a>>,
        address: u64,
    ) -> Option<Self> {
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(section, bases, &mut context, address).ok()?;
        let expression = |found: &UnwindExpression<usize>| {
            found.get(section).map_or(Recipe::Unknown, |found| Recipe::Expression(found.0.to_vec()))
        };
        let recipe = |(Register(number), rule): &(Register, RegisterRule<usize>)| {
            let recipe = match rule {
                RegisterRule::Undefined => Recipe::Undefined,
                RegisterRule::SameValue => Recipe::Register(*number, 0),
                RegisterRule::Offset(offset) => Recipe::StoredAt(Recipe::FrameAddressPlus(*offset).into()),
                RegisterRule::ValOffset(offset) => Recipe::FrameAddressPlus(*offset),
                RegisterRule::Register(other) => Recipe::Register(other.0, 0),
                RegisterRule::Expression(found) => Recipe::StoredAt(expression(found).into()),
                RegisterRule::ValExpression(found) => expression(found),
                _ => Recipe::Unknown,
            };
            (*number, recipe)
        };
        Some(Self {
            is_signal_frame: entry.is_signal_trampoline(),
            arch,
            encoding: entry.cie().encoding(),
            frame_address: match row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => Recipe::Register(register.0, *offset),
                CfaRule::Expression(found) => expression(found),
            },
            return_register: entry.cie().return_address_register().0,
            registers: row.registers().map(recipe).collect(),
        })
    }

    fn recipe_of(&self, register: u16) -> Option<&Recipe> {
        self.registers.iter().find(|(number, _)| *number == register).map(|(_, recipe)| recipe)
    }

    /// How far above this register the frame's address is, if the rules reckon it from that register.
    pub fn frame_address_above(&self, register: u16) -> Option<u64> {
        match self.frame_address {
            Recipe::Register(number, offset) if number == register => Some(offset as u64),
            _ => None,
        }
    }

    pub fn is_outermost(&self) -> bool {
        matches!(self.recipe_of(self.return_register), Some(Recipe::Undefined))
    }

    /// The frame's address, worked out from the frame pointer alone. That register points to where the caller's frame
    /// pointer is saved, and the rules say where in the frame that is.
    pub fn frame_address_by_record(&self, registers: &Registers) -> Option<u64> {
        let frame_pointer = self.arch.frame_pointer();
        let Recipe::StoredAt(place) = self.recipe_of(frame_pointer)? else { return None };
        let Recipe::FrameAddressPlus(offset) = **place else { return None };
        Some(registers.get(frame_pointer)?.wrapping_sub(offset as u64))
    }

    pub fn frame_address(&self, pc: u64, registers: &Registers, memory: &dyn Memory) -> Result<u64, StackEnd> {
        Inputs { rule: self, pc, registers, memory, frame_address: None }.compute(&self.frame_address)
    }

    /// The caller's registers. Its `pc` is unknown if this is the outermost frame.
    pub fn caller(
        &self,
        pc: u64,
        registers: &Registers,
        frame_address: u64,
        memory: &dyn Memory,
    ) -> Result<Registers, StackEnd> {
        let inputs = Inputs { rule: self, pc, registers, memory, frame_address: Some(frame_address) };
        let mut caller = registers.clone();
        caller.set(self.arch.stack_pointer(), inputs.frame_address);
        for (number, recipe) in &self.registers {
            caller.set(*number, inputs.compute(recipe).ok());
        }
        caller.pc = match (self.recipe_of(self.return_register), self.arch) {
            (Some(Recipe::Undefined), _) => None,
            (Some(recipe), _) => Some(inputs.compute(recipe)?),
            // Where no rule gives the return address, it is still in the link register, on a CPU that has one.
            (None, Arch::Aarch64) => Some(registers.get(self.return_register).ok_or(StackEnd::NoUnwindInfo(pc))?),
            (None, Arch::X86_64) => return Err(StackEnd::NoUnwindInfo(pc)),
        };
        Ok(caller)
    }
}

struct Inputs<'a> {
    rule: &'a Rule,
    pc: u64,
    registers: &'a Registers,
    memory: &'a dyn Memory,
    frame_address: Option<u64>,
}

impl Inputs<'_> {
    fn compute(&self, recipe: &Recipe) -> Result<u64, StackEnd> {
        let value = match recipe {
            Recipe::Undefined | Recipe::Unknown => None,
            Recipe::Register(number, offset) => self.register(*number).map(|value| value.wrapping_add_signed(*offset)),
            Recipe::FrameAddressPlus(offset) => self.frame_address.map(|value| value.wrapping_add_signed(*offset)),
            Recipe::Expression(code) => self.evaluate(code),
            Recipe::StoredAt(address) => Some(self.memory.read_u64(self.compute(address)?)?),
        };
        value.ok_or(StackEnd::NoUnwindInfo(self.pc))
    }

    fn register(&self, number: u16) -> Option<u64> {
        const X86_RIP: u16 = 16;
        match self.rule.arch {
            Arch::X86_64 if number == X86_RIP => Some(self.pc),
            Arch::X86_64 | Arch::Aarch64 => self.registers.get(number),
        }
    }

    fn evaluate(&self, code: &[u8]) -> Option<u64> {
        let mut evaluation = Expression(EndianSlice::new(code, LittleEndian)).evaluation(self.rule.encoding);
        // A damaged expression can jump backwards for ever.
        evaluation.set_max_iterations(10_000);
        if let Some(frame_address) = self.frame_address {
            evaluation.set_initial_value(frame_address);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.memory.read_u64(address).ok()?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register.0)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
