//! `struct coretrace_track`: what the recorder copied from perf's rings.

use std::io;

use super::read_side_ring;
use crate::base::diagnostic::{Diagnostic, PERF_COUNTERS_ABSENT, PERF_REFUSED};
use crate::format::ring::{Event, Track};
use crate::model::capture::{History, RecordedTally};
use crate::model::facts::{TallyKind, ThreadState};
use crate::read::target::Memory;

/// What the tracks count that follow the first one, which holds the thread's states.
const TALLIES: [TallyKind; 3] = [TallyKind::PageFaults, TallyKind::CacheMisses, TallyKind::BranchMisses];

pub fn add_tracks(history: &mut History, memory: &dyn Memory, address: u64, capacity: u32) -> Option<()> {
    let track = |index: u64| {
        let size = size_of::<Track>() + size_of::<Event>() * capacity as usize;
        let start = address.wrapping_add(index * size as u64);
        let header: Track = memory.read_as(start).ok()?;
        let samples: Vec<Event> =
            read_side_ring(memory, start.wrapping_add(size_of::<Track>() as u64), capacity, header.written)?;
        Some((samples.iter().map(|sample| (sample.ticks, sample.word)).collect::<Vec<_>>(), header.until_ticks))
    };
    let (switches, until) = track(0)?;
    history.states = switches
        .into_iter()
        .filter_map(|(ticks, state)| Some((ticks, *ThreadState::ALL.get(state as usize)?)))
        .collect();
    history.states_until = Some(until);
    let tallies = (1..).zip(TALLIES).filter_map(|(index, kind)| Some(RecordedTally { kind, samples: track(index)?.0 }));
    history.tallies = tallies.filter(|tally| !tally.samples.is_empty()).collect();
    Some(())
}

/// Says why perf's events are missing, from the errno values that the recorder got for software and for hardware
/// events.
pub fn refusal([software, hardware]: [u16; 2]) -> Option<Diagnostic> {
    let why = |errno: u16| match i32::from(errno) {
        libc::EACCES | libc::EPERM => "kernel.perf_event_paranoid or a seccomp filter forbids perf_event_open".into(),
        libc::ENOSYS => "the kernel, a seccomp filter or the recorder's build has no perf_event_open".into(),
        libc::ENOMEM => "the limit on locked memory left no room for perf's rings".into(),
        libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP => "the machine does not offer them".into(),
        errno => format!("perf_event_open failed: {}", io::Error::from_raw_os_error(errno)),
    };
    match (software, hardware) {
        (0, 0) => None,
        (0, errno) => {
            Some(PERF_COUNTERS_ABSENT.because(format!("Cache and branch misses are missing: {}.", why(errno))))
        }
        (errno, _) => Some(
            PERF_REFUSED
                .because(format!("Thread states and page faults are missing in some or all threads: {}.", why(errno))),
        ),
    }
}
