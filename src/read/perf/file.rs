//! The framing of a `perf.data`. Nothing is copied or allocated by a size that the file claims, and a file that is cut
//! or damaged is read up to there.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxHashMap;
use zerocopy::FromBytes;
use zstd::stream::raw::{Decoder, Operation};

use super::format::{
    Attributes, BuildId, FEATURE_BUILD_IDS, FEATURE_EVENT_NAMES, FileHeader, MAGIC, RecordHeader, Section, TraceHeader,
    TraceInfo, kind, misc, read_padded,
};
use super::keep_newest;
use super::records::{Events, Record, Stamp};
use crate::base::bytes::{Fields, present_part, words};
use crate::base::files::Contents;
use crate::base::limits::MAX_PERF_RECORDS;

/// The pages of the file that have been passed are given up after this many bytes, or they would count as memory in
/// use.
const RELEASE_PERIOD: usize = 32 << 20;

pub struct PerfFile<'a> {
    contents: &'a dyn Contents,
    passed: AtomicUsize,
    records: &'a [u8],
    events: Events,
    pub build_ids: FxHashMap<PathBuf, Vec<u8>>,
    /// The description of the file's hardware trace, which need not be Intel PT.
    pub trace_info: Option<TraceInfo>,
    /// The pieces of the hardware trace, in the order in which perf wrote them.
    pub buffers: VecDeque<TraceBuffer<'a>>,
    /// False if the records end early, or turn into something else.
    pub is_whole: bool,
}

/// Bytes that perf took from the trace ring of a CPU or of a thread.
#[derive(Clone, Copy)]
pub struct TraceBuffer<'a> {
    pub header: TraceHeader,
    pub bytes: &'a [u8],
}

struct Framed<'a> {
    header: RecordHeader,
    body: &'a [u8],
    /// What follows some of perf's own records, uncounted in their size. It may be cut short.
    payload: &'a [u8],
}

pub fn is_perf_data(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// As much of a section as the file has.
fn part(bytes: &[u8], Section { offset, size }: Section) -> &[u8] {
    present_part(bytes, offset, size)
}

/// Takes the first record off `rest`, unless it is cut or impossible.
fn take_record<'a>(rest: &mut &'a [u8]) -> Option<Framed<'a>> {
    let (header, after) = RecordHeader::read_from_prefix(rest).ok()?;
    let (body, after) = after.split_at_checked(usize::from(header.size).checked_sub(size_of::<RecordHeader>())?)?;
    let payload_size = match header.kind {
        kind::AUXTRACE => body.u64_at(0)?,
        kind::TRACING_DATA => body.u32_at(0)?.into(),
        _ => 0,
    };
    let (payload, after) = after.split_at(after.len().min(payload_size as usize));
    *rest = after;
    Some(Framed { header, body, payload })
}

impl<'a> PerfFile<'a> {
    /// `None` if not even the header and the list of events can be read.
    pub fn open(contents: &'a dyn Contents) -> Option<Self> {
        const PIPE_HEADER_SIZE: usize = 16;
        let bytes: &[u8] = contents;
        let mut file = Self {
            contents,
            passed: AtomicUsize::new(0),
            records: bytes.get(PIPE_HEADER_SIZE..)?,
            events: Events::default(),
            build_ids: FxHashMap::default(),
            trace_info: None,
            buffers: VecDeque::new(),
            is_whole: true,
        };
        if bytes.u64_at(MAGIC.len())? != PIPE_HEADER_SIZE as u64 {
            file.read_sections(&FileHeader::read_from_prefix(bytes).ok()?.0, bytes)?;
        }
        let mut rest = file.records;
        while let Some(record) = take_record(&mut rest) {
            file.note(&record);
            file.pass(record.body.len() + record.payload.len());
        }
        file.is_whole &= rest.is_empty();
        (!file.events.is_empty()).then_some(file)
    }

    fn read_sections(&mut self, header: &FileHeader, bytes: &'a [u8]) -> Option<()> {
        let attributes_end = (header.attributes_size as usize).checked_sub(size_of::<Section>())?;
        for entry in part(bytes, header.attributes).chunks_exact(header.attributes_size as usize) {
            let (attributes, ids) = entry.split_at(attributes_end);
            self.events.add(read_padded(attributes)?, words(part(bytes, Section::read_from_bytes(ids).ok()?)));
        }
        // perf writes the size of the data last, so it is zero if perf was killed. The records then run to the end of
        // the file.
        let size = if header.data.size == 0 { u64::MAX } else { header.data.size };
        self.records = part(bytes, Section { size, ..header.data });
        let features = header.features[0];
        let table = bytes.get(header.data.offset.saturating_add(size) as usize..).unwrap_or_default();
        self.is_whole = self.records.len() as u64 == size;
        // The table has an entry for each feature that the file has.
        let feature = |bit: u32| {
            if features >> bit & 1 == 0 {
                return None;
            }
            let index = (features & ((1 << bit) - 1)).count_ones() as usize;
            let (section, _) = Section::read_from_prefix(table.get(index * size_of::<Section>()..)?).ok()?;
            Some(part(bytes, section))
        };
        let mut rest = feature(FEATURE_BUILD_IDS).unwrap_or_default();
        while let Some(record) = take_record(&mut rest) {
            self.note_build_id(&record);
        }
        self.note_event_names(feature(FEATURE_EVENT_NAMES).unwrap_or_default());
        Some(())
    }

    /// The table has the number of events and the size of their attributes. Each event then has its attributes, the
    /// number of its ids, the length of its name, the name and the ids. The order is that of the file's events.
    fn note_event_names(&mut self, table: &[u8]) -> Option<()> {
        let (count, attributes_size) = (table.u32_at(0)? as usize, table.u32_at(4)? as usize);
        let mut rest = table.get(8..)?;
        for index in 0..count {
            rest = rest.get(attributes_size..)?;
            let (ids, name_length) = (rest.u32_at(0)? as usize, rest.u32_at(4)? as usize);
            let (name, after) = rest.get(8..)?.split_at_checked(name_length)?;
            self.events.name(index, &name.c_text())?;
            rest = after.get(ids * 8..)?;
        }
        Some(())
    }

    fn note(&mut self, record: &Framed<'a>) -> Option<()> {
        match record.header.kind {
            kind::HEADER_ATTR => {
                let size = read_padded::<Attributes>(record.body)?.size;
                let (attributes, ids) = record.body.split_at_checked(size as usize)?;
                self.events.add(read_padded(attributes)?, words(ids));
            }
            kind::HEADER_FEATURE if record.body.u64_at(0)? == u64::from(FEATURE_EVENT_NAMES) => {
                self.note_event_names(record.body.get(8..)?)?;
            }
            kind::BUILD_ID => self.note_build_id(record)?,
            kind::AUXTRACE_INFO => self.trace_info = read_padded(record.body),
            kind::AUXTRACE => {
                let (header, _) = TraceHeader::read_from_prefix(record.body).ok()?;
                self.is_whole &= record.payload.len() as u64 == header.size;
                keep_newest(&mut self.buffers, TraceBuffer { header, bytes: record.payload }, MAX_PERF_RECORDS);
            }
            _ => {}
        }
        Some(())
    }

    fn note_build_id(&mut self, record: &Framed) -> Option<()> {
        let (id, path) = BuildId::read_from_prefix(record.body).ok()?;
        // An older perf pads the shorter ids that linkers can make with zeros, and does not give their size.
        let unpadded = || [8, 16, 20].into_iter().find(|&size| id.bytes[size..].iter().all(|&byte| byte == 0));
        let size = if record.header.misc & misc::BUILD_ID_HAS_SIZE == 0 { unpadded()? } else { id.size.into() };
        self.build_ids.insert(path.c_path(), id.bytes.get(..size)?.to_vec());
        Some(())
    }

    /// Notes that `count` more bytes have been read or skipped, and gives up the file's pages after each
    /// `RELEASE_PERIOD`.
    pub fn pass(&self, count: usize) {
        if self.passed.fetch_add(count, Ordering::Relaxed) + count >= RELEASE_PERIOD {
            self.passed.store(0, Ordering::Relaxed);
            self.contents.release();
        }
    }

    /// The attributes of the event that wrote the hardware trace.
    pub fn trace_attributes(&self) -> Option<&Attributes> {
        self.events.of_kind(self.trace_info?.event_kind)
    }

    /// Visits the kernel's records in the file's order, which is that of time only for the records of one CPU.
    /// Returns false if compressed ones could not be unpacked.
    pub fn for_each_record(&self, mut visit: impl FnMut(Stamp, Record)) -> bool {
        let mut visit = |record: &Framed| {
            if let Some((stamp, record)) = self.events.parse(record.header, record.body) {
                visit(stamp, record);
            }
        };
        let (mut rest, mut unpacker) = (self.records, None);
        while let Some(record) = take_record(&mut rest) {
            self.pass(record.body.len() + record.payload.len());
            let packed = match record.header.kind {
                kind::COMPRESSED => record.body,
                kind::COMPRESSED2 => present_part(record.body, 8, record.body.u64_at(0).unwrap_or(0)),
                _ => {
                    visit(&record);
                    continue;
                }
            };
            unpacker = unpacker.or_else(Unpacker::new);
            if unpacker.as_mut().and_then(|unpacker| unpacker.feed(packed, &mut visit)).is_none() {
                return false;
            }
        }
        true
    }
}

/// Unpacks compressed records. `perf record -z` cuts one zstd stream into records, without regard for the records
/// inside it.
struct Unpacker {
    decoder: Decoder<'static>,
    /// The buffer for unpacked bytes. Its first `filled` bytes are the start of a record whose rest is still to come.
    window: Vec<u8>,
    filled: usize,
}

impl Unpacker {
    fn new() -> Option<Self> {
        Some(Self { decoder: Decoder::new().ok()?, window: vec![0; 4 << u16::BITS], filled: 0 })
    }

    fn feed(&mut self, mut packed: &[u8], visit: &mut impl FnMut(&Framed)) -> Option<()> {
        loop {
            let progress = self.decoder.run_on_buffers(packed, &mut self.window[self.filled..]).ok()?;
            packed = &packed[progress.bytes_read..];
            let end = self.filled + progress.bytes_written;
            let mut rest = &self.window[..end];
            while let Some(record) = take_record(&mut rest) {
                visit(&record);
            }
            self.filled = Some(rest.len()).filter(|&left| left <= u16::MAX.into())?;
            self.window.copy_within(end - self.filled..end, 0);
            if progress.bytes_read == 0 && progress.bytes_written == 0 {
                return Some(());
            }
        }
    }
}
