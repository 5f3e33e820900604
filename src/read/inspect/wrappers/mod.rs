//! Finds the functions that allocate or release on their caller's behalf, by what their code does with their arguments
//! and with the allocator's result.

mod paths;

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Scene;
use super::machine::follows_values;
use crate::base::library_functions::{ALLOCATORS, RELEASERS, STRING_COPIERS, watched_by};
use crate::model::inspection::Inspection;
use crate::model::inspection::wrappers::{Forwarder, Forwarding};
use crate::read::image::{LocalVariable, Type, TypeKind};

/// How many functions deep a call is followed towards the allocator.
const MAX_DEPTH: usize = 5;
const MAX_FUNCTION_SIZE: u64 = 2048;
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
}
