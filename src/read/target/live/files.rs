//! What /proc says of the files that processes have open. None is opened here, since that would give a pipe another end.

use std::collections::BTreeMap;
use std::fs;

use super::{numbers_in, read_text, sockets};
use crate::model::ids::Pid;

/// A descriptor of some process.
#[derive(Clone, Copy)]
pub struct OpenFile {
    pub pid: Pid,
    pub descriptor: i32,
}

/// A lock on a file, as /proc/locks spells it.
pub struct HeldLock {
    /// `FLOCK`, `POSIX` or `OFDLCK`.
    pub class: String,
    pub is_exclusive: bool,
    pub first: u64,
    pub last: u64,
}

impl OpenFile {
    fn path(self, folder: &str) -> String {
        format!("/proc/{}/{folder}/{}", self.pid, self.descriptor)
    }

    /// The file's path, or a name such as `pipe:[1234]`.
    pub fn name(self) -> Option<String> {
        Some(fs::read_link(self.path("fd")).ok()?.to_string_lossy().into())
    }

    pub fn is_fifo(self) -> bool {
        use std::os::unix::fs::FileTypeExt;
        fs::metadata(self.path("fd")).is_ok_and(|metadata| metadata.file_type().is_fifo())
    }

    /// The words after `key` on each line of the descriptor's `fdinfo` that starts with it.
    fn info(self, key: &str) -> Vec<Vec<String>> {
        let text = read_text(self.path("fdinfo")).unwrap_or_default();
        let lines = text.lines().filter_map(|line| line.strip_prefix(key));
        lines.map(|line| line.split_whitespace().map(String::from).collect()).collect()
    }

    /// `O_RDONLY`, `O_WRONLY` or `O_RDWR`.
    pub fn access_mode(self) -> Option<i32> {
        Some(i32::from_str_radix(self.info("flags:").first()?.first()?, 8).ok()? & libc::O_ACCMODE)
    }

    /// The locks that are held through this descriptor.
    pub fn locks(self) -> Vec<HeldLock> {
        let lock = |words: Vec<String>| {
            let [_number, class, _, mode, _owner, _inode, first, last] = &words[..] else { return None };
            let (first, last) = (first.parse().ok()?, last.parse().unwrap_or(u64::MAX));
            Some(HeldLock { class: class.clone(), is_exclusive: mode == "WRITE", first, last })
        };
        self.info("lock:").into_iter().filter_map(lock).collect()
    }

    /// For an epoll instance: each descriptor that it watches, with the events.
    pub fn watched(self) -> Vec<(i32, i32)> {
        let item = |words: Vec<String>| {
            Some((words.first()?.parse().ok()?, u32::from_str_radix(words.get(2)?, 16).ok()? as i32))
        };
        self.info("tfd:").into_iter().filter_map(item).collect()
    }

    /// For a socket: the name of the one at its other end.
    pub fn name_of_other_end(self) -> Option<String> {
        let inode = self.name()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?;
        Some(format!("socket:[{}]", sockets::other_end(self.pid, inode)?))
    }
}

/// Every descriptor of every process that this one may look at, by the name of its file.
pub fn all_open_files() -> BTreeMap<String, Vec<OpenFile>> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for pid in numbers_in("/proc").map(Pid) {
        for file in numbers_in(&format!("/proc/{pid}/fd")).map(|descriptor| OpenFile { pid, descriptor }) {
            if let Some(name) = file.name() {
                by_name.entry(name).or_default().push(file);
            }
        }
    }
    by_name
}
