use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use clap::Args;

use super::console;
use super::deliver::Filing;
use super::options::Reading;
use crate::base::error::{Error, Result};
use crate::base::files::name_of;
use crate::pipeline::{Input, Origin, left_ring_files, read_file};

/// Marks the reports that `--keep` may remove. The time after it sorts them.
const PREFIX: &str = "recovered-";

/// Report on the ring files that dead processes left in their CORETRACE_DIR, and remove them
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace recover /dev/shm/myservice --out /var/log/myservice")]
pub struct Recover {
    /// The folder that was their CORETRACE_DIR
    dir: PathBuf,
    /// How many recovered reports to keep in the output folder
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    keep: u32,
    #[command(flatten)]
    filing: Filing,
    #[command(flatten)]
    reading: Reading,
}

impl Recover {
    pub fn run(self) -> Result<ExitCode> {
        // A service's first start finds no folder.
        if let Some(error) = self.dir.read_dir().err().filter(|error| error.kind() != std::io::ErrorKind::NotFound) {
            return Err(Error::reading(&self.dir, &error));
        }
        let outcomes =
            left_ring_files(&self.dir).map(|(path, _lock)| self.recover(&path).map_err(console::say).is_ok());
        let outcomes: Vec<bool> = outcomes.collect();
        if outcomes.is_empty() {
            console::say(format!("no dead process left a ring file in {}", self.dir.display()));
        }
        self.remove_oldest_reports();
        Ok(if outcomes.is_empty() || outcomes.contains(&true) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn recover(&self, path: &Path) -> Result<()> {
        let input = Input { origin: Origin::Left(&BTreeMap::new()), ..Input::new(path) };
        let evidence = read_file(&input, self.reading.read_options(None)?)?;
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string().replace([':', '-', '.'], "");
        let delivered = self.filing.file(evidence, &self.reading, &format!("{PREFIX}{now}-"))?;
        self.filing.print(&delivered)?;
        delivered.failure.map_or(Ok(()), Err)?;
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
        stems.sort_unstable();
        stems.dedup();
        for file in stems.iter().rev().skip(self.keep as usize).flat_map(|stem| self.filing.files_of(stem)) {
            fs::remove_file(file).ok();
        }
    }
}
