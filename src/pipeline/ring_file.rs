//! Reads the ring files that dead processes left.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use super::{Evidence, capture_of_image};
use crate::base::diagnostic::{DEATH_UNSEEN, RING_FILE_IN_USE};
use crate::base::error::{Error, Result};
use crate::base::files::open_regular;
use crate::model::capture::Capture;
use crate::model::facts::Signal;
use crate::read::image::{Image, Locator, Search};
use crate::read::ring;
use crate::read::target::{Target, ring_file};

/// A recorder holds a lock on its file for as long as its process lives, whatever becomes of the pid.
fn is_in_use(file: &File) -> bool {
    file.try_lock().is_err()
}

/// Each with a lock, so that two readers do not both take it. The oldest comes first.
pub fn left_ring_files(folder: &Path) -> impl Iterator<Item = (PathBuf, File)> + use<> {
    let mut paths: Vec<PathBuf> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort_by_cached_key(|path| (path.metadata().and_then(|metadata| metadata.modified()).ok(), path.clone()));
    paths.into_iter().filter_map(|path| {
        let (file, mut magic) = (open_regular(&path).ok()?, [0; 8]);
        file.read_exact_at(&mut magic, 0).ok()?;
        (ring_file::is_ring_file(&magic) && !is_in_use(&file) && path.exists()).then_some((path, file))
    })
}

impl Evidence {
    pub(super) fn of_ring_file(target: &Target, name: &str, search: Search) -> Result<Self> {
        let locator = Locator::new(search)?;
        let no_modules = Image::of_identities(Vec::new(), locator.clone())?;
        let found = ring::read(&ring::Source {
            process: &target.process,
            memory: &*target.memory,
            image: &no_modules,
            layouts: &[],
        });
        if let Some(trouble) = found.diagnostics.first().filter(|_| found.recordings.is_empty()) {
            return Err(Error::new(format!("cannot read {name}: {}", trouble.message), &trouble.remedy));
        }
        let notes = found.notes.unwrap_or_default();
        let image = Image::of_identities(notes.loaded.into_iter().chain(found.unloaded).collect(), locator)?;
        let mut capture = Capture {
            pid: notes.pid,
            window_ns: notes.snapshot.and_then(|snapshot| snapshot.window_ns),
            command: notes.command,
            signal: notes.crash.map(|crash| crash.signal),
            crashed_tid: notes.crash.map(|crash| crash.tid),
            recordings: found.recordings,
            diagnostics: found.diagnostics,
            ..capture_of_image(&image)
        };
        if capture.signal.is_none() && notes.snapshot.is_none() {
            let message =
                "The process ended unannounced: by a signal such as SIGKILL, SIGTERM or SIGPIPE, or by a sanitizer.";
            capture.diagnostics.insert(0, DEATH_UNSEEN.because(message));
        }
        Ok(Self::new(capture, image))
    }

    /// For a ring file, which does not know how its process ended.
    pub fn set_cause_of_death(&mut self, status: ExitStatus) {
        let Some(unseen) = self.capture.diagnostics.iter().position(|each| DEATH_UNSEEN.is(each)) else { return };
        if let Some(code) = status.code() {
            let message =
                format!("The process ended with status {code} without calling exit, as sanitizers make it do.");
            self.capture.diagnostics[unseen] = DEATH_UNSEEN.because(message);
        } else {
            self.capture.diagnostics.remove(unseen);
            self.capture.signal = status.signal().map(Signal::plain);
        }
    }

    /// For a ring file that was named by the user, who may have picked a live one.
    pub fn note_if_alive(&mut self, path: &Path) {
        let unseen = self.capture.diagnostics.iter_mut().find(|diagnostic| DEATH_UNSEEN.is(diagnostic));
        if let Some(unseen) = unseen.filter(|_| open_regular(path).is_ok_and(|file| is_in_use(&file))) {
            *unseen =
                RING_FILE_IN_USE.because("The process is still running, and wrote to its rings while they were read.");
        }
    }
}
