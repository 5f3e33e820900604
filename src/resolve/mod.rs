//! Turns the distinct addresses of a capture into interned functions. It is the last stage that reads files.

mod code;
pub mod entryless;
mod fill;
mod labels;
mod lookup;
mod remedies;
pub mod sources;

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::recent::Recent;
use crate::model::capture::{Capture, EventKind, History, Label, UnwoundFrame};
use crate::model::names::{Names, ResolvedAddress};
use crate::model::timeline::{FunctionId, Place};
use crate::read::image::{Image, Module, SourceFrame, demangle};
pub use fill::fill;
use lookup::{Batch, Lookup, offset_name};

/// The functions that recorders add to a call. clang's hooks jump to the last two, and leave no frame of their own.
const HOOKS: &[&str] = &[
    "coretrace_hook_enter",
    "coretrace_hook_enter_or_loop",
    "coretrace_hook_return",
    "coretrace_hook_jump",
    "__xray_FunctionTailExit",
    "__xray_ArgLoggerEntry",
    "__xray_FunctionEntry",
    "__xray_FunctionExit",
    "__fentry__",
    "__return__",
    "coretrace_enter_slowly",
    "coretrace_exit_slowly",
    "coretrace_before_jump",
    "coretrace_enter_after_jump",
    "coretrace_exit_after_jump",
    "__cyg_profile_func_enter",
    "__cyg_profile_func_exit",
    "coretrace_enter",
    "coretrace_exit",
];

/// Which frames get a file and a line. The C library's debug file alone takes longer to read than a
/// million events, and is on every stack.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Lines {
    #[default]
    Everywhere,
    /// Only in the program, in traced modules, and in the modules that the crashed thread called from those.
    AroundCrash,
}

pub fn resolve(capture: &Capture, image: &Image, lines: Lines) -> Names {
    let histories: Vec<&History> = capture.histories().collect();
    let mut recorded: BTreeSet<(u64, bool)> =
        histories.par_iter().flat_map_iter(|history| addresses_in(history)).collect();
    recorded
        .extend(capture.recordings.iter().flat_map(|recording| &recording.switches).map(|each| (each.address, true)));
    let frames = capture.threads.iter().flat_map(|thread| &thread.stack.frames);
    let on_stacks: FxHashSet<u64> =
        frames.map(|frame| frame.code_address()).chain(capture.inspection.code_addresses()).collect();

    let mut batches = BTreeMap::<Option<u64>, Batch>::new();
    let wanted = recorded.into_iter().map(|(address, logs)| (address, Some(logs)));
    for (address, logs) in wanted.chain(BTreeSet::from_iter(on_stacks).into_iter().map(|address| (address, None))) {
        let module = image.module_at(address);
        let batch = batches.entry(module.map(|module| module.identity.range.start)).or_default();
        batch.module = module;
        match logs {
            Some(logs) => batch.recorded.push((address, logs)),
            None => batch.on_stacks.push(address),
        }
    }
    choose_lines(&mut batches, capture, image, lines);
    let looked_up: Vec<_> = batches.par_iter().map(|(_, batch)| batch.look_up()).collect();

    let mut interner = Interner::default();
    let mut troubles = Vec::new();
    for (batch, lookups) in batches.values().zip(looked_up) {
        troubles.extend(batch.module.zip(batch.trouble(&lookups)));
        interner.add(batch, lookups);
    }
    interner.names.diagnostics = remedies::complete(troubles);
    let mut names = interner.names;
    if histories
        .iter()
        .any(|history| history.shadow.is_none() && !history.has_only_marks() && !history.follows_branches)
    {
        code::study(&mut names, image);
    }
    labels::name(&mut names, histories.iter().flat_map(|history| history.marks.labels()), image);
    names
}

fn choose_lines(batches: &mut BTreeMap<Option<u64>, Batch>, capture: &Capture, image: &Image, lines: Lines) {
    let frames = capture.crashed_thread().map_or(&[][..], |thread| &thread.stack.frames);
    let module_of =
        |frame: &UnwoundFrame| image.module_at(frame.code_address()).map(|module| module.identity.range.start);
    // A branch trace has every module's calls, so there the program stands for the traced ones.
    let follows_branches = capture.histories().any(|each| each.follows_branches);
    let is_traced = |frame| {
        batches.get(&module_of(frame)).is_some_and(if follows_branches { Batch::is_central } else { Batch::is_traced })
    };
    // The very outermost frame is `_start`, which is in the program and calls the C library.
    let outermost_traced = frames[..frames.len().saturating_sub(1)].iter().rposition(is_traced);
    let around_crash: FxHashSet<_> = frames[..outermost_traced.unwrap_or(frames.len())].iter().map(module_of).collect();
    let crash = crashed_code(frames, image);
    // Interpreted frames stand for all of the interpreter's own, unless it has crashed in one of those.
    let has_folded_interpreter = (capture.interpreter.as_ref())
        .is_some_and(|each| each.state.is_some() && !crash.is_some_and(|address| each.has_code_at(address)));
    for (key, batch) in batches {
        let is_interpreters =
            capture.interpreter.as_ref().zip(*key).is_some_and(|(each, start)| each.has_code_at(start));
        batch.is_folded = has_folded_interpreter && is_interpreters && !batch.is_traced();
        let is_wanted = lines == Lines::Everywhere || batch.is_central() || around_crash.contains(key);
        batch.has_crash = batch.module.zip(crash).is_some_and(|(module, at)| module.identity.range.contains(&at));
        batch.reads_lines = is_wanted && !batch.is_folded;
    }
}

/// The innermost address of the crashed thread beneath any signal handler and outside the languages' libraries.
fn crashed_code(frames: &[UnwoundFrame], image: &Image) -> Option<u64> {
    let beneath_handlers = frames.rsplit(|frame| frame.is_signal).next().unwrap_or_default();
    let mut addresses = beneath_handlers.iter().map(UnwoundFrame::code_address);
    addresses.find(|&address| !image.module_at(address).is_some_and(Module::is_language_runtime))
}

fn addresses_in(history: &History) -> FxHashSet<(u64, bool)> {
    let mut distinct = FxHashSet::default();
    let mut recent = Recent::default();
    for event in &history.events {
        recent.get_or(event.kind_and_address(), || {
            let logs = !history.follows_branches && !matches!(event.kind(), EventKind::Catch | EventKind::ExitToCaller);
            if event.address() != 0 && !matches!(event.kind(), EventKind::Gap | EventKind::Mark) {
                distinct.insert((event.address(), logs));
            }
        });
    }
    distinct.extend(history.shadow.iter().flat_map(|shadow| &shadow.calls).map(|call| (call.address, true)));
    distinct.extend(history.slow.iter().flat_map(|slow| &slow.calls).map(|call| (call.address, true)));
    let sampled = history.samples.iter().flat_map(|sample| sample.branches.iter().chain([&sample.address]));
    distinct.extend(sampled.map(|&address| (address, false)));
    distinct.extend(history.marks.labels().filter_map(|label| match label {
        Label::Code(address) => Some((*address, false)),
        _ => None,
    }));
    distinct
}

/// A module's recorded functions. The file tells apart two `static` functions of one name.
type BySymbolAndFile = FxHashMap<(String, Option<String>), FunctionId>;

#[derive(Default)]
struct Interner {
    names: Names,
    /// A function is its entry address, never its name.
    by_entry: FxHashMap<u64, FunctionId>,
}

impl Interner {
    fn add(&mut self, batch: &Batch, mut lookups: Vec<Lookup>) {
        let on_stacks = lookups.split_off(batch.recorded.len());
        let mut by_symbol = FxHashMap::default();
        for (mut lookup, &(_, logs)) in lookups.into_iter().zip(&batch.recorded) {
            // The C library gives most of its functions several names. Those are aliases, not functions that a linker
            // merged.
            if logs || !batch.module.is_some_and(Module::is_language_runtime) {
                name_folded_functions(&mut lookup);
            }
            let id = self.intern(&lookup);
            self.names.functions[id.index()].properties.is_instrumented |= logs;
            self.names.function_at.insert(lookup.address, id);
            by_symbol.extend(lookup.symbols.into_iter().map(|symbol| ((symbol, lookup.function.file.clone()), id)));
        }
        for lookup in on_stacks {
            self.add_site(batch.module, lookup, &by_symbol);
        }
    }

    fn intern(&mut self, lookup: &Lookup) -> FunctionId {
        let add = || self.names.add(lookup.function.clone());
        *self.by_entry.entry(lookup.function.code.start).or_insert_with(add)
    }

    fn add_site(&mut self, module: Option<&Module>, mut lookup: Lookup, by_symbol: &BySymbolAndFile) {
        let id = self.intern(&lookup);
        let outermost = lookup.frames.pop().unwrap_or_default();
        let place = |function, function_id, frame: SourceFrame, is_inlined: bool| Place {
            function,
            function_id,
            is_nameless: !is_inlined && !lookup.function.properties.has_symbol,
            file: frame.file,
            line: frame.line,
            module: module.map(Module::name),
            is_inlined,
            language: None,
            is_in_interpreter: false,
            is_in_program: module.is_some_and(|module| module.identity.is_program),
        };
        let first = self.names.places.len() as u32;
        for frame in lookup.frames {
            let symbol = frame.function.as_deref().unwrap_or("(unnamed)");
            let recorded = by_symbol.get(&(symbol.into(), frame.file.clone())).copied();
            self.names.places.push(place(demangle(symbol), recorded, frame, true));
        }
        let name = if lookup.function.properties.has_symbol {
            self.names.functions[id.index()].name.clone()
        } else {
            offset_name(module, lookup.address)
        };
        let is_hook = HOOKS.contains(&name.as_str());
        self.names.places.push(place(name, Some(id), outermost, false));
        self.names
            .addresses
            .insert(lookup.address, ResolvedAddress { places: first..self.names.places.len() as u32, is_hook });
    }
}

/// Adds a function's other names to its own. A linker can give functions with the same code one address, and no tool
/// can then tell which was called.
fn name_folded_functions(lookup: &mut Lookup) {
    let aliases = lookup.symbols.iter().filter(|symbol| !symbol.contains(".localalias")).map(|symbol| demangle(symbol));
    let others: BTreeSet<String> = aliases.filter(|alias| *alias != lookup.function.name).collect();
    if let Some(other) = others.first() {
        let more = if others.len() > 1 { format!(" and {} more", others.len() - 1) } else { String::new() };
        lookup.function.name += &format!(" [same code as {other}{more}]");
    }
}
