//! Where coretrace keeps the code that it puts into other programs: the compiled recorder, the preloaded library and
//! the plans. No other user may be able to change or replace any of it.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::{Group, User, geteuid};

use crate::base::error::{Error, Result};

const GROUP_MAY_WRITE: u32 = 0o020;
const OTHERS_MAY_WRITE: u32 = 0o022;
const OTHERS_MAY_ENTER: u32 = 0o001;
const STICKY: u32 = 0o1000;

#[derive(Clone, Copy)]
pub enum Location {
    /// `~/.cache/coretrace`.
    Home,
    /// `$TMPDIR/coretrace-UID`.
    Temporary,
}

impl Location {
    /// Makes the folder if need be, and returns its path, which has no symbolic links.
    pub fn open(self) -> io::Result<PathBuf> {
        let path = match self {
            Self::Home => dirs::cache_dir().ok_or(io::Error::other("there is no home folder"))?.join("coretrace"),
            Self::Temporary => std::env::temp_dir().join(format!("coretrace-{}", geteuid())),
        };
        make_own_folder(&path)
    }
}

fn untrusted(path: &Path) -> io::Error {
    io::Error::other(format!("another user can write to {}", path.display()))
}

/// Many systems give each user a group of the same name and no other member, and a umask that lets the group write.
fn is_private_group(gid: u32) -> bool {
    let (Ok(Some(user)), Ok(Some(group))) = (User::from_uid(geteuid()), Group::from_gid(gid.into())) else {
        return false;
    };
    !user.uid.is_root()
        && group.gid == user.gid
        && group.name == user.name
        && group.mem.iter().all(|name| *name == user.name)
}

fn may_others_write(metadata: &Metadata) -> bool {
    match metadata.mode() & OTHERS_MAY_WRITE {
        0 => false,
        GROUP_MAY_WRITE => !is_private_group(metadata.gid()),
        _ => true,
    }
}

/// Fails if another user could put something else in the place of `folder`, or of a folder of ours within it.
fn check_ancestors(folder: &Path) -> io::Result<()> {
    // In a user namespace, root's folders have another owner.
    let trusted_owners = [geteuid().as_raw(), 0, Path::new("/").metadata()?.uid()];
    for ancestor in folder.ancestors() {
        let metadata = ancestor.metadata()?;
        let guards_its_entries = !may_others_write(&metadata) || metadata.mode() & STICKY != 0;
        if !trusted_owners.contains(&metadata.uid()) || !guards_its_entries {
            return Err(untrusted(ancestor));
        }
    }
    Ok(())
}

fn is_own_folder(metadata: &Metadata) -> bool {
    metadata.is_dir() && metadata.uid() == geteuid().as_raw() && metadata.mode() & OTHERS_MAY_WRITE == 0
}

/// Makes a folder that anyone may read and only this user can change. Nothing is made under another user's folder, such
/// as the `HOME` that `sudo -E` keeps. Returns the path without symbolic links.
pub fn make_own_folder(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let existing = path.ancestors().skip(1).find(|ancestor| ancestor.exists()).unwrap_or(&path);
    let mut folder = existing.canonicalize()?;
    check_ancestors(&folder)?;
    for name in path.strip_prefix(existing).map_err(io::Error::other)? {
        folder.push(name);
        match nix::unistd::mkdir(&folder, nix::sys::stat::Mode::from_bits_truncate(0o755)) {
            // The umask is right for `~/.cache`, but not for what another user's process must load.
            Ok(()) if Some(name) == path.file_name() => fs::set_permissions(&folder, Permissions::from_mode(0o755))?,
            Ok(()) | Err(nix::Error::EEXIST) => {}
            Err(error) => return Err(io::Error::other(format!("cannot make {}: {}", folder.display(), error.desc()))),
        }
        if !is_own_folder(&folder.symlink_metadata()?) {
            return Err(untrusted(&folder));
        }
    }
    Ok(folder)
}

/// Whether a process of any user can enter `path`, or run it if it is a file.
pub fn is_open_to_all(path: &Path) -> bool {
    path.ancestors().all(|part| part.metadata().is_ok_and(|metadata| metadata.mode() & OTHERS_MAY_ENTER != 0))
}

/// Writes a file whole or not at all, with this mode whatever the umask.
pub fn store(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let mut file = tempfile::Builder::new().prefix(".new").tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_data()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

/// Stores what `make` gives, unless another process does so first: a parallel build starts many compilers at once. A
/// file that was there before this call is replaced.
pub fn store_once(path: &Path, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<()> {
    let inode = || path.metadata().map(|metadata| metadata.ino()).ok();
    let (before, lock_path) = (inode(), path.with_extension("lock"));
    // Without the lock, each process only repeats the work.
    let _turn = fs::File::create(&lock_path).inspect(|file| drop(file.lock()));
    let write = |bytes: Vec<u8>| store(path, &bytes, 0o644).map_err(|error| Error::writing(path, &error));
    let outcome = if inode() == before { make().and_then(write) } else { Ok(()) };
    fs::remove_file(lock_path).ok();
    outcome
}
