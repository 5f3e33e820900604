//! Reads the ring files that dead processes left.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use super::capture::capture_of_image;
use super::{Evidence, Input};
use crate::base::bytes::Fields;
use crate::base::diagnostic::{DEATH_UNSEEN, Diagnostic, RING_FILE_IN_USE};
use crate::base::error::{Error, Result};
use crate::base::files::open_regular;
use crate::format::ring::{ENDED, Process};
use crate::model::capture::Capture;
use crate::model::facts::{Ending, Signal};
use crate::read::image::{Image, Locator, Search};
use crate::read::ring;
use crate::read::target::{Target, ring_file};

const PROBLEMS_AT: usize = std::mem::offset_of!(Process, problems);

/// How a ring file came to be read. The file does not know how its process ended, but whoever found it may.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// The user named the file, and may have picked that of a process that still runs.
    Named,
    /// A dead process left the file. These are the exit statuses that are known, by pid.
    Left(&'a BTreeMap<u32, ExitStatus>),
}

/// A recorder holds a lock on its file for as long as its process lives, whatever becomes of the pid.
fn is_in_use(file: &File) -> bool {
    file.try_lock().is_err()
}

/// The ring files of dead processes, oldest first. Each comes with a lock, so that two readers do not both take it.
pub fn left_ring_files(folder: &Path) -> impl Iterator<Item = (PathBuf, File)> + use<> {
    let mut paths: Vec<PathBuf> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort_by_cached_key(|path| (path.metadata().and_then(|metadata| metadata.modified()).ok(), path.clone()));
    paths.into_iter().filter_map(|path| {
        let (file, mut start) = (open_regular(&path).ok()?, [0; PROBLEMS_AT + 4]);
        // A file that is cut short still counts, so that reading it says what is wrong.
        file.read_at(&mut start, 0).ok()?;
        if !ring_file::is_ring_file(&start) || is_in_use(&file) || !path.exists() {
            return None;
        }
        // A sandbox kept the process from removing its file when it exited.
        if start.u32_at(PROBLEMS_AT)? & ENDED != 0 {
            std::fs::remove_file(&path).ok();
            return None;
        }
        Some((path, file))
    })
}

pub fn read_ring_file(target: &Target, input: &Input, search: Search) -> Result<Evidence> {
    let locator = Locator::new(search)?;
    let no_modules = Image::of_identities(Vec::new(), locator.clone())?;
    let mut rings = ring::read(&ring::Source {
        process: &target.process,
        memory: &*target.memory,
        image: &no_modules,
        layouts: &[],
    });
    if let Some(trouble) = rings.diagnostics.first().filter(|_| rings.recordings.is_empty()) {
        return Err(Error::new(format!("cannot read {}: {}", input.name(), trouble.message), &trouble.remedy));
    }
    let notes = rings.notes.unwrap_or_default();
    let image = Image::of_identities(notes.loaded.into_iter().chain(rings.unloaded).collect(), locator)?;
    let (signal, ending, note) = match notes.crash {
        None if notes.snapshot.is_none() => unrecorded_end(input, notes.pid),
        crash => (crash.and_then(|crash| crash.signal), Ending::Evident, None),
    };
    ring::tail_calls::reconcile(&mut rings.recordings, &mut []);
    let capture = Capture {
        pid: notes.pid,
        window_ns: notes.snapshot.and_then(|snapshot| snapshot.window_ns),
        command: notes.command,
        signal,
        ending,
        crashed_tid: notes.crash.map(|crash| crash.tid),
        recordings: rings.recordings,
        diagnostics: note.into_iter().chain(rings.diagnostics).collect(),
        ..capture_of_image(&image)
    };
    Ok(Evidence::new(capture, image))
}

/// What can be said of a process whose recorder saw neither a fatal signal nor a snapshot.
fn unrecorded_end(input: &Input, pid: Option<u32>) -> (Option<Signal>, Ending, Option<Diagnostic>) {
    let status = match input.origin {
        Origin::Named if open_regular(input.path).is_ok_and(|file| is_in_use(&file)) => {
            let message = "The process is still running, and wrote to its rings while they were read.";
            return (None, Ending::Evident, Some(RING_FILE_IN_USE.because(message)));
        }
        Origin::Named => None,
        Origin::Left(statuses) => pid.and_then(|pid| statuses.get(&pid)),
    };
    if let Some(number) = status.and_then(ExitStatus::signal) {
        return (Some(Signal::plain(number)), Ending::Evident, None);
    }
    let message = match status.and_then(ExitStatus::code) {
        Some(code) => format!("The process ended with status {code} without calling exit, as sanitizers make it do."),
        None => {
            "The process ended unannounced: by a signal such as SIGKILL, SIGTERM or SIGPIPE, or by a sanitizer.".into()
        }
    };
    (None, Ending::Unexplained, Some(DEATH_UNSEEN.because(message)))
}
