use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};

use clap::Args;

use super::console;
use super::expected::Expectations;
use super::supervising::{Preloading, Supervising, end_like};
use crate::base::count::count_of;
use crate::base::error::{Error, Result};
use crate::launch::supervise::CommandEnd;
use crate::launch::why::{Answer, Client, Inquiry};
use crate::model::inspection::runs::Question;
use crate::model::timeline::Timeline;
use crate::pipeline::ReadOptions;

const DEFAULT_RUNS: u32 = 8;

/// Run a command until its crash is explained, with guard pages and watchpoints. Its side effects repeat
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace why -- ./server --config test.conf")]
pub struct Why {
    /// Run the command at most this often, and wait that long for a crash that comes only sometimes
    /// [default: 8, or 2 if it does not crash]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    #[command(flatten)]
    options: Supervising,
}

struct CommandLine<'a> {
    options: &'a Supervising,
    expectations: Expectations,
}

impl Client for CommandLine<'_> {
    fn command(&self, is_recorded: bool) -> Result<Command> {
        let preloading = if is_recorded { Preloading::Record } else { Preloading::OnlyWatch };
        self.options.command(preloading).map(|(command, _)| command)
    }

    fn read_options(&self) -> Result<ReadOptions> {
        self.options.reading.read_options(None)
    }

    fn is_expected(&self, death: &Timeline) -> bool {
        self.expectations.rule_for(death, death.command.as_ref()).is_some()
    }

    fn announce(&self, number: u32, question: &Question) {
        console::say(format!("run {number}: {}", question.purpose()));
    }

    fn warn(&self, error: Error) {
        console::say(error);
    }
}

impl Why {
    pub fn run(mut self) -> Result<ExitCode> {
        let expectations = self.options.prepare()?;
        let options = &self.options;
        let inquiry = Inquiry {
            client: &CommandLine { options, expectations },
            ignores_success: options.only_on_failure,
            first_guard: options.guarding.guard()?,
            timeout: options.timeout,
            most_runs: self.runs.unwrap_or(DEFAULT_RUNS),
            waits_for_crash: self.runs.is_some(),
        };
        // Every run has the same obstacles to recording, so they are said once, before the first.
        if let (_, Some(note)) = options.command(Preloading::Record)? {
            console::say(note);
        }
        match inquiry.run() {
            Ok(answer) => self.deliver(answer),
            Err(obstacle) => Ok(options.run_unwatched(&obstacle)),
        }
    }

    fn deliver(&self, answer: Answer) -> Result<ExitCode> {
        let Supervising { filing, reading, .. } = &self.options;
        let runs = count_of(answer.runs, "run");
        match answer.death {
            Some(readout) => {
                let delivered = filing.file(filing.explain(readout, reading)?, "");
                console::print(filing.spell_under_signature(&delivered))?;
                if let Some(failure) = delivered.failure {
                    console::say(failure);
                }
            }
            None if self.runs.is_some() => console::say(format!("nothing crashed in {runs}")),
            None => console::say(format!("nothing crashed in {runs}; if it crashes only sometimes, give --runs")),
        }
        if answer.other_deaths > 0 {
            let others = count_of(answer.other_deaths, "later death");
            console::say(format!("{others} in that run went unexplained; `coretrace run` reports them all"));
        }
        if let Some(signal) = answer.interruption {
            return Ok(end_like(CommandEnd::Finished {
                status: ExitStatus::from_raw(signal),
                blind_spots: Vec::new(),
            }));
        }
        if let Some(question) = answer.open_question {
            console::say(format!("one more run may tell more, {}; give --runs a larger number", question.purpose()));
        }
        Ok(end_like(answer.end))
    }
}
