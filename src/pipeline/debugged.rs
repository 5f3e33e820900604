//! Reads what gdb is debugging.

use std::os::unix::net::UnixStream;

use super::capture::read_target;
use super::{Input, ReadOptions, Readout, read_file};
use crate::base::error::Result;
use crate::base::files::name_of;
use crate::read::target::gdb::Connection;

/// Reads the core or the live process that gdb has open. Returns the readout, and a name for the output files.
pub fn read_gdb(stream: UnixStream, mut options: ReadOptions) -> Result<(Readout, String)> {
    let (connection, greeting) = Connection::accept(stream)?;
    options.search.binary = greeting.program.clone();
    options.search.sysroot = options.search.sysroot.or(greeting.sysroot.clone());
    // gdb gives zeros, or a file's first contents, for memory that a core does not hold. So read the core itself.
    if let Some(core) = &greeting.core {
        return Ok((read_file(&Input::new(core), options)?, name_of(core)));
    }
    let target = connection.clone().target(greeting)?;
    options.search.fetch = Some(Box::new(move |path| connection.fetch(path)));
    let readout = read_target(&target, options)?;
    let name = readout.process_name();
    Ok((readout, name))
}
