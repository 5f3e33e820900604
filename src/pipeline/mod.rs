//! Runs the stages in order.

mod debugged;
mod file;
mod live;
pub mod output;
mod ring_file;
mod search_cores;

use std::io::{self, Write};

use rayon::prelude::*;

use crate::format::bundle;
use crate::model::names::Names;

use crate::base::error::Result;
use crate::base::limits::{MAX_FRAMES, MAX_FRAMES_OF_OTHERS};
use crate::model::capture::{self, Capture};
use crate::model::facts::Signal;
use crate::model::timeline::Timeline;
use crate::read::image::{Image, Locator, Module, Search};
use crate::read::ring;
use crate::read::target::Target;
use crate::read::unwind::Unwinder;
use crate::rebuild::{Selection, rebuild};
use crate::resolve::{self, Lines};

pub use crate::read::ring::LayoutFile;
pub use file::Input;
pub use ring_file::left_ring_files;
pub use search_cores::{explain_no_cores, find_cores};

/// Where a process's files are, and which in-house rings it has.
#[derive(Default)]
pub struct ReadOptions {
    pub search: Search,
    pub layouts: Vec<LayoutFile>,
}

/// A process as it was read.
pub struct Evidence {
    pub capture: Capture,
    image: Image,
    /// Those that a bundle came with.
    stored_names: Option<Names>,
}

impl Evidence {
    fn new(capture: Capture, image: Image) -> Self {
        Self { capture, image, stored_names: None }
    }

    pub fn of_target(target: &Target, ReadOptions { search, layouts }: ReadOptions) -> Result<Self> {
        let mut image = Image::of_target(target, Locator::new(search)?)?;
        let capture = capture(target, &mut image, &layouts);
        Ok(Self::new(capture, image))
    }

    /// Such as `server.1234`, and safe as a file name.
    pub fn process_name(&self) -> String {
        let program =
            self.capture.program.as_ref().map_or("process".into(), |path| crate::base::files::name_of(path.as_ref()));
        let is_plain = |each: char| each.is_alphanumeric() || "._+-".contains(each);
        let program: String = program
            .trim_start_matches(['.', '-'])
            .chars()
            .take(48)
            .map(|each| if is_plain(each) { each } else { '_' })
            .collect();
        format!("{program}.{}", self.capture.pid.unwrap_or_default())
    }

    pub fn names(&mut self, lines: Lines) -> Names {
        let Some(mut stored) = self.stored_names.take() else {
            return resolve::resolve(&self.capture, &self.image, lines);
        };
        if !stored.diagnostics.is_empty() {
            resolve::fill(&mut stored, &resolve::resolve(&self.capture, &self.image, lines));
        }
        stored
    }

    pub fn write_bundle(&self, names: &Names, out: &mut dyn Write) -> io::Result<()> {
        bundle::write(&self.capture, names, out)
    }

    pub fn timeline(&self, names: &Names, selection: &Selection) -> Result<Timeline> {
        let mut timeline = rebuild(&self.capture, names, selection)?;
        let built_at = self.image.modules().iter().filter_map(Module::built_at).max();
        timeline.sources = resolve::sources::load(names, &self.image.locator, built_at);
        timeline.diagnostics.extend(self.image.locator.diagnostics());
        Ok(timeline)
    }
}

/// Everything that needs the process's memory. Unloaded libraries join `image`.
fn capture(target: &Target, image: &mut Image, layouts: &[LayoutFile]) -> Capture {
    let process = &target.process;
    let memory = image.fill(&*target.memory);
    let share = (MAX_FRAMES_OF_OTHERS / process.threads.len().max(1)).min(MAX_FRAMES);
    let unwind = |unwinder: &mut Unwinder, thread: &crate::read::target::StoppedThread| capture::CapturedThread {
        tid: thread.tid,
        name: thread.name.clone(),
        thread_pointer: thread.registers.thread_pointer,
        inner_tid: thread.inner_tid,
        stack: unwinder
            .stack(&thread.registers, if Some(thread.tid) == process.crashed_tid { MAX_FRAMES } else { share }),
        wait: unwinder.wait(&thread.registers),
    };
    let (found, mut threads): (_, Vec<capture::CapturedThread>) = rayon::join(
        || ring::read(&ring::Source { process, memory: &memory, image, layouts }),
        || process.threads.par_iter().map_init(|| Unwinder::new(process, &memory, image), unwind).collect(),
    );
    let recorded_crash = found.crash();
    // Its tid is another one outside its PID namespace.
    let crashed_thread = recorded_crash.and_then(|crash| {
        let mut histories = found.recordings.iter().flat_map(|recording| &recording.histories);
        let pointer = histories
            .find(|history| history.tid == crash.tid && !history.has_exited)
            .and_then(|history| history.thread_pointer);
        let by_pointer = threads.iter().position(|thread| pointer.is_some() && thread.thread_pointer == pointer);
        by_pointer.or(threads.iter().position(|thread| thread.tid == crash.tid))
    });
    // The recorder's handler is no part of the program's stack.
    if let Some((index, context)) = crashed_thread.zip(recorded_crash.and_then(|crash| crash.context))
        && let Some(stack) = Unwinder::new(process, &memory, image).interrupted_stack(context, MAX_FRAMES)
    {
        (threads[index].stack, threads[index].wait) = (stack, None);
    }
    drop(memory);
    found.unloaded.into_iter().for_each(|identity| image.add(identity));
    // The recorder saw the signal's details even where the input leaves them out.
    let adds_details =
        |signal: &Signal| process.signal.is_none_or(|known| known.code.is_none() && known.number == signal.number);
    let recorded_tid = crashed_thread.map(|index| threads[index].tid).or(recorded_crash.map(|crash| crash.tid));
    Capture {
        pid: process.pid,
        command: process.command.clone(),
        signal: recorded_crash.map(|crash| crash.signal).filter(adds_details).or(process.signal),
        crashed_tid: process.crashed_tid.or(recorded_tid),
        threads,
        recordings: found.recordings,
        diagnostics: process.diagnostics.iter().cloned().chain(found.diagnostics).collect(),
        ..capture_of_image(image)
    }
}

fn capture_of_image(image: &Image) -> Capture {
    Capture {
        program: image.program().map(|program| program.identity.path.display().to_string()),
        modules: image.modules().iter().map(Module::facts).collect(),
        ..Capture::default()
    }
}
