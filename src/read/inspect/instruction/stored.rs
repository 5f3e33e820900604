//! Where the value came from that an instruction has just stored.

use super::origin::{Point, Stop, Tracer};
use crate::read::inspect::Scene;
use crate::read::inspect::machine::{Effect, Operand, follows_values};
use crate::read::unwind::Unwound;

pub struct StoredValue {
    /// The address of the instruction.
    pub instruction: u64,
    /// Whether the value was worked out from the one that it replaced.
    pub is_step: bool,
    /// The address from which the value was loaded, with its name.
    pub source: Option<(u64, Option<String>)>,
}

impl Scene<'_> {
    /// `stack` is that of a thread which a watchpoint on `word` has stopped, just after the instruction. `None` for a
    /// call, and for a string instruction that has more to write, since those have not moved on to the next one.
    pub(in crate::read::inspect) fn stored_value(&self, stack: &Unwound, word: u64) -> Option<StoredValue> {
        if !follows_values(self.process.arch) {
            return None;
        }
        let (pc, state) = (stack.stack.frames.first()?.pc, stack.states.first()?);
        let code = self.code_around(pc)?;
        let index = code.index_of(pc)?.checked_sub(1)?;
        let mut point =
            Point { frame: 0, cfa: state.cfa, code: code.into(), index, registers: state.registers.clone() };
        let store = point.instruction().clone();
        if store.is_call() || store.stores().next().is_none() {
            return None;
        }
        store.written.numbers().for_each(|number| point.registers.set(number, None));
        let mut stored = StoredValue { instruction: store.address, is_step: false, source: None };
        match store.effect {
            Effect::Add { .. } | Effect::Subtract { .. } => stored.is_step = true,
            Effect::Copy { to: Operand::Memory(to), from: from @ Operand::Register(_) }
                if to.value_in(&point.registers) == Some(word) =>
            {
                let stops = Tracer { scene: self, stack }.trail_of(&point, from).unwrap_or_default().stops;
                let reads_word = |stop: &Stop| {
                    let load = point.code.index_of(stop.code_address).map(|index| &point.code.instructions[index]);
                    let is_same_slot =
                        load.is_some_and(|load| load.address != store.address && load.memory_operand == Some(to));
                    stop.address == Some(word) || is_same_slot && stop.address.is_none() && stop.added != 0
                };
                stored.is_step = stops.iter().any(reads_word);
                let origin = stops.into_iter().rfind(|stop| stop.address.is_some() && stop.added == 0);
                let named = |stop: Stop| Some((stop.address?, stop.named.map(|named| named.expression)));
                stored.source = if stored.is_step { None } else { origin.and_then(named) };
            }
            _ => {}
        }
        Some(stored)
    }
}
