//! What the addresses in a capture mean, as plain data.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::base::diagnostic::Diagnostic;
use crate::model::capture::Label;
use crate::model::timeline::{Function, FunctionId, Place};

#[derive(Debug, Default)]
pub struct Names {
    pub functions: Vec<Function>,
    /// The properties of each of `functions`, at the same index.
    pub properties: Vec<CodeProperties>,
    /// The function that holds each address in an event or a shadow stack.
    pub function_at: FxHashMap<u64, FunctionId>,
    /// The name of each mark's label, kept as a function. Labels with the same text share one.
    pub labels: FxHashMap<Label, FunctionId>,
    pub places: Vec<Place>,
    /// The source places at the code address of each frame, and at each address that the inspection mentions.
    pub addresses: BTreeMap<u64, ResolvedAddress>,
    pub diagnostics: Vec<Diagnostic>,
}

/// What a function's name and code tell about its events.
#[derive(Debug, Clone, Default)]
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
    /// The functions that its code calls by address. Only gathered for recorders that miss jumps.
    pub callees: BTreeSet<u32>,
}

#[derive(Debug, Clone)]
pub struct ResolvedAddress {
    /// Indices into `places`: the inlined functions, innermost first, and then the function itself.
    pub places: Range<u32>,
    /// The function of each place. An inlined function has one only if a recorded function has its name.
    pub functions: Vec<Option<FunctionId>>,
    /// Whether the address lies in a hook, which is the code that a recorder adds to a call.
    pub is_hook: bool,
}

impl Names {
    /// Whether every index is in range. A damaged bundle may hold one that is not.
    pub fn is_consistent(&self) -> bool {
        let is_function = |id: &FunctionId| id.index() < self.functions.len();
        let is_resolved = |resolved: &ResolvedAddress| {
            let has_places = !resolved.places.is_empty() && resolved.places.end as usize <= self.places.len();
            has_places
                && resolved.places.len() == resolved.functions.len()
                && resolved.functions.iter().flatten().all(is_function)
        };
        self.properties.len() == self.functions.len()
            && self.function_at.values().chain(self.labels.values()).all(is_function)
            && self.addresses.values().all(is_resolved)
    }

    pub fn add(&mut self, function: Function, properties: CodeProperties) -> FunctionId {
        self.functions.push(function);
        self.properties.push(properties);
        FunctionId(self.functions.len() as u32 - 1)
    }

    pub fn properties_of(&self, function: FunctionId) -> &CodeProperties {
        &self.properties[function.index()]
    }

    pub fn calls_directly(&self, caller: FunctionId, callee: FunctionId) -> bool {
        self.properties_of(caller).callees.contains(&callee.0)
    }
}
