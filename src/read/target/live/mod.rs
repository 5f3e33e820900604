//! A running process on this machine.

pub mod clocks;
pub mod files;
mod sockets;
mod stop;
pub mod system_calls;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, IoSliceMut};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use procfs::process::{MMPermissions, MMapPath, MemoryMaps};
use procfs::{FromBufRead, FromRead};

pub use stop::{PATIENCE as TIME_TO_STOP, peek, registers_of, restart_interrupted_wait, resume};

use super::cache::Paged;
use super::{Arch, FileMapping, Moment, Process, Region, StoppedThread, Target, listed_path, without_deleted_mark};
use crate::base::bytes::{Fields, word_pairs};
use crate::base::diagnostic::THREAD_NOT_STOPPED;
use crate::base::error::{Error, Result};
use crate::model::ids::{InnerTid, Pid, Tid};

pub const HOST: Arch = if cfg!(target_arch = "aarch64") { Arch::Aarch64 } else { Arch::X86_64 };

pub struct Live {
    pid: Pid,
    /// A thread that is running. The main thread's entries in /proc are empty once it has exited.
    tid: Tid,
    memory: Arc<File>,
    is_suspended: bool,
}

fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into())
}

/// procfs's own reader refuses a name that is no UTF-8, as when the kernel has cut one within a character.
pub fn status_of(tid: Tid) -> Option<procfs::process::Status> {
    procfs::process::Status::from_read(read_text(format!("/proc/{tid}/status")).ok()?.as_bytes()).ok()
}

pub fn for_kernel(tid: Tid) -> nix::unistd::Pid {
    nix::unistd::Pid::from_raw(tid.0 as i32)
}

/// The number by which a thread, or its process, goes in its own PID namespace.
pub fn inner_tid_of(tid: Tid) -> Option<InnerTid> {
    status_of(tid)?.nspid?.pop().map(|tid| InnerTid(tid as u32))
}

/// The names in a folder of /proc that are numbers.
fn numbers_in<Number: FromStr>(folder: &str) -> impl Iterator<Item = Number> + use<Number> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn tids_of(pid: Pid) -> Vec<Tid> {
    numbers_in(&format!("/proc/{pid}/task")).map(Tid).collect()
}

pub fn is_alive(tid: Tid) -> bool {
    status_of(tid).is_some_and(|status| !status.state.starts_with(['Z', 'X']))
}

/// How often the thread has gone to sleep, if it sleeps now. An unchanged count later shows that it has not woken.
fn naps_of_sleeper(tid: Tid) -> Option<u64> {
    status_of(tid).filter(|status| status.state.starts_with('S'))?.voluntary_ctxt_switches
}

/// Runs `trace` on a short-lived thread. When that exits, the kernel detaches all that it still traces, even threads
/// that never stopped.
fn as_tracer<T: Send>(trace: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(trace).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Stops every thread of every process, calls `read`, and lets them go. Also returns how long they were stopped.
pub fn while_stopped<T: Send>(all: &[&Live], read: impl FnOnce(Vec<Result<Target>>) -> T + Send) -> (T, Duration) {
    as_tracer(|| {
        let tids = all.iter().flat_map(|live| tids_of(live.pid));
        let naps: BTreeMap<Tid, u64> = tids.filter_map(|tid| Some((tid, naps_of_sleeper(tid)?))).collect();
        let began = Instant::now();
        let stops: Vec<_> = all.iter().map(|live| stop::all_threads(live.pid).map_err(refusal)).collect();
        let cpu_ticks = Some(clocks::ticks_now());
        let target_of = |(live, stopped): (&&Live, &Result<stop::Stopped>)| {
            let moment = Moment { cpu_ticks, ..clocks::now_for(live.tid) };
            live.stopped(stopped.as_ref().map_err(Error::clone)?, moment, &naps)
        };
        let result = read(all.iter().zip(&stops).map(target_of).collect());
        drop(stops);
        (result, began.elapsed())
    })
}

/// Names the reason why the kernel does not let this process trace `tid`.
fn refusal(tid: Tid) -> Error {
    let cause = |cause: &str| format!("cannot attach to process {tid}: {cause}");
    let scope = read_text("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let (user, scope) = (nix::unistd::geteuid(), scope.trim());
    match status_of(tid) {
        None => Error::new(cause("it has exited"), "run it under `coretrace run`, or read its core"),
        Some(status) if status.tracerpid != 0 => Error::new(
            cause(&format!("another tracer, process {}, is attached to it", status.tracerpid)),
            "detach that one, or if it is gdb, source funtrace_gdb.py there",
        ),
        Some(status) if !user.is_root() && [status.ruid, status.euid].iter().any(|&owner| owner != user.as_raw()) => {
            Error::new(
                cause(&format!("it belongs to another user (uid {})", status.euid)),
                "run coretrace as that user or as root",
            )
        }
        Some(_) if scope == "3" || !user.is_root() && (scope == "1" || scope == "2") => Error::new(
            cause(&format!("kernel.yama.ptrace_scope is {scope}")),
            "run coretrace as root, or start the program with `coretrace run`",
        ),
        Some(_) => Error::new(cause("ptrace is not permitted"), "run as root, and give a container CAP_SYS_PTRACE"),
    }
}

impl Live {
    pub fn open(pid: Pid) -> Result<Self> {
        let absent = || Error::new(format!("there is no running process {pid}"), "check the pid with `ps`");
        let pid = Pid(status_of(pid.first_thread()).ok_or_else(absent)?.tgid as u32);
        let tid = tids_of(pid).into_iter().find(|&tid| is_alive(tid)).ok_or_else(absent)?;
        let memory = File::open(format!("/proc/{tid}/mem")).map_err(|_| refusal(tid))?.into();
        Ok(Self { pid, tid, memory, is_suspended: status_of(tid).is_some_and(|status| status.state.starts_with('T')) })
    }

    /// Where the process's files can be reached although they are deleted, or in another mount namespace.
    pub fn file_handles(&self, process: &Process) -> Vec<(PathBuf, PathBuf)> {
        let own = PathBuf::from(format!("/proc/{}", self.tid));
        let program =
            fs::read_link(own.join("exe")).map(|path| without_deleted_mark(path.as_os_str().as_bytes()).c_path());
        let mapped = process.files.iter().filter(|file| file.offset == 0).map(|file| {
            (file.path.clone(), own.join(format!("map_files/{:x}-{:x}", file.range.start, file.range.end)))
        });
        [("/".into(), own.join("root"))]
            .into_iter()
            .chain(program.map(|path| (path, own.join("exe"))))
            .chain(mapped)
            .collect()
    }

    /// The process as it runs, without registers. Enough to find its files.
    pub fn running(&self) -> Result<Target> {
        let path = |name| PathBuf::from(format!("/proc/{}/{name}", self.tid));
        let read = |name| fs::read(path(name)).map_err(|error| Error::reading(&path(name), &error));
        let mut process = Process {
            arch: HOST,
            pid: Some(self.pid),
            is_suspended: self.is_suspended,
            command: Some(String::from_utf8_lossy(&read("cmdline")?).trim_end_matches('\0').replace('\0', " ")),
            auxv: word_pairs(&read("auxv")?).collect(),
            ..Process::default()
        };
        let maps = MemoryMaps::from_buf_read(String::from_utf8_lossy(&read("maps")?).as_bytes());
        for map in maps.map_err(|error| Error::reading(&path("maps"), &io::Error::other(error)))? {
            let range = map.address.0..map.address.1;
            let (writable, executable) =
                (map.perms.contains(MMPermissions::WRITE), map.perms.contains(MMPermissions::EXECUTE));
            process.regions.push(Region { range: range.clone(), writable, executable });
            if let MMapPath::Path(path) = map.pathname {
                let path = listed_path(path.as_os_str().as_bytes());
                process.files.push(FileMapping { range, offset: map.offset, path });
            }
        }
        let (tid, file) = (self.tid, self.memory.clone());
        Ok(Target {
            process,
            memory: Box::new(Paged::new(move |address, length| read_memory(tid, &file, address, length))),
        })
    }

    /// The stack pointers of the threads that are blocked. The kernel tells them without a stop, as the last number but
    /// one in a thread's `syscall` file.
    pub fn stack_pointers_of_blocked(&self) -> Vec<u64> {
        let stack_pointer = |tid: Tid| {
            let call = read_text(format!("/proc/{}/task/{tid}/syscall", self.pid)).ok()?;
            u64::from_str_radix(call.split_whitespace().nth_back(1)?.strip_prefix("0x")?, 16).ok()
        };
        tids_of(self.pid).into_iter().filter_map(stack_pointer).collect()
    }

    /// `naps` has `naps_of_sleeper` for each thread that slept before the stop.
    fn stopped(&self, stopped: &stop::Stopped, moment: Moment, naps: &BTreeMap<Tid, u64>) -> Result<Target> {
        let mut target = self.running()?;
        let process = &mut target.process;
        process.stopped = moment;
        let is_contained = inner_tid_of(self.tid) != Some(self.tid.assume_inner());
        for (tid, registers) in stopped.registers() {
            if registers.pc.is_none() {
                let message = format!("Thread {tid} did not stop, so it has no stack.");
                process.diagnostics.push(THREAD_NOT_STOPPED.because(message));
            }
            // The stop itself counts as one more sleep.
            let has_slept_on = |before: &u64| {
                status_of(tid).and_then(|status| status.voluntary_ctxt_switches).is_some_and(|now| now <= before + 1)
            };
            if registers.system_call != Some(libc::SYS_futex as u64) && naps.get(&tid).is_some_and(has_slept_on) {
                process.sleepers.push(tid);
            }
            let inner_tid = if is_contained { inner_tid_of(tid) } else { None };
            process.threads.push(StoppedThread { tid, inner_tid, name: None, registers });
        }
        Ok(target)
    }

    /// A thread's name, and the tid that it has in its own namespace. Neither needs it stopped.
    pub fn describe_thread(tid: Tid) -> (Option<String>, Option<InnerTid>) {
        let name =
            fs::read(format!("/proc/{tid}/comm")).ok().map(|name| name.strip_suffix(b"\n").unwrap_or(&name).c_text());
        (name, inner_tid_of(tid))
    }
}

/// Reads up to the first byte that is missing. Falls back on /proc/PID/mem, because some containers refuse
/// `process_vm_readv` and allow that file.
fn read_memory(tid: Tid, file: &File, address: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let remote = [RemoteIoVec { base: address as usize, len: length }];
    let count = match process_vm_readv(for_kernel(tid), &mut [IoSliceMut::new(&mut bytes)], &remote) {
        Err(Errno::EPERM | Errno::ENOSYS | Errno::ESRCH) => file.read_at(&mut bytes, address).unwrap_or(0),
        outcome => outcome.unwrap_or(0),
    };
    bytes.truncate(count);
    bytes
}
