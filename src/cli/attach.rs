use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::console;
use super::deliver::Writing;
use super::options::Reading;
use crate::base::error::Result;
use crate::launch::supervise::descendants_of;
use crate::model::ids::Pid;
use crate::pipeline::tree::attach;

/// Report on a live process, which carries on afterwards
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace attach \"$(pidof server)\" --last 2s")]
pub struct Attach {
    /// The process
    pid: u32,
    /// The program with its symbols, if the running one is stripped
    binary: Option<PathBuf>,
    /// Read the process and all its descendants at one moment, and make one report
    #[arg(long)]
    tree: bool,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    reading: Reading,
}

impl Attach {
    pub fn run(self) -> Result<ExitCode> {
        let mut processes = vec![(self.pid, self.reading.read_options(self.binary.as_deref())?)];
        for pid in if self.tree { descendants_of(Pid(self.pid)) } else { Vec::new() } {
            processes.push((pid.0, self.reading.read_options(None)?));
        }
        let (readout, failures) = attach(processes)?;
        failures.into_iter().for_each(console::say);
        let stem = readout.process_name();
        self.writing.deliver(readout, &self.reading, stem.as_ref())?;
        Ok(ExitCode::SUCCESS)
    }
}
