//! The files that another process has mapped.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use procfs::FromBufRead;
use procfs::process::{MMapPath, MemoryMaps};

use crate::model::ids::Pid;

/// The address and the path of each mapping of a file, the lowest first.
fn mapped_files(pid: Pid) -> impl Iterator<Item = (u64, PathBuf)> {
    // procfs's own reader refuses the whole list if one path in it is no UTF-8.
    let listing = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let mappings = MemoryMaps::from_buf_read(String::from_utf8_lossy(&listing).as_bytes()).ok();
    mappings.into_iter().flatten().filter_map(|mapping| match mapping.pathname {
        MMapPath::Path(path) => Some((mapping.address.0, path)),
        _ => None,
    })
}

/// The lowest address at which the process has mapped a file.
pub fn start_of_mapping(pid: Pid, file: &Path) -> Option<u64> {
    mapped_files(pid).find(|(_, path)| path == file).map(|(address, _)| address)
}

/// The names of the ring files that the process has mapped.
pub fn ring_files_of(pid: Pid) -> Vec<OsString> {
    let paths = mapped_files(pid).map(|(_, path)| path).filter(|path| path.extension().is_some_and(|end| end == "ctr"));
    let mut names: Vec<OsString> = paths.filter_map(|path| path.file_name().map(OsString::from)).collect();
    names.dedup();
    names
}
