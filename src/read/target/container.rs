//! Unpacks an input that is compressed, wrapped in an apport report, or comes through a pipe.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::os::unix::fs::FileExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytesize::ByteSize;
use lz4_flex::frame::FrameDecoder;

use super::core;
use crate::base::error::{Error, Result};

/// How much is unpacked at a time. The first such piece holds the headers of any ordinary core.
const HEAD_SIZE: u64 = 1 << 20;
/// An apport report holds a compressed core, and may itself be compressed.
const MAX_LAYERS: usize = 4;

type Stream<'a> = Box<dyn Read + 'a>;

#[derive(Clone, Copy)]
enum Container {
    Zstd,
    Lz4,
    Xz,
    Gzip,
    Apport,
}

fn container_of(head: &[u8]) -> Option<Container> {
    match head {
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Container::Zstd),
        [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] => Some(Container::Lz4),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Container::Xz),
        [0x1f, 0x8b, ..] => Some(Container::Gzip),
        _ => head.starts_with(b"ProblemType:").then_some(Container::Apport),
    }
}

pub fn is_container(bytes: &[u8]) -> bool {
    container_of(bytes).is_some()
}

pub struct Unpacked {
    /// The unpacked content, in a sparse temporary file that is already unlinked.
    pub file: File,
    /// Why the stream ended early.
    pub failure: Option<io::Error>,
}

/// Opens every layer. Returns the innermost stream, its first bytes, and any error in reading those.
fn peel<'a>(input: impl Read + 'a, head_size: u64) -> io::Result<(Stream<'a>, Vec<u8>, Option<io::Error>)> {
    let mut stream: Stream = Box::new(input);
    let (mut head, mut failure) = (Vec::new(), None);
    for layer in 0.. {
        failure = stream.by_ref().take(head_size).read_to_end(&mut head).err().or(failure);
        let Some(container) = container_of(&head) else { break };
        if layer == MAX_LAYERS {
            break;
        }
        stream = open_layer(container, BufReader::new(Cursor::new(std::mem::take(&mut head)).chain(stream)))?;
    }
    Ok((stream, head, failure))
}

/// Enough of the content to tell what it is.
pub fn first_bytes(input: impl Read) -> Vec<u8> {
    peel(input, 64).map(|(_, head, _)| head).unwrap_or_default()
}

/// Unpacks the input into a temporary file. Stops after the first bytes if `is_wanted` rejects them, so that the caller
/// can say what they are.
pub fn unpack(input: impl Read, name: &str, max_size: u64, is_wanted: fn(&[u8]) -> bool) -> Result<Unpacked> {
    let unreadable = |error| Error::new(format!("cannot unpack {name}: {error}"), "copy the whole file again");
    let (mut stream, head, mut failure) = peel(input, HEAD_SIZE).map_err(unreadable)?;
    if !is_wanted(&head)
        && let Some(error) = failure
    {
        return Err(unreadable(error));
    }
    let too_large = || {
        Error::new(
            format!("{name} unpacks to more than the limit of {}", ByteSize(max_size)),
            "raise it with --max-unpacked-size",
        )
    };
    let declared = core::declared_size(&head);
    if declared.is_some_and(|size| size > max_size) {
        return Err(too_large());
    }
    let folder = std::env::temp_dir();
    let no_room = |error| {
        Error::new(format!("cannot unpack {name} in {}: {error}", folder.display()), "set TMPDIR to a folder with room")
    };
    let file = tempfile::tempfile_in(&folder).map_err(no_room)?;
    let (mut chunk, mut size) = (head, 0);
    let mut goes_on = is_wanted(&chunk);
    while !chunk.is_empty() {
        write_sparsely(&file, &chunk, size).map_err(no_room)?;
        size += chunk.len() as u64;
        if size > max_size {
            return Err(too_large());
        }
        chunk.clear();
        // A little past a core's last segment come its section headers, and then the stream's checksum.
        goes_on &= failure.is_none() && declared.is_none_or(|declared| size < declared.saturating_add(64 * HEAD_SIZE));
        if goes_on {
            failure = stream.by_ref().take(HEAD_SIZE).read_to_end(&mut chunk).err();
        }
    }
    file.set_len(size).map_err(no_room)?;
    Ok(Unpacked { file, failure })
}

fn write_sparsely(file: &File, bytes: &[u8], mut offset: u64) -> io::Result<()> {
    const BLOCK: usize = 16 << 10;
    for block in bytes.chunks(BLOCK) {
        if *block != [0; BLOCK][..block.len()] {
            file.write_all_at(block, offset)?;
        }
        offset += block.len() as u64;
    }
    Ok(())
}

/// A reader of one layer's content. Each decompressor reads on through concatenated frames.
fn open_layer<'a>(container: Container, input: impl BufRead + 'a) -> io::Result<Stream<'a>> {
    Ok(match container {
        Container::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(input)?;
            decoder.window_log_max(31)?; // For `zstd --long`.
            Box::new(decoder)
        }
        Container::Lz4 => Box::new(Lz4Frames(Some(FrameDecoder::new(input)))),
        Container::Xz => Box::new(lzma_rust2::XzReader::new(input, true)),
        Container::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        Container::Apport => Box::new(ApportCore::find(input)?),
    })
}

/// Reads concatenated LZ4 frames, since lz4_flex's decoder stops after one.
struct Lz4Frames<Input: Read>(Option<FrameDecoder<Input>>);

impl<Input: BufRead> Read for Lz4Frames<Input> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.0 {
            match decoder.read(buffer)? {
                0 if !buffer.is_empty() && !decoder.get_mut().fill_buf()?.is_empty() => {
                    self.0 = self.0.take().map(|done| FrameDecoder::new(done.into_inner()));
                }
                count => return Ok(count),
            }
        }
        Ok(0)
    }
}

/// The value of an apport report's `CoreDump` field: indented lines, each base64 on its own.
struct ApportCore<Input> {
    input: Input,
    decoded: Cursor<Vec<u8>>,
}

impl<Input: BufRead> ApportCore<Input> {
    fn line(input: &mut Input) -> io::Result<Vec<u8>> {
        const MAX_LINE: u64 = 1 << 28;
        let mut line = Vec::new();
        input.take(MAX_LINE).read_until(b'\n', &mut line).map(|_| line)
    }

    fn find(mut input: Input) -> io::Result<Self> {
        loop {
            match Self::line(&mut input)? {
                line if line.is_empty() => return Err(io::Error::other("this apport report has no CoreDump field")),
                line if line.trim_ascii_end() == b"CoreDump: base64" => {
                    return Ok(Self { input, decoded: Cursor::default() });
                }
                _ => {}
            }
        }
    }
}

impl<Input: BufRead> Read for ApportCore<Input> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() && self.input.fill_buf()?.starts_with(b" ") {
            let line = Self::line(&mut self.input)?;
            let text = line.trim_ascii();
            let whole_groups = &text[..text.len() - text.len() % 4];
            self.decoded = Cursor::new(BASE64_STANDARD.decode(whole_groups).map_err(io::Error::other)?);
        }
        self.decoded.read(buffer)
    }
}
