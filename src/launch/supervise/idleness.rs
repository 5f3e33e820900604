//! Tells when the command's processes have all been asleep for long.

use std::time::{Duration, Instant};

use procfs::process::Stat;

use super::tree;

/// The limit is counted in looks, so time in which the supervisor was busy or stopped counts as one look at most.
const LOOKS: u32 = 10;

pub struct Idleness {
    interval: Duration,
    pub next_look: Instant,
    /// The CPU time of the processes at the last look, if all were asleep then.
    ticks: Option<u64>,
    idle_looks: u32,
}

/// The CPU time that the processes and their collected children have used. `None` if a thread is not asleep: it runs,
/// waits for a CPU or a disk, or is stopped.
fn ticks_if_asleep(processes: &[Stat]) -> Option<u64> {
    let mut threads = processes.iter().flat_map(|process| tree::threads_of(tree::pid_in(process)));
    // Where /proc shows no process, nothing is known of them.
    if processes.is_empty() || threads.any(|thread| !matches!(thread.state, 'S' | 'Z')) {
        return None;
    }
    Some(processes.iter().map(|stat| stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64).sum())
}

impl Idleness {
    pub fn new(limit: Duration) -> Self {
        Self { interval: limit / LOOKS, next_look: Instant::now() + limit / LOOKS, ticks: None, idle_looks: 0 }
    }

    /// Takes a look if one is due. Returns whether the processes have been idle for the whole limit.
    pub fn has_reached_limit(&mut self) -> bool {
        if self.next_look <= Instant::now() {
            self.note(ticks_if_asleep(&tree::stats_of_descendants()));
            self.next_look = Instant::now() + self.interval;
        }
        self.idle_looks >= LOOKS
    }

    fn note(&mut self, ticks: Option<u64>) {
        let is_idle = ticks.is_some() && ticks == self.ticks;
        self.idle_looks = if is_idle { self.idle_looks + 1 } else { 0 };
        self.ticks = ticks;
    }
}

#[test]
fn any_work_starts_the_count_again() {
    let idle_looks_after = |looks: &[Option<u64>]| {
        let mut idleness = Idleness::new(Duration::from_secs(1));
        looks.iter().for_each(|&ticks| idleness.note(ticks));
        idleness.idle_looks
    };
    assert_eq!(idle_looks_after(&[Some(5), Some(5), Some(5)]), 2);
    assert_eq!(idle_looks_after(&[Some(5), Some(5), Some(6)]), 0, "it worked between two looks");
    assert_eq!(idle_looks_after(&[Some(5), Some(5), None, None]), 0, "it waits for a CPU");
    assert_eq!(ticks_if_asleep(&[tree::stat_of(tree::own_pid()).unwrap()]), None);
}
