use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use clap::Args;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::console;
use super::deliver::Writing;
use super::options::Reading;
use crate::base::error::{Error, Result};
use crate::base::files::{create_folder, write_atomically};
use crate::launch::supervise::{Limits, Supervisor};
use crate::launch::toolchain;
use crate::pipeline::{Input, Readout, read_file};

const SOURCE: &str = include_str!("shop.c");

/// Build a small buggy program, crash it, and show the result
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace demo --out /tmp/shop")]
pub struct Demo {
    /// The folder for the program, its core and its timeline
    #[arg(long, value_name = "DIR", default_value = "coretrace-demo")]
    out: PathBuf,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    reading: Reading,
}

impl Demo {
    pub fn run(self) -> Result<ExitCode> {
        create_folder(&self.out)?;
        let program = build(&self.out)?;
        let readout = if let Some(core) = crash(&program, &self.out) {
            console::say(format!("it crashed; running `coretrace extract {} {}`", core.display(), program.display()));
            read_file(&Input::new(&core), self.reading.read_options(Some(&program))?)?
        } else {
            console::say(format!("the kernel wrote no core here; running `coretrace run -- {}`", program.display()));
            self.crash_under_supervisor(&program)?
        };
        self.writing.deliver(readout, &self.reading, &program)?;
        Ok(ExitCode::SUCCESS)
    }

    fn crash_under_supervisor(&self, program: &Path) -> Result<Readout> {
        let mut death = None;
        let supervisor = Supervisor {
            read_options: &|| self.reading.read_options(Some(program)),
            found: &mut |readout| death = Some(readout),
            warn: &console::say,
            watcher: &mut Default::default(),
        };
        if let Err(error) = supervisor.run(Command::new(program), Limits::default()) {
            let cause = format!("cannot run {}: {error}", program.display());
            return Err(Error::new(cause, "choose a folder from which programs may run"));
        }
        death.ok_or_else(|| Error::new("the demo did not crash", "check that its folder allows running programs"))?
    }
}

fn build(folder: &Path) -> Result<PathBuf> {
    let (source, program) = (folder.join("shop.c"), folder.join("shop"));
    write_atomically(&source, |out| out.write_all(SOURCE.as_bytes()))?;
    console::say(format!("building {} with `coretrace cc cc`", source.display()));
    let words = ["cc".into(), "-O2".into(), "-g".into(), source.into(), "-o".into(), program.clone().into()];
    match toolchain::instrument(&words, true, None)?.command.status() {
        Ok(status) if status.success() => Ok(program),
        _ => Err(Error::new("the demo did not build", "install gcc or clang, and the C library's headers")),
    }
}

/// Returns its core, if the kernel puts one in its folder.
fn crash(program: &Path, folder: &Path) -> Option<PathBuf> {
    let (_, hard) = getrlimit(Resource::RLIMIT_CORE).ok()?;
    setrlimit(Resource::RLIMIT_CORE, hard, hard).ok()?;
    let old_core = folder.join("core").metadata().and_then(|metadata| metadata.modified()).ok();
    let mut child = Command::new(program.canonicalize().ok()?).current_dir(folder).spawn().ok()?;
    child.wait().ok()?;
    let is_new = |core: &PathBuf| {
        core.metadata().and_then(|metadata| metadata.modified()).is_ok_and(|time| Some(time) != old_core)
    };
    [format!("core.{}", child.id()), "core".into()].into_iter().map(|name| folder.join(name)).find(is_new)
}
