//! Reads the command's processes: a live one from its memory, and a dead one from the ring file that it left.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use super::closings::Closings;
use super::mappings::ring_files_of;
use super::tree;
use super::watchpoints::Watcher;
use crate::base::error::{Error, Result};
use crate::base::files::name_of;
use crate::model::ids::Pid;
use crate::pipeline::ring_folder::{LeftFile, left_ring_files};
use crate::pipeline::tree::read_hangs;
use crate::pipeline::{Input, Occasion, Origin, ReadOptions, Readout, Witness, read_file, read_process};

/// This bounds the time that a command which kills many processes can cost.
const MAX_SENDERS_READ: usize = 8;

/// What was read of a process that may not die after all.
pub struct Early {
    pub readout: Result<Readout>,
    pub ring_files: Vec<OsString>,
}

pub struct Reader<'a> {
    /// Where the processes keep their ring files.
    folder: Option<PathBuf>,
    closings: Option<Arc<Closings>>,
    read_options: &'a dyn Fn() -> Result<ReadOptions>,
    pub watcher: &'a mut Watcher,
    senders_read: usize,
}

impl<'a> Reader<'a> {
    pub fn new(
        folder: Option<&Path>,
        read_options: &'a dyn Fn() -> Result<ReadOptions>,
        watcher: &'a mut Watcher,
    ) -> Self {
        let closings = folder.and_then(Closings::watch);
        Self { folder: folder.map(PathBuf::from), closings, read_options, watcher, senders_read: 0 }
    }

    pub fn read(&mut self, pid: Pid, occasion: Occasion) -> Early {
        let (ring_files, read_options) = (ring_files_of(pid), self.read_options);
        let read = |watch_log| read_process(pid.0, ReadOptions { watch_log, ..read_options()? }, occasion);
        Early { readout: self.watcher.while_released(pid, read), ring_files }
    }

    /// Removes the ring files of a process that has been read. If reading failed, they stay and are read later.
    pub fn retire_files(&self, early: Early) -> Result<Readout> {
        let readout = early.readout?;
        if let Some(folder) = &self.folder {
            for name in early.ring_files {
                std::fs::remove_file(folder.join(name)).ok();
            }
        }
        Ok(readout)
    }

    /// Adds the process that sent the fatal signal, if it is another of the tree and its rings can tell what led to that.
    pub fn add_sender(&mut self, death: &mut Readout, sender: Pid) {
        let capture = death.capture();
        let is_other = capture.pid != Some(sender) && sender != tree::own_pid() && tree::is_descendant(sender);
        if !is_other || self.senders_read == MAX_SENDERS_READ || ring_files_of(sender).is_empty() {
            return;
        }
        self.senders_read += 1;
        let end_ticks = capture.recordings.iter().find(|each| each.is_native()).and_then(|each| each.ended_ticks);
        if let Ok(relative) = self.read(sender, Occasion::Sender(end_ticks)).readout {
            death.add_relative(relative);
        }
    }

    /// The ring files that dead processes have left: those of `owner`, or else all.
    pub fn left_files(&self, owner: Option<Pid>) -> impl Iterator<Item = LeftFile> + use<> {
        let prefix = owner.map_or(String::new(), |pid| format!("{pid}-"));
        let all = self.folder.as_deref().map(left_ring_files).into_iter().flatten();
        all.filter(move |left| name_of(&left.path).starts_with(&prefix))
    }

    /// Reads and removes the ring file of a process that has ended, with `status` if that is known.
    pub fn take_left_file(&self, path: &Path, status: Option<ExitStatus>) -> Result<Readout> {
        let ticks = self.closings.as_ref().and_then(|closings| closings.ticks_of(path));
        let input = Input { origin: Origin::Left(Witness { status, ticks }), ..Input::new(path) };
        let death = (self.read_options)().and_then(|mut options| {
            options.search.defers_downloads = true;
            read_file(&input, options)
        });
        std::fs::remove_file(path).ok();
        death
    }

    /// Reads every process that is still alive. Call it before any is killed, since one's death may wake another.
    pub fn read_hangs(&mut self, timeout: Duration) -> Vec<Result<Readout>> {
        let (planners, others): (Vec<_>, Vec<_>) =
            tree::stats_of_descendants().into_iter().partition(|stat| tree::is_planner(tree::pid_in(stat)));
        let mut hangs = Vec::new();
        if !planners.is_empty() {
            let cause = "the timeout came while coretrace was still planning where to patch a program";
            hangs.push(Err(Error::new(cause, "give the first run of a build more time; its plan is kept")));
        }
        let go_betweens = others.iter().filter(|stat| planners.iter().any(|planner| planner.ppid == stat.pid));
        let held_up: Vec<Pid> = go_betweens.flat_map(|stat| [tree::pid_in(stat), tree::parent_in(stat)]).collect();
        let mut processes = Vec::new();
        for pid in others.iter().map(tree::pid_in).filter(|pid| !held_up.contains(pid)) {
            let watch_log = self.watcher.release(pid);
            match (self.read_options)() {
                Ok(options) => processes.push((pid.0, ReadOptions { watch_log, ..options })),
                Err(error) => hangs.push(Err(error)),
            }
        }
        self.watcher.release_all();
        hangs.extend(read_hangs(processes, timeout));
        hangs
    }
}
