//! The fixed layouts of a `perf.data`, from the kernel's `perf_event.h` and perf's `perf.data-file-format.txt`.

use zerocopy::FromBytes;

pub const MAGIC: &[u8; 8] = b"PERFILE2";
/// The bit in `FileHeader::features` for the table of build ids.
pub const FEATURE_BUILD_IDS: u32 = 2;
/// The bit for the table of the events' names.
pub const FEATURE_EVENT_NAMES: u32 = 12;

/// The kinds of record. Those from 64 on are perf's own, and not the kernel's.
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const AUX: u32 = 11;
    pub const ITRACE_START: u32 = 12;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const HEADER_ATTR: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const AUXTRACE_INFO: u32 = 70;
    pub const AUXTRACE: u32 = 71;
    pub const HEADER_FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

/// The bits of `RecordHeader::misc`. What one means depends on the kind of record.
pub mod misc {
    pub const MAPPING_IS_DATA: u16 = 1 << 13;
    pub const NAME_IS_OF_EXEC: u16 = 1 << 13;
    pub const SWITCH_IS_OUT: u16 = 1 << 13;
    pub const WAS_PREEMPTED: u16 = 1 << 14;
    pub const MAPPING_HAS_BUILD_ID: u16 = 1 << 14;
    pub const BUILD_ID_HAS_SIZE: u16 = 1 << 15;
}

/// The bits of `Attributes::sample_type`, each of which adds a field to a record.
pub mod field {
    pub const IP: u64 = 1;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const IDENTIFIER: u64 = 1 << 16;
}

#[derive(FromBytes, Clone, Copy)]
#[repr(C)]
pub struct Section {
    pub offset: u64,
    pub size: u64,
}

/// The start of the file. What `perf record -o -` writes has only the first two fields, and says the rest in records.
#[derive(FromBytes)]
#[repr(C)]
pub struct FileHeader {
    _magic: [u8; 8],
    _size: u64,
    pub attributes_size: u64,
    pub attributes: Section,
    pub data: Section,
    _event_types: Section,
    pub features: [u64; 4],
}

/// The start of a `perf_event_attr`: what one event counts, and what its records hold.
#[derive(FromBytes, Clone, Copy)]
#[repr(C)]
pub struct Attributes {
    pub kind: u32,
    pub size: u32,
    pub config: u64,
    pub period_or_frequency: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    _wakeup_and_breakpoint: [u64; 3],
    pub branch_sample_type: u64,
}

#[derive(FromBytes, Clone, Copy)]
#[repr(C)]
pub struct RecordHeader {
    pub kind: u32,
    pub misc: u16,
    pub size: u16,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct Mapped {
    pub ids: Ids,
    pub start: u64,
    pub length: u64,
    pub offset: u64,
}

/// Follows `Mapped` in an MMAP2 record. Without `MAPPING_HAS_BUILD_ID`, the device and inode are in the id's place.
#[derive(FromBytes)]
#[repr(C)]
pub struct MappedFile {
    pub build_id_size: u8,
    _reserved: [u8; 3],
    pub build_id: [u8; 20],
    pub protection: u32,
    _flags: u32,
}

/// The body of a FORK or an EXIT record.
#[derive(FromBytes)]
#[repr(C)]
pub struct Kinship {
    pub pid: u32,
    pub parent_pid: u32,
    pub tid: u32,
    pub parent_tid: u32,
    pub time: u64,
}

/// The body of a BUILD_ID record, and of an entry in the table of build ids. The file's path follows it.
#[derive(FromBytes)]
#[repr(C)]
pub struct BuildId {
    _pid: u32,
    pub bytes: [u8; 20],
    pub size: u8,
    _reserved: [u8; 3],
}

/// The body of an AUX record, which the kernel writes whenever the CPU has added to the trace.
#[derive(FromBytes)]
#[repr(C)]
pub struct TraceProgress {
    _offset: u64,
    _size: u64,
    pub flags: u64,
}

/// The body of an AUXTRACE record. `size` bytes of trace follow the record, and are not counted in its header.
#[derive(FromBytes, Clone, Copy)]
#[repr(C)]
pub struct TraceHeader {
    pub size: u64,
    /// How much had been written to the same ring before.
    pub offset: u64,
    /// The CPU's counter when perf read the bytes.
    pub reference: u64,
    pub ring: u32,
    pub tid: u32,
    pub cpu: u32,
    _reserved: u32,
}

/// The body of an AUXTRACE_INFO record for Intel PT. An older perf writes fewer fields.
#[derive(FromBytes, Clone, Copy)]
#[repr(C)]
pub struct TraceInfo {
    pub format: u32,
    _reserved: u32,
    /// The `Attributes::kind` of the event that is the trace.
    pub event_kind: u64,
    /// perf's time is `time_zero + (ticks * time_multiplier >> time_shift)`.
    pub time_shift: u64,
    pub time_multiplier: u64,
    pub time_zero: u64,
    pub has_time_zero: u64,
    _config_bits: [u64; 2],
    _has_switches: u64,
    pub is_snapshot: u64,
    pub is_per_cpu: u64,
    _mtc_bit: u64,
    /// The bits of the event's `config` that hold the period of MTC packets.
    pub mtc_period_mask: u64,
    /// The counter's ticks for each tick of the crystal clock, which MTC packets count, as a fraction.
    pub crystal_numerator: u64,
    pub crystal_denominator: u64,
    _cyc_bit: u64,
    /// The counter's frequency, in the unit in which CBR packets give that of the core.
    pub nominal_ratio: u64,
}

impl TraceInfo {
    pub const INTEL_PT: u32 = 1;
}

/// As much of a `T` as `bytes` hold, and zeros for the fields that an older writer did not know.
pub fn read_padded<T: FromBytes>(bytes: &[u8]) -> Option<T> {
    let mut whole = bytes[..bytes.len().min(size_of::<T>())].to_vec();
    whole.resize(size_of::<T>(), 0);
    T::read_from_bytes(&whole).ok()
}
