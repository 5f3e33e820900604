//! Makes Intel PT recordings without the hardware: single-steps a real program, and writes the packets and records
//! that the CPU and perf would. `perf script` must decode each to the branches that were stepped.

mod core;
mod file;
mod ring;
mod step;

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::FlowControl;

use super::Sandbox;
use file::{Event, PerfFile, Stamp};
pub use ring::Timing;
use ring::{Branch, Ring};
pub use step::{Action, Entry};

pub const TICKS_PER_INSTRUCTION: u64 = 20;
const TICKS_IN_KERNEL: u64 = 4000;
const CPUS: u32 = 6;

#[derive(Clone)]
pub struct Encoding {
    pub timing: Timing,
    /// Threads then move to another CPU each time that they enter the kernel.
    pub is_per_cpu: bool,
    /// The bytes from one PSB to the next, and the instructions from one timer interrupt to the next.
    pub sync_period: usize,
    pub interrupt_period: usize,
    /// The entries of the log whose packets the CPU drops.
    pub overflow: Range<usize>,
    /// The entry of the log before which the rings have wrapped.
    pub kept_from: usize,
    /// How perf takes the bytes from a ring: in pieces of at least this size, which are snapshots if `overlaps`.
    pub buffer_size: usize,
    pub overlaps: bool,
    pub has_build_ids: bool,
    /// Every so many instructions, there is a sample of each kind. 0 is never.
    pub sample_period: usize,
}

impl Default for Encoding {
    fn default() -> Self {
        Self {
            timing: Timing::Cyc,
            is_per_cpu: true,
            sync_period: 2048,
            interrupt_period: 997,
            overflow: 0..0,
            kept_from: 0,
            buffer_size: usize::MAX,
            overlaps: false,
            has_build_ids: true,
            sample_period: 0,
        }
    }
}

struct Encoder<'a> {
    encoding: &'a Encoding,
    file: PerfFile,
    now: u64,
    /// By CPU or by tid.
    rings: BTreeMap<u32, Ring>,
    /// The CPU of each thread that has one.
    cpus: BTreeMap<u32, u32>,
    switches: u32,
    /// The addresses of the open calls, for programs with one thread and no jumps out of calls.
    calls: Vec<u64>,
}

impl Encoder<'_> {
    fn stamp(&self, &Entry { pid, tid, .. }: &Entry) -> Stamp {
        Stamp { pid, tid, ticks: self.now, cpu: self.cpus.get(&tid).copied().unwrap_or(0) }
    }

    fn ring_of(&mut self, tid: u32) -> &mut Ring {
        let key = if self.encoding.is_per_cpu { self.cpus[&tid] } else { tid };
        self.rings.entry(key).or_insert_with(|| Ring::new(self.encoding.timing))
    }

    /// Has the thread in user code at an address.
    fn enter(&mut self, entry: &Entry, at: u64) {
        let (tid, now, &Encoding { timing, sync_period, .. }) = (entry.tid, self.now, self.encoding);
        if !self.cpus.contains_key(&tid) {
            self.switches += 1;
            let free =
                (self.switches..).map(|cpu| cpu % CPUS).find(|cpu| !self.cpus.values().any(|taken| taken == cpu));
            self.cpus.insert(tid, free.unwrap());
            // The kernel starts a command's trace anew at each switch, just before it logs that. A CPU's own goes on.
            if !self.switches.is_multiple_of(4) || timing < Timing::Mtc {
                self.ring_of(tid).sync(now, at);
            }
            self.now += 10;
            self.file.switch_in(self.stamp(entry));
            self.now += TICKS_IN_KERNEL;
        }
        let now = self.now;
        let ring = self.ring_of(tid);
        ring.pass_time(now, at);
        if !ring.is_enabled {
            ring.enable(now, at);
        } else if ring.bytes.len() - ring.syncs.last().unwrap().0 > sync_period {
            ring.sync(now, at);
        }
    }

    fn leave(&mut self, entry: &Entry, interrupted: Option<u64>) {
        let now = self.now;
        self.ring_of(entry.tid).disable(now, interrupted);
        self.now += TICKS_IN_KERNEL;
        self.file.switch_out(self.stamp(entry), interrupted.is_some());
        self.cpus.remove(&entry.tid);
        self.now += TICKS_IN_KERNEL;
    }

    fn add(&mut self, index: usize, entry: &Entry) {
        self.now += TICKS_PER_INSTRUCTION;
        let (stamp, Encoding { overflow, interrupt_period, sample_period, .. }) = (self.stamp(entry), self.encoding);
        match entry.action {
            Action::Ran(..) if overflow.contains(&index) => self.ring_of(entry.tid).begin_overflow(),
            Action::Ran(instruction, to) => {
                if !overflow.is_empty() && index == overflow.end {
                    self.ring_of(entry.tid).end_overflow(instruction.ip());
                }
                self.enter(entry, instruction.ip());
                if *sample_period > 0 && index.is_multiple_of(*sample_period) {
                    let calls: Vec<u64> = self.calls.iter().rev().take(32).copied().collect();
                    for event in [Event::CacheMisses, Event::BranchMisses, Event::CallStacks] {
                        self.file.sample(self.stamp(entry), event, instruction.ip(), &calls);
                    }
                }
                match instruction.flow_control() {
                    FlowControl::Call | FlowControl::IndirectCall => self.calls.push(instruction.ip()),
                    FlowControl::Return => self.calls.truncate(self.calls.len().saturating_sub(1)),
                    _ => {}
                }
                let now = self.now;
                self.ring_of(entry.tid).run(now, entry.tid, &instruction, to);
                if index.is_multiple_of(*interrupt_period) && !overflow.contains(&(index + 1)) {
                    self.leave(entry, Some(to));
                }
            }
            Action::Wrote(instruction, value) => {
                self.enter(entry, instruction.ip());
                let now = self.now;
                self.ring_of(entry.tid).value(now, value);
            }
            Action::CalledKernel(instruction) => {
                self.enter(entry, instruction.ip());
                self.leave(entry, None);
            }
            Action::Interrupted(at) => {
                self.enter(entry, at);
                self.leave(entry, Some(at));
            }
            Action::Aborted { at, to } => {
                let now = self.now;
                self.ring_of(entry.tid).abort(now, at, to);
            }
            Action::Mapped(ref mapping) => self.file.mapping(stamp, mapping),
            Action::Named { ref name, is_exec } => self.file.name(stamp, name, is_exec),
            Action::Born { parent_pid, parent_tid } => self.file.birth_or_exit(stamp, Some((parent_pid, parent_tid))),
            Action::Exited => self.file.birth_or_exit(stamp, None),
        }
    }
}

/// A perf.data, and the taken branches that it tells.
fn encode<'a>(log: impl IntoIterator<Item = &'a Entry>, encoding: &Encoding) -> (Vec<u8>, Vec<Branch>) {
    let (file, rings, cpus, calls) = Default::default();
    let mut encoder = Encoder { encoding, file, now: 1 << 40, rings, cpus, switches: 0, calls };
    let mut cuts = BTreeMap::new();
    for (index, entry) in log.into_iter().enumerate() {
        if index == encoding.kept_from {
            cuts = encoder.rings.iter().map(|(&key, ring)| (key, ring.bytes.len())).collect();
        }
        encoder.add(index, entry);
    }
    let mut branches = Vec::new();
    for (number, (&key, ring)) in (0..).zip(&mut encoder.rings) {
        ring.flush();
        let cut = cuts.get(&key).copied().unwrap_or(0);
        let first =
            ring.syncs.iter().find(|&&(position, _)| position >= cut).map_or(ring.branches.len(), |sync| sync.1);
        branches.extend(&ring.branches[first..]);
        let (tid, cpu) = if encoding.is_per_cpu { (u32::MAX, key) } else { (key, u32::MAX) };
        let mut taken = cut;
        while taken < ring.bytes.len() {
            let start = if encoding.overlaps { taken.saturating_sub(encoding.buffer_size).max(cut) } else { taken };
            let stop = ring.stops.iter().find(|&&stop| stop >= taken.saturating_add(encoding.buffer_size));
            taken = stop.copied().unwrap_or(ring.bytes.len());
            encoder.file.trace(
                Stamp { pid: 0, tid, ticks: encoder.now, cpu },
                number,
                start,
                &ring.bytes[start..taken],
            );
        }
    }
    branches.sort_by_key(|&(ticks, branch): &(u64, Branch)| (branch.tid, ticks));
    let is_snapshot = encoding.overlaps || encoding.buffer_size == usize::MAX;
    let bytes = encoder.file.finish(encoding.timing, encoding.is_per_cpu, is_snapshot, encoding.has_build_ids);
    (bytes, branches.into_iter().map(|(_, branch)| branch).collect())
}

/// The entry of the log at which the program writes a value.
pub fn writing(log: &[Entry], value: u64) -> usize {
    log.iter().position(|entry| matches!(entry.action, Action::Wrote(_, written) if written == value)).unwrap()
}

impl Sandbox {
    pub fn single_step(&self, command: &str) -> Vec<Entry> {
        let words = shlex::split(command).unwrap();
        let mut command = self.command(self.path(&words[0]).to_str().unwrap());
        command.args(&words[1..]);
        let log = step::single_step(command);
        self.run("for each in core.[0-9]*; do test ! -e $each || mv $each core; done");
        log
    }

    /// Writes `perf.data`, and returns how many taken branches it tells.
    pub fn record_unchecked<'a>(&self, log: impl IntoIterator<Item = &'a Entry>, encoding: &Encoding) -> usize {
        let (bytes, branches) = encode(log, encoding);
        self.write("perf.data", bytes);
        branches.len()
    }

    /// Writes `perf.data`, and checks it with perf's decoder.
    #[track_caller]
    pub fn record(&self, log: &[Entry], encoding: &Encoding) {
        let (bytes, mut expected) = encode(log, encoding);
        self.write("perf.data", bytes);
        let printed = self.run("HOME=$PWD perf script --itrace=be -F event,tid,ip,addr");
        let parse = |line: &str| {
            let [tid, event, from, to] = line.split_whitespace().filter(|&word| word != "=>").collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let address = |text| u64::from_str_radix(text, 16).ok().filter(|&address| address != 0);
            event.starts_with("branches").then_some(Branch {
                tid: tid.parse().ok()?,
                from: address(from)?,
                to: address(to)?,
            })
        };
        let mut decoded: Vec<Branch> = printed.lines().filter_map(parse).collect();
        decoded.sort_by_key(|branch| branch.tid);
        expected.retain(|branch| branch.to != 0);
        let first = decoded.iter().zip(&expected).take_while(|(decoded, expected)| decoded == expected).count();
        let errors: Vec<&str> = printed.lines().filter(|line| line.contains("error")).take(5).collect();
        assert!(!expected.is_empty());
        assert_eq!(
            decoded.get(first),
            expected.get(first),
            "perf differs at branch {first} of {}: {errors:?}",
            expected.len()
        );
    }
}
