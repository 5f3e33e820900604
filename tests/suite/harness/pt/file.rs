//! Writes a perf.data as `perf record` does.

use std::collections::BTreeMap;

use object::Object;

use super::ring::{CRYSTAL_BIT, CRYSTAL_RATIO, NOMINAL_RATIO, Timing};
use super::step::Mapping;

const PT_KIND: u64 = 8;
/// IP, TID, TIME, CPU and IDENTIFIER.
const SAMPLE_TYPE: u64 = 0x1_0087;
const USER: u16 = 2;

/// The events of the file, each numbered by its id. The first is the trace.
#[derive(Clone, Copy)]
pub enum Event {
    Tracking = 2,
    CacheMisses,
    BranchMisses,
    /// Cycles, with the call stack from the last branch records.
    CallStacks,
}

#[derive(Clone, Copy)]
pub struct Stamp {
    pub pid: u32,
    pub tid: u32,
    /// The counter runs at 2 GHz.
    pub ticks: u64,
    pub cpu: u32,
}

#[derive(Default)]
pub struct PerfFile {
    records: Vec<u8>,
    build_ids: BTreeMap<String, Vec<u8>>,
}

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn padded(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0; 7][..bytes.len().next_multiple_of(8) - bytes.len()]].concat()
}

fn framed(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &(body.len() as u16 + 8).to_le_bytes(), body].concat()
}

fn text(text: &str) -> Vec<u8> {
    padded(format!("{text}\0").as_bytes())
}

fn build_id_of(path: &str) -> Option<Vec<u8>> {
    // SAFETY: the vDSO is mapped for good, and has at least two pages.
    let vdso = || unsafe { std::slice::from_raw_parts(libc::getauxval(libc::AT_SYSINFO_EHDR) as *const u8, 8192) };
    let bytes = if path == "[vdso]" { vdso().to_vec() } else { std::fs::read(path).ok()? };
    Some(object::File::parse(&*bytes).ok()?.build_id().ok()??.to_vec())
}

impl PerfFile {
    fn record(&mut self, kind: u32, misc: u16, body: &[u8], Stamp { pid, tid, ticks, cpu }: Stamp) {
        let trailer = bytes_of(&[pair(pid, tid), ticks / 2, cpu.into(), Event::Tracking as u64]);
        self.records.extend(framed(kind, misc, &[body, &trailer].concat()));
    }

    pub fn name(&mut self, stamp: Stamp, name: &str, is_exec: bool) {
        self.record(
            3,
            u16::from(is_exec) << 13,
            &[bytes_of(&[pair(stamp.pid, stamp.tid)]), text(name)].concat(),
            stamp,
        );
    }

    pub fn mapping(&mut self, stamp: Stamp, Mapping { start, end, offset, path }: &Mapping) {
        let fixed = bytes_of(&[pair(stamp.pid, stamp.tid), *start, end - start, *offset, 0, 0, 0, pair(5, 2)]);
        self.record(10, USER, &[fixed, text(path)].concat(), stamp);
        self.build_ids.extend(build_id_of(path).map(|id| (path.clone(), id)));
    }

    /// A birth has the parent's pid and tid, and an exit has none.
    pub fn birth_or_exit(&mut self, stamp: Stamp, parent: Option<(u32, u32)>) {
        let (pid, tid) = parent.unwrap_or((stamp.pid, stamp.tid));
        let body = bytes_of(&[pair(stamp.pid, pid), pair(stamp.tid, tid), stamp.ticks / 2]);
        self.record(if parent.is_some() { 7 } else { 4 }, 0, &body, stamp);
    }

    pub fn switch_in(&mut self, stamp: Stamp) {
        self.record(14, 0, &[], stamp);
    }

    pub fn switch_out(&mut self, stamp: Stamp, is_preempted: bool) {
        self.record(14, 1 << 13 | u16::from(is_preempted) << 14, &[], stamp);
    }

    pub fn sample(&mut self, Stamp { pid, tid, ticks, cpu }: Stamp, event: Event, address: u64, calls: &[u64]) {
        let mut words = vec![event as u64, address, pair(pid, tid), ticks / 2, cpu.into()];
        if let Event::CallStacks = event {
            words.push(calls.len() as u64);
            words.extend(calls.iter().flat_map(|&call| [call, 0, 0]));
        }
        self.records.extend(framed(9, USER, &bytes_of(&words)));
    }

    /// `stamp` names the ring's CPU or thread, and has all bits set in the other.
    pub fn trace(&mut self, stamp: Stamp, ring: u32, offset: usize, bytes: &[u8]) {
        let bytes = padded(bytes);
        let header = [bytes.len() as u64, offset as u64, stamp.ticks, pair(ring, stamp.tid), stamp.cpu.into()];
        self.records.extend(framed(71, 0, &bytes_of(&header)));
        self.records.extend(bytes);
    }

    pub fn finish(self, timing: Timing, is_per_cpu: bool, is_snapshot: bool, has_build_ids: bool) -> Vec<u8> {
        let bit = |least: Timing, bit: u64| if timing >= least { bit } else { 0 };
        let config =
            0x3001 | bit(Timing::Tsc, 0x400) | bit(Timing::Mtc, 0x200 | CRYSTAL_BIT << 14) | bit(Timing::Cyc, 2);
        // The flags are exclude_kernel and sample_id_all, and for tracking also mmap, comm, task, mmap2 and context_switch.
        let (plain, tracking) = (0x4_0020, 0x484_2320);
        let events = [
            (PT_KIND, config, 1, plain, 0),
            (1, 9, 1, tracking, 0),
            (0, 3, 100, plain, 0),
            (0, 5, 1, plain, 0),
            (0, 0, 1000, plain, 0x801),
        ];
        let (ids_at, attributes_at) = (104, 104 + 8 * events.len() as u64);
        let mut attributes = Vec::new();
        for (index, (kind, config, period, flags, branches)) in (0..).zip(events) {
            let fields = SAMPLE_TYPE | if branches == 0 { 0 } else { 0x800 };
            attributes.extend([
                kind | 80 << 32,
                config,
                period,
                fields,
                0,
                flags,
                0,
                0,
                0,
                branches,
                ids_at + 8 * index,
                8,
            ]);
        }
        let rates = [31, 1 << 30, 0, 1, 0x400, 0x800, 2 * u64::from(is_per_cpu), is_snapshot.into(), is_per_cpu.into()];
        let info = [&[1, PT_KIND][..], &rates, &[0x200, 0x3c000, CRYSTAL_RATIO, 1, 2, NOMINAL_RATIO, 0]].concat();
        let data = [framed(70, 0, &bytes_of(&info)), self.records, framed(68, 0, &[])].concat();

        let entry = |(path, id): (&String, &Vec<u8>)| {
            let mut body = [&[0xff; 4][..], id].concat();
            body.resize(24, 0);
            framed(0, USER | 1 << 15, &[body, vec![id.len() as u8, 0, 0, 0], text(path), vec![0; 4]].concat())
        };
        let build_ids: Vec<u8> = self.build_ids.iter().filter(|_| has_build_ids).flat_map(entry).collect();
        let data_at = attributes_at + 8 * attributes.len() as u64;
        let features_at = data_at + data.len() as u64 + 32;
        // The features are the build ids, and an empty index of the trace.
        let features = [features_at, build_ids.len() as u64, features_at + build_ids.len() as u64, 8];
        let sections = [attributes_at, data_at - attributes_at, data_at, data.len() as u64, 0, 0];
        let header =
            [&[u64::from_le_bytes(*b"PERFILE2"), 104, 96][..], &sections, &[1 << 2 | 1 << 18, 0, 0, 0]].concat();
        let ids: Vec<u64> = (1..=events.len() as u64).collect();
        [bytes_of(&[header, ids, attributes].concat()), data, bytes_of(&features), build_ids, vec![0; 8]].concat()
    }
}
