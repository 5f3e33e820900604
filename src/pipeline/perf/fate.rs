//! How a process ended, as far as its trace tells. A trace has no signal, only each thread's last entry to the kernel.
//!
//! A fault looks like any interrupt, and the end of a process interrupts every thread that is running. So an
//! interrupted thread is to blame only if no other thread's last system call can have ended the process.

use crate::model::ids::{Pid, Tid};
use crate::read::image::Image;
use crate::read::pt::{Stop, TracedThread};

/// These four lists sort functions by what their system call does. The names lack their leading underscores.
const EXITS: &[&str] = &["exit", "Exit", "runtime.exit"];
const SIGNALS_ITSELF: &[&str] = &["raise", "abort", "runtime.raise"];
const SIGNALS_ANY_THREAD: &[&str] = &["pthread_kill", "tgkill", "kill", "sigqueue"];
const WAITS: &[&str] = &[
    "accept",
    "accept4",
    "clock_nanosleep",
    "epoll_pwait",
    "epoll_wait",
    "nanosleep",
    "pause",
    "poll",
    "ppoll",
    "pselect",
    "pthread_barrier_wait",
    "pthread_cond_clockwait",
    "pthread_cond_timedwait",
    "pthread_cond_wait",
    "pthread_join",
    "pthread_mutex_lock",
    "read",
    "recv",
    "recvfrom",
    "recvmsg",
    "runtime.futex",
    "select",
    "sem_wait",
    "sigsuspend",
    "sigtimedwait",
    "sigwaitinfo",
    "wait4",
    "waitpid",
];
/// The C library ends a thread from the function that started it, which has at most this many callers.
const THREAD_EXIT_DEPTH: usize = 2;

pub enum Fate {
    /// The process outlived the recording, or the trace does not tell.
    Unknown,
    Exited,
    /// A signal ended the process. `thread` has the tid of the thread that took the signal and the ticks, if known.
    Died {
        thread: Option<(Tid, u64)>,
    },
}

/// The threads whose last step may be what ended the process. A system call before `long_ago` has been waiting since.
pub fn suspects<'a>(threads: &'a [TracedThread], pid: Pid, long_ago: u64, image: &Image) -> Vec<(Tid, &'a Stop)> {
    let is_harmless = |tid: Tid, stop: &Stop| {
        let ends_thread =
            tid != pid.first_thread() && stop.functions.len() <= THREAD_EXIT_DEPTH && !is_in(stop, EXITS, image);
        let is_known = stop.ends_handler || is_in(stop, &[EXITS, SIGNALS_ITSELF].concat(), image);
        !stop.is_interrupt && !is_known && (stop.ticks < long_ago || ends_thread || is_in(stop, WAITS, image))
    };
    let stops = threads.iter().filter_map(|thread| Some((thread.history.tid.assume_outer(), thread.stop.as_ref()?)));
    stops.filter(|&(tid, stop)| !is_harmless(tid, stop)).collect()
}

fn is_in(stop: &Stop, names: &[&str], image: &Image) -> bool {
    let mut symbols = stop.functions.iter().flat_map(|&function| image.symbols_at(function));
    !stop.ends_handler && symbols.any(|symbol| names.contains(&symbol.trim_start_matches('_')))
}

/// Judges from the suspects' last steps how a process ended. It must be known to have ended.
pub fn fate(suspects: &[(Tid, &Stop)], image: &Image) -> Fate {
    let those = |is_wanted: &dyn Fn(&Stop) -> bool| -> Vec<(Tid, u64)> {
        suspects.iter().filter(|(_, stop)| is_wanted(stop)).map(|(tid, stop)| (*tid, stop.ticks)).collect()
    };
    let died_in =
        |threads: Vec<(Tid, u64)>| Fate::Died { thread: if let [only] = threads[..] { Some(only) } else { None } };
    let signalled = those(&|stop| stop.ends_handler || !stop.is_interrupt && is_in(stop, SIGNALS_ITSELF, image));
    let interrupted = those(&|stop| stop.is_interrupt);
    if !those(&|stop| !stop.is_interrupt && is_in(stop, EXITS, image)).is_empty() {
        Fate::Exited
    } else if !signalled.is_empty() {
        died_in(signalled)
    } else if !those(&|stop| is_in(stop, SIGNALS_ANY_THREAD, image)).is_empty() {
        Fate::Died { thread: None }
    } else if !interrupted.is_empty() && interrupted.len() == suspects.len() {
        died_in(interrupted)
    } else {
        Fate::Unknown
    }
}
