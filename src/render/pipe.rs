//! Lets one core format a large output while another writes it.

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};

/// Small enough to stay in the cache on its way.
const CHUNK: usize = 256 << 10;

pub struct Pipe {
    pub buffer: Vec<u8>,
    full: SyncSender<Vec<u8>>,
    spare: Receiver<Vec<u8>>,
}

/// Bytes that are appended many times. Short ones are padded, since a copy of a fixed size needs no call of `memcpy`.
#[derive(Clone)]
pub enum Snippet {
    Short { padded: [u8; Self::SHORT], length: usize },
    Long(Vec<u8>),
}

impl Snippet {
    const SHORT: usize = 64;

    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let (bytes, mut padded) = (bytes.into(), [0; Self::SHORT]);
        let Some(start) = padded.get_mut(..bytes.len()) else { return Self::Long(bytes) };
        start.copy_from_slice(&bytes);
        Self::Short { padded, length: bytes.len() }
    }

    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Short { length, .. } => *length,
            Self::Long(bytes) => bytes.len(),
        }
    }
}

impl Pipe {
    #[inline(always)]
    pub fn append(&mut self, snippet: &Snippet) {
        match snippet {
            Snippet::Short { padded, length } => self.append_first(*length, padded),
            Snippet::Long(bytes) => self.buffer.extend_from_slice(bytes),
        }
    }

    /// Appends the first `length` of some bytes.
    #[inline(always)]
    pub fn append_first<const N: usize>(&mut self, length: usize, bytes: &[u8; N]) {
        let start = self.buffer.len();
        if self.buffer.capacity() - start < N {
            return self.buffer.extend_from_slice(&bytes[..length]);
        }
        // SAFETY: the `N` bytes after the old end are within the capacity, and are written before they become part of it.
        unsafe {
            self.buffer.as_mut_ptr().add(start).cast::<[u8; N]>().write(*bytes);
            self.buffer.set_len(start + length.min(N));
        }
    }

    #[inline]
    pub fn send_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() < CHUNK { Ok(()) } else { self.send(self.buffer.len() / CHUNK * CHUNK) }
    }

    /// Sends the first `length` bytes. The kernel takes a quarter less time over writes of whole, aligned chunks.
    fn send(&mut self, length: usize) -> io::Result<()> {
        let mut next = self.spare.try_recv().unwrap_or_else(|_| Vec::with_capacity(CHUNK + 4096));
        next.extend_from_slice(&self.buffer[length..]);
        self.buffer.truncate(length);
        self.full.send(std::mem::replace(&mut self.buffer, next)).map_err(io::Error::other)
    }
}

pub fn through(out: &mut (dyn Write + Send), format: impl FnOnce(&mut Pipe) -> io::Result<()>) -> io::Result<()> {
    let (full, to_write) = sync_channel::<Vec<u8>>(4);
    let (written, spare) = channel();
    std::thread::scope(|scope| {
        let writer = scope.spawn(move || {
            for mut buffer in to_write {
                out.write_all(&buffer)?;
                buffer.clear();
                written.send(buffer).ok();
            }
            Ok(())
        });
        let mut pipe = Pipe { buffer: Vec::new(), full, spare };
        let formatted = format(&mut pipe).and_then(|()| pipe.send(pipe.buffer.len()));
        drop(pipe);
        // The writer's error is the cause of any in the formatter.
        writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(formatted)
    })
}
