//! The loops that the threads of a hung process are in, and the code that uses what a thread waits for.

use serde::{Deserialize, Serialize};

use super::variable::Variable;
use crate::model::ids::Tid;
use crate::model::waiting::SystemCall;

/// A thread that is not blocked for good: it runs, sleeps, or waits with a timeout.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Looping {
    pub tid: Tid,
    /// One for each frame that is in a loop, innermost first.
    pub loops: Vec<Loop>,
    /// Whether it was seen in a call that sleeps or waits. Such a thread may be found running, and seldom is.
    pub has_pauses: bool,
    pub repeated_call: Option<RepeatedCall>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Loop {
    /// The pc of the frame.
    pub frame: u64,
    /// The address of the jump that closes the loop.
    pub code_address: u64,
    pub polled: Vec<Polled>,
}

/// A variable that a loop reads at a fixed address, and leaves for other code to change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Polled {
    pub variable: Variable,
    /// In bytes.
    pub size: u8,
    /// Whether it is a `pthread_spinlock_t`.
    pub is_spin_lock: bool,
    pub uses: Vec<Use>,
}

/// A system call that had the same useless result each time that the thread was seen to make it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct RepeatedCall {
    pub call: SystemCall,
    pub descriptor: Option<i32>,
    /// `None` if it returned 0.
    pub errno: Option<i32>,
    pub count: u32,
}

/// A place in the program's code that uses an object. Nothing says that it has run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Use {
    pub code_address: u64,
    /// The library function that is called there. `None` for a store.
    pub call: Option<String>,
    /// The global or the member that it is used on. `None` if the code does not tell, so that it may be another object.
    pub object: Option<String>,
    /// Whether the use is of a kind that ends waits, as a signal or an unlock is.
    pub can_end_wait: bool,
}

impl Looping {
    pub(super) fn code_addresses(&self) -> impl Iterator<Item = u64> {
        let uses = self.loops.iter().flat_map(|each| &each.polled).flat_map(|polled| &polled.uses);
        self.loops.iter().map(|each| each.code_address).chain(uses.map(|each| each.code_address))
    }
}
