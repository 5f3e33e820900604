//! How a process ended, as far as its trace tells. A trace holds no signal, only where each thread last entered the kernel.

use crate::read::image::Image;
use crate::read::pt::{Stop, TracedThread};

pub enum Fate {
    /// It outlived the recording, or the trace does not reach its end.
    Unknown,
    Exited,
    /// A signal ended it, in one of these threads. Each sent a signal, or was interrupted and never went on.
    Died(Vec<(u32, Stop)>),
}

pub fn fate(threads: &[TracedThread], has_ended: bool, image: &Image) -> Fate {
    let is_in = |stop: &Stop, names: &[&str]| {
        let mut symbols = stop.functions.iter().flat_map(|&function| image.symbols_at(function));
        !stop.is_interrupt && symbols.any(|symbol| names.contains(&symbol.trim_start_matches('_')))
    };
    let stopped = |is_wanted: &dyn Fn(&Stop) -> bool| -> Vec<(u32, Stop)> {
        let stops = threads.iter().filter_map(|thread| Some((thread.history.tid, thread.stop.clone()?)));
        stops.filter(|(_, stop)| is_wanted(stop)).collect()
    };
    let senders = stopped(&|stop| is_in(stop, &["raise", "pthread_kill", "tgkill", "kill", "abort", "runtime.raise"]));
    let suspects = if senders.is_empty() { stopped(&|stop| stop.is_interrupt) } else { senders };
    if !has_ended {
        Fate::Unknown
    } else if !stopped(&|stop| is_in(stop, &["exit", "Exit", "runtime.exit"])).is_empty() {
        Fate::Exited
    } else if suspects.is_empty() {
        Fate::Unknown
    } else {
        Fate::Died(suspects)
    }
}
