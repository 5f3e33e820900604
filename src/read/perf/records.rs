//! The kernel's records. Which fields one has depends on the attributes of the event that wrote it.

use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::format::{Attributes, Ids, Kinship, Mapped, MappedFile, RecordHeader, TraceProgress, field, kind, misc};
use crate::base::bytes::Fields;
use crate::base::limits::MAX_PERF_RECORDS;
use crate::model::facts::TallyKind;
use crate::model::ids::{Pid, Tid};

/// Which thread a record is about, and when and where it was written. A time of 0 is before the recording.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub pid: Pid,
    pub tid: Tid,
    pub time: u64,
    pub cpu: Option<u32>,
}

pub enum Record<'a> {
    /// A new executable mapping. Mappings of data are not reported.
    Mapping {
        place: Mapped,
        path: &'a [u8],
        build_id: Option<Vec<u8>>,
    },
    Name {
        name: &'a [u8],
        is_of_exec: bool,
    },
    Fork {
        parent_pid: Pid,
        parent_tid: Tid,
    },
    Exit,
    SwitchIn,
    SwitchOut {
        was_preempted: bool,
    },
    /// The trace's ring was full, and tracing stopped until perf had emptied it.
    TraceLost,
    RecordsLost,
    Sample(Sample<'a>),
}

pub struct Sample<'a> {
    pub address: u64,
    /// What was counted, if it is something that is shown, and how many of those the sample stands for.
    pub count: Option<(TallyKind, u64)>,
    /// The last branch records, newest first. Each is three words, of which the first is the branch's address.
    pub branches: &'a [[u8; 24]],
    /// Whether the branches are the calls that were open.
    pub is_call_stack: bool,
}

/// The events that were recorded.
#[derive(Default)]
pub struct Events {
    all: Vec<Event>,
    by_id: FxHashMap<u64, usize>,
}

struct Event {
    attributes: Attributes,
    /// What the event counts, if it is something that is shown.
    tally: Option<TallyKind>,
}

/// What an event counts, by a name such as `cache-misses:u` or `cpu_core/branch-misses/`. Since perf 7, these events
/// are opened by the number that the CPU has for them, which means nothing on another CPU.
fn tally_by_name(name: &str) -> Option<TallyKind> {
    name.to_lowercase().split(['/', ':', ',']).find_map(|part| match part {
        "branch-misses" | "branch-load-misses" => Some(TallyKind::BranchMisses),
        "cache-misses" => Some(TallyKind::CacheMisses),
        _ => {
            let is_of_cache = ["l1-dcache-", "l1-icache-", "llc-"].iter().any(|cache| part.starts_with(cache));
            (is_of_cache && part.ends_with("-misses")).then_some(TallyKind::CacheMisses)
        }
    })
}

/// Reads the fields of a record that its event has, in order.
struct Reader<'a> {
    rest: &'a [u8],
    fields: u64,
}

impl<'a> Reader<'a> {
    fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.rest.split_off(..usize::try_from(count).ok()?)
    }

    fn word(&mut self) -> Option<u64> {
        self.bytes(8)?.u64_at(0)
    }

    /// Reads a one-word field, or gives zero and reads nothing if the event does not have it.
    fn field(&mut self, field: u64) -> Option<u64> {
        if self.fields & field == 0 { Some(0) } else { self.word() }
    }

    /// Reads the fields from the pid and tid up to the CPU, which come in the same order in samples and in trailers.
    fn stamp(&mut self) -> Option<Stamp> {
        let (ids, time) = (self.field(field::TID)?, self.field(field::TIME)?);
        self.bytes(size_of_fields(self.fields & (field::ADDR | field::ID | field::STREAM_ID)) as u64)?;
        let cpu = self.field(field::CPU)? as u32;
        let cpu = (self.fields & field::CPU != 0).then_some(cpu);
        Some(Stamp { pid: Pid(ids as u32), tid: Tid((ids >> 32) as u32), time, cpu })
    }

    fn skip_counter_values(&mut self, read_format: u64) -> Option<()> {
        const TIMES: u64 = 0b11;
        const ID_AND_LOST: u64 = 0b1_0100;
        const GROUP: u64 = 0b1000;
        let count = if read_format & GROUP == 0 { 1 } else { self.word()? };
        self.bytes(size_of_fields(read_format & TIMES) as u64)?;
        self.bytes(count.checked_mul(8 + size_of_fields(read_format & ID_AND_LOST) as u64)?).map(drop)
    }
}

fn size_of_fields(fields: u64) -> usize {
    8 * fields.count_ones() as usize
}

impl Attributes {
    /// The fields with which each record ends that is no sample.
    fn trailer_fields(&self) -> u64 {
        const HAS_TRAILER: u64 = 1 << 18;
        let fields = field::TID | field::TIME | field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER;
        if self.flags & HAS_TRAILER == 0 { 0 } else { self.sample_type & fields }
    }

    fn tally(&self) -> Option<TallyKind> {
        const HARDWARE: u32 = 0;
        const SOFTWARE: u32 = 1;
        const CACHE: u32 = 3;
        // A cache event is three bytes: which cache, which access, and 1 for a miss. Cache 5 is the branch predictor.
        match (self.kind, (self.config as u32).to_le_bytes()) {
            (HARDWARE, [5, 0, 0, 0]) | (CACHE, [5, _, 1, 0]) => Some(TallyKind::BranchMisses),
            (HARDWARE, [3, 0, 0, 0]) | (CACHE, [0..=2, _, 1, 0]) => Some(TallyKind::CacheMisses),
            (SOFTWARE, [2 | 5 | 6, 0, 0, 0]) => Some(TallyKind::PageFaults),
            _ => None,
        }
    }

    fn sample<'a>(&self, tally: Option<TallyKind>, body: &'a [u8]) -> Option<(Stamp, Record<'a>)> {
        const IS_FREQUENCY: u64 = 1 << 10;
        const CALL_STACK: u64 = 1 << 11;
        const HARDWARE_INDEX: u64 = 1 << 17;
        let mut reader = Reader { rest: body, fields: self.sample_type };
        reader.field(field::IDENTIFIER)?;
        let (address, stamp, period) = (reader.field(field::IP)?, reader.stamp()?, reader.field(field::PERIOD)?);
        let usual_period = if self.flags & IS_FREQUENCY == 0 { self.period_or_frequency } else { 1 };
        let count = tally.map(|kind| (kind, if period == 0 { usual_period } else { period }));
        let mut branches = &[][..];
        if self.sample_type & field::BRANCH_STACK != 0 {
            if self.sample_type & field::READ != 0 {
                reader.skip_counter_values(self.read_format)?;
            }
            let callers = reader.field(field::CALLCHAIN)?;
            reader.bytes(callers.checked_mul(8)?)?;
            if self.sample_type & field::RAW != 0 {
                let size = reader.bytes(4)?.u32_at(0)?;
                reader.bytes(size.into())?;
            }
            let length = reader.word()?;
            reader.bytes(size_of_fields(self.branch_sample_type & HARDWARE_INDEX) as u64)?;
            branches = reader.bytes(length.checked_mul(24)?)?.as_chunks().0;
        } else if count.is_none() {
            return None;
        }
        let is_call_stack = self.branch_sample_type & CALL_STACK != 0;
        Some((stamp, Record::Sample(Sample { address, count, branches, is_call_stack })))
    }
}

impl Events {
    pub fn add(&mut self, attributes: Attributes, ids: impl Iterator<Item = u64>) {
        const MAX_EVENTS: usize = 1024;
        if self.all.len() < MAX_EVENTS {
            self.by_id.extend(ids.take(MAX_PERF_RECORDS - self.by_id.len()).map(|id| (id, self.all.len())));
            self.all.push(Event { tally: attributes.tally(), attributes });
        }
    }

    /// Tells an event its name. `None` if there is no event with this index.
    pub fn name(&mut self, index: usize, name: &str) -> Option<()> {
        let event = self.all.get_mut(index)?;
        event.tally = event.tally.or_else(|| tally_by_name(name));
        Some(())
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn of_kind(&self, kind: u64) -> Option<&Attributes> {
        self.all.iter().map(|event| &event.attributes).find(|event| u64::from(event.kind) == kind)
    }

    /// The event that wrote a record, found by the id that all events keep in the same place. Without a known id it is
    /// the first event, whose form the records that perf makes up have.
    fn writer_of(&self, header: RecordHeader, body: &[u8]) -> Option<&Event> {
        let first = self.all.first()?;
        let fields = first.attributes.sample_type;
        let before_id = field::IP | field::TID | field::TIME | field::ADDR;
        let place = match (header.kind == kind::SAMPLE, fields & field::IDENTIFIER != 0) {
            (true, true) => Some(0),
            (false, true) => body.len().checked_sub(8),
            (true, false) => Some(size_of_fields(fields & before_id)),
            (false, false) => body.len().checked_sub(8 + size_of_fields(fields & (field::STREAM_ID | field::CPU))),
        };
        let has_id = fields & (field::ID | field::IDENTIFIER) != 0;
        if !has_id {
            return Some(first);
        }
        let index = place.and_then(|place| self.by_id.get(&body.u64_at(place)?));
        Some(index.map_or(first, |&index| &self.all[index]))
    }

    /// `None` for a record that is of no use here, or is too short.
    pub(super) fn parse<'a>(&self, header: RecordHeader, body: &'a [u8]) -> Option<(Stamp, Record<'a>)> {
        const TRUNCATED: u64 = 1;
        let Event { attributes: event, tally } = self.writer_of(header, body)?;
        if header.kind == kind::SAMPLE {
            return event.sample(*tally, body);
        }
        let fields = event.trailer_fields();
        let (body, trailer) = body.split_at_checked(body.len().checked_sub(size_of_fields(fields))?)?;
        let stamp = Reader { rest: trailer, fields }.stamp()?;
        let of = |Ids { pid, tid }: &Ids| Stamp { pid: Pid(*pid), tid: Tid(*tid), ..stamp };
        let has = |bit: u16| header.misc & bit != 0;
        Some(match header.kind {
            kind::MMAP if !has(misc::MAPPING_IS_DATA) => {
                let (place, path) = Mapped::read_from_prefix(body).ok()?;
                (of(&place.ids), Record::Mapping { place, path, build_id: None })
            }
            kind::MMAP2 => {
                let (place, rest) = Mapped::read_from_prefix(body).ok()?;
                let (file, path) = MappedFile::read_from_prefix(rest).ok()?;
                let id = file.build_id.get(..file.build_id_size.into()).filter(|id| !id.is_empty());
                let build_id = if has(misc::MAPPING_HAS_BUILD_ID) { id.map(<[u8]>::to_vec) } else { None };
                if file.protection & libc::PROT_EXEC as u32 == 0 {
                    return None;
                }
                (of(&place.ids), Record::Mapping { place, path, build_id })
            }
            kind::COMM => {
                let (ids, name) = Ids::read_from_prefix(body).ok()?;
                (of(&ids), Record::Name { name, is_of_exec: has(misc::NAME_IS_OF_EXEC) })
            }
            kind::FORK | kind::EXIT => {
                let (Kinship { pid, parent_pid, tid, parent_tid, time }, _) = Kinship::read_from_prefix(body).ok()?;
                let is_fork = header.kind == kind::FORK;
                let record = if is_fork {
                    Record::Fork { parent_pid: Pid(parent_pid), parent_tid: Tid(parent_tid) }
                } else {
                    Record::Exit
                };
                (Stamp { pid: Pid(pid), tid: Tid(tid), time, ..stamp }, record)
            }
            kind::SWITCH | kind::SWITCH_CPU_WIDE if has(misc::SWITCH_IS_OUT) => {
                (stamp, Record::SwitchOut { was_preempted: has(misc::WAS_PREEMPTED) })
            }
            kind::SWITCH | kind::SWITCH_CPU_WIDE => (stamp, Record::SwitchIn),
            kind::ITRACE_START => (of(&Ids::read_from_prefix(body).ok()?.0), Record::SwitchIn),
            kind::AUX if TraceProgress::read_from_prefix(body).ok()?.0.flags & TRUNCATED != 0 => {
                (stamp, Record::TraceLost)
            }
            kind::LOST => (stamp, Record::RecordsLost),
            _ => return None,
        })
    }
}
