//! The one rule for what is the program's own code, and so for the frame that a reader should look at first.
//!
//! It goes by what the process itself says: the paths of its modules and its functions' names.
//! Whether sources or debug files are on this machine decides nothing, so that a crash is blamed alike everywhere.

use rustc_hash::FxHashSet;

use crate::base::files::name_of;
use crate::base::runtime_code::{
    is_c_leaf, is_c_library, is_gos_library, is_machinery, is_runtime_library, is_sanitizer_function,
    is_sanitizer_internal,
};
use crate::model::facts::ModuleFacts;
use crate::model::names::Names;
use crate::model::timeline::{Frame, Function, FunctionId, Lane, Place, Timeline};

/// Where a distribution installs programs and libraries.
const SYSTEM_FOLDERS: [&str; 6] = ["/usr/lib", "/lib", "/usr/bin/", "/usr/sbin/", "/bin/", "/sbin/"];
/// How many frames the C library may put between a call of the program and the death.
const MAX_LIBRARY_FRAMES: usize = 32;

pub struct Authorship {
    /// The file names of the modules that count as the program's.
    own_modules: FxHashSet<String>,
    /// For each function, whether it lies in one of the other modules, or is a bare address in none, as code is that
    /// was made at run time.
    is_elsewhere: Vec<bool>,
    /// The file names of the modules that are neither the program's nor a language's runtime.
    libraries: FxHashSet<String>,
    /// For each function, whether it lies in one of those.
    is_in_library: Vec<bool>,
    /// Whether the C library is linked into the program, where only names can tell it from the rest.
    is_static: bool,
    /// In a static program, the C library's functions that are known by lying after the program's own code.
    linked_in: FxHashSet<FunctionId>,
    has_go: bool,
}

impl Authorship {
    /// Works out which modules are the program's own. A distribution's library counts only if the program is the
    /// distribution's too. Being recorded does not make it count, since `record` patches whatever it can.
    pub fn new(timeline: &Timeline, names: &Names) -> Self {
        let is_of_system = |path: &str| SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
        // An interpreter is installed wherever it is, whoever wrote the program that it runs.
        let program_is_of_system =
            timeline.interpreter.is_none() && timeline.program.as_deref().is_some_and(is_of_system);
        let name = |module: &ModuleFacts| name_of(module.path.as_ref());
        let is_own = |module: &&ModuleFacts| {
            Some(&module.path) == timeline.program.as_ref()
                || !is_runtime_library(&name(module)) && (program_is_of_system || !is_of_system(&module.path))
        };
        let is_static = !timeline.modules.iter().any(|module| is_c_library(&name(module)));
        let modules: Vec<_> =
            timeline.modules.iter().map(|module| (module.start..module.end, is_own(&module))).collect();
        let is_elsewhere = |function: &Function| {
            let module = modules.iter().find(|(range, _)| range.contains(&function.code.start));
            module.map_or(function.is_nameless, |(_, is_own)| !is_own)
        };
        let libraries: Vec<&ModuleFacts> =
            timeline.modules.iter().filter(|module| !is_own(module) && !is_runtime_library(&name(module))).collect();
        let is_in_library = |function: &Function| {
            libraries.iter().any(|module| (module.start..module.end).contains(&function.code.start))
        };
        Self {
            is_in_library: timeline.functions.iter().map(is_in_library).collect(),
            libraries: libraries.into_iter().map(name).collect(),
            is_elsewhere: timeline.functions.iter().map(is_elsewhere).collect(),
            own_modules: timeline.modules.iter().filter(is_own).map(name).collect(),
            is_static,
            linked_in: if is_static { after_own_code(names).unwrap_or_default() } else { FxHashSet::default() },
            has_go: timeline.has_go(),
        }
    }

    /// Whether the code at `place` is the program's, and not a library's, a language's, an interpreter's, a
    /// sanitizer's or the recorder's. Only machine code can fault, so interpreted code never counts.
    pub fn is_own(&self, place: &Place) -> bool {
        if place.language.is_some() || place.is_in_interpreter {
            return false;
        }
        let name = place.function.as_str();
        // C reserves the names that start with an underscore for its library, which usually comes without lines.
        let is_reserved = name.starts_with('_') && place.file.is_none() && self.linked_in.is_empty();
        let is_c_library = self.is_static
            && place.module.is_some()
            && (is_reserved || is_c_leaf(name) || place.function_id.is_some_and(|id| self.linked_in.contains(&id)));
        let is_of_language = place.is_standard_library() || self.has_go && is_gos_library(name);
        self.is_in_own_module(place) && !is_c_library && name != "_start" && !is_machinery(name) && !is_of_language
    }

    /// Whether the code at `place` is that of a distribution's library, other than a runtime or an interpreter.
    pub fn is_of_library(&self, place: &Place) -> bool {
        if place.language.is_some() || place.is_in_interpreter || is_machinery(&place.function) {
            return false;
        }
        match &place.module {
            Some(module) => self.libraries.contains(module),
            None => place.function_id.is_some_and(|id| self.is_in_library.get(id.index()) == Some(&true)),
        }
    }

    fn is_in_own_module(&self, place: &Place) -> bool {
        if let Some(module) = &place.module {
            return self.own_modules.contains(module);
        }
        // A place from the ring names no module, so its function tells.
        place.function_id.is_none_or(|id| self.is_elsewhere.get(id.index()) != Some(&true))
    }

    /// Lets reports pass over the calls within libraries, which are most of a branch trace.
    pub fn mark_foreign_functions(&self, timeline: &mut Timeline) {
        if timeline.lanes.iter().any(Lane::follows_branches) {
            for index in 0..timeline.functions.len() {
                let place = timeline.place_of(FunctionId(index as u32), true);
                timeline.functions[index].is_foreign = place.module.is_some() && !self.is_own(&place);
            }
        }
    }

    /// The index of the innermost frame in the program's own code. Where a signal handler was dealing with a crash, the
    /// search starts beneath the handler, at the code that crashed. It ends where interpreted code made the call, and
    /// takes that code's frame if only the interpreter was running.
    pub fn blamed_frame(&self, timeline: &Timeline, lane: &Lane, fault_pc: Option<u64>) -> Option<usize> {
        let frames = &lane.stack.as_ref()?.frames;
        let first = if lane.has_crashed { first_beneath_handler(timeline, frames, fault_pc) } else { 0 };
        // In a static program, only code that someone built with the recorder is recorded, so it is no C library's.
        let was_chosen = |frame: &Frame| self.is_static && frame.running.is_some() && !lane.follows_branches();
        let unchosen = frames[first..].iter().take(MAX_LIBRARY_FRAMES).take_while(|frame| !was_chosen(frame)).count();
        let first = first
            + self
                .linked_in_library_frames(timeline, &frames[first..][..unchosen])
                .min((frames.len() - first).saturating_sub(1));
        let is_own = |frame: &Frame| {
            let place = timeline.place(frame);
            let is_recorded_c = was_chosen(frame) && !is_machinery(&place.function) && !place.is_standard_library();
            !frame.is_signal && (self.is_own(place) || is_recorded_c)
        };
        let is_in_library = |frame: &Frame| {
            let place = timeline.place(frame);
            let is_library = place.module.as_ref().is_some_and(|module| !is_runtime_library(module));
            is_library && !place.is_in_program && !place.is_in_interpreter
        };
        let beneath = &frames[first..];
        let native = beneath.split(|frame| timeline.place(frame).ends_native_calls()).next().unwrap_or_default();
        let skipped = (native.iter().position(is_own).or_else(|| native.iter().position(is_in_library)))
            .or_else(|| timeline.first_interpreted(beneath))
            .or_else(|| beneath.iter().position(|frame| timeline.place(frame).is_in_interpreter));
        Some(first + skipped.unwrap_or(0)).filter(|&index| index < frames.len())
    }

    /// How many of the innermost frames belong to a C library or a sanitizer that is linked into the program. Their
    /// helpers have ordinary names, such as `unlink_chunk`, and are known by the public function that called them.
    fn linked_in_library_frames(&self, timeline: &Timeline, frames: &[Frame]) -> usize {
        let untraced = frames.iter().take_while(|frame| !frame.is_signal);
        let names: Vec<&str> = untraced.map(|frame| timeline.place(frame).function.as_str()).collect();
        let is_linked_in = self.is_static || names.iter().any(|name| is_sanitizer_function(name));
        let outermost = names.iter().rposition(|name| is_linked_in && is_c_leaf(name));
        // Only a sanitizer's own stand-ins for the C library's functions call into its namespaces.
        let in_sanitizer = names.iter().rposition(|name| is_sanitizer_function(name));
        let stand_in = in_sanitizer.filter(|&index| is_sanitizer_internal(names[index])).map(|index| index + 1);
        outermost.max(stand_in).map_or(0, |index| index + 1)
    }
}

/// The C library's functions in a static program. A linker places them after the program's own objects,
/// beginning with `__libc_start_main` and its helpers. `None` if none of those is on a stack, or if `main` lies after
/// them.
fn after_own_code(names: &Names) -> Option<FxHashSet<FunctionId>> {
    let start_of = |is_wanted: fn(&str) -> bool| {
        names.functions.iter().filter(|function| is_wanted(&function.name)).map(|function| function.code.start).min()
    };
    let boundary = start_of(|name| name.trim_start_matches('_').starts_with("libc_start_"))?;
    let later = (0..).zip(&names.functions).filter(|(_, function)| function.code.start >= boundary);
    start_of(|name| name == "main")
        .is_none_or(|main| main < boundary)
        .then(|| later.map(|(index, _)| FunctionId(index)).collect())
}

/// The index of the first frame beneath a crash handler, or 0 without one. A handler that reports a fault or an abort,
/// and then lets the process die, is no more to blame than `raise` is.
fn first_beneath_handler(timeline: &Timeline, frames: &[Frame], fault_pc: Option<u64>) -> usize {
    const FRAMES_OF_ABORT: usize = 6;
    // The code that faulted may itself be the handler of another signal.
    let of_fault =
        fault_pc.and_then(|pc| frames.windows(2).rposition(|pair| pair[0].is_signal && pair[1].pc == Some(pc)));
    let Some(signal) = of_fault.or_else(|| frames.iter().rposition(|frame| frame.is_signal)) else { return 0 };
    let mut interrupted = frames[signal + 1..].iter().take(FRAMES_OF_ABORT);
    let was_aborting = timeline.signal.is_some_and(|signal| signal.number == libc::SIGABRT)
        && interrupted.any(|frame| timeline.place(frame).function == "abort");
    if timeline.fault.is_some() || was_aborting { signal + 1 } else { 0 }
}
