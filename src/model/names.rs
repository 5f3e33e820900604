//! What the addresses in a capture mean, as plain data.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use serde::{Deserialize, Serialize, Serializer};

use crate::base::diagnostic::Diagnostic;
use crate::base::lenient;
use crate::model::capture::Label;
use crate::model::interpreter::InterpretedLine;
use crate::model::timeline::{CodeProperties, Function, FunctionId, Place};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Names {
    pub functions: Vec<Function>,
    /// The function that holds each address in an event or a shadow stack.
    #[serde(serialize_with = "in_order", deserialize_with = "lenient::known_items")]
    pub function_at: FxHashMap<u64, FunctionId>,
    /// The name of each mark's label, kept as a function. Labels with the same text share one.
    #[serde(serialize_with = "in_order", deserialize_with = "lenient::known_items")]
    pub labels: FxHashMap<Label, FunctionId>,
    pub places: Vec<Place>,
    /// The source places at the code address of each frame, and at each address that the inspection mentions.
    pub addresses: BTreeMap<u64, ResolvedAddress>,
    /// The index in `places` of each line that an interpreted frame has reached.
    #[serde(skip)]
    pub interpreted: FxHashMap<InterpretedLine, u32>,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ResolvedAddress {
    /// Indices into `places`: the inlined functions, innermost first, and then the function itself.
    pub places: Range<u32>,
    /// Whether the address lies in a hook, which is the code that a recorder adds to a call.
    pub is_hook: bool,
}

impl Names {
    /// Whether every index is in range. A damaged bundle may hold one that is not.
    pub fn is_consistent(&self) -> bool {
        let of_places = self.places.iter().flat_map(|place| &place.function_id);
        let mut functions = self.function_at.values().chain(self.labels.values()).chain(of_places);
        let has_places = |resolved: &ResolvedAddress| {
            !resolved.places.is_empty() && resolved.places.end as usize <= self.places.len()
        };
        functions.all(|id| id.index() < self.functions.len()) && self.addresses.values().all(has_places)
    }

    pub fn add(&mut self, function: Function) -> FunctionId {
        self.functions.push(function);
        FunctionId(self.functions.len() as u32 - 1)
    }

    /// The places at a code address: its inlined functions, innermost first, and then the function whose code it is.
    pub fn places_at(&self, address: u64) -> &[Place] {
        let Some(ResolvedAddress { places, .. }) = self.addresses.get(&address) else { return &[] };
        &self.places[places.start as usize..places.end as usize]
    }

    /// The function whose machine code is at the address of a frame or of a fact.
    pub fn function_holding(&self, address: u64) -> Option<FunctionId> {
        self.places_at(address).last()?.function_id
    }

    pub fn properties_of(&self, function: FunctionId) -> &CodeProperties {
        &self.functions[function.index()].properties
    }

    pub fn calls_directly(&self, caller: FunctionId, callee: FunctionId) -> bool {
        self.properties_of(caller).callees.contains(&callee)
    }
}

/// Stores a hash map as a sorted list of pairs, so that the same input gives the same bytes.
fn in_order<Key: Ord + Serialize, S: Serializer>(map: &FxHashMap<Key, FunctionId>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(BTreeMap::from_iter(map))
}
