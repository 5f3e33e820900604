//! The writes that each function makes, by itself or through the pointers that it passes to its callees.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::library::{self, Threading};
use super::values::{CallEffect, Returned, Source, State, Surroundings, Value, Values};
use crate::base::runtime_code::{is_c_library, is_machinery};
use crate::model::inspection::writers::WriteSite;
use crate::read::inspect::Scene;
use crate::read::inspect::imports::Imports;
use crate::read::inspect::machine::{Code, Effect, Flow, Instruction};

/// Unoptimised C++ reaches a store through a dozen calls, and the search may begin well above those.
const MAX_DEPTH: usize = 48;
/// How many instructions are analysed in all, and how many in one function.
const BUDGET: usize = 400_000;
const MAX_INSTRUCTIONS: usize = 8_000;
/// How many of a function's writes through its arguments its callers learn of.
const MAX_PASSED_ON: usize = 48;

#[derive(Clone)]
pub struct Write {
    /// The store, or the call that leads to it.
    pub index: usize,
    pub site: WriteSite,
    pub target: Value,
    /// Whether the write goes to where the word at `target` points, at any offset, and not to `target` itself.
    is_indirect: bool,
    /// `None` where no constant bounds it.
    pub size: Option<u64>,
    pub stored: Value,
    /// Where the stored value was loaded from, if that is a member of an argument's object, as in a swap.
    copied_from: Option<Value>,
    /// Whether the instruction at `index` always makes the write.
    pub is_sure: bool,
}

pub struct Function {
    pub code: Code,
    pub values: Values,
    pub writes: Vec<Write>,
    pub threading: Threading,
    /// The calls that take a lock.
    pub locking_calls: Vec<usize>,
    summary: Rc<Summary>,
}

/// What a function's callers need to know of it. The whole `Function` takes two kilobytes for each instruction, so
/// that is kept only if the search asks for it.
struct Summary {
    /// The writes that go through an argument, each sure only if every path makes it.
    passed_on: Vec<Write>,
    result: Option<Returned>,
    threading: Threading,
}

/// What a call leads to.
#[derive(Clone, Default)]
pub struct Callee {
    pub name: String,
    pub entry: Option<u64>,
    function: Option<Rc<Summary>>,
}

pub struct Program<'a> {
    pub scene: &'a Scene<'a>,
    functions: FxHashMap<u64, Rc<Function>>,
    summaries: FxHashMap<u64, Option<Rc<Summary>>>,
    callees: FxHashMap<u64, Callee>,
    imports: Imports,
    depth: usize,
    spent: usize,
}

impl<'a> Program<'a> {
    pub fn new(scene: &'a Scene<'a>) -> Self {
        let (functions, summaries, callees, imports) = Default::default();
        Self { scene, functions, summaries, callees, imports, depth: 0, spent: 0 }
    }

    /// The function that holds an address. `None` also for one that is calling itself, and once the budget is spent.
    pub fn function(&mut self, address: u64) -> Option<Rc<Function>> {
        let entry = self.scene.image.function_around(address)?.start;
        if let Some(known) = self.functions.get(&entry) {
            return Some(known.clone());
        }
        let function = Rc::new(match self.summaries.get(&entry) {
            None => self.analyse_new(entry)?,
            Some(None) => return None,
            // Its callees are all known by now, so this gives what it gave before and spends nothing.
            Some(Some(_)) => self.analyse(self.scene.code_around(entry)?),
        });
        self.functions.insert(entry, function.clone());
        Some(function)
    }

    fn summary(&mut self, entry: u64) -> Option<Rc<Summary>> {
        match self.summaries.get(&entry) {
            Some(known) => known.clone(),
            None => Some(self.analyse_new(entry)?.summary),
        }
    }

    fn analyse_new(&mut self, entry: u64) -> Option<Function> {
        if self.depth >= MAX_DEPTH || self.spent >= BUDGET {
            return None;
        }
        self.summaries.insert(entry, None);
        let code = self.scene.code_around(entry).filter(|code| code.instructions.len() <= MAX_INSTRUCTIONS)?;
        self.spent += code.instructions.len();
        self.depth += 1;
        let function = self.analyse(code);
        self.depth -= 1;
        self.summaries.insert(entry, Some(function.summary.clone()));
        Some(function)
    }

    pub fn callee(&mut self, call: &Instruction) -> Callee {
        if let Some(known) = self.callees.get(&call.address) {
            return known.clone();
        }
        let (image, entry) = (self.scene.image, self.scene.fixed_target(call));
        let entry = entry.filter(|&entry| image.function_around(entry).is_some_and(|range| range.start == entry));
        let symbol =
            self.imports.name_of(self.scene, call).or_else(|| Some((*image.symbols_at(entry?).first()?).into()));
        let name: String = library::function_meant_by(&symbol.unwrap_or_default()).into();
        let is_followed = |&entry: &u64| {
            image.module_at(entry).is_some_and(|module| !is_c_library(&module.name()))
                && !self.scene.is_interpreters(entry)
                && library::filling(&name).is_none()
                && !image
                    .symbols_at(entry)
                    .iter()
                    .any(|symbol| library::function_meant_by(symbol) != *symbol || is_machinery(symbol))
        };
        let callee = Callee { function: entry.filter(is_followed).and_then(|at| self.summary(at)), name, entry };
        self.callees.insert(call.address, callee.clone());
        callee
    }

    fn analyse(&mut self, code: Code) -> Function {
        let values = Values::of(&code, self.scene.process.arch, self.scene.convention(), self);
        let (mut writes, mut threading, mut locking_calls) = (Vec::new(), Threading::default(), Vec::new());
        let mut results = Vec::new();
        for (index, instruction) in code.instructions.iter().enumerate() {
            let Some(state) = values.before(index) else { continue };
            threading.synchronises |= instruction.is_atomic_exchange;
            if instruction.is_call() || code.may_jump_out(index) {
                let callee = self.callee(instruction);
                let of_callee = callee.function.as_ref().map(|function| function.threading).unwrap_or_default();
                let of_call = library::threading(&callee.name).or(of_callee);
                locking_calls.extend(of_call.takes_lock.then_some(index));
                threading = threading.or(of_call);
                writes.extend(self.writes_of_call(&callee, instruction, state, index));
                results.extend((!instruction.is_call()).then_some(None));
            } else if instruction.flow == Flow::Return {
                results.push(returned(&values, state.register(self.scene.convention().results[0])));
            } else if let Some(write) = inlined_memset(instruction, state, index, &writes) {
                writes.push(write);
            } else {
                writes.extend(stores(instruction, state, index));
            }
        }
        writes.retain(|write| !matches!(write.target.source, Source::Stack | Source::Unknown));
        let of_arguments = writes.iter().filter(|write| matches!(write.target.source, Source::Argument(_)));
        let passed_on = of_arguments.take(MAX_PASSED_ON).map(|write| {
            let is_sure = write.is_sure && !code.can_leave_avoiding(code.index_of(code.entry), &[write.index]);
            let is_copy = write.stored == Value::of(write.stored.source) && write.size == Some(8);
            let member = if is_copy { values.member_of_argument(write.stored.source) } else { None };
            let copied_from = member.or(write.copied_from);
            Write { is_sure, copied_from, ..write.clone() }
        });
        let indirect =
            writes.iter().filter(|write| write.target.index.is_some() || write.size.is_none()).filter_map(|write| {
                let target = values
                    .possible_sources(write.target)
                    .into_iter()
                    .find_map(|each| values.member_of_argument(each))?;
                Some(Write { target, is_indirect: true, is_sure: false, ..write.clone() })
            });
        let passed_on = passed_on.chain(indirect.take(MAX_PASSED_ON));
        results.dedup();
        let result = if let [only] = results[..] { only } else { None };
        let summary = Rc::new(Summary { passed_on: passed_on.collect(), result, threading });
        Function { code, values, writes, threading, locking_calls, summary }
    }

    fn writes_of_call(&self, callee: &Callee, call: &Instruction, state: &State, index: usize) -> Vec<Write> {
        let argument = |position: usize| state.register(self.scene.convention().arguments[position]);
        if let Some(filling) = library::filling(&callee.name) {
            let byte = filling.byte.and_then(|position| argument(position).as_constant());
            return vec![Write {
                index,
                site: vec![call.address],
                target: argument(filling.target),
                is_indirect: false,
                copied_from: None,
                size: filling.length.and_then(|position| argument(position).as_constant()),
                stored: byte.map_or(Value::default(), |byte| Value::constant(u64::from_le_bytes([byte as u8; 8]))),
                is_sure: byte.is_some(),
            }];
        }
        let in_caller = |write: &Write| Write {
            index,
            site: write.site.iter().copied().chain([call.address]).collect(),
            target: in_callers_terms(write.target, state),
            stored: write.stored_at_call(state),
            copied_from: (write.copied_from.map(|from| in_callers_terms(from, state)))
                .filter(|from| matches!(from.source, Source::Argument(_))),
            ..*write
        };
        // Only for an object on its own stack does the caller know where a member points.
        let resolved = |write: Write| {
            if write.is_indirect {
                let unknown = Value::of(Source::Slot(write.target.stack_slot()? as i32));
                let held = state.slot(write.target).filter(|held| held.source != Source::Unknown);
                Some(Write { target: held.unwrap_or(unknown).indexed(), is_indirect: false, ..write })
            } else {
                Some(write)
            }
        };
        callee.function.iter().flat_map(|function| &function.passed_on).map(in_caller).filter_map(resolved).collect()
    }
}

impl Write {
    /// The value that a callee's write stores, in its caller's terms.
    fn stored_at_call(&self, state: &State) -> Value {
        let copied = self.copied_from.and_then(|from| state.slot(in_callers_terms(from, state)));
        copied.unwrap_or_else(|| in_callers_terms(self.stored, state))
    }
}

fn in_callers_terms(value: Value, state: &State) -> Value {
    match value.source {
        Source::Argument(number) if value.index.is_some() => state.register(number).plus(value.offset).indexed(),
        Source::Argument(number) => state.register(number).plus(value.offset),
        Source::Zero if value.index.is_none() => value,
        _ => Value::default(),
    }
}

/// A function's result, if it can be told in its caller's terms.
fn returned(values: &Values, result: Value) -> Option<Returned> {
    if matches!(result.source, Source::Argument(_)) && result.index.is_none() {
        return Some(Returned::Value(result));
    }
    let member = result.sources().find_map(|source| values.member_of_argument(source))?;
    Some(if result == Value::of(result.source) { Returned::Loaded(member) } else { Returned::Element(member) })
}

fn stores(instruction: &Instruction, state: &State, index: usize) -> impl Iterator<Item = Write> {
    let stored = match instruction.effect {
        Effect::Copy { from, .. } => state.operand(from),
        _ => Value::default(),
    };
    instruction.stores().map(move |memory| Write {
        index,
        site: vec![instruction.address],
        target: state.address(memory),
        is_indirect: false,
        copied_from: None,
        size: Some(memory.size as u64).filter(|&size| size > 0),
        stored,
        is_sure: true,
    })
}

/// Where gcc cannot rely on alignment, it stores the first and the last word, and fills from an address that it has
/// rounded. Those two stores, which are the last of `earlier`, then give the range.
fn inlined_memset(instruction: &Instruction, state: &State, index: usize, earlier: &[Write]) -> Option<Write> {
    const MOST_INSTRUCTIONS: usize = 16;
    let Effect::Fill { start, value, count } = instruction.effect else { return None };
    let stored = Value::constant(state.register(value.number).as_constant().filter(|&number| number == 0)?);
    let (target, size) = match (state.register(count.number).as_constant(), earlier) {
        (Some(count), _) => (state.register(start.number), count.checked_mul(value.size as u64)?),
        (None, [.., first, last]) => {
            let is_end = |write: &Write| write.stored == stored && index - write.index < MOST_INSTRUCTIONS;
            if !is_end(first) || !is_end(last) || first.target.source != last.target.source {
                return None;
            }
            (first.target, last.target.offset.checked_sub(first.target.offset)?)
        }
        _ => return None,
    };
    let site = vec![instruction.address];
    Some(Write { index, site, target, is_indirect: false, copied_from: None, size: Some(size), stored, is_sure: true })
}

impl Surroundings for Program<'_> {
    fn call(&mut self, call: &Instruction, before: &State) -> CallEffect {
        let callee = self.callee(call);
        let Some(function) = &callee.function else {
            // Code that is not followed may write wherever it is pointed.
            let arguments = self.scene.convention().arguments.iter();
            let stores = arguments.map(|&number| (before.register(number), Value::default())).collect();
            return CallEffect { result: None, stores };
        };
        let result = function.result.map(|result| match result {
            Returned::Value(value) => Returned::Value(in_callers_terms(value, before)),
            Returned::Loaded(address) => Returned::Loaded(in_callers_terms(address, before)),
            Returned::Element(address) => Returned::Element(in_callers_terms(address, before)),
        });
        let store = |write: &Write| {
            let is_known = write.is_sure && write.size == Some(8);
            let stored = if is_known { write.stored_at_call(before) } else { Value::default() };
            (in_callers_terms(write.target, before), stored)
        };
        CallEffect { result, stores: function.passed_on.iter().filter(|write| !write.is_indirect).map(store).collect() }
    }

    fn constant_at(&mut self, code_address: u64, address: u64) -> Option<u64> {
        self.scene.slot_of_got(code_address, address)
    }
}
