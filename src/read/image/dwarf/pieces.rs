//! A section that is a row of tables which each begin with their length: units, line programs or location lists.
//!
//! A distribution compresses such a section as one zlib stream, which can only be read from its start, and a crash
//! needs a few hundredths of it. So a large one is inflated once without being kept. That pass cuts it into pieces of
//! whole tables, and saves the inflater at each cut, from which a piece is inflated again if it is needed.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::SectionId;
use object::CompressionFormat;

use super::inflater::Inflater;
use super::sections::{self, SectionReader, reader_of};
use crate::base::bytes::Fields;
use crate::base::limits::IS_FUZZED;
use crate::read::image::Binary;

/// How sections are cut.
#[derive(Clone, Copy)]
pub struct Cutting {
    /// A compressed section of up to this size is inflated whole and kept.
    pub most_kept_whole: usize,
    /// A piece ends with the table that takes it to this size. Each costs 47 KB for its saved inflater.
    pub piece_size: usize,
}

impl Cutting {
    pub const USUAL: Self = if IS_FUZZED {
        Self { most_kept_whole: 1 << 10, piece_size: 1 << 10 }
    } else {
        Self { most_kept_whole: 16 << 20, piece_size: 512 << 10 }
    };
}

pub struct Pieces(Storage);

enum Storage {
    InMemory(SectionReader),
    Whole { file: Arc<Binary>, id: SectionId, bytes: OnceLock<SectionReader> },
    Streamed(Stream),
}

struct Stream {
    file: Arc<Binary>,
    /// Where the compressed bytes are in the file.
    stored: Range<usize>,
    size: usize,
    piece_size: usize,
    /// Empty if the stream is damaged.
    pieces: OnceLock<Vec<Piece>>,
}

struct Piece {
    range: Range<usize>,
    at_start: Inflater,
    bytes: OnceLock<Option<SectionReader>>,
}

/// The one pass over a stream. It yields each piece with its offset in the section.
pub struct Pass<'a> {
    stream: &'a Stream,
    /// `None` after a failure.
    inflater: Option<Inflater>,
    pieces: Vec<Piece>,
}

impl Pieces {
    pub fn of(file: &Arc<Binary>, id: SectionId, cutting: Cutting) -> Self {
        match file.stored_section(id.name()) {
            Some((CompressionFormat::Zlib, stored, size)) if size > cutting.most_kept_whole => {
                let (file, piece_size) = (file.clone(), cutting.piece_size);
                Self(Storage::Streamed(Stream { file, stored, size, piece_size, pieces: OnceLock::new() }))
            }
            _ => Self::uncut(file, id),
        }
    }

    /// For a section whose tables do not tell their lengths.
    pub fn uncut(file: &Arc<Binary>, id: SectionId) -> Self {
        Self(Storage::Whole { file: file.clone(), id, bytes: OnceLock::new() })
    }

    pub fn in_memory(bytes: &SectionReader) -> Self {
        Self(Storage::InMemory(bytes.clone()))
    }

    pub fn is_streamed(&self) -> bool {
        matches!(self.0, Storage::Streamed(_))
    }

    pub fn is_compressed(&self) -> bool {
        match &self.0 {
            Storage::InMemory(_) => false,
            Storage::Whole { file, id, .. } => sections::is_compressed(file, *id),
            Storage::Streamed(_) => true,
        }
    }

    /// Does now the inflating that the first lookup would have to wait for.
    pub fn prepare(&self) {
        match &self.0 {
            Storage::Streamed(stream) => _ = stream.pieces(),
            _ => _ = self.whole(),
        }
    }

    /// All the bytes, unless the section is streamed.
    pub fn whole(&self) -> Option<&SectionReader> {
        match &self.0 {
            Storage::InMemory(bytes) => Some(bytes),
            Storage::Whole { file, id, bytes } => {
                Some(bytes.get_or_init(|| sections::read(file, id.name()).unwrap_or_else(sections::empty)))
            }
            Storage::Streamed(_) => None,
        }
    }

    /// Lets `watch` see the pieces of a streamed section as they are first inflated. Returns what it made of them,
    /// unless the stream turns out to be damaged.
    pub fn watch_pass<T>(&self, watch: impl FnOnce(&mut Pass) -> T) -> Option<T> {
        let Storage::Streamed(stream) = &self.0 else { return None };
        let mut pass = stream.start_pass();
        let seen = watch(&mut pass);
        let pieces = pass.finish();
        let is_sound = !pieces.is_empty();
        stream.pieces.get_or_init(|| pieces);
        is_sound.then_some(seen)
    }

    /// The bytes from an offset on, at least to the end of the table that holds it.
    pub fn starting_at(&self, offset: usize) -> Option<SectionReader> {
        let (start, bytes) = match &self.0 {
            Storage::Streamed(stream) => stream.piece_holding(offset)?,
            _ => (0, self.whole()?),
        };
        (offset - start <= bytes.bytes().len()).then(|| bytes.range_from(offset - start..))
    }

    /// Gives back the memory of a part that has been read, if that part is mapped from the file.
    pub fn release(&self, part: &[u8]) {
        if let Storage::Whole { file, .. } = &self.0 {
            file.release(part);
        }
    }
}

impl Stream {
    fn input(&self) -> &[u8] {
        &self.file.bytes()[self.stored.clone()]
    }

    fn start_pass(&self) -> Pass<'_> {
        Pass { stream: self, inflater: Inflater::new(), pieces: Vec::new() }
    }

    fn pieces(&self) -> &[Piece] {
        self.pieces.get_or_init(|| self.start_pass().finish())
    }

    fn piece_holding(&self, offset: usize) -> Option<(usize, &SectionReader)> {
        let pieces = self.pieces();
        let piece = pieces.get(pieces.partition_point(|piece| piece.range.end <= offset))?;
        let inflate = || {
            let (mut inflater, mut bytes) = (piece.at_start.try_clone()?, Vec::new());
            bytes.try_reserve_exact(piece.range.len()).ok()?;
            inflater.append(self.input(), piece.range.len(), &mut bytes)?;
            self.file.release(&self.input()[piece.at_start.consumed..inflater.consumed]);
            Some(reader_of(bytes))
        };
        Some((piece.range.start, piece.bytes.get_or_init(inflate).as_ref()?))
    }

    /// Inflates whole tables until they make a piece, or until `left` bytes are used up.
    fn inflate_tables(&self, inflater: &mut Inflater, left: usize) -> Option<Vec<u8>> {
        /// This in place of a length says that one of eight bytes follows.
        const IS_64_BIT: u32 = u32::MAX;
        let mut bytes = Vec::with_capacity(left.min(2 * self.piece_size));
        let mut append = |length: u64, bytes: &mut Vec<u8>| {
            inflater.append(self.input(), (length as usize).min(left - bytes.len()), bytes)
        };
        while bytes.len() < left.min(self.piece_size) {
            let start = bytes.len();
            append(4, &mut bytes)?;
            let length = match bytes.u32_at(start) {
                Some(IS_64_BIT) => append(8, &mut bytes).and_then(|()| bytes.u64_at(start + 4)),
                length => length.map(u64::from),
            };
            append(length.unwrap_or(u64::MAX), &mut bytes)?;
        }
        Some(bytes)
    }
}

impl Iterator for Pass<'_> {
    type Item = (usize, SectionReader);

    fn next(&mut self) -> Option<Self::Item> {
        let (stream, start) = (self.stream, self.pieces.last().map_or(0, |piece| piece.range.end));
        if start == stream.size {
            return None;
        }
        let mut inflater = self.inflater.take()?;
        let at_start = inflater.try_clone()?;
        let bytes = stream.inflate_tables(&mut inflater, stream.size - start)?;
        // The kernel maps pages around each one that is touched, so the piece before this one is given back again.
        let released_from = self.pieces.last().map_or(0, |piece| piece.at_start.consumed);
        stream.file.release(&stream.input()[released_from..inflater.consumed]);
        self.pieces.push(Piece { range: start..start + bytes.len(), at_start, bytes: OnceLock::new() });
        self.inflater = Some(inflater);
        Some((start, reader_of(bytes)))
    }
}

impl Pass<'_> {
    /// Runs the pass to its end. Only the checksum there tells that the bytes were right, so damage leaves no pieces.
    fn finish(mut self) -> Vec<Piece> {
        self.by_ref().for_each(drop);
        let is_sound = self.inflater.is_some_and(|mut inflater| inflater.has_ended_well(self.stream.input()));
        if is_sound { self.pieces } else { Vec::new() }
    }
}
