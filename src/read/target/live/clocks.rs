//! This machine's clocks, as a process on it reads them.

use std::fs::read_link;
use std::time::Duration;

use nix::time::ClockId;

use crate::model::ids::Tid;
use crate::read::target::Moment;

pub fn now_for(tid: Tid) -> Moment {
    let ns = |clock: ClockId| clock.now().ok().map(|time| Duration::from(time).as_nanos() as u64);
    let (cpu_ticks, monotonic_ns, realtime_ns) =
        (Some(ticks_now()), ns(ClockId::CLOCK_MONOTONIC), ns(ClockId::CLOCK_REALTIME));
    // A time namespace shifts the monotonic clock.
    let is_shared = read_link(format!("/proc/{tid}/ns/time")).ok() == read_link("/proc/self/ns/time").ok();
    Moment { cpu_ticks, monotonic_ns: if is_shared { monotonic_ns } else { None }, realtime_ns }
}

/// The counter that recorders read, which is the same for every process of a machine.
pub fn ticks_now() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: `rdtsc` touches no memory, and every x86-64 CPU has it.
    let ticks = unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the instruction writes only its output register, and Linux lets every process read `cntvct_el0`.
    let ticks = unsafe {
        let ticks: u64;
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks);
        ticks
    };
    ticks
}
