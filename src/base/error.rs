//! The reason why there is no result.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use crate::base::text::printable;

/// Why there is no result, and what to do about it. It displays as one line that is safe on a terminal.
#[derive(Debug, Clone)]
pub struct Error {
    cause: String,
    remedy: String,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(cause: impl Display, remedy: impl Display) -> Self {
        Self { cause: cause.to_string(), remedy: remedy.to_string() }
    }

    pub(crate) fn reading(path: &Path, error: &io::Error) -> Self {
        Self::new(format!("cannot read {}: {error}", path.display()), "check the path and its permissions")
    }

    pub(crate) fn writing(path: &Path, error: &io::Error) -> Self {
        let remedy = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space, or write to another disk",
            _ => "choose a folder that exists and that you may write to",
        };
        Self::new(format!("cannot write {}: {error}", path.display()), remedy)
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}; {}", printable(&self.cause), printable(&self.remedy))
    }
}

impl std::error::Error for Error {}
