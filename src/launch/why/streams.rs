//! Gives every run the same standard input, and keeps the output of later runs out of the way.
//!
//! A terminal is replaced by a terminal. The C library sizes its buffers by what a stream is, so anything else would move
//! the heap's blocks from one run to the next.
//!
//! A terminal's input is passed on line by line.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::{OpenptyResult, Winsize, openpty};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};

use crate::base::lock::lock;
use crate::launch::supervise::without_signals;

const END_OF_FILE: u8 = 4;

pub enum Input {
    /// A file, to be read from this place each time.
    File(File, u64),
    /// What can be read only once, such as a pipe or a terminal.
    Stream(Arc<Mutex<Stream>>),
}

pub struct Stream {
    source: File,
    /// All that has been read from the source. The file has no name.
    copy: File,
    copied: u64,
    has_ended: bool,
}

/// The thread that feeds a run. It ends when this is dropped.
pub struct Feeding(Option<(io::PipeWriter, JoinHandle<()>)>);

impl Drop for Feeding {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

/// The size of the terminal on standard output, or zeros if there is none.
fn window_size() -> Winsize {
    let mut size = Winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request writes one `Winsize`, which outlives the call.
    unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &raw mut size) };
    size
}

/// The controlling and the program's end of a new terminal that echoes nothing.
fn terminal() -> io::Result<(File, OwnedFd)> {
    let OpenptyResult { master: control, slave: own } = openpty(&window_size(), None)?;
    let mut modes = tcgetattr(&own)?;
    modes.local_flags.remove(LocalFlags::ECHO);
    tcsetattr(&own, SetArg::TCSANOW, &modes)?;
    fcntl(&control, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    fcntl(&own, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok((control.into(), own))
}

/// The writing and the program's end of a new pipe.
fn pipe() -> io::Result<(File, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    Ok((OwnedFd::from(writer).into(), reader.into()))
}

pub fn discard_output(command: &mut Command) -> io::Result<()> {
    let stand_in = |descriptor: i32| -> io::Result<Stdio> {
        // SAFETY: the call takes no pointer.
        if unsafe { libc::isatty(descriptor) } != 1 {
            return Ok(Stdio::null());
        }
        let (mut control, own) = terminal()?;
        without_signals(|| std::thread::Builder::new().spawn(move || io::copy(&mut control, &mut io::sink())))?;
        Ok(own.into())
    };
    command.stdout(stand_in(libc::STDOUT_FILENO)?).stderr(stand_in(libc::STDERR_FILENO)?);
    Ok(())
}

impl Input {
    pub fn new() -> io::Result<Self> {
        let mut source = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        if !source.is_terminal()
            && let Ok(place) = source.stream_position()
        {
            return Ok(Self::File(source, place));
        }
        Ok(Self::Stream(Arc::new(Mutex::new(Stream {
            source,
            copy: tempfile::tempfile()?,
            copied: 0,
            has_ended: false,
        }))))
    }

    pub fn connect(&self, command: &mut Command) -> io::Result<Feeding> {
        let stream = match self {
            Self::File(file, place) => {
                (&*file).seek(SeekFrom::Start(*place))?;
                return Ok(Feeding(None));
            }
            Self::Stream(stream) => stream.clone(),
        };
        let (sink, own) = if lock(&stream).source.is_terminal() { terminal()? } else { pipe()? };
        fcntl(&sink, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        command.stdin(own);
        let (stopped, stop) = io::pipe()?;
        let feed = move || _ = lock(&stream).feed(sink, &stopped);
        Ok(Feeding(Some((stop, without_signals(|| std::thread::Builder::new().spawn(feed))?))))
    }
}

/// Waits until `file` is ready, and fails if the run ends first.
fn wait_for(file: Option<&File>, event: PollFlags, stopped: &io::PipeReader, patience: PollTimeout) -> io::Result<()> {
    let mut sources = vec![PollFd::new(stopped.as_fd(), PollFlags::POLLIN)];
    sources.extend(file.map(|file| PollFd::new(file.as_fd(), event)));
    poll(&mut sources, patience).ok();
    if sources[0].any() == Some(true) { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
}

impl Stream {
    /// Gives a run what the earlier ones were given, and then whatever else comes.
    fn feed(&mut self, mut sink: File, stopped: &io::PipeReader) -> io::Result<()> {
        let (mut buffer, mut fed) = (vec![0; 1 << 16], 0);
        while fed < self.copied || !self.has_ended {
            if fed == self.copied {
                self.read_more(&mut buffer, stopped)?;
                continue;
            }
            let count = self.copy.read_at(&mut buffer, fed)?;
            wait_for(Some(&sink), PollFlags::POLLOUT, stopped, PollTimeout::NONE)?;
            match sink.write(&buffer[..count]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => fed += written? as u64,
            }
        }
        // Closing a terminal would hang it up, and lose what the program has not read yet.
        if self.source.is_terminal() {
            sink.write_all(&[END_OF_FILE])?;
            wait_for(None, PollFlags::empty(), stopped, PollTimeout::NONE)?;
        }
        Ok(())
    }

    fn read_more(&mut self, buffer: &mut [u8], stopped: &io::PipeReader) -> io::Result<()> {
        // What is typed while this is a background job is not for it.
        if tcgetpgrp(&self.source).is_ok_and(|foreground| foreground.as_raw() > 0 && foreground != getpgrp()) {
            return wait_for(None, PollFlags::empty(), stopped, PollTimeout::from(200u8));
        }
        wait_for(Some(&self.source), PollFlags::POLLIN, stopped, PollTimeout::NONE)?;
        let count = match self.source.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            count => count.unwrap_or(0),
        };
        self.copy.write_all_at(&buffer[..count], self.copied)?;
        (self.copied, self.has_ended) = (self.copied + count as u64, count == 0);
        Ok(())
    }
}
