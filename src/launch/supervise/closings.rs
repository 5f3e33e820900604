//! When each ring file was closed. A process keeps its file open to its very end, so that is the time of a kill.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use crate::read::target::live::clocks::ticks_now;

pub struct Closings {
    events: Inotify,
    /// The CPU's counter at each file's latest closing.
    ticks: Mutex<BTreeMap<OsString, u64>>,
}

impl Closings {
    /// A thread takes the times until the folder is removed, since the supervisor may be busy reading a process.
    /// `None` where the user has no inotify instance or thread left.
    pub fn watch(folder: &Path) -> Option<Arc<Self>> {
        let events = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok()?;
        let unless_removed = AddWatchFlags::from_bits_retain(libc::IN_EXCL_UNLINK);
        events.add_watch(folder, AddWatchFlags::IN_CLOSE_WRITE | AddWatchFlags::IN_DELETE | unless_removed).ok()?;
        let closings = Arc::new(Self { events, ticks: Mutex::default() });
        let watched = closings.clone();
        let take_times = move || {
            while watched.take_events() {
                poll(&mut [PollFd::new(watched.events.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE).ok();
            }
        };
        std::thread::Builder::new().spawn(take_times).ok()?;
        Some(closings)
    }

    /// Notes the time of each closing that inotify has queued. Returns whether the folder is still there.
    fn take_events(&self) -> bool {
        let mut ticks = self.ticks.lock().unwrap_or_else(PoisonError::into_inner);
        for event in std::iter::from_fn(|| self.events.read_events().ok()).flatten() {
            match event.name {
                Some(name) if event.mask.contains(AddWatchFlags::IN_CLOSE_WRITE) => _ = ticks.insert(name, ticks_now()),
                Some(name) => _ = ticks.remove(&name),
                None if event.mask.contains(AddWatchFlags::IN_IGNORED) => return false,
                // The queue has overflowed, so a time that is known may not be the latest.
                None => ticks.clear(),
            }
        }
        true
    }

    pub fn ticks_of(&self, file: &Path) -> Option<u64> {
        self.take_events();
        self.ticks.lock().unwrap_or_else(PoisonError::into_inner).get(file.file_name()?).copied()
    }
}
