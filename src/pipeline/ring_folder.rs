//! The ring files in a `CORETRACE_DIR`: whose process is dead, and which of those deaths are incidents.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use zerocopy::{FromZeros, IntoBytes};

use crate::base::error::{Error, Result};
use crate::base::files::open_regular;
use crate::format::ring::{ENDED, PROCESS_MAGIC, Process, STOP_ANNOUNCED, STOPPED_BY_SIGTERM};

/// What the start of a ring file says of its process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    /// The process exited, and had no right to remove its file.
    Exited,
    /// The process died of SIGTERM.
    Terminated,
    /// The process died without a crash, after `announce_stop`.
    Stopping,
    Dead,
}

pub struct LeftFile {
    pub path: PathBuf,
    pub state: State,
    /// Keeps a second reader from taking the file too.
    _lock: File,
}

/// Whether a ring file's process is alive. A recorder holds a lock on its file for as long as its process lives,
/// whatever becomes of the pid. If the lock is free, this takes it until `file` is closed.
pub fn is_in_use(file: &File) -> bool {
    file.try_lock().is_err()
}

fn registry_in(file: &File) -> Option<Process> {
    let mut registry = Process::new_zeroed();
    file.read_at(registry.as_mut_bytes(), 0).ok()?;
    (registry.header.magic == PROCESS_MAGIC).then_some(registry)
}

/// The state of a ring file's process, or `None` for any other file. A ring file that is cut short still counts, so
/// that reading it says what is wrong.
pub fn state_of(file: &File) -> Option<State> {
    registry_in(file)?;
    if is_in_use(file) {
        return Some(State::Running);
    }
    // The process may have ended since the first reading.
    let registry = registry_in(file)?;
    Some(match registry.stop {
        _ if registry.crash.ticks != 0 => State::Dead,
        _ if registry.problems & ENDED != 0 => State::Exited,
        STOPPED_BY_SIGTERM => State::Terminated,
        STOP_ANNOUNCED => State::Stopping,
        _ => State::Dead,
    })
}

pub fn paths_in(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// The ring files of dead processes, oldest first. Those of processes that exited are removed on the way.
pub fn left_ring_files(folder: &Path) -> impl Iterator<Item = LeftFile> + use<> {
    let mut paths = paths_in(folder);
    paths.sort_by_cached_key(|path| (path.metadata().and_then(|metadata| metadata.modified()).ok(), path.clone()));
    paths.into_iter().filter_map(|path| {
        let file = open_regular(&path).ok()?;
        let state = state_of(&file)?;
        // Another reader may have taken the file before this one got the lock.
        if !path.exists() {
            return None;
        }
        match state {
            State::Running => None,
            State::Exited => {
                std::fs::remove_file(&path).ok();
                None
            }
            state => Some(LeftFile { path, state, _lock: file }),
        }
    })
}

/// Notes in the file of each live process that it is about to be stopped on purpose. A process that has been killed
/// holds its file until its memory is freed, which takes seconds, so `is_dying` is asked of each pid.
pub fn announce_stop(folder: &Path, is_dying: impl Fn(u32) -> bool) -> Result<()> {
    let is_running = |file: File| {
        state_of(&file) == Some(State::Running) && registry_in(&file).is_some_and(|registry| !is_dying(registry.pid))
    };
    for path in paths_in(folder).into_iter().filter(|path| open_regular(path).is_ok_and(is_running)) {
        let file = File::options().write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&path);
        let place = std::mem::offset_of!(Process, stop) as u64;
        match file.and_then(|file| file.write_all_at(STOP_ANNOUNCED.as_bytes(), place)) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Err(Error::writing(&path, &error)),
            _ => {}
        }
    }
    Ok(())
}
