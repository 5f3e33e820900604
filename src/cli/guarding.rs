//! The option `--guard`, which `record`, `run` and `why` share.

use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;

use crate::base::error::{Error, Result};
use crate::launch::record::Guard;
use crate::launch::supervise::without_signals;
use crate::model::capture::Capture;
use crate::model::inspection::runs::{self, Reach};
use crate::pipeline::output::is_bundle;
use crate::pipeline::{Input, ReadOptions, read_file};

#[derive(Args)]
pub struct Guarding {
    /// Put heap blocks next to pages that fault, which makes latent bugs fatal: those of rare call sites and samples of
    /// the rest. With `all`, every block; with a bundle, also every block like those in its crash
    #[arg(long, value_name = "all|BUNDLE", num_args = 0..=1, require_equals = true, value_parser = parse_choice, default_missing_value = "")]
    guard: Option<Choice>,
}

#[derive(Clone)]
enum Choice {
    Some,
    All,
    Like(PathBuf),
}

fn parse_choice(text: &str) -> std::result::Result<Choice, &'static str> {
    match text {
        "" => Ok(Choice::Some),
        _ if text.eq_ignore_ascii_case("all") => Ok(Choice::All),
        _ if is_bundle(text.as_ref()) => Ok(Choice::Like(text.into())),
        _ => Err("write --guard, --guard=all, or --guard=FILE with the .ctb of an earlier crash"),
    }
}

/// A guard that also covers every block like those in the crash of a bundle.
fn guard_like(bundle: &Path) -> Result<Guard> {
    let mut options = ReadOptions::default();
    options.search.defers_downloads = true;
    let crash = without_signals(|| read_file(&Input::new(bundle), options))?;
    let guarding = crash.guarding();
    if guarding.suspects.is_empty() {
        let cause = format!("the crash in {} involves no known heap block", bundle.display());
        super::console::say(Error::new(cause, "the usual blocks are guarded, and --guard=all guards the rest"));
    }
    Ok(Guard::new(&guarding, crash.capture()))
}

impl Guarding {
    pub fn guard(&self) -> Result<Option<Guard>> {
        let plain = |reach| Guard::new(&runs::Guarding { reach, ..Default::default() }, &Capture::default());
        Ok(match &self.guard {
            None => None,
            Some(Choice::Some) => Some(plain(Reach::Some)),
            Some(Choice::All) => Some(plain(Reach::All)),
            Some(Choice::Like(bundle)) => Some(guard_like(bundle)?),
        })
    }

    pub fn apply_to(&self, command: &mut Command) -> Result<()> {
        if let Some(guard) = self.guard()? {
            guard.apply_to(command);
        }
        Ok(())
    }
}
