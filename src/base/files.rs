//! Finding and mapping input files, and replacing output files whole.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::ops::Deref;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use memmap2::{Mmap, UncheckedAdvice};
use nix::unistd::{AccessFlags, access};

use crate::base::error::{Error, Result};

/// Paths come from crashed processes, so a device or a pipe is refused, not waited for.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

pub fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: this process only reads the map. As in any debugger, nothing keeps another process from changing the
    // file. A write changes the bytes under the reader, as in a live ring file, and a truncation raises SIGBUS.
    unsafe { Mmap::map(file) }
}

/// All the bytes of an input.
pub trait Contents: Deref<Target = [u8]> + Sync {
    /// Frees the pages that have been read, if they can be read from the file again.
    fn release(&self) {}
}

impl Contents for Vec<u8> {}

impl Contents for Mmap {
    fn release(&self) {
        // SAFETY: the map is of a file and is only read, so a page that is dropped comes back with the same bytes.
        unsafe { self.unchecked_advise(UncheckedAdvice::DontNeed) }.ok();
    }
}

/// Replaces the file at `path` in one step, so that readers see the old file or the whole new one, never a part.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>) -> Result<()> {
    let attempt = || {
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut builder = tempfile::Builder::new();
        let file = builder.prefix(".coretrace").permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        let mut writer = BufWriter::with_capacity(64 << 10, file.as_file());
        write(&mut writer)?;
        writer.flush()?;
        drop(writer);
        file.persist(path)?;
        Ok(())
    };
    attempt().map_err(|error| Error::writing(path, &error))
}

pub fn create_folder(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path).map_err(|error| Error::writing(path, &error))
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// The files that a command may mean, in the order in which a shell would try them.
pub fn programs_called(program: &OsStr) -> impl Iterator<Item = PathBuf> {
    let has_folder = program.as_encoded_bytes().contains(&b'/');
    let folders = if has_folder { OsString::new() } else { std::env::var_os("PATH").unwrap_or_default() };
    let paths: Vec<_> = std::env::split_paths(&folders).map(|folder| folder.join(program)).collect();
    paths
        .into_iter()
        .filter(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
        .filter_map(|path| std::path::absolute(path).ok())
}
