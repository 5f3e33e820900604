//! The functions that store to the field from which a bad value was loaded, and what their paths prove.

use rustc_hash::FxHashSet;

use super::Search;
use super::program::{Function, Write};
use super::target::Target;
use super::values::{Source, Value};
use crate::base::library_functions::{ALLOCATORS, is_constructor};
use crate::model::inspection::writers::{FieldWriter, FieldWriters};
use crate::model::inspection::{Holder, Stored};
use crate::read::image::demangle;
use crate::read::inspect::machine::{Effect, Flow, Operand, low_bytes};

/// What was wrong with the field's value.
#[derive(Clone, Copy, PartialEq)]
pub enum Wrong {
    Value(u64),
    /// It pointed into a block, and had to point to the start.
    Advanced,
}

impl Search<'_> {
    pub(super) fn field_writers(&mut self, holder: &Holder, wrong: Wrong) -> Option<FieldWriters> {
        let address = holder.address?;
        let target = match self.scene.fixed_target_at(address, false) {
            Some(target) => target,
            None => Target { field: holder.layout.as_ref()?.field.clone(), ..Target::default() },
        };
        if target.fixed.is_none() && target.field.path.is_empty() {
            return None;
        }
        let scene = self.scene;
        let found = self.writes_where(|function, write| {
            write.size.is_some_and(|size| size >= 4) && scene.writes_to(function, write, &target)
        });
        let writers = found.iter().map(|(function, writes)| self.writer(function, writes, &target, wrong)).collect();
        let is_link = holder.layout.as_ref().is_some_and(|layout| layout.is_link);
        let allocated = self.history.as_ref().and_then(|history| history.allocation_around(address));
        Some(FieldWriters { address, is_link, member: target.field.name(), allocated, writers })
    }

    fn stored(&self, function: &Function, write: &Write, target: &Target, wrong: Wrong) -> Stored {
        let size = write.size.unwrap_or(8) as usize;
        match (write.stored.as_constant(), wrong) {
            (Some(constant), Wrong::Value(value)) if low_bytes(constant, size) == low_bytes(value, size) => {
                Stored::BadValue
            }
            (Some(_), _) => Stored::OtherConstant,
            (None, Wrong::Advanced) if self.advances(function, write, target) => Stored::BadValue,
            (None, _) => Stored::Computed,
        }
    }

    fn advances(&self, function: &Function, write: &Write, target: &Target) -> bool {
        let is_moved = write.stored.offset != 0 || write.stored.index.is_some();
        matches!(function.code.instructions[write.index].effect, Effect::Add { .. })
            || is_moved && self.scene.is_loaded_from(function, write.stored.sources(), target)
    }

    fn writer(&mut self, function: &Function, writes: &[Write], target: &Target, wrong: Wrong) -> FieldWriter {
        let code = &function.code;
        let kinds: Vec<Stored> = writes.iter().map(|write| self.stored(function, write, target, wrong)).collect();
        let rank = |kind: Stored| (kind == Stored::BadValue, kind == Stored::Computed);
        let best = (0..writes.len()).rev().max_by_key(|&each| rank(kinds[each])).unwrap_or(0);
        let indices = |is_wanted: &dyn Fn(&Write, Stored) -> bool| -> Vec<usize> {
            writes.iter().zip(&kinds).filter(|(write, kind)| is_wanted(write, **kind)).map(|(w, _)| w.index).collect()
        };
        let others = indices(&|_, kind| kind != Stored::BadValue);
        let sure = indices(&|write, kind| kind == Stored::BadValue && write.is_sure && !others.contains(&write.index));
        let entry = code.index_of(code.entry);
        let object = writes[best].target.source;
        let can_avoid = |starts: Vec<usize>| self.can_avoid(function, starts, &sure, (target, object, wrong));
        let good = indices(&|write, kind| {
            write.is_sure
                && (kind == Stored::OtherConstant
                    || matches!(write.stored.source, Source::Result(_)) && self.is_new(function, write.stored.source))
        });
        let is_provable = !sure.is_empty() && code.is_exact;
        let mut writer = FieldWriter {
            site: writes[best].site.clone(),
            stored: kinds[best],
            has_other_stores: kinds.iter().any(|&kind| kind != kinds[best]),
            is_initialiser: self.is_new(function, object),
            always_leaves_it: is_provable && !can_avoid(entry.into_iter().chain(others.iter().copied()).collect()),
            always_sets_it: good.len() == writes.len() && !code.can_leave_avoiding(entry, &good),
            passed_by: self.scene.thread_past(code, &sure, others.iter().copied()),
            proving_callees: Vec::new(),
            proving_call: None,
        };
        if is_provable && others.is_empty() {
            let not_past = code.reached_avoiding(code.entrances(), &sure);
            let proves = |&call: &usize| {
                let ahead = code.reached_avoiding([call], &sure);
                // A call that never returns leads to no exit, and to no store either.
                let leads_to_store = ahead.iter().any(|&at| code.successors(at).iter().any(|next| sure.contains(next)));
                !not_past.contains(&call) || leads_to_store && !code.can_leave_avoiding([call], &sure)
            };
            let calls = (0..code.instructions.len()).filter(|&at| code.instructions[at].is_call());
            let (proving, rest): (Vec<usize>, Vec<usize>) = calls.partition(proves);
            let mut entries = |calls: &[usize]| -> FxHashSet<u64> {
                calls.iter().filter_map(|&call| self.program.callee(&code.instructions[call]).entry).collect()
            };
            writer.proving_callees = entries(&proving).difference(&entries(&rest)).copied().collect();
            writer.proving_callees.sort_unstable();
            let returns: Vec<u64> = proving.iter().map(|&call| code.instructions[call].next).collect();
            writer.proving_call =
                self.history.as_ref().and_then(|each| each.latest_call(None, &|at| returns.contains(&at)));
        }
        writer
    }

    /// Whether an object comes from an allocator, or is the one that a constructor builds.
    fn is_new(&self, function: &Function, object: Source) -> bool {
        match object {
            Source::Result(call) => self.may_allocate(function, call as usize),
            Source::Argument(_) => {
                self.scene.image.symbols_at(function.code.entry).iter().any(|name| is_constructor(&demangle(name)))
            }
            _ => false,
        }
    }

    fn may_allocate(&self, function: &Function, call: usize) -> bool {
        let allocates = |call: &_| {
            self.scene
                .symbols_of_target(call)
                .iter()
                .any(|name| ALLOCATORS.contains(&super::library::function_meant_by(name)))
        };
        let call = &function.code.instructions[call];
        let wrapper = || self.scene.code_around(self.scene.fixed_target(call)?);
        allocates(call) || wrapper().is_some_and(|code| code.instructions.iter().any(allocates))
    }

    /// Whether some path from `starts` leaves the function without one of the `sure` stores. For a null value, a path
    /// does not count that has found the field null already, or that has found no object.
    fn can_avoid(
        &self,
        function: &Function,
        mut pending: Vec<usize>,
        sure: &[usize],
        (target, object, wrong): (&Target, Source, Wrong),
    ) -> bool {
        let (code, mut seen) = (&function.code, FxHashSet::default());
        let tests_for_null = |branch: usize| {
            let mut earlier = (branch.saturating_sub(4)..branch).rev();
            let index = earlier.find(|&at| code.instructions[at].changes_flags)?;
            let Effect::Compare { left, right: Operand::Constant(0) } = code.instructions[index].effect else {
                return None;
            };
            let state = function.values.before(index)?;
            let tested = state.operand(left);
            let is_in_field = matches!(left, Operand::Memory(memory)
                if self.scene.touches(function, index, state.address(memory), 8, target));
            let is_object = tested == Value::of(object) && matches!(object, Source::Argument(_) | Source::Result(_));
            Some(
                is_in_field
                    || is_object
                    || tested.offset == 0 && self.scene.is_loaded_from(function, tested.sources(), target),
            )
        };
        while let Some(index) = pending.pop() {
            if sure.contains(&index) || !seen.insert(index) {
                continue;
            }
            let instruction = &code.instructions[index];
            match instruction.flow {
                Flow::Branch { target, is_if_equal }
                    if wrong == Wrong::Value(0) && tests_for_null(index) == Some(true) =>
                {
                    match code.index_of(if is_if_equal { instruction.next } else { target }) {
                        Some(not_null) => pending.push(not_null),
                        None => return true,
                    }
                }
                _ if instruction.flow == Flow::Return || code.may_jump_out(index) => return true,
                _ => pending.extend(code.successors(index)),
            }
        }
        false
    }
}
