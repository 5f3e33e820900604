use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::deliver::Writing;
use super::options::Reading;
use crate::base::error::Result;
use crate::pipeline::{Occasion, read_process};

/// Report on a live process, which carries on afterwards
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace attach \"$(pidof server)\" --last 2s")]
pub struct Attach {
    /// The process
    pid: u32,
    /// The program with its symbols, if the running one is stripped
    binary: Option<PathBuf>,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    reading: Reading,
}

impl Attach {
    pub fn run(self) -> Result<ExitCode> {
        let readout = read_process(self.pid, self.reading.read_options(self.binary.as_deref())?, Occasion::Attach)?;
        let stem = readout.process_name();
        self.writing.deliver(readout, &self.reading, stem.as_ref())?;
        Ok(ExitCode::SUCCESS)
    }
}
