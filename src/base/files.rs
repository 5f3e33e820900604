//! Finding and mapping input files, and replacing output files whole.

use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, BufWriter, Write};
use std::ops::{Deref, Range};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use memmap2::{Mmap, UncheckedAdvice};
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{getegid, linkat};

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
    fn release(&self) {
        self.release_part(0..self.len());
    }

    fn release_part(&self, _offsets: Range<usize>) {}
}

impl Contents for Vec<u8> {}

impl Contents for Mmap {
    fn release_part(&self, offsets: Range<usize>) {
        let Some(part) = self.get(offsets.clone()) else { return };
        // SAFETY: the part lies within the map. That is of a file and is only read, so a page that is dropped comes back
        // with the same bytes.
        unsafe { self.unchecked_advise_range(UncheckedAdvice::DontNeed, offsets.start, part.len()) }.ok();
    }
}

/// Who may read a file besides its owner. The umask narrows it further.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Readers {
    #[default]
    Owner,
    Group(u32),
    Anyone,
}

impl Readers {
    /// A pipe does not say whose bytes it carries, so they count as private.
    pub fn of(metadata: &Metadata) -> Self {
        match metadata.mode() & 0o044 {
            0o044 if metadata.is_file() => Self::Anyone,
            0o040 if metadata.is_file() => Self::Group(metadata.gid()),
            _ => Self::Owner,
        }
    }

    /// The readers that both allow.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Anyone, narrower) | (narrower, Self::Anyone) => narrower,
            _ if self == other => self,
            _ => Self::Owner,
        }
    }

    /// The mode for a new file in `folder`. It gets the folder's group or ours, depending on the file system.
    fn mode_in(self, folder: &Path) -> u32 {
        let is_group_of_new_files =
            |group| getegid().as_raw() == group && folder.metadata().is_ok_and(|folder| folder.gid() == group);
        match self {
            Self::Anyone => 0o666,
            Self::Group(group) if is_group_of_new_files(group) => 0o640,
            Self::Group(_) | Self::Owner => 0o600,
        }
    }
}

/// Replaces the file at `path` in one step, so that readers see the old file or the whole new one, never a part.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>) -> Result<()> {
    write_for(Readers::Anyone, path, write)
}

/// As `write_atomically`, for a file that not everyone may read.
pub fn write_for(
    readers: Readers,
    path: &Path,
    write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
) -> Result<()> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mode = readers.mode_in(folder);
    let fill = |file: &File| {
        let mut writer = BufWriter::with_capacity(64 << 10, file);
        write(&mut writer)?;
        writer.flush()
    };
    let attempt = || {
        let mut partial = tempfile::Builder::new();
        partial.prefix("coretrace-").suffix(".partial");
        // A file without a name vanishes with this process, however that ends. NFS has no such files.
        let Some((file, handle)) = nameless_file(folder, mode) else {
            let file = partial.permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
            fill(file.as_file())?;
            return Ok(file.into_temp_path().persist(path)?);
        };
        fill(&file)?;
        let link = |name: &Path| io::Result::Ok(linkat(AT_FDCWD, &handle, AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?);
        match link(path) {
            // Only `rename` can replace a file.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Ok(partial.make_in(folder, link)?.persist(path)?)
            }
            outcome => outcome,
        }
    };
    attempt().map_err(|error| Error::writing(path, &error))
}

/// A new file in `folder`, and the path in /proc through which it can be given a name.
fn nameless_file(folder: &Path, mode: u32) -> Option<(File, PathBuf)> {
    let file = File::options().write(true).custom_flags(libc::O_TMPFILE).mode(mode).open(folder).ok()?;
    let handle = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    handle.exists().then_some((file, handle))
}

pub fn create_folder(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path).map_err(|error| Error::writing(path, &error))
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// The files that a command may mean, in the order in which a shell would try them.
pub fn programs_called(program: &OsStr) -> impl Iterator<Item = PathBuf> {
    which::which_all(program.to_owned()).into_iter().flatten().filter_map(|path| std::path::absolute(path).ok())
}
