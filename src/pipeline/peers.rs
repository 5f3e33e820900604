//! Finds the processes that can end a live process's waits: the other ends of its pipes and sockets, the holders of
//! locks on files and in shared memory, and its children.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use procfs::process::Stat;

use crate::model::capture::Capture;
use crate::model::ids::{Pid, Tid};
use crate::model::inspection::peers::{AwaitedFile, FileKind, FileLock, LockClass, Peer, Want};
use crate::model::inspection::waits::{Wait, WaitDetails};
use crate::model::waiting::ResourceKind;
use crate::read::inspect::MAX_AWAITED_FILES;
use crate::read::target::live::files::{HeldLock, OpenFile, all_open_files};
use crate::read::target::live::{inner_tid_of, is_alive, status_of};

const MAX_PEERS: usize = 64;
/// Each may cost a search of the machine's sockets.
const MAX_WAITS_FOR_FILES: usize = 64;

/// What /proc has on all processes. Each part is read once, when a wait first needs it.
#[derive(Default)]
pub struct Machine {
    open_files: OnceCell<BTreeMap<String, Vec<OpenFile>>>,
    processes: OnceCell<Vec<Stat>>,
}

fn inner_pid_of(pid: Pid) -> Option<Pid> {
    inner_tid_of(pid.first_thread()).map(|tid| Pid(tid.0))
}

fn peer(pid: Pid, descriptor: Option<i32>) -> Peer {
    Peer { pid, name: status_of(pid.first_thread()).map(|status| status.name).unwrap_or_default(), descriptor }
}

fn lock_of(HeldLock { class, is_exclusive, first, last }: HeldLock) -> Option<FileLock> {
    let class = match class.as_str() {
        "FLOCK" => LockClass::Flock,
        "POSIX" => LockClass::Process,
        "OFDLCK" => LockClass::OpenFile,
        _ => return None,
    };
    Some(FileLock { class, is_exclusive, first, last })
}

impl Machine {
    pub fn add_peers(&self, capture: &mut Capture) {
        let Some(pid) = capture.pid else { return };
        let waiting = &mut capture.inspection.waiting;
        let status = status_of(pid.first_thread());
        waiting.parent = status.as_ref().map(|status| Pid(status.ppid as u32));
        // A handler of SIGALRM is how programs put a time limit on a call that has none, and /proc shows no alarm.
        let may_be_alarmed = status.is_some_and(|status| status.sigcgt & (1 << (libc::SIGALRM - 1)) != 0);
        for wait in waiting.waits.iter_mut().filter(|wait| !wait.details.files.is_empty()).take(MAX_WAITS_FOR_FILES) {
            self.describe_files(pid, &mut wait.details);
        }
        for wait in &mut waiting.waits {
            wait.details.has_other_ends |= may_be_alarmed && wait.resource.kind.is_kernels();
            match wait.resource.kind {
                ResourceKind::Child => wait.details.peers = Some(self.children_of(pid, wait.details.child)),
                kind if kind.is_lock() && wait.resource.is_shared => wait.details.peers = owners_of(pid, wait),
                _ => {}
            }
        }
    }

    fn children_of(&self, parent: Pid, wanted: Option<Pid>) -> Vec<Peer> {
        let all = self.processes.get_or_init(|| {
            procfs::process::all_processes().into_iter().flatten().filter_map(|each| each.ok()?.stat().ok()).collect()
        });
        let children = all.iter().filter(|stat| stat.ppid as u32 == parent.0).map(|stat| Pid(stat.pid as u32));
        let is_wanted = |child: &Pid| wanted.is_none() || inner_pid_of(*child) == wanted;
        children.filter(is_wanted).take(MAX_PEERS).map(|child| peer(child, None)).collect()
    }

    fn describe_files(&self, pid: Pid, details: &mut WaitDetails) {
        if let [AwaitedFile { descriptor, want: Want::Events, .. }] = details.files[..] {
            details.files = watched_by(OpenFile { pid, descriptor });
        }
        let mut peers = Vec::new();
        for awaited in &mut details.files {
            let file = OpenFile { pid, descriptor: awaited.descriptor };
            describe(file, awaited);
            let others = self.other_ends(file, awaited).unwrap_or_default();
            details.has_other_ends |= others.is_empty();
            peers.extend(others.into_iter().take(MAX_PEERS).map(|other| peer(other.pid, Some(other.descriptor))));
        }
        details.peers = Some(peers);
    }

    fn other_ends(&self, file: OpenFile, awaited: &AwaitedFile) -> Option<Vec<OpenFile>> {
        let name = match (awaited.want, awaited.kind?) {
            (Want::Lock(_), _) | (Want::Input | Want::Room, FileKind::Pipe) => file.name()?,
            (Want::Input | Want::Room, FileKind::Socket) => file.name_of_other_end()?,
            _ => return None,
        };
        let can_end_wait = |other: &&OpenFile| match awaited.want {
            Want::Lock(wanted) => {
                let is_in_the_way = |held: FileLock| {
                    let is_own = other.pid == file.pid && [held.class, wanted.class] == [LockClass::Process; 2];
                    held.conflicts_with(&wanted) && !is_own
                };
                let is_same_file = (other.pid, other.descriptor) == (file.pid, file.descriptor);
                !is_same_file && other.locks().into_iter().filter_map(lock_of).any(is_in_the_way)
            }
            _ if awaited.kind == Some(FileKind::Socket) => true,
            Want::Room => other.access_mode().is_some_and(|mode| mode != libc::O_WRONLY),
            _ => other.access_mode().is_some_and(|mode| mode != libc::O_RDONLY),
        };
        Some(self.open_files.get_or_init(all_open_files).get(&name)?.iter().filter(can_end_wait).copied().collect())
    }
}

fn watched_by(instance: OpenFile) -> Vec<AwaitedFile> {
    let watched = instance.watched();
    let awaited = |(descriptor, events): (i32, i32)| {
        let want = if events & libc::EPOLLIN != 0 { Want::Input } else { Want::Room };
        AwaitedFile { descriptor, want, kind: None, name: None }
    };
    if watched.len() > MAX_AWAITED_FILES { Vec::new() } else { watched.into_iter().map(awaited).collect() }
}

fn describe(file: OpenFile, awaited: &mut AwaitedFile) {
    let Some(name) = file.name() else { return };
    let (kind, name) = match name.split_once(':') {
        Some(("pipe", _)) => (FileKind::Pipe, None),
        Some(("socket", _)) => (FileKind::Socket, None),
        Some(("anon_inode", what)) => (FileKind::Other, Some(what.trim_matches(['[', ']']).into())),
        _ if file.is_fifo() => (FileKind::Pipe, Some(name)),
        _ => (FileKind::Other, Some(name)),
    };
    (awaited.kind, awaited.name) = (Some(kind), name);
}

/// The other process whose thread holds a shared lock, or none if that thread is dead. `None` if the holder is this
/// process's thread, is unknown, or has a tid of another PID namespace.
fn owners_of(pid: Pid, wait: &Wait) -> Option<Vec<Peer>> {
    let holding = wait.holdings.first()?;
    if !holding.is_confirmed || inner_pid_of(pid) != Some(pid) {
        return None;
    }
    process_of_holder(pid, Tid(holding.tid.0))
}

fn process_of_holder(waiter: Pid, holder: Tid) -> Option<Vec<Peer>> {
    if !is_alive(holder) {
        return Some(Vec::new());
    }
    let process = Pid(status_of(holder)?.tgid as u32);
    if process == waiter { None } else { Some(vec![peer(process, None)]) }
}

#[test]
fn a_holder_whose_name_is_cut_within_a_character_is_alive() {
    nix::sys::prctl::set_name(c"caf\xc3").unwrap();
    let (own, other) = (Pid(std::process::id()), Pid(1));
    let holder = Tid(nix::unistd::gettid().as_raw() as u32);
    assert!(process_of_holder(own, holder).is_none());
    assert_eq!(Vec::from_iter(process_of_holder(other, holder).unwrap().iter().map(|peer| peer.pid)), [own]);
}
