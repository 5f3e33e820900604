//! The library functions through which a thread came to wait. Most waits are the same futex call, and only these tell a
//! semaphore from a channel.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use wildmatch::WildMatch;

use crate::base::library_functions::stood_in_for;
use crate::base::runtime_code::{is_machinery, is_standard_library};
use crate::base::short_name::{outline, path_and_operator};
use crate::read::image::{SourceFrame, demangle};
use crate::read::inspect::Scene;

const MAX_FRAMES: usize = 48;
/// A call through the GOT is this much longer than a direct one on x86-64.
const LONGER_CALL: u64 = 1;

/// The functions' scoped names without template arguments, innermost first.
#[derive(Clone, Default)]
pub struct WayIn {
    pub names: Vec<String>,
    /// The index of the first frame that has code of the program's own.
    pub own_frame: Option<usize>,
}

/// The library functions at one instruction.
#[derive(Clone, Default)]
pub struct Inlined {
    /// Innermost first, up to the first function that is the program's own.
    pub names: Vec<String>,
    pub has_own_code: bool,
}

/// Remembers what it finds, since the threads of a pool have the same frames.
pub struct WaysIn<'a> {
    scene: &'a Scene<'a>,
    by_pc: RefCell<FxHashMap<u64, Inlined>>,
}

impl WayIn {
    /// In `patterns`, a `*` stands for any text.
    pub fn has(&self, patterns: &[&str]) -> bool {
        first_match(&self.names, patterns).is_some()
    }
}

/// The outermost of `names` that fits a pattern.
pub fn first_match<'a>(names: &'a [String], patterns: &[&str]) -> Option<&'a String> {
    let fits = |name: &str, pattern: &str| {
        // Most names fail the cheap test.
        pattern.split('*').all(|part| name.contains(part)) && WildMatch::new(pattern).matches(name)
    };
    names.iter().rfind(|name| patterns.iter().any(|pattern| fits(name, pattern)))
}

/// Such as `std::future::get`. The recorder's stand-in for a function goes by that function's name.
pub fn scoped_name(symbol: &str) -> String {
    let outline = outline(&demangle(stood_in_for(symbol)));
    let (path, operator) = path_and_operator(&outline);
    let parts: Vec<&str> = path.split("::").chain([operator]).filter(|part| !part.is_empty()).collect();
    parts.join("::")
}

impl Inlined {
    /// `functions` are those that the debug information has at `address`, if any.
    pub fn of(scene: &Scene, address: u64, mut functions: Vec<SourceFrame>) -> Self {
        let is_in_runtime = scene.is_in_runtime(address);
        if functions.is_empty() {
            let function = scene.image.symbols_at(address).first().map(|&symbol| symbol.into());
            functions.push(SourceFrame { function, ..SourceFrame::default() });
        }
        let mut inlined = Self::default();
        for SourceFrame { function, file, .. } in functions {
            let symbol = function.unwrap_or_default();
            let name = demangle(&symbol);
            if !is_in_runtime && !is_standard_library(&name, file.as_deref()) && !is_machinery(&name) {
                inlined.has_own_code = true;
                break;
            }
            inlined.names.push(scoped_name(&symbol));
        }
        inlined
    }
}

impl<'a> WaysIn<'a> {
    pub fn new(scene: &'a Scene<'a>) -> Self {
        Self { scene, by_pc: RefCell::default() }
    }

    /// `thread` is an index among the process's threads.
    pub fn of_thread(&self, thread: usize) -> WayIn {
        self.out_of_frame(thread, 0)
    }

    /// The functions from the frame with the index `first` out to the program's code, or to a signal frame.
    pub fn out_of_frame(&self, thread: usize, first: usize) -> WayIn {
        let mut way = WayIn::default();
        let frames = self.scene.stacks[thread].stack.frames.iter().enumerate().skip(first).take(MAX_FRAMES);
        for (index, frame) in frames.take_while(|(_, frame)| !frame.is_signal) {
            let read = || {
                let mut inlined = self.inlined_at(frame.code_address());
                if !frame.was_interrupted() {
                    inlined.names.splice(..0, self.library_function_called(frame.pc));
                }
                inlined
            };
            let inlined = self.by_pc.borrow_mut().entry(frame.pc).or_insert_with(read).clone();
            way.names.extend(inlined.names);
            if inlined.has_own_code {
                way.own_frame = Some(index);
                break;
            }
        }
        way
    }

    fn inlined_at(&self, address: u64) -> Inlined {
        let functions = match self.scene.own_module_at(address) {
            // A live process does not wait while DWARF is read. It gets what `rehearse` has read before.
            Some(module) if self.scene.is_paused => {
                module.known_scope_at(module.file_address(address)).map(|scope| scope.functions.clone())
            }
            Some(module) => module.source_frames(&[module.file_address(address)]).pop(),
            None => None,
        };
        Inlined::of(self.scene, address, functions.unwrap_or_default())
    }

    /// Many functions of the C library jump to a helper that has no symbol, so only the call names them.
    fn library_function_called(&self, return_address: u64) -> Option<String> {
        let (scene, size) = (self.scene, self.scene.convention().call_size);
        let calls =
            [size, size + LONGER_CALL].map(|size| scene.instructions_from(return_address.wrapping_sub(size)).next());
        let call = calls.into_iter().flatten().find(|call| call.is_call() && call.next == return_address)?;
        let target = scene.fixed_target(&call)?;
        let symbol = *scene.image.symbols_at(target).first()?;
        (scene.image.module_at(target)?.is_language_runtime() || is_machinery(symbol)).then(|| scoped_name(symbol))
    }
}

#[test]
fn names_lose_their_types_in_every_mangling() {
    for (symbol, name) in [
        ("_ZNSt7promiseIiE9set_valueEOi", "std::promise::set_value"),
        ("_ZNSt13packaged_taskIFivEEclEv", "std::packaged_task::operator()"),
        ("_ZN3std4sync4mpsc17Receiver$LT$T$GT$4recv17h0123456789abcdefE", "std::sync::mpsc::Receiver::recv"),
        ("<std::sync::mpsc::Receiver<u8>>::recv::<u8>", "std::sync::mpsc::Receiver::recv"),
        ("coretrace_watch_pthread_cond_wait", "pthread_cond_wait"),
    ] {
        assert_eq!(scoped_name(symbol), name);
    }
}
