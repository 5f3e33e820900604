//! Standard output and standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::base::error::{Error, Result};
use crate::base::text::{printable, without_commands};

/// Styles reach a terminal only. A reader that has seen enough and closed the pipe is no error.
pub fn print(text: impl Display) -> Result<()> {
    let mut out = anstream::stdout().lock();
    match out.write_all(text.to_string().as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Error::writing("standard output".as_ref(), &error)),
        _ => Ok(()),
    }
}

/// Progress, warnings and errors.
pub fn say(text: impl Display) {
    writeln!(std::io::stderr(), "coretrace: {}", without_commands(&printable(&text.to_string()))).ok();
}

/// A bar on standard error, if that is a terminal. It appears with the first update.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(activity: &'static str) -> Self {
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {bytes}").unwrap_or_else(|_| ProgressStyle::default_bar());
        Self(ProgressBar::no_length().with_style(style).with_message(activity).with_finish(ProgressFinish::AndClear))
    }

    pub fn update(&self, bytes: u64, total: Option<u64>) {
        if let Some(total) = total {
            self.0.set_length(total);
        }
        self.0.set_position(bytes);
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}
