//! What blocked threads wait for, and who holds it. Together these are the edges of the wait-for graph.

use serde::{Deserialize, Serialize};

use super::history::RecordedCall;
use super::loops::{Looping, Use};
use super::peers::{AwaitedFile, Opening, Peer};
pub use super::variable::Variable;
use crate::model::ids::{InnerTid, Pid, Tid};
use crate::model::waiting::ResourceKind;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Waiting {
    /// At most one for each thread.
    pub waits: Vec<Wait>,
    pub missed_signals: Vec<MissedSignal>,
    /// Whether every thread waits, with no timeout, for something that only another thread or a signal can bring.
    pub is_standstill: bool,
    /// Whether a signal such as `SIGSTOP` had stopped the process.
    pub is_suspended: bool,
    /// Only for a process that was given up on.
    pub looping: Vec<Looping>,
    /// For a live process: its parent.
    pub parent: Option<Pid>,
    /// The call of `fork` that made this process. Its thread is one of the parent's.
    pub fork: Option<RecordedCall>,
    pub openings: Vec<Opening>,
    /// The holds on process-shared mutexes, for which threads of other processes may wait.
    pub shared_holds: Vec<SharedHold>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SharedHold {
    pub address: u64,
    pub holding: Holding,
}

/// A thread that is blocked until another thread or process does something.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Wait {
    pub tid: Tid,
    pub resource: Resource,
    pub timeout: Timeout,
    /// The threads that are known to be in the way. For a channel, those that have its other end.
    pub holdings: Vec<Holding>,
    #[serde(default)]
    pub details: WaitDetails,
}

/// What only some kinds of wait have.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WaitDetails {
    /// For a lock of the C library's own: the function that the program called, such as `localtime`.
    pub library_call: Option<String>,
    /// For a barrier: how many threads have come, and how many it needs.
    pub arrivals: Option<(u32, u32)>,
    /// For a condition variable.
    pub last_signal: Option<RecordedCall>,
    /// Only for a process that was given up on: the code that uses the resource.
    pub uses: Vec<Use>,
    /// Empty if there are too many to list.
    pub files: Vec<AwaitedFile>,
    /// The child that is waited for, by the pid that the process knows. `None` if any will do.
    pub child: Option<Pid>,
    /// `None` where no search was made. For a process-shared mutex it has the owner's process, if that exists.
    pub peers: Option<Vec<Peer>>,
    /// Whether something besides `peers` can end the wait, such as a timer among the descriptors.
    pub has_other_ends: bool,
    /// For a wait in the kernel: whether it was under way before any thread was stopped. Threads stop one by one, so
    /// two that only take turns can both be found waiting.
    pub has_lasted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Timeout {
    Never,
    Set,
    /// The input does not say.
    Unknown,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Resource {
    pub kind: ResourceKind,
    /// Where the resource is. One that is not in the process's memory has the address 0.
    pub variable: Variable,
    /// Whether threads of other processes may hold it.
    pub is_shared: bool,
}

/// One thread's hold on a resource.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Holding {
    pub tid: InnerTid,
    /// Whether the resource's own memory agrees that the thread holds it.
    pub is_confirmed: bool,
    pub taken: Option<RecordedCall>,
    /// Those of the code addresses in `taken` whose function also unlocks on some path, other than for an exception.
    pub unlockers: Vec<u64>,
    /// `None` where the holder's code was not examined.
    pub outlook: Option<Outlook>,
    /// The pc of the frame that has the hold, where the holder's stack shows it.
    pub frame: Option<u64>,
    /// Whether the thread does not hold the lock, but waits to write under it and goes first.
    #[serde(default)]
    pub is_queued: bool,
}

/// What the functions on a holder's stack can still do, from where each of them is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outlook {
    /// How many locks the thread holds in all.
    pub locks_held: u32,
    /// The most unlocks that the code can make beyond those that match its own further locks.
    pub unlocks_ahead: u32,
    /// False if some of the code ahead is unknown, as behind a function pointer.
    pub is_complete: bool,
}

/// A condition variable's last signal came before a wait, and no thread had used the mutex in between.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MissedSignal {
    pub condition: Variable,
    pub signal: RecordedCall,
    pub wait: RecordedCall,
    /// Whether the waiter can come back to the wait, as in a loop on a predicate. It is true too if that is unknown.
    pub is_in_loop: bool,
    /// Whether the waiter's code has a way from taking the mutex past the wait, as in `if (!ready) wait()`.
    pub can_skip_wait: bool,
    /// Whether the signalling thread has ever held the waiter's mutex.
    pub signaller_locks: bool,
}

impl Waiting {
    pub fn wait_of(&self, tid: Tid) -> Option<&Wait> {
        self.waits.iter().find(|wait| wait.tid == tid)
    }

    pub(super) fn code_addresses(&self) -> impl Iterator<Item = u64> {
        let holdings = self.waits.iter().flat_map(|wait| &wait.holdings);
        let taken = holdings.chain(self.shared_holds.iter().map(|hold| &hold.holding)).flat_map(|each| &each.taken);
        let of_conditions = self.missed_signals.iter().flat_map(|missed| [&missed.signal, &missed.wait]);
        let signals = self.waits.iter().flat_map(|wait| &wait.details.last_signal);
        let openings = self.openings.iter().map(|opening| &opening.call);
        let calls = taken.chain(of_conditions).chain(signals).chain(openings).chain(&self.fork);
        let uses = self.waits.iter().flat_map(|wait| &wait.details.uses).map(|each| each.code_address);
        let of_loops = self.looping.iter().flat_map(Looping::code_addresses);
        calls.flat_map(RecordedCall::code_addresses).chain(uses).chain(of_loops)
    }

    /// The paths of files and the names of processes, which may hold a secret.
    pub(super) fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        self.waits.iter_mut().flat_map(|Wait { details: WaitDetails { files, peers, .. }, .. }| {
            let of_files = files.iter_mut().flat_map(|file| &mut file.name);
            of_files.chain(peers.iter_mut().flatten().map(|peer| &mut peer.name))
        })
    }
}

impl Wait {
    pub fn peers(&self) -> &[Peer] {
        self.details.peers.as_deref().unwrap_or_default()
    }
}
