//! Finds the functions that allocate or release on their caller's behalf, by what their code does with their arguments
//! and with the allocator's result.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Scene;
use super::machine::{Address, Code, Effect, Flow, Instruction, Operand, follows_values};
use crate::base::library_functions::{ALLOCATORS, RELEASERS, STRING_COPIERS, watched_by};
use crate::model::inspection::Inspection;
use crate::model::inspection::wrappers::{Forwarder, Forwarding};
use crate::read::image::{LocalVariable, Type, TypeKind};

/// How many functions deep a call is followed towards the allocator.
const MAX_DEPTH: usize = 5;
const MAX_FUNCTION_SIZE: u64 = 2048;
const MAX_STEPS: usize = 4096;
const MAX_FUNCTIONS: usize = 512;
const MAX_CRASHED_FRAMES: usize = 16;

/// What a function does for its caller.
#[derive(Clone, Copy, Default)]
struct Service {
    returns_block: bool,
    /// The register of the argument that it releases.
    releases: Option<u16>,
    /// Whether it knows what the block is for: it fixes the size itself, or uses the contents.
    knows_contents: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Value {
    /// What the function was given in this register, or that plus a constant.
    Argument(u16),
    /// That argument less a constant, which is where a wrapper keeps a header.
    BeforeArgument(u16),
    Block,
    /// An address past the start of the block, as a wrapper returns that puts a header first.
    AfterHeader,
    Constant,
    /// What the global at this address holds.
    Global(u64),
}

/// What is known at one point of one path.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Values {
    registers: BTreeMap<u16, Value>,
    /// The stack's slots, by their base register and offset.
    slots: BTreeMap<(u16, u64), Value>,
}

/// What was seen on any path through a function.
#[derive(Default)]
struct Seen {
    service: Service,
    reads_argument: bool,
    reads_fields: bool,
    fills_block: bool,
    /// Whether it stores the block's address outside its frame. The register of results may then hold it by chance.
    keeps_block: bool,
    has_header: bool,
    has_callers_size: bool,
}

struct Survey<'a> {
    scene: &'a Scene<'a>,
    known: FxHashMap<u64, Service>,
    /// Whether the function that is being asked about is an interpreter's.
    is_in_interpreter: bool,
}

impl Scene<'_> {
    /// The forwarders among the functions that `inspection` speaks of, those in which the thread crashed, and those that
    /// the budget has switched off. `switched` has an address in each of the last.
    pub fn forwarders(&self, inspection: &Inspection, switched: &[u64]) -> Vec<Forwarder> {
        if !follows_values(self.process.arch) {
            return Vec::new();
        }
        let Some(crashed) = self.crashed else { return Vec::new() };
        let on_stack =
            self.stacks[crashed].stack.frames.iter().take(MAX_CRASHED_FRAMES).map(|each| each.code_address());
        // An interpreter's frames matter only where its own release has failed a check.
        let on_stack = on_stack.filter(|&address| inspection.last_words.is_some() || !self.is_interpreters(address));
        let mentioned: BTreeSet<u64> = inspection.code_addresses().into_iter().chain(on_stack).collect();
        let is_in_program = |address: &u64| self.is_in_own_module(*address);
        let mut survey = Survey { scene: self, known: FxHashMap::default(), is_in_interpreter: false };
        let addresses = mentioned.iter().chain(switched).copied().filter(is_in_program).take(MAX_FUNCTIONS);
        let mut found: Vec<Forwarder> = addresses.filter_map(|address| survey.forwarder_at(address)).collect();
        for address in mentioned.into_iter().filter(is_in_program).take(MAX_FUNCTIONS) {
            found.extend(survey.inlined_wrappers(address));
        }
        found
    }
}

fn is_raw_memory(of_type: &Type) -> bool {
    let is_untyped = |target: Type| match target.kind() {
        TypeKind::Opaque => target.name().is_empty() && !target.is_function(),
        kind => matches!(kind, TypeKind::Integer { is_char: true, .. }),
    };
    *of_type.kind() == TypeKind::Pointer && of_type.target().is_none_or(is_untyped)
}

/// Whether these are the variables of a function that has an argument and an untyped pointer, and knows of no object.
fn deal_in_raw_memory(variables: &[&LocalVariable]) -> bool {
    let is_number = |variable: &LocalVariable| matches!(variable.of_type.kind(), TypeKind::Integer { .. });
    variables.iter().any(|variable| variable.is_parameter)
        && variables.iter().any(|variable| is_raw_memory(&variable.of_type))
        && variables.iter().all(|variable| is_number(variable) || is_raw_memory(&variable.of_type))
}

impl Survey<'_> {
    fn variables_at(&self, address: u64) -> Vec<LocalVariable> {
        let module = self.scene.image.module_at(address);
        module.map(|module| module.variables_at(module.file_address(address))).unwrap_or_default()
    }

    fn forwarder_at(&mut self, code_address: u64) -> Option<Forwarder> {
        let entry = self.scene.image.function_around(code_address)?.start;
        self.is_in_interpreter = self.scene.is_interpreters(entry);
        let service = self.service_of(entry, 0);
        if !service.returns_block && service.releases.is_none() {
            return None;
        }
        let takes_object = || {
            let parameters: Vec<_> = self.variables_at(entry).into_iter().filter(|each| each.is_parameter).collect();
            let arguments = self.scene.convention().arguments;
            match arguments
                .iter()
                .position(|&number| Some(number) == service.releases)
                .and_then(|at| parameters.get(at))
            {
                Some(released) if *released.of_type.kind() == TypeKind::Pointer => !is_raw_memory(&released.of_type),
                _ => !parameters.is_empty() && !parameters.iter().any(|parameter| is_raw_memory(&parameter.of_type)),
            }
        };
        let is_typed = service.knows_contents || !service.returns_block && takes_object();
        let role = if is_typed { Forwarding::Lifecycle } else { Forwarding::Wrapper };
        Some(Forwarder { code_address, inline_depth: None, role })
    }

    /// An inlined function has no code of its own to study, so its variables tell.
    fn inlined_wrappers(&mut self, code_address: u64) -> Vec<Forwarder> {
        let Some(code) = self.scene.code_around(code_address) else { return Vec::new() };
        let exit = code.instructions.iter().find(|each| (each.address..each.next).contains(&code_address));
        self.is_in_interpreter = self.scene.is_interpreters(code_address);
        let target = exit.and_then(|exit| self.scene.fixed_target(exit));
        let service = target.map(|target| self.service_of_target(target, 0)).unwrap_or_default();
        if service.knows_contents || !service.returns_block && service.releases.is_none() {
            return Vec::new();
        }
        let module = self.scene.image.module_at(code_address);
        let Some(scope) = module.and_then(|module| module.scope_at(module.file_address(code_address))) else {
            return Vec::new();
        };
        let is_wrapper = |&depth: &usize| {
            deal_in_raw_memory(&Vec::from_iter(scope.variables.iter().filter(|variable| variable.function == depth)))
        };
        let depths = (0..scope.functions.len().saturating_sub(1)).take_while(is_wrapper);
        depths
            .map(|depth| Forwarder { code_address, inline_depth: Some(depth as u32), role: Forwarding::Wrapper })
            .collect()
    }

    /// An interpreter is a runtime too, but for its own functions.
    fn is_in_runtime(&self, address: u64) -> bool {
        !self.scene.is_in_own_module(address) || !self.is_in_interpreter && self.scene.is_interpreters(address)
    }

    fn service_of_target(&mut self, target: u64, depth: usize) -> Service {
        let symbols = self.scene.image.symbols_at(target);
        let is_one_of = |names: &[&str]| symbols.iter().any(|symbol| names.contains(&watched_by(symbol)));
        if is_one_of(ALLOCATORS) || is_one_of(STRING_COPIERS) {
            return Service { returns_block: true, ..Service::default() };
        }
        if is_one_of(RELEASERS) {
            return Service { releases: Some(self.scene.convention().arguments[0]), ..Service::default() };
        }
        if self.is_in_runtime(target) { Service::default() } else { self.service_of(target, depth + 1) }
    }

    fn service_of(&mut self, entry: u64, depth: usize) -> Service {
        if let Some(&known) = self.known.get(&entry) {
            return known;
        }
        let range = self.scene.image.function_around(entry);
        if depth > MAX_DEPTH || range.is_none_or(|range| range.start != entry || range.end - entry > MAX_FUNCTION_SIZE)
        {
            return Service::default();
        }
        // A recursive call finds this.
        self.known.insert(entry, Service::default());
        let service = self.scene.code_around(entry).map(|code| self.study(&code, depth)).unwrap_or_default();
        self.known.insert(entry, service);
        service
    }

    /// Follows the paths through a function.
    fn study(&mut self, code: &Code, depth: usize) -> Service {
        let arguments = self.scene.convention().arguments.iter().map(|&number| (number, Value::Argument(number)));
        let at_entry = Values { registers: arguments.collect(), ..Values::default() };
        let (mut seen, mut visited) = (Seen::default(), FxHashSet::default());
        let mut pending = Vec::from_iter(code.index_of(code.entry).map(|index| (index, at_entry)));
        while let Some((index, mut values)) = pending.pop() {
            if visited.len() == MAX_STEPS || !visited.insert((index, values.clone())) {
                continue;
            }
            let instruction = &code.instructions[index];
            if instruction.is_call() {
                self.pass_call(instruction, &mut values, &mut seen, depth);
            } else if code.may_jump_out(index) {
                let mut after = values.clone();
                self.pass_call(instruction, &mut after, &mut seen, depth);
                self.note_return(&after, &mut seen);
            } else if instruction.flow == Flow::Return {
                self.note_return(&values, &mut seen);
            } else {
                self.step(instruction, &mut values, &mut seen);
            }
            pending.extend(code.successors(index).iter().map(|&next| (next, values.clone())));
        }
        seen.service.returns_block &= !seen.keeps_block;
        let makes_object = !seen.has_callers_size || !seen.reads_argument || seen.fills_block && !seen.has_header;
        let knows_contents =
            seen.service.knows_contents || seen.reads_fields || seen.service.returns_block && makes_object;
        Service { knows_contents, ..seen.service }
    }

    fn note_return(&self, values: &Values, seen: &mut Seen) {
        let result = values.registers.get(&self.scene.convention().results[0]);
        seen.service.returns_block |= result.is_some_and(|value| value.is_in_block());
        seen.has_header |= result == Some(&Value::AfterHeader);
    }

    fn pass_call(&mut self, exit: &Instruction, values: &mut Values, seen: &mut Seen, depth: usize) {
        let through_global = match exit.indirect_target().and_then(|target| self.value_of(target, values)) {
            Some(Value::Global(address)) => self.scene.memory.read_u64(address).ok(),
            _ => None,
        };
        let target = self.scene.fixed_target(exit).or(through_global);
        let service = target.map(|target| self.service_of_target(target, depth)).unwrap_or_default();
        let convention = self.scene.convention();
        let argument = |index: usize| values.registers.get(&convention.arguments[index]).copied();
        if let Some(&(Value::Argument(own) | Value::BeforeArgument(own))) =
            service.releases.and_then(|register| values.registers.get(&register))
        {
            seen.service.releases = Some(own);
            seen.service.knows_contents |= service.knows_contents;
        }
        if service.returns_block {
            // `calloc(1, size)` has its size second.
            let is_second_given = matches!(argument(1), Some(Value::Argument(own)) if own != convention.arguments[1]);
            seen.has_callers_size |=
                !service.knows_contents && (argument(0) != Some(Value::Constant) || is_second_given);
        }
        seen.reads_argument |= matches!(argument(0), Some(Value::Argument(_)));
        // `memcpy`, `memset` and their like return their first argument. Their symbols depend on the CPU.
        let is_in_library = target.is_some_and(|target| self.is_in_runtime(target));
        let passed_back = argument(0).filter(|value| is_in_library && value.is_in_block());
        let result = if service.returns_block { Some(Value::Block) } else { passed_back };
        let arch = self.scene.process.arch;
        values.registers.retain(|&number, _| arch.survives_calls(number));
        values.registers.extend(result.map(|result| (convention.results[0], result)));
    }

    /// The key of a slot of the stack. Optimised code may keep any value in the frame pointer's register.
    fn slot(&self, address: Address, values: &Values) -> Option<(u16, u64)> {
        let (base, arch) = (address.base?.number, self.scene.process.arch);
        let is_frame = base == arch.frame_pointer() && !values.registers.contains_key(&base);
        (base == arch.stack_pointer() || is_frame).then_some((base, address.displacement))
    }

    fn value_of(&self, operand: Operand, values: &Values) -> Option<Value> {
        match operand {
            Operand::Register(register) => values.registers.get(&register.number).copied(),
            Operand::Memory(address) => {
                address.fixed().map(Value::Global).or_else(|| values.slots.get(&self.slot(address, values)?).copied())
            }
            Operand::Constant(_) => Some(Value::Constant),
            Operand::Other => None,
        }
    }

    fn step(&self, instruction: &Instruction, values: &mut Values, seen: &mut Seen) {
        for access in &instruction.accesses {
            let base = access.address.base.and_then(|base| values.registers.get(&base.number));
            let is_before_pointer = (access.address.displacement as i64) < 0;
            seen.reads_fields |= matches!(base, Some(Value::Argument(_))) && !is_before_pointer;
            seen.fills_block |= access.is_write && base.is_some_and(|base| base.is_in_block());
        }
        let sum = |to: Operand, amount: Operand, sign: i64| match (self.value_of(to, values)?, amount) {
            (value, Operand::Constant(amount)) => Some(value.moved_by((amount as i64).wrapping_mul(sign))),
            (value, _) => (value != Value::Constant).then_some(value),
        };
        let (to, value) = match instruction.effect {
            Effect::Copy { to, from } => (to, self.value_of(from, values)),
            Effect::AddressOf { to, of } => {
                let start = of.base.or(of.index).map_or(Operand::Other, Operand::Register);
                (Operand::Register(to), sum(start, Operand::Constant(of.displacement), 1))
            }
            Effect::Add { to, amount } => (to, sum(to, amount, 1)),
            Effect::Subtract { from, amount } => (from, sum(from, amount, -1)),
            Effect::ShiftLeft { register, .. } => (Operand::Other, values.registers.get(&register.number).copied()),
            Effect::Compare { left, .. } => (Operand::Other, self.value_of(left, values)),
            _ => (Operand::Other, None),
        };
        seen.reads_argument |= matches!(value, Some(Value::Argument(_)));
        let slot = if let Operand::Memory(address) = to { self.slot(address, values) } else { None };
        seen.keeps_block |= matches!(to, Operand::Memory(_)) && slot.is_none() && value.is_some_and(Value::is_in_block);
        values.registers.retain(|&number, _| !instruction.written.contains(number));
        if let Operand::Register(register) = to {
            values.registers.extend(value.map(|value| (register.number, value)));
        }
        if let Some(slot) = slot {
            values.slots.remove(&slot);
            values.slots.extend(value.map(|value| (slot, value)));
        }
    }
}

impl Value {
    fn moved_by(self, bytes: i64) -> Self {
        match self {
            Self::Block if bytes > 0 => Self::AfterHeader,
            Self::Argument(register) if bytes < 0 => Self::BeforeArgument(register),
            other => other,
        }
    }

    fn is_in_block(self) -> bool {
        matches!(self, Self::Block | Self::AfterHeader)
    }
}
