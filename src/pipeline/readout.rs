//! What reading an input gives, whatever its kind.

use super::privacy::Privacy;
use crate::base::files::name_of;
use crate::model::capture::Capture;
use crate::model::names::Names;
use crate::read::image::{Image, Search};
use crate::read::ring::LayoutFile;
use crate::read::target::watch_log::WatchLog;

/// Where a process's files are, and which in-house rings it has.
#[derive(Default)]
pub struct ReadOptions {
    pub search: Search,
    pub layouts: Vec<LayoutFile>,
    /// For a live process: what watchpoints saw of it.
    pub watch_log: Option<WatchLog>,
}

/// All that was read from one input. It needs the process no longer, so a live one has been let go.
pub struct Readout {
    pub(super) capture: Capture,
    /// The process's files, which give the capture's addresses their names.
    pub(super) image: Image,
    /// The names that were stored in the bundle, if the input was one.
    pub(super) stored_names: Option<Names>,
    pub(super) privacy: Privacy,
    /// The other processes that bear on this one's hang or crash. They have no relatives themselves.
    pub(super) relatives: Vec<Readout>,
}

impl Readout {
    pub fn new(capture: Capture, image: Image) -> Self {
        Self { capture, image, stored_names: None, privacy: Privacy::default(), relatives: Vec::new() }
    }

    pub fn add_relative(&mut self, relative: Self) {
        self.relatives.push(relative);
    }

    pub fn capture(&self) -> &Capture {
        &self.capture
    }

    /// The symbols of the function at a code address, still mangled.
    pub fn symbols_at(&self, address: u64) -> Vec<&str> {
        self.image.symbols_at(address)
    }

    /// Whether a function with this symbol is among the crashed thread's innermost frames.
    pub fn has_crashed_in(&self, symbol: &str) -> bool {
        const MAX_FRAMES: usize = 16;
        let Some(crashed) = self.capture.crashed_thread() else { return false };
        let mut innermost = crashed.stack.frames.iter().take(MAX_FRAMES);
        innermost.any(|frame| self.symbols_at(frame.code_address()).contains(&symbol))
    }

    /// The program's name and pid, such as `server.1234`, made safe for a file name.
    pub fn process_name(&self) -> String {
        let program = self.capture.program.as_ref().map_or("process".into(), |path| name_of(path.as_ref()));
        let is_plain = |each: char| each.is_alphanumeric() || "._+-".contains(each);
        let program: String = program
            .trim_start_matches(['.', '-'])
            .chars()
            .take(48)
            .map(|each| if is_plain(each) { each } else { '_' })
            .collect();
        format!("{program}.{}", self.capture.pid.unwrap_or_default())
    }
}
