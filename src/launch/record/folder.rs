//! The folder in the cache that has one version's preloaded library and plans.
//!
//! ```text
//! record-HASH/preloaded/libcoretrace-record.so  the path that a program sees; recorder/preload/children.c says why
//! record-HASH/x86_64                            a link to `preloaded`, for the $PLATFORM that the loader sees
//! record-HASH/i686/libcoretrace-record.so       an empty library, so that a 32-bit child's loader has no complaint
//! record-HASH/planner                           a link to this executable, or a copy
//! record-HASH/plans/BUILD_ID-SIZE
//! ```
//!
//! A process that has changed its user keeps its plans in `$TMPDIR/coretrace-UID/record-HASH/plans`.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

use crate::launch::cache::{Location, is_open_to_all, make_own_folder, store};

pub const LIBRARY_NAME: &str = "libcoretrace-record.so";
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcoretrace-record.so"));
/// The build script changes the hash whenever the library or the planner changes.
pub const NAME: &str = concat!("record-", env!("CORETRACE_RECORD_VERSION"));
const LIBRARY_FOLDER: &str = "preloaded";
/// What glibc's loader may put in place of `$PLATFORM`.
const OWN_PLATFORMS: &[&str] =
    if cfg!(target_arch = "aarch64") { &["aarch64"] } else { &["x86_64", "haswell", "xeon_phi"] };
const PLATFORMS_OF_32_BITS: [&str; 2] = ["i686", "i586"];
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Cores name the library too, so another version's folder is kept for this long after its last use.
const KEPT_FOR: Duration = DAY.saturating_mul(30);

/// The folder for recording. Plans are worth keeping, so the home's cache comes first. But root often starts a program
/// as another user, who must still reach the library and the planner.
pub fn for_recording() -> io::Result<PathBuf> {
    let at_home = || prepare_in(&Location::Home.open()?);
    let in_temporary = || prepare_in(&Location::Temporary.open()?);
    if !geteuid().is_root() {
        return at_home().or_else(|_| in_temporary());
    }
    let folder = if Location::Home.open().is_ok_and(|cache| is_open_to_all(&cache)) {
        at_home().or_else(|_| in_temporary())?
    } else {
        in_temporary().or_else(|error| at_home().map_err(|_| error))?
    };
    copy_planner_if_private(&folder).ok();
    Ok(folder)
}

/// The folder for only watching, which needs no plans.
pub fn for_watching() -> io::Result<PathBuf> {
    let prepare = |location: Location| prepare_in(&location.open()?);
    prepare(Location::Temporary).or_else(|error| prepare(Location::Home).map_err(|_| error))
}

fn prepare_in(cache: &Path) -> io::Result<PathBuf> {
    // LD_PRELOAD cannot quote a colon, a space or a dollar sign, and a noexec mount cannot hold a library.
    if cache.to_string_lossy().contains([':', ' ', '$']) || statvfs(cache)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::other(format!("no library can be preloaded from {}", cache.display())));
    }
    let folder = make_own_folder(&cache.join(NAME))?;
    // Each part is checked, since a cleaner of /tmp removes files one by one.
    let is_new = add_library(&folder.join(LIBRARY_FOLDER), LIBRARY)?;
    for platform in PLATFORMS_OF_32_BITS {
        add_library(&folder.join(platform), &empty_32_bit_library())?;
    }
    for platform in OWN_PLATFORMS {
        link(&folder.join(platform), Path::new(LIBRARY_FOLDER))?;
    }
    let planner = folder.join("planner");
    if planner.is_symlink() || !planner.exists() {
        link(&planner, &std::env::current_exe()?)?;
    }
    if is_new || unused_for(&folder) > DAY {
        File::open(&folder).and_then(|opened| opened.set_modified(SystemTime::now())).ok();
        remove_old_versions(cache);
    }
    Ok(folder)
}

/// Returns whether it was missing. An existing library stays: replacing it would make the cores of processes that use
/// it name a deleted file.
fn add_library(folder: &Path, bytes: &[u8]) -> io::Result<bool> {
    let path = folder.join(LIBRARY_NAME);
    if path.exists() {
        return Ok(false);
    }
    make_own_folder(folder)?;
    store(&path, bytes, 0o644).map(|()| true)
}

fn link(path: &Path, target: &Path) -> io::Result<()> {
    if path.read_link().is_ok_and(|present| present == target) {
        return Ok(());
    }
    let draft = tempfile::Builder::new().make_in(path.parent().unwrap_or(path), |draft| symlink(target, draft))?;
    draft.persist(path).map_err(|error| error.error)
}

/// Another user cannot run a coretrace that lies in root's home, as after `cargo install`.
fn copy_planner_if_private(folder: &Path) -> io::Result<()> {
    let planner = folder.join("planner");
    if !is_open_to_all(folder) || is_open_to_all(&planner.canonicalize()?) {
        return Ok(());
    }
    store(&planner, &fs::read(&planner)?, 0o755)
}

fn unused_for(folder: &Path) -> Duration {
    let modified = folder.symlink_metadata().and_then(|metadata| metadata.modified());
    modified.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

/// Whether a running process has loaded the folder's library, or would pass it to a child.
fn is_named_by_a_process(name: &[u8]) -> bool {
    let Ok(processes) = fs::read_dir("/proc") else { return true };
    let files = processes.flatten().flat_map(|process| ["environ", "maps"].map(|file| process.path().join(file)));
    files.flat_map(fs::read).any(|bytes| memchr::memmem::find(&bytes, name).is_some())
}

fn remove_old_versions(cache: &Path) {
    for entry in cache.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let is_old = name.as_bytes().starts_with(b"record-") && name != NAME && unused_for(&entry.path()) > KEPT_FOR;
        if is_old && !is_named_by_a_process(name.as_bytes()) {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}

/// An ELF header, three program headers, and a dynamic section whose tables are empty.
fn empty_32_bit_library() -> Vec<u8> {
    use goblin::elf::{dynamic, header, program_header};
    const DYNAMIC: u32 = 52 + 3 * 32;
    const TABLES: u32 = DYNAMIC + 3 * 8;
    const SIZE: u32 = TABLES + 16;
    let halves = |low: u16, high: u16| u32::from(low) | u32::from(high) << 16;
    let read_write = program_header::PF_R | program_header::PF_W;
    let words: [&[u32]; 6] = [
        &[
            u32::from_le_bytes(*header::ELFMAG),
            0x01_0101,
            0,
            0,
            halves(header::ET_DYN, header::EM_386),
            1,
            0,
            52,
            0,
            0,
            halves(52, 32),
            3,
            0,
        ],
        &[program_header::PT_LOAD, 0, 0, 0, SIZE, SIZE, read_write, 4096],
        &[program_header::PT_DYNAMIC, DYNAMIC, DYNAMIC, DYNAMIC, 3 * 8, 3 * 8, read_write, 4],
        &[program_header::PT_GNU_STACK, 0, 0, 0, 0, 0, read_write, 16],
        &[dynamic::DT_STRTAB as u32, TABLES, dynamic::DT_SYMTAB as u32, TABLES, 0, 0],
        &[0; 4],
    ];
    words.concat().into_iter().flat_map(u32::to_le_bytes).collect()
}
