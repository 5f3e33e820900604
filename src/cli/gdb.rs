use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::console;
use super::deliver::Writing;
use super::options::Reading;
use crate::base::error::{Error, Result};
use crate::base::files::write_for;
use crate::pipeline::{ExplainOptions, Explanation, explain, read_gdb};
use crate::render;
use crate::resolve::Lines;

/// Report on what gdb is debugging
#[derive(Args)]
#[command(
    override_usage = "(gdb) coretrace [OPTIONS]",
    after_help = "Example:\n  (gdb) coretrace --last 20ms -o crash.html"
)]
pub struct Gdb {
    /// For gdb's `funtrace` command: only write this file, whatever its extension
    #[arg(long, hide = true)]
    funtrace: Option<PathBuf>,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    reading: Reading,
}

impl Gdb {
    pub fn run(self) -> Result<ExitCode> {
        let socket =
            std::io::stdin().as_fd().try_clone_to_owned().map_err(|error| Error::reading("gdb".as_ref(), &error))?;
        let (readout, name) = read_gdb(socket.into(), self.reading.read_options(None)?)?;
        let Some(path) = &self.funtrace else {
            return self.writing.deliver(readout, &self.reading, name.as_ref()).map(|()| ExitCode::SUCCESS);
        };
        let options =
            ExplainOptions { selection: self.reading.selection(), lines: Lines::AroundCrash, ..Default::default() };
        let Explanation { timeline, readers, .. } = explain(readout, &options)?;
        timeline.diagnostics.iter().for_each(|each| console::say(format!("{} {}", each.message, each.remedy)));
        if timeline.lanes.iter().all(|thread| thread.calls.is_empty()) {
            return Err(Error::new(
                "no call has been recorded, so no file is written",
                "let a traced program run first",
            ));
        }
        write_for(readers, path, |out| render::funtrace::write(&timeline, out))?;
        console::say(format!("wrote {0}; read it with `coretrace extract {0}` or funtrace2viz", path.display()));
        Ok(ExitCode::SUCCESS)
    }
}
