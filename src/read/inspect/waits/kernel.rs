//! The waits for what the kernel keeps: descriptors, locks on files, and children. The registers say which, and
//! `pipeline` asks /proc who is at the other end.

use crate::base::bytes::Fields;
use crate::model::ids::Pid;
use crate::model::inspection::peers::{AwaitedFile, FileLock, LockClass, Want};
use crate::model::inspection::waits::{Resource, Timeout, Variable, Wait, WaitDetails};
use crate::model::waiting::ResourceKind;
use crate::model::waiting::SystemCall::{self, *};
use crate::read::inspect::Scene;
use crate::read::target::StoppedThread;

/// A thread that waits for more descriptors than this is an event loop, and they are not listed.
pub const MAX_AWAITED_FILES: usize = 8;
const SIZE_OF_POLLFD: usize = 8;

fn file(descriptor: u64, want: Want) -> AwaitedFile {
    AwaitedFile { descriptor: descriptor as i32, want, kind: None, name: None }
}

pub fn read(scene: &Scene, thread: &StoppedThread) -> Option<Wait> {
    let (call, arguments) = (scene.blocked_in(&thread.registers)?, scene.arguments(&thread.registers)?);
    let [first, second, third, fourth, fifth] = arguments;
    let mut details =
        WaitDetails { has_lasted: scene.process.sleepers.contains(&thread.tid), ..WaitDetails::default() };
    let mut kind = ResourceKind::Descriptor;
    match call {
        Read | Readv | Recvfrom | Recvmsg | Recvmmsg => details.files.push(file(first, Want::Input)),
        Write | Writev | Sendto | Sendmsg => details.files.push(file(first, Want::Room)),
        Accept | Accept4 => details.files.push(file(first, Want::Connection)),
        EpollWait | EpollPwait | EpollPwait2 => details.files.push(file(first, Want::Events)),
        Poll | Ppoll => details.files = polled(scene, first, second)?,
        Select | Pselect6 => details.files = selected(scene, first, [(second, Want::Input), (third, Want::Room)])?,
        Flock | Fcntl => {
            kind = ResourceKind::FileLock;
            details.files.push(file(first, Want::Lock(wanted_lock(scene, call, second, third)?)));
        }
        Wait4 => (kind, details.child) = (ResourceKind::Child, (first as i32 > 0).then_some(Pid(first as u32))),
        Waitid => {
            (kind, details.child) = (ResourceKind::Child, (first as u32 == libc::P_PID).then_some(Pid(second as u32)))
        }
        _ => return None,
    }
    let has_timeout = match call {
        Poll => third as i32 >= 0,
        Ppoll => third != 0,
        EpollWait | EpollPwait => fourth as i32 >= 0,
        EpollPwait2 => fourth != 0,
        Select | Pselect6 => fifth != 0,
        _ => false,
    };
    Some(Wait {
        tid: thread.tid,
        resource: Resource { kind, variable: Variable { address: 0, name: None }, is_shared: true },
        timeout: if has_timeout { Timeout::Set } else { Timeout::Never },
        holdings: Vec::new(),
        details,
    })
}

/// `None` for no descriptors at all, which is a way to sleep.
fn polled(scene: &Scene, list: u64, count: u64) -> Option<Vec<AwaitedFile>> {
    if count > MAX_AWAITED_FILES as u64 {
        return Some(Vec::new());
    }
    let bytes = scene.memory.read(list, count as usize * SIZE_OF_POLLFD).ok()?;
    let awaited = |entry: &[u8]| {
        let (descriptor, events) = (entry.u32_at(0)? as i32, entry.u32_at(4)? as i16);
        let want = if events & (libc::POLLIN | libc::POLLOUT) == libc::POLLOUT { Want::Room } else { Want::Input };
        (descriptor >= 0).then(|| file(descriptor as u64, want))
    };
    let files: Vec<_> = bytes.chunks(SIZE_OF_POLLFD).filter_map(awaited).collect();
    (!files.is_empty()).then_some(files)
}

fn selected(scene: &Scene, count: u64, sets: [(u64, Want); 2]) -> Option<Vec<AwaitedFile>> {
    let (count, mut files) = ((count as u32 as usize).min(libc::FD_SETSIZE), Vec::new());
    for (set, want) in sets.into_iter().filter(|&(set, _)| set != 0) {
        let bits = scene.memory.read(set, count.div_ceil(8)).ok()?;
        files.extend((0..count).filter(|at| bits[at / 8] >> (at % 8) & 1 == 1).map(|at| file(at as u64, want)));
    }
    (!files.is_empty()).then(|| if files.len() > MAX_AWAITED_FILES { Vec::new() } else { files })
}

fn wanted_lock(scene: &Scene, call: SystemCall, operation: u64, description: u64) -> Option<FileLock> {
    let whole = |class, is_exclusive| FileLock { class, is_exclusive, first: 0, last: u64::MAX };
    let class = match (call, operation as i32) {
        (Flock, operation) => return Some(whole(LockClass::Flock, operation & libc::LOCK_EX != 0)),
        (_, libc::F_SETLKW) => LockClass::Process,
        (_, libc::F_OFD_SETLKW) => LockClass::OpenFile,
        _ => return None,
    };
    // `struct flock` is the type and the origin, and then the start and the length.
    let lock = scene.memory.read(description, 24).ok()?;
    let (kind, origin) = (lock.u32_at(0)? as i16, (lock.u32_at(0)? >> 16) as i16);
    let (start, length) = (lock.u64_at(8)?, lock.u64_at(16)? as i64);
    let whole = whole(class, i32::from(kind) == libc::F_WRLCK);
    Some(match length {
        _ if i32::from(origin) != libc::SEEK_SET => whole,
        0 => FileLock { first: start, ..whole },
        1.. => FileLock { first: start, last: start.saturating_add(length as u64 - 1), ..whole },
        _ => FileLock { first: start.saturating_add_signed(length), last: start.saturating_sub(1), ..whole },
    })
}

/// Whether the wait is for one file or for a child, and not an event loop's.
pub fn is_for_one_thing(wait: &Wait) -> bool {
    let is_one_file =
        matches!(&wait.details.files[..], [only] if !matches!(only.want, Want::Events | Want::Connection));
    wait.timeout == Timeout::Never && (is_one_file || wait.resource.kind == ResourceKind::Child)
}
