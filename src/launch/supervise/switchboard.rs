//! The folder and the sockets through which recorders reach the supervisor. `recorder/runtime/owner/owner.h` has
//! the other side of each message.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use tempfile::TempDir;
use zerocopy::FromBytes;

use super::tree;
use super::watchpoints::Announcement;
use crate::base::bytes::Fields;
use crate::format::ring::SanitizerError;
use crate::model::ids::Pid;

pub enum Message {
    /// The caller has taken a fatal signal. It gives the name of its ring file, if it has one.
    Crash(Option<OsString>),
    /// A Rust panic has begun that may yet be caught.
    Panicking,
    EndedByPanic,
    SanitizerFailed(SanitizerError),
    /// The caller is exiting with this status, and may be in a handler for a fault.
    Failing(i32),
    /// The caller is about to call `kill` with these arguments.
    Killing {
        target: i32,
        signal: i32,
    },
    /// The caller has learned that this child died of this signal.
    Reaped {
        pid: Pid,
        signal: i32,
    },
    /// The caller is about to start a program that will not call in.
    StartingUnwatched(Unwatched),
    Announcing(Announcement),
}

/// Why a program will not call in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unwatched {
    LacksSettings,
    LacksPreload,
    LibraryOutOfReach,
}

/// A message from a process, which stays blocked until this is dropped.
pub struct Call {
    pub pid: Pid,
    pub message: Message,
    _line: UnixStream,
}

/// The folder for ring files, and the sockets that processes call. A process of the tree may have changed its user, so
/// anyone may write to the folder. Its parent cannot be listed, so only those who were given its name can find it.
pub struct Switchboard {
    _hiding_place: TempDir,
    folder: PathBuf,
    in_folder: UnixListener,
    /// An abstract socket, for a process that has changed its root. Anyone can find it, so only the tree's calls are
    /// taken.
    by_name: UnixListener,
}

/// Makes the parent of the ring files' folder, in memory where possible, so that rings are never written to a disk.
fn hiding_place() -> io::Result<TempDir> {
    const ROOM: u64 = 256 << 20;
    let has_room =
        nix::sys::statvfs::statvfs("/dev/shm").is_ok_and(|shm| shm.blocks_available() * shm.fragment_size() >= ROOM);
    let mut builder = tempfile::Builder::new();
    builder.prefix("coretrace-").permissions(Permissions::from_mode(0o700));
    if has_room && let Ok(folder) = builder.tempdir_in("/dev/shm") {
        return Ok(folder);
    }
    builder.tempdir()
}

impl Switchboard {
    /// Makes the folder and the sockets, and names them in the environment of `command`.
    pub fn open(command: &mut Command) -> io::Result<Self> {
        let hiding_place = hiding_place()?;
        let folder = tempfile::Builder::new().prefix("").rand_bytes(12).tempdir_in(&hiding_place)?.keep();
        // /proc/net/unix shows everyone the path that a socket was bound to, so it moves to the folder afterwards.
        let (first_path, path) = (hiding_place.path().join("socket"), folder.join("supervisor"));
        let in_folder = UnixListener::bind(&first_path)?;
        fs::rename(&first_path, &path)?;
        for (path, mode) in [(&*path, 0o666), (&folder, 0o1733), (hiding_place.path(), 0o711)] {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        let name = format!("{}-{}", crate::base::files::name_of(hiding_place.path()), std::process::id());
        let by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        in_folder.set_nonblocking(true)?;
        by_name.set_nonblocking(true)?;
        command.env("CORETRACE_DIR", &folder).env("CORETRACE_SUPERVISOR", name);
        Ok(Self { _hiding_place: hiding_place, folder, in_folder, by_name })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The listening sockets, which become readable when a process calls.
    pub fn lines(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.in_folder.as_fd(), self.by_name.as_fd()].into_iter()
    }

    /// `None` if no process is calling. `meanwhile` is called whenever the caller is slow to speak.
    pub fn next_call(&self, meanwhile: &mut dyn FnMut()) -> Option<Call> {
        let accept = |listener: &UnixListener| {
            let (line, _) = listener.accept().ok()?;
            Some((Pid(getsockopt(&line, PeerCredentials).ok()?.pid() as u32), line))
        };
        let of_tree = || accept(&self.by_name).filter(|&(pid, _)| tree::is_descendant(pid));
        let (pid, line) = accept(&self.in_folder).or_else(of_tree)?;
        Some(Call {
            pid,
            message: read_message(Patient { line: &line, since: Instant::now(), meanwhile }).ok()?,
            _line: line,
        })
    }
}

/// A line whose caller may be traced, and then cannot go on speaking until the supervisor lets it.
struct Patient<'a> {
    line: &'a UnixStream,
    since: Instant,
    meanwhile: &'a mut dyn FnMut(),
}

impl Read for Patient<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        const PATIENCE: Duration = Duration::from_secs(5);
        while poll(&mut [PollFd::new(self.line.as_fd(), PollFlags::POLLIN)], 1u8) != Ok(1) {
            if self.since.elapsed() > PATIENCE {
                return Err(io::ErrorKind::TimedOut.into());
            }
            (self.meanwhile)();
        }
        self.line.read(bytes)
    }
}

pub fn read_message(line: impl Read) -> io::Result<Message> {
    let (mut reader, mut word) = (BufReader::new(line.take(libc::PATH_MAX as u64)), Vec::new());
    reader.read_until(0, &mut word)?;
    Ok(match word.strip_suffix(b"\0").ok_or(io::ErrorKind::UnexpectedEof)? {
        b"panicking" => Message::Panicking,
        b"ended by its panic" => Message::EndedByPanic,
        b"sanitizer" => Message::SanitizerFailed(SanitizerError::read_from_io(reader)?),
        b"failing" => Message::Failing(i32::read_from_io(reader)?),
        b"killing" => <[i32; 2]>::read_from_io(reader).map(|[target, signal]| Message::Killing { target, signal })?,
        b"reaped" => {
            <[i32; 2]>::read_from_io(reader).map(|[pid, signal]| Message::Reaped { pid: Pid(pid as u32), signal })?
        }
        b"unwatched" => Message::StartingUnwatched(match u32::read_from_io(reader)? {
            0 => Unwatched::LacksSettings,
            1 => Unwatched::LacksPreload,
            _ => Unwatched::LibraryOutOfReach,
        }),
        b"starting" => Message::Announcing(Announcement::Starting),
        b"forked" => Message::Announcing(Announcement::Forked),
        b"loaded" => Message::Announcing(Announcement::LoadedModules),
        b"allocated" => {
            let [address, site, ordinal] = <[u64; 3]>::read_from_io(reader)?;
            Message::Announcing(Announcement::Allocated { address, site: site as u32, ordinal: ordinal as u32 })
        }
        ring_file => Message::Crash(ring_file.c_path().file_name().map(OsString::from)),
    })
}
