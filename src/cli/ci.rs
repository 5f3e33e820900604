use std::env;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;

use super::console;
use super::deliver::{Explained, Filing, IgnoredOptions};
use super::expected::{Expectations, Expecting};
use super::options::{Reading, parse_duration};
use crate::base::error::{Error, Result};
use crate::base::files::{Readers, create_folder, write_for};
use crate::base::text::{printable, without_commands};
use crate::pipeline::steering::survival::has_lived_on;
use crate::pipeline::{Copies, Form, Found, Input, explain_no_cores, find_deaths, read_file};
use crate::read::image::FolderIndex;
use crate::render::job::{Job, github, junit, markdown};
use crate::render::report;

/// Find every crash of a CI job or a fleet, and sum them up by signature
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace ci build --out crashes --since 1h")]
pub struct Ci {
    /// Folders with cores, bundles, ring files and binaries. The folder that kernel.core_pattern leads to is searched too
    #[arg(default_value = ".")]
    dirs: Vec<PathBuf>,
    /// Ignore files older than this. A bare number is seconds [default: any age in DIRS, 6h elsewhere]
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_duration(text, "s"))]
    since: Option<Duration>,
    /// Exit with 3 if there is a crash that was not expected, or a core that is unreadable
    #[arg(long)]
    fail_on_crash: bool,
    #[command(flatten)]
    expecting: Expecting,
    #[command(flatten)]
    filing: Filing,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    _ignored: IgnoredOptions,
}

impl Ci {
    pub fn run(mut self) -> Result<ExitCode> {
        self.reading.pass_over_broken_settings();
        // A failed build may not have made its folder, and that must not hide what else there is.
        let (folders, absent): (Vec<_>, Vec<_>) = self.dirs.iter().cloned().partition(|folder| folder.exists());
        absent.iter().for_each(|folder| console::say(format!("{} does not exist", folder.display())));
        let expectations = self.expecting.load()?;
        let Found { files, forbidden } = find_deaths(&folders, self.since, &self.filing.out);
        let (mut job, mut copies, index) = (Job::default(), Copies::default(), Arc::<FolderIndex>::default());
        let mut readers = Readers::Anyone;
        for (form, path) in files {
            let mut take = || {
                let mut options = self.reading.read_options(None)?;
                options.search.folders.extend(folders.iter().filter(|folder| folder.is_dir()).cloned());
                options.search.index = index.clone();
                let readout = read_file(&Input::new(&path), options)?;
                if (has_lived_on(readout.capture()) && !form.is_core()) || copies.is_copy(form, readout.capture()) {
                    return Ok(());
                }
                let death = self.filing.explain(readout, &self.reading)?;
                readers = readers.and(death.explanation.readers);
                self.add(&mut job, &path, form, death, &expectations)
            };
            if let Err(error) = take() {
                console::say(&error);
                job.unreadable.push((path, error.to_string()));
            }
        }
        let has_cores = job.has_crashes() || !job.unreadable.is_empty();
        if !has_cores && job.expected.is_empty() {
            job.notes = explain_no_cores();
        }
        let note = |path: &PathBuf| format!("{} was passed over: this user may not read it.", path.display());
        job.notes.extend(forbidden.iter().map(note));
        self.print_summary(&job)?;
        self.write_summaries(&job, readers)?;
        Ok(ExitCode::from(if has_cores && self.fail_on_crash { 3 } else { 0 }))
    }

    /// A bundle or a ring file can be opened again at any time, so only the first of a signature gets a report.
    fn add(&self, job: &mut Job, path: &Path, form: Form, death: Explained, expectations: &Expectations) -> Result<()> {
        let timeline = &death.explanation.timeline;
        if let Some(rule) = expectations.rule_for(timeline, death.command.as_ref()) {
            *job.expected.entry(rule.into()).or_default() += 1;
            return Ok(());
        }
        if !form.is_core() && job.knows_signature_of(timeline) {
            job.add(path, timeline, None);
            return Ok(());
        }
        let delivered = self.filing.file(death, "");
        if !self.filing.content.json {
            let heading = report::input_heading(path, self.filing.content.full);
            console::print(self.filing.spell(&delivered, &heading) + "\n")?;
        }
        if let Some(failure) = delivered.failure {
            console::say(failure);
        }
        job.add(path, &delivered.timeline, Some(delivered.files));
        Ok(())
    }

    fn print_summary(&self, job: &Job) -> Result<()> {
        if self.filing.content.json {
            return console::print(job.to_json());
        }
        let notes = job.notes.iter().map(|note| printable(note).into_owned());
        let lines: Vec<String> = [job.tally()]
            .into_iter()
            .chain(job.group_lines(self.filing.content.full))
            .chain(job.expected_lines())
            .chain(notes)
            .collect();
        console::print(without_commands(&(lines.join("\n") + "\n")))?;
        if env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true") {
            console::print(github::annotations(job, env::var_os("GITHUB_WORKSPACE").unwrap_or_default().as_ref()))?;
        }
        Ok(())
    }

    fn write_summaries(&self, job: &Job, readers: Readers) -> Result<()> {
        let out = &self.filing.out;
        create_folder(out)?;
        write_for(readers, &out.join("summary.md"), |file| {
            file.write_all(markdown::summary(job, usize::MAX).as_bytes())
        })?;
        write_for(readers, &out.join("summary.json"), |file| file.write_all(job.to_json().as_bytes()))?;
        write_for(readers, &out.join("junit.xml"), |file| junit::write(job, file))?;
        let Some(path) = env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else { return Ok(()) };
        let append = || {
            let mut file = File::options().append(true).create(true).open(&path)?;
            let room = github::MAX_SUMMARY_SIZE.saturating_sub(file.metadata()?.len() as usize);
            file.write_all(markdown::summary(job, room).as_bytes())
        };
        append().map_err(|error| Error::writing(path.as_ref(), &error))
    }
}
