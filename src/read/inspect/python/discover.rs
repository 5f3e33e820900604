//! Finds CPython in a process, and its version. Only exported symbols are used, so a stripped one will do.

use rustc_hash::FxHashSet;

use super::constants::Constants;
use super::runtime::Runtime;
use crate::base::runtime_code::INTERPRETER_LOOP;
use crate::model::interpreter::InterpreterState;
use crate::read::image::{Image, Module};
use crate::read::target::Memory;
use crate::read::unwind::Unwound;

/// How many frames at each end of a stack are looked at. One that has overflowed has millions.
const FRAMES_PER_END: usize = 256;
/// 3.10 has no symbol with its version. This function is new in it, and `Py_Version` in 3.11.
const NEW_IN_3_10: &str = "Py_NewRef";
const VERSION_3_10: u32 = 0x030a_00f0;

/// The module with the interpreter's loop. To spare other processes a search of all their libraries, it must be the
/// program, have a frame on some stack, or be named like Python's library.
pub fn interpreters_module<'a>(image: &'a Image, stacks: &[Unwound]) -> Option<&'a Module> {
    let ends = stacks.iter().flat_map(|unwound| {
        let frames = &unwound.stack.frames;
        frames.iter().take(FRAMES_PER_END).chain(frames.iter().skip(FRAMES_PER_END).rev().take(FRAMES_PER_END))
    });
    let on_stacks = ends.filter_map(|frame| image.module_at(frame.code_address()));
    let by_name = image.modules().iter().filter(|module| module.name().starts_with("libpython"));
    let mut seen = FxHashSet::default();
    (on_stacks.chain(image.program()).chain(by_name))
        .filter(|module| seen.insert(module.identity.range.start))
        .find(|module| !module.is_language_runtime() && module.defines_function(INTERPRETER_LOOP))
}

/// The error says what the interpreter is, if it cannot be read.
pub fn runtime(module: &Module, image: &Image, memory: &dyn Memory) -> Result<(Runtime, InterpreterState), String> {
    // A program that uses a library's variable has the copy that counts.
    let variable = |symbol: &str| {
        let mut holders = image.program().into_iter().chain([module]);
        holders.find_map(|holder| Some((holder, holder.variables(symbol).first()?.wrapping_add(holder.identity.bias))))
    };
    let constants = Constants::of(image);
    let version = match variable("Py_Version") {
        Some((_, address)) => constants.int(memory, address).ok_or("a Python whose version was not saved")?,
        None if module.defines_function(NEW_IN_3_10) => VERSION_3_10,
        None => return Err("a Python before 3.10".into()),
    };
    let (holder, address) = variable("_PyRuntime").ok_or("a Python that hides its symbols")?;
    let runtime = Runtime::at(address, version, memory, constants)?;
    // A build that traces references has a larger header in every object, and so has this name elsewhere.
    let name = variable("PyCode_Type").and_then(|(_, of_code)| runtime.objects(memory).name_of_type(of_code));
    if name.as_deref() != Some("code") {
        return Err("a Python whose objects are laid out in an unknown way, or were not saved".into());
    }
    let (module, offset) =
        (holder.identity.path.display().to_string(), address.wrapping_sub(holder.identity.range.start));
    Ok((runtime, InterpreterState { module, offset, version }))
}
