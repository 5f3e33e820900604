//! Building programs with the recorder.

mod arguments;
mod compiler;
pub mod recorder;

use std::ffi::OsString;
use std::process::Command;

use crate::base::error::{Error, Result};
use arguments::{Job, Product};
use compiler::Compiler;

/// A compiler command with the recorder added.
pub struct Build {
    pub command: Command,
    /// What to say if it fails.
    pub hint: Option<&'static str>,
    _store: Option<recorder::Store>,
}

/// `words` is a compiler and its arguments.
pub fn instrument(words: &[OsString], traces_calls: bool) -> Result<Build> {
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
    let store = recorder::Store::open()?;
    let mut include = OsString::from("-idirafter");
    include.push(store.include_folder()?);
    command.args(compiler.quietly(["-DCORETRACE".into(), include]));
    if job.product != Product::Object {
        let variant = recorder::Variant {
            is_shared: job.product == Product::Library,
            is_cxx: compiler.is_cxx() && job.has_default_libraries,
        };
        command.arg(store.object(&compiler, variant)?).args(recorder::link_flags(variant));
    }
    // Last, so that they win over the build's own flags, but before a `--`.
    let (options, inputs) =
        arguments.split_at(arguments.iter().position(|word| word == "--").unwrap_or(arguments.len()));
    command
        .args(options)
        .args(
            compiler.quietly(
                recorder::compile_flags(compiler.family, compiler.is_x86)
                    .iter()
                    .filter(|_| traces_calls)
                    .map(OsString::from),
            ),
        )
        .args(inputs);
    let hint = (job.product != Product::Object && !job.has_libc)
        .then_some("the recorder needs a C library; build a program that has none without `coretrace cc`");
    Ok(Build { command, hint, _store: Some(store) })
}
