//! The files that a thread waits for, and the processes at their other ends. Only /proc knows these, so a core has none.

use serde::{Deserialize, Serialize};

use super::history::RecordedCall;
use crate::model::ids::Pid;

/// One of the descriptors that a thread waits for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AwaitedFile {
    pub descriptor: i32,
    pub want: Want,
    /// `None` where /proc was not read.
    pub kind: Option<FileKind>,
    /// The path, or the kernel's name for a file that has none, such as `eventfd`.
    pub name: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Want {
    Input,
    /// Room for output.
    Room,
    Connection,
    /// The descriptor is an epoll instance, and the thread waits for what that watches.
    Events,
    Lock(FileLock),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileLock {
    pub class: LockClass,
    pub is_exclusive: bool,
    /// The offsets of the first and the last byte.
    pub first: u64,
    pub last: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockClass {
    Flock,
    /// A lock of `fcntl` that belongs to a process.
    Process,
    /// A lock of `fcntl` that belongs to an open file.
    OpenFile,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    Pipe,
    Socket,
    Other,
}

/// A process that can end a wait. It may be the waiter's own.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Peer {
    pub pid: Pid,
    pub name: String,
    /// The descriptor by which it has the other end, or holds the lock.
    pub descriptor: Option<i32>,
}

/// The call that gave a descriptor its present file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Opening {
    pub descriptor: i32,
    pub call: RecordedCall,
}

impl FileLock {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.class == LockClass::Flock) == (other.class == LockClass::Flock)
            && (self.is_exclusive || other.is_exclusive)
            && self.first <= other.last
            && other.first <= self.last
    }
}
