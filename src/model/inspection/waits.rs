//! What blocked threads wait for, and who holds it. Together these are the edges of the wait-for graph.

use serde::{Deserialize, Serialize};

use super::history::RecordedCall;
use crate::model::ids::{InnerTid, Tid};
use crate::model::waiting::ResourceKind;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Waiting {
    /// At most one for each thread.
    pub waits: Vec<Wait>,
    pub missed_signals: Vec<MissedSignal>,
    /// Whether every thread waits, with no timeout, for something that only another thread or a signal can bring.
    pub is_standstill: bool,
}

/// A thread that is blocked until other threads let go of a resource.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Wait {
    pub tid: Tid,
    pub resource: Resource,
    pub timeout: Timeout,
    /// The threads that are known to be in the way.
    pub holdings: Vec<Holding>,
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
    /// Where the resource is. A thread's exit has the address 0.
    pub variable: Variable,
    /// Whether threads of other processes may hold it.
    pub is_shared: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Variable {
    pub address: u64,
    /// The variable's name as the source would spell it, such as `savings.lock`.
    pub name: Option<String>,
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
    pub(super) fn code_addresses(&self) -> impl Iterator<Item = u64> {
        let taken = self.waits.iter().flat_map(|wait| &wait.holdings).flat_map(|holding| &holding.taken);
        let of_conditions = self.missed_signals.iter().flat_map(|missed| [&missed.signal, &missed.wait]);
        taken.chain(of_conditions).flat_map(RecordedCall::code_addresses)
    }
}
