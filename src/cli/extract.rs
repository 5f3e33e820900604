use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use clap::Args;

use super::console;
use super::deliver::Writing;
use super::options::Reading;
use crate::base::error::Result;
use crate::base::limits::DEFAULT_MAX_UNPACKED_SIZE;
use crate::pipeline::{Input, Origin, PerfOptions, read_file};

/// Report on a core file and write its timeline
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace extract core.1234 ./server --last 20ms -o crash.html")]
pub struct Extract {
    /// A core file (plain, compressed, or in an apport report), a perf.data, a ring file, a bundle or a funtrace.raw; - is standard input
    input: PathBuf,
    /// The program that crashed, if it is no longer where it ran
    binary: Option<PathBuf>,
    /// With a perf.data: the core of the same run, for the signal, the stacks and the findings
    #[arg(long, value_name = "FILE")]
    core: Option<PathBuf>,
    /// The process to read from a perf.data [default: the one that crashed, or else the one that ended last]
    #[arg(long)]
    pid: Option<u32>,
    /// List the snapshots in a funtrace.raw
    #[arg(long)]
    list_snapshots: bool,
    /// The snapshot to read from a funtrace.raw, counted from 0 [default: the last]
    #[arg(long, value_name = "N")]
    snapshot: Option<usize>,
    /// Refuse a compressed or piped input that unpacks to more than this
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(DEFAULT_MAX_UNPACKED_SIZE))]
    max_unpacked_size: ByteSize,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    reading: Reading,
}

impl Extract {
    pub fn run(self) -> Result<ExitCode> {
        let bar = console::Progress::new("unpacking");
        let progress = |done, total| bar.update(done, total);
        let input = Input {
            path: &self.input,
            origin: Origin::Named,
            snapshot: self.snapshot,
            perf: PerfOptions { pid: self.pid, core: self.core.as_deref(), last: self.reading.selection().last },
            max_unpacked_size: self.max_unpacked_size.0,
            progress: &progress,
        };
        if self.list_snapshots {
            return console::print(input.list_snapshots()?).map(|()| ExitCode::SUCCESS);
        }
        let readout = read_file(&input, self.reading.read_options(self.binary.as_deref())?)?;
        bar.clear();
        self.writing.deliver(readout, &self.reading, input.stem().as_ref())?;
        Ok(ExitCode::SUCCESS)
    }
}
