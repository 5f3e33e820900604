//! What a thread waits for, in words.

use crate::model::inspection::peers::{AwaitedFile, FileKind, Want};
use crate::model::inspection::waits::{Resource, Variable, Wait};
use crate::model::waiting::ResourceKind::{self, *};

impl ResourceKind {
    /// It follows `a` or `the`.
    pub(in crate::analyze) fn noun(self) -> &'static str {
        match self {
            Mutex => "mutex",
            ReadLock | WriteLock => "read-write lock",
            Exit => "thread",
            Once => "one-time initialisation",
            Static => "function's static",
            StreamLock => "lock of a stdio stream",
            LoaderLock => "lock of the dynamic loader",
            AllocatorLock => "lock of the allocator",
            LibraryLock => "lock of the C library",
            Condition => "condition variable",
            Semaphore => "semaphore",
            Barrier => "barrier",
            Latch => "latch",
            Future => "future",
            Message => "message on a channel",
            Room => "place on a channel",
            Scope => "scope of threads",
            Unpark => "call of unpark",
            Word => "word",
            Descriptor => "descriptor",
            FileLock => "lock on a file",
            Child => "child",
            Gil => "GIL",
            PythonLock => "lock",
        }
    }
}

impl Variable {
    /// Such as ``the mutex `ledger` `` or `the mutex at 0x5a10`.
    pub(in crate::analyze) fn called(&self, what: &str) -> String {
        match &self.name {
            Some(name) => format!("the {what} `{name}`"),
            None if self.address == 0 => format!("a {what}"),
            None => format!("the {what} at {:#x}", self.address),
        }
    }
}

impl Resource {
    /// Such as ``the mutex `ledger` ``.
    pub(in crate::analyze) fn name(&self) -> String {
        match self.kind {
            // Their addresses are inside a library's own objects.
            StreamLock | LoaderLock | AllocatorLock | LibraryLock | Future => format!("a {}", self.kind.noun()),
            Gil => "the GIL".into(),
            kind => self.variable.called(kind.noun()),
        }
    }
}

impl Wait {
    /// The words that follow `waits` in a message, such as ``to write under the read-write lock `index` ``.
    pub(in crate::analyze) fn aim(&self) -> String {
        let (name, details) = (self.resource.name(), &self.details);
        match self.resource.kind {
            ReadLock => format!("to read under {name}"),
            WriteLock => format!("to write under {name}"),
            Exit => "for the exit".into(),
            Static => format!("for the initialisation of {}", self.resource.variable.called("static")),
            LibraryLock => {
                details.library_call.iter().fold(format!("for {name}"), |aim, call| format!("{aim}, in {call}"))
            }
            Condition => format!("on {name}"),
            Barrier => match details.arrivals {
                Some((arrived, count)) => format!("at {name}, with {arrived} of its {count} threads there"),
                None => format!("at {name}"),
            },
            Room => "to send on a channel that takes no more".into(),
            Scope => "for the threads of its scope".into(),
            Unpark => "to be unparked".into(),
            Word => format!("for {name} to change"),
            Descriptor | FileLock => match &details.files[..] {
                [only] => only.aim(details.has_lasted),
                [] => "for any of its descriptors".into(),
                several => {
                    let numbers: Vec<String> = several.iter().map(|file| file.descriptor.to_string()).collect();
                    format!("for any of the descriptors {}", numbers.join(", "))
                }
            },
            Child => match self.peers() {
                [only] => format!("for its child {} \"{}\"", only.pid, only.name),
                _ => "for a child".into(),
            },
            _ => format!("for {name}"),
        }
    }
}

impl AwaitedFile {
    /// A writer that has stayed blocked shows that a pipe or a socket is full.
    fn aim(&self, has_lasted: bool) -> String {
        let state = if self.want == Want::Room && has_lasted { "full " } else { "" };
        let descriptor = format!("descriptor {}", self.descriptor);
        let file = match (self.kind, &self.name) {
            (Some(FileKind::Pipe), Some(name)) => format!("the {state}pipe `{name}` ({descriptor})"),
            (Some(FileKind::Pipe), None) => format!("a {state}pipe ({descriptor})"),
            (Some(FileKind::Socket), _) => format!("a {state}socket ({descriptor})"),
            (_, Some(name)) => format!("`{name}` ({descriptor})"),
            (_, None) => descriptor,
        };
        match self.want {
            Want::Input => format!("for input from {file}"),
            Want::Room => format!("to write to {file}"),
            Want::Connection => format!("for a connection to {file}"),
            Want::Events => format!("for the events of {file}"),
            Want::Lock(_) => format!("for a lock on {file}"),
        }
    }
}
