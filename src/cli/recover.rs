use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use clap::Args;

use super::console;
use super::deliver::{Filing, IgnoredOptions};
use super::options::Reading;
use crate::base::error::{Error, Result};
use crate::base::files::name_of;
use crate::launch::supervise::is_dying;
use crate::model::facts::Ending;
use crate::model::ids::Pid;
use crate::pipeline::ring_folder::{State, announce_stop, left_ring_files};
use crate::pipeline::{Input, Origin, Witness, read_file};

/// Marks the reports that `--keep` may remove. The time after it sorts them.
const PREFIX: &str = "recovered-";
/// Follows that time in the name of a report that knows no cause of death. These are removed first.
const UNEXPLAINED: &str = "Z_unexplained";

/// Report on the ring files that dead processes left in their CORETRACE_DIR, and remove them
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace recover /dev/shm/myservice --out /var/log/myservice")]
pub struct Recover {
    /// The folder that was their CORETRACE_DIR
    dir: PathBuf,
    /// The processes that still run are about to be stopped on purpose, so their ends will be no incident
    #[arg(long)]
    stopping: bool,
    /// How many recovered reports to keep in the output folder. Crashes go before kills
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    keep: u32,
    #[command(flatten)]
    filing: Filing,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    _ignored: IgnoredOptions,
}

impl Recover {
    pub fn run(mut self) -> Result<ExitCode> {
        self.reading.pass_over_broken_settings();
        // A service's first start finds no folder.
        if let Err(error) = self.dir.read_dir()
            && error.kind() != std::io::ErrorKind::NotFound
        {
            return Err(Error::reading(&self.dir, &error));
        }
        if self.stopping {
            announce_stop(&self.dir, |pid| is_dying(Pid(pid)))?;
        }
        // systemd also stops a service that has run out of memory or missed its watchdog, and kills one that is slow to
        // stop. It says so here. A program may choose any exit code for an ordinary stop.
        let result = std::env::var("SERVICE_RESULT").unwrap_or_default();
        let is_stop_ordinary = matches!(result.as_str(), "" | "success" | "exit-code");
        let (mut outcomes, mut stopped) = (Vec::new(), 0);
        for left in left_ring_files(&self.dir) {
            if left.state == State::Terminated || left.state == State::Stopping && is_stop_ordinary {
                stopped += usize::from(fs::remove_file(&left.path).is_ok());
            } else {
                outcomes.push(self.recover(&left.path).map_err(console::say).is_ok());
            }
        }
        if stopped > 0 {
            console::say(format!("ring files of an ordinary stop, removed without a report: {stopped}"));
        } else if outcomes.is_empty() {
            console::say(format!("no dead process left a ring file in {}", self.dir.display()));
        }
        self.remove_oldest_reports();
        Ok(if outcomes.is_empty() || outcomes.contains(&true) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn recover(&self, path: &Path) -> Result<()> {
        let input = Input { origin: Origin::Left(Witness::default()), ..Input::new(path) };
        let readout = read_file(&input, self.reading.read_options(None)?)?;
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string().replace([':', '-', '.'], "");
        let now = if readout.capture().ending == Ending::Unexplained { now.replace('Z', UNEXPLAINED) } else { now };
        let delivered = self.filing.file(self.filing.explain(readout, &self.reading)?, &format!("{PREFIX}{now}-"));
        console::print(self.filing.spell(&delivered, ""))?;
        if let Some(failure) = delivered.failure {
            return Err(failure);
        }
        for written in delivered.files.iter().chain([&self.filing.out]) {
            File::open(written).and_then(|file| file.sync_all()).map_err(|error| Error::writing(written, &error))?;
        }
        fs::remove_file(path).map_err(|error| Error::writing(path, &error))
    }

    fn remove_oldest_reports(&self) {
        let names = self.filing.out.read_dir().into_iter().flatten().flatten().map(|entry| name_of(&entry.path()));
        let mut stems: Vec<String> = names
            .filter(|name| name.starts_with(PREFIX))
            .filter_map(|name| Some(name.rsplit_once('.')?.0.into()))
            .collect();
        let is_crash = |stem: &str| !stem.split('-').nth(1).is_some_and(|time| time.ends_with(UNEXPLAINED));
        stems.sort_by_cached_key(|stem| (is_crash(stem), stem.clone()));
        stems.dedup();
        for file in stems.iter().rev().skip(self.keep as usize).flat_map(|stem| self.filing.files_of(stem)) {
            fs::remove_file(file).ok();
        }
    }
}
