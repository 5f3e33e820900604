use std::env;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::console;
use super::deliver::Filing;
use super::options::{Reading, parse_duration};
use crate::base::error::{Error, Result};
use crate::base::files::{create_folder, write_atomically};
use crate::base::text::without_commands;
use crate::pipeline::{Input, explain_no_cores, find_cores, read_file};
use crate::render::job::{Crash, Job, github, junit, markdown};
use crate::render::json;

/// Find every crash of a CI job and report on it
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace ci build --out crashes --since 1h")]
pub struct Ci {
    /// Folders with cores and binaries. The folder that kernel.core_pattern leads to is searched too
    #[arg(default_value = ".")]
    dirs: Vec<PathBuf>,
    /// Ignore cores older than this. A bare number is seconds [default: any age in DIRS, 6h elsewhere]
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_duration(text, "s"))]
    since: Option<Duration>,
    /// Exit with 3 if there is a core
    #[arg(long)]
    fail_on_crash: bool,
    #[command(flatten)]
    filing: Filing,
    #[command(flatten)]
    reading: Reading,
}

impl Ci {
    pub fn run(self) -> Result<ExitCode> {
        // A failed build may not have made its folder, and that must not hide what else there is.
        let (folders, absent): (Vec<_>, Vec<_>) = self.dirs.iter().cloned().partition(|folder| folder.exists());
        absent.iter().for_each(|folder| console::say(format!("{} does not exist", folder.display())));
        let mut job = Job::default();
        for core in find_cores(&folders, self.since) {
            match self.report(&core, &folders) {
                Ok(crash) => job.crashes.push(crash),
                Err(error) => {
                    console::say(&error);
                    job.unreadable.push((core, error.to_string()));
                }
            }
        }
        let has_cores = !job.crashes.is_empty() || !job.unreadable.is_empty();
        if !has_cores {
            job.notes = explain_no_cores();
        }
        self.print_summary(&job)?;
        self.write_summaries(&job)?;
        Ok(ExitCode::from(if has_cores && self.fail_on_crash { 3 } else { 0 }))
    }

    fn report(&self, core: &Path, folders: &[PathBuf]) -> Result<Crash> {
        let mut read_options = self.reading.read_options(None)?;
        read_options.search.folders.extend(folders.iter().filter(|folder| folder.is_dir()).cloned());
        let delivered = self.filing.file(read_file(&Input::new(core), read_options)?, &self.reading, "")?;
        if !self.filing.content.json {
            console::print(without_commands(&format!(
                "==== {}\n",
                crate::base::text::printable(&core.to_string_lossy())
            )))?;
            self.filing.print(&delivered)?;
            console::print("\n")?;
        }
        delivered.failure.into_iter().for_each(console::say);
        Ok(Crash::new(core, &delivered.timeline, delivered.files))
    }

    fn print_summary(&self, job: &Job) -> Result<()> {
        if self.filing.content.json {
            return console::print(json::to_text(&job.to_json()));
        }
        let notes = job.notes.iter().map(|note| crate::base::text::printable(note).into_owned());
        let lines: Vec<String> = [job.tally()].into_iter().chain(job.group_lines()).chain(notes).collect();
        console::print(without_commands(&(lines.join("\n") + "\n")))?;
        match env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true") {
            true => {
                console::print(github::annotations(job, env::var_os("GITHUB_WORKSPACE").unwrap_or_default().as_ref()))
            }
            false => Ok(()),
        }
    }

    fn write_summaries(&self, job: &Job) -> Result<()> {
        let out = &self.filing.out;
        create_folder(out)?;
        write_atomically(&out.join("summary.md"), |file| {
            file.write_all(markdown::summary(job, usize::MAX).as_bytes())
        })?;
        write_atomically(&out.join("summary.json"), |file| file.write_all(json::to_text(&job.to_json()).as_bytes()))?;
        write_atomically(&out.join("junit.xml"), |file| junit::write(job, file))?;
        let Some(path) = env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else { return Ok(()) };
        let append = || {
            let mut file = File::options().append(true).create(true).open(&path)?;
            let room = github::MAX_SUMMARY_SIZE.saturating_sub(file.metadata()?.len() as usize);
            file.write_all(markdown::summary(job, room).as_bytes())
        };
        append().map_err(|error| Error::writing(path.as_ref(), &error))
    }
}
