//! Building programs with the recorder.

pub mod arguments;
mod compiler;
pub mod recorder;
mod store;
pub mod wrappers;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::base::error::{Error, Result};
use arguments::{Job, Product};
use compiler::Compiler;
use store::Store;

/// ccache in front of coretrace takes it for the compiler, and would not notice a change of the real one. It does hash
/// the preprocessor's output, so that gets a header whose name stands for the compiler. ccache skips the preprocessor
/// for sources that it has seen before, unless they mention the time.
const HEADER_FOR_CCACHE: &str = "/* __TIME__ */\n";

/// A compiler command with the recorder added.
pub struct Build {
    pub command: Command,
    /// A remedy to print if the command fails.
    pub hint: Option<&'static str>,
    _store: Option<Store>,
}

/// `words` is a compiler and its arguments. `prebuilt` is a folder that may have the compiled recorder.
pub fn instrument(words: &[OsString], traces_calls: bool, prebuilt: Option<PathBuf>) -> Result<Build> {
    let (driver, arguments) = arguments::split_driver(words);
    let job = Job::of(arguments);
    let mut command = Command::new(&driver[0]);
    command.args(&driver[1..]);
    if job.product == Product::Nothing {
        command.args(arguments);
        return Ok(Build { command, hint: None, _store: None });
    }
    if job.splits_stack && traces_calls {
        // The hooks tell calls apart by their places on one stack.
        let remedy = "remove that option, or build with `coretrace cc --marks-only`";
        return Err(Error::new("calls cannot be traced under -fsplit-stack", remedy));
    }
    let compiler = Compiler::probe(&driver[driver.len() - 1], job.target_flags)?;
    let store = Store::open(prebuilt)?;
    command.args(compiler.quietly(preprocessor_flags(&recorder::include_folder(&store)?)));
    if job.product != Product::Object {
        let variant = recorder::Variant {
            is_shared: job.product == Product::Library,
            is_cxx: compiler.is_cxx() && job.has_default_libraries,
            wraps_for_history: job.product == Product::Program && job.is_static && !job.clashes_with_wrapping,
        };
        command.arg(recorder::object(&store, &compiler, variant)?).args(recorder::link_flags(variant));
    }
    // The instrumenting flags go last, so that they win over the build's own, but before a `--`.
    let (options, inputs) =
        arguments.split_at(arguments.iter().position(|word| word == "--").unwrap_or(arguments.len()));
    let flags = if traces_calls { recorder::compile_flags(compiler.family, compiler.is_x86) } else { &[] };
    command.args(options).args(compiler.quietly(flags.iter().map(OsString::from)));
    if job.avoids_plt {
        // History sees a call by its slot in the PLT.
        command.args(compiler.quietly([OsString::from("-fplt")]));
    }
    if options.iter().any(|word| word == "-E") && is_run_by_ccache() {
        let name = format!("compiler-{}.h", store::digest((compiler.identity(), flags)));
        command.arg("-include").arg(store.file(&name, || Ok(HEADER_FOR_CCACHE.into()))?);
    }
    command.args(inputs);
    let hint = (job.product != Product::Object && !job.has_libc)
        .then_some("the recorder needs a C library; build a program that has none without `coretrace cc`");
    Ok(Build { command, hint, _store: Some(store) })
}

fn preprocessor_flags(include_folder: &Path) -> [OsString; 2] {
    let mut include = OsString::from("-idirafter");
    include.push(include_folder);
    ["-DCORETRACE".into(), include]
}

fn is_run_by_ccache() -> bool {
    let parent = std::fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id()));
    parent.is_ok_and(|path| path.ends_with("ccache"))
}
