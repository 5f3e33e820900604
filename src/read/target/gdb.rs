//! Whatever gdb is debugging, as gdb-scripts/funtrace_gdb.py serves it. docs/gdb.md has the protocol.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::{Value, json};

use super::cache::Paged;
use super::{Arch, FileMapping, Process, Region, Registers, StoppedThread, Target, is_fatal, listed_path};
use crate::base::bytes::Fields;
use crate::base::error::{Error, Result};
use crate::base::lock::lock;
use crate::model::facts::Signal;
use crate::model::ids::{Pid, Tid};

const PROTOCOL_VERSION: u64 = 1;

/// The script's first line.
#[derive(Deserialize)]
pub struct Greeting {
    /// The core file that gdb has open, if any. The script then sends only paths, and no `process`.
    pub core: Option<PathBuf>,
    pub program: Option<PathBuf>,
    pub sysroot: Option<PathBuf>,
    process: Option<Inferior>,
}

#[derive(Deserialize)]
struct Inferior {
    architecture: String,
    pid: Pid,
    auxv: Vec<(u64, u64)>,
    mappings: Vec<Mapping>,
    /// The process's threads, starting with the one that is selected in gdb.
    threads: Vec<ReportedThread>,
}

#[derive(Deserialize)]
struct Mapping {
    start: u64,
    end: u64,
    offset: u64,
    permissions: Option<String>,
    path: String,
}

#[derive(Deserialize)]
struct ReportedThread {
    tid: Tid,
    name: Option<String>,
    registers: BTreeMap<String, u64>,
    /// The signal's number, its code, and the word that holds the address or the sender.
    signal: Option<(i32, i32, u64)>,
}

pub struct Connection(Mutex<BufReader<UnixStream>>);

impl Connection {
    pub fn accept(stream: UnixStream) -> Result<(Arc<Self>, Greeting)> {
        let remedy = "source the script that `coretrace gdb-script` prints, and use the commands that it adds";
        let mut reader = BufReader::new(stream);
        let mut line = String::new();
        reader.read_line(&mut line).map_err(|error| Error::new(format!("no word from gdb: {error}"), remedy))?;
        let garbled = |error| Error::new(format!("gdb's script is not understood: {error}"), remedy);
        let greeting: Value = serde_json::from_str(&line).map_err(garbled)?;
        if greeting["protocol"] != PROTOCOL_VERSION {
            let cause =
                format!("gdb's script speaks protocol {}, and this coretrace {PROTOCOL_VERSION}", greeting["protocol"]);
            return Err(Error::new(cause, remedy));
        }
        Ok((Arc::new(Self(reader.into())), serde_json::from_value(greeting).map_err(garbled)?))
    }

    /// Sends a request to the script, whose answer is a length and that many bytes. Any failure gives no bytes.
    fn ask(&self, request: Value) -> Vec<u8> {
        let mut reader = lock(&self.0);
        let mut exchange = || {
            reader.get_mut().write_all(format!("{request}\n").as_bytes())?;
            let (mut length, mut bytes) = ([0; 8], Vec::new());
            reader.read_exact(&mut length)?;
            reader.by_ref().take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
            io::Result::Ok(bytes)
        };
        exchange().unwrap_or_default()
    }

    /// A local copy of a file on a remote target.
    pub fn fetch(&self, path: &Path) -> Option<PathBuf> {
        Some(self.ask(json!({"file": path.to_str()?}))).filter(|copy| !copy.is_empty()).map(|copy| copy.c_path())
    }

    pub fn target(self: Arc<Self>, greeting: Greeting) -> Result<Target> {
        let inferior = greeting
            .process
            .ok_or_else(|| Error::new("gdb has no process and no core", "use `run`, `attach` or `core-file` first"))?;
        let arch = match inferior.architecture.as_str() {
            "i386:x86-64" | "i386:x86-64:intel" => Arch::X86_64,
            "aarch64" => Arch::Aarch64,
            other => {
                return Err(Error::new(
                    format!("this is a process for {other}"),
                    "coretrace reads x86-64 and aarch64 only",
                ));
            }
        };
        let mut process =
            Process { arch, pid: Some(inferior.pid), auxv: inferior.auxv.into_iter().collect(), ..Process::default() };
        for Mapping { start, end, offset, permissions, path } in inferior.mappings {
            if end <= start {
                continue;
            }
            let allows = |access| permissions.as_ref().is_none_or(|permissions| permissions.contains(access));
            process.regions.push(Region { range: start..end, writable: allows('w'), executable: allows('x') });
            if path.starts_with('/') {
                // From version 16 on, gdb ends each row of its table with a space.
                let path = listed_path(path.trim_end_matches(' ').as_bytes());
                process.files.push(FileMapping { range: start..end, offset, path });
            }
        }
        for ReportedThread { tid, name, registers, signal } in inferior.threads {
            // SIGTRAP is gdb's own breakpoint or step.
            let signal =
                signal.filter(|&(number, ..)| is_fatal(number) && number != libc::SIGTRAP && process.signal.is_none());
            if let Some((number, code, word)) = signal {
                (process.signal, process.crashed_tid) =
                    (Some(Signal::with_details(number, code, word, word as u32)), Some(tid));
            }
            let registers = Registers::from_names(arch, |name| registers.get(name).copied());
            process.threads.push(StoppedThread { tid, inner_tid: None, name, registers });
        }
        let read = move |address: u64, length: usize| self.ask(json!({"address": address, "length": length}));
        Ok(Target { process, memory: Box::new(Paged::new(read)) })
    }
}
