//! Finds out what of a process is private, while its memory is at hand.

use rustc_hash::FxHashMap;

use crate::base::files::Readers;
use crate::base::secrets::Secrets;
use crate::model::capture::Capture;
use crate::model::inspection::ThreadValues;
use crate::model::names::Names;
use crate::model::values::length_of_text;
use crate::read::image::Image;
use crate::read::target::startup::{Environment, Startup, present_environment};
use crate::read::target::{Memory, Process};

/// What `explain` needs to keep private data out of the outputs. It is never stored.
#[derive(Default)]
pub struct Privacy {
    /// The values in the process's environment. `None` if the input does not hold that.
    pub secrets: Option<Secrets>,
    /// The capture's values, with a length in place of each string.
    pub outlines: Vec<ThreadValues>,
    /// Who may read the input.
    pub readers: Readers,
}

/// The environment that the process has now, or else the one that it started with.
pub fn environment_of(startup: Option<&Startup>, memory: &dyn Memory, image: &Image) -> Environment {
    // The program has the variable if it uses it or is static. Other libraries' symbols need not be loaded.
    let owners = image.modules().iter().filter(|module| module.identity.is_program || module.is_language_runtime());
    let addresses = owners.flat_map(|module| {
        let own = ["__environ", "environ"].into_iter().flat_map(|symbol| module.variables(symbol)).take(1);
        own.map(|address| address.wrapping_add(module.identity.bias))
    });
    let present = addresses.map(|address| present_environment(address, memory)).find(|entries| !entries.is_empty());
    Environment(present.or_else(|| Some(startup?.environment.clone())).unwrap_or_default())
}

/// The secrets in the environment that the process started with, and in the one that it has now.
pub fn secrets_of(startup: Option<&Startup>, Environment(present): &Environment, image: &Image) -> Option<Secrets> {
    if startup.is_none() && present.iter().all(Vec::is_empty) {
        return None;
    }
    let entries = startup.iter().flat_map(|startup| &startup.environment).chain(present);
    let program = image.program().map(|program| program.identity.path.to_string_lossy());
    Some(Secrets::new(entries.map(Vec::as_slice), &program.unwrap_or_default()))
}

/// The command line. A core's notes have only its first 80 bytes, and the stack has the rest.
pub fn whole_command(process: &Process, startup: Option<&Startup>) -> Option<String> {
    const LEAST_CUT_LENGTH: usize = 78;
    const MAX_LENGTH: usize = 4096;
    let noted = process.command.as_ref()?;
    let Some(startup) = startup else { return Some(noted.clone()) };
    let mut on_stack = startup.arguments.join(&b' ');
    if on_stack.len() > MAX_LENGTH {
        on_stack.splice(MAX_LENGTH.., "…".bytes());
    }
    let on_stack = String::from_utf8_lossy(&on_stack);
    let is_cut = noted.len() >= LEAST_CUT_LENGTH && on_stack.starts_with(noted.trim_end_matches('\u{fffd}'));
    Some(if is_cut { on_stack.trim_end().into() } else { noted.clone() })
}

/// Puts its length in place of each string of a mark, unless that is one of the program's own constants.
pub fn measure_marks(capture: &mut Capture, names: &mut Names, image: &Image) {
    /// Bounds the searches. A ring with more different strings is a log of formatted messages.
    const MAX_SEARCHES: usize = 1024;
    let constants = image.own_modules().filter_map(|module| Some(module.binary()?.section(".rodata")?.bytes));
    let is_constant =
        |text: &str| constants.clone().any(|bytes| memchr::memmem::find(bytes, text.as_bytes()).is_some());
    let mut searched = FxHashMap::default();
    capture.edit_marks(names, |text, is_copied| {
        if is_copied && searched.len() < MAX_SEARCHES && !searched.contains_key(text) {
            searched.insert(text.clone(), is_constant(text));
        }
        if is_copied && searched.get(text) != Some(&true) {
            *text = length_of_text(text.len());
        }
    });
}
