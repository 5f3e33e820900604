//! Reads a live process with the shortest pause.

use super::{Evidence, ReadOptions, capture};
use crate::base::error::Result;
use crate::read::image::{Image, Locator};
use crate::read::target::live::Live;

impl Evidence {
    pub fn of_process(pid: u32, ReadOptions { mut search, layouts }: ReadOptions) -> Result<Self> {
        let live = Live::open(pid)?;
        let running = live.running()?;
        search.fallbacks = live.file_handles(&running.process);
        let mut image = Image::of_target(&running, Locator::new(search)?)?;
        // A rehearsal while it still runs loads the symbols, and the memory that the copies will need.
        capture(&running, &mut image, &layouts);
        let (mut capture, pause) = live.while_stopped(|stopped| capture(stopped, &mut image, &layouts))?;
        capture.paused_ns = Some(pause.as_nanos() as u64);
        for thread in &mut capture.threads {
            (thread.name, thread.inner_tid) = Live::describe_thread(thread.tid);
        }
        Ok(Self::new(capture, image))
    }
}
