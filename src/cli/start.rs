//! How `record` and `run` hand this process over to the command.

use std::io::ErrorKind;
use std::process::{Command, ExitCode};

use super::console;
use crate::launch::record::become_command;

/// Replaces this process with the command. If that fails, says why and gives the status that a shell would.
pub fn replace_with(command: Command) -> ExitCode {
    let program = command.get_program().to_owned();
    let error = become_command(command);
    console::say(format!("cannot run {}: {error}", program.display()));
    ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}
