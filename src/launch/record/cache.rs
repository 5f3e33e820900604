//! The folder with the preloaded library, the plans, and a link to the planner. What is in it runs inside other
//! programs, so only its user may be able to write to it.
//!
//! ```text
//! record-HASH/x86_64/libcoretrace-record.so     LD_PRELOAD has $PLATFORM in place of x86_64
//! record-HASH/i686/libcoretrace-record.so       an empty library, so that a 32-bit child's loader has no complaint
//! record-HASH/planner                           a link to this executable
//! record-HASH/plans/BUILD_ID-SIZE
//! ```

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

use crate::base::files;

pub const LIBRARY_NAME: &str = "libcoretrace-record.so";
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcoretrace-record.so"));
/// Changes whenever the library or the planner does, and is made by the build script.
const VERSION: &str = env!("CORETRACE_RECORD_VERSION");
/// What glibc's loader may put in place of `$PLATFORM`.
const OWN_PLATFORMS: &[&str] =
    if cfg!(target_arch = "aarch64") { &["aarch64"] } else { &["x86_64", "haswell", "xeon_phi"] };
const PLATFORMS_OF_32_BITS: [&str; 2] = ["i686", "i586"];
/// Beyond this, the plans that were made longest ago are removed.
const MAX_PLAN_BYTES: u64 = 1 << 30;

fn prepare_in_temporary() -> io::Result<PathBuf> {
    prepare_in(&std::env::temp_dir().join(format!("coretrace-{}", geteuid())))
}

/// The first of the user's cache and a folder in `/tmp` that is safe and allows running code.
pub fn prepare() -> io::Result<PathBuf> {
    let in_cache = dirs::cache_dir().and_then(|cache| prepare_in(&cache.join("coretrace")).ok());
    in_cache.map_or_else(prepare_in_temporary, Ok)
}

/// Like `prepare`, but tries the folder in `/tmp` first, since a program that is started as another user can seldom
/// read this user's home.
pub fn prepare_for_any_user() -> io::Result<PathBuf> {
    prepare_in_temporary().or_else(|_| prepare())
}

fn make_own_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(path)?;
    let metadata = path.symlink_metadata()?;
    match metadata.is_dir() && metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o022 == 0 {
        true => Ok(()),
        false => Err(io::Error::other(format!("another user can write to {}", path.display()))),
    }
}

fn prepare_in(parent: &Path) -> io::Result<PathBuf> {
    let folder = std::path::absolute(parent)?.join(format!("record-{VERSION}"));
    [parent, &folder].into_iter().try_for_each(make_own_folder)?;
    // LD_PRELOAD cannot quote a colon, a space or a dollar sign, and a noexec mount cannot hold a library.
    if folder.to_string_lossy().contains([':', ' ', '$']) || statvfs(&folder)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::other(format!("no library can be preloaded from {}", parent.display())));
    }
    let (planner, own) = (folder.join("planner"), std::env::current_exe()?);
    if planner.read_link().is_ok_and(|target| target == own)
        && folder.join(OWN_PLATFORMS[0]).join(LIBRARY_NAME).exists()
    {
        return Ok(folder);
    }
    let libraries = OWN_PLATFORMS.iter().chain([&"preloaded"]).map(|name| (name, LIBRARY.to_vec()));
    for (platform, library) in libraries.chain(PLATFORMS_OF_32_BITS.iter().map(|name| (name, empty_32_bit_library()))) {
        make_own_folder(&folder.join(platform))?;
        // An existing library stays: replacing it would make the cores of processes that use it name a deleted file.
        let path = folder.join(platform).join(LIBRARY_NAME);
        if !path.exists() {
            store(&path, &library)?;
        }
    }
    make_own_folder(&folder.join("plans"))?;
    tempfile::Builder::new().make_in(&folder, |path| symlink(&own, path))?.persist(planner)?;
    Ok(folder)
}

/// Writes a file whole or not at all, and keeps others from writing to it whatever the umask.
fn store(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::Builder::new().prefix(".new").tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.as_file().sync_data()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

/// Makes the plan for `module`, unless another process does so first: a parallel build starts many compilers at once.
pub fn add_plan(module: &File, path: &Path) -> io::Result<()> {
    let stamp = || path.metadata().map(|metadata| metadata.ino()).ok();
    let (found_unusable, lock_path) = (stamp(), path.with_extension("lock"));
    let turn = File::create(&lock_path)?;
    turn.lock()?;
    if stamp() == found_unusable {
        store(path, &super::plan::plan(&files::map(module)?))?;
        remove_oldest_plans(path.parent().unwrap_or(path))?;
    }
    fs::remove_file(lock_path).ok();
    Ok(())
}

fn remove_oldest_plans(folder: &Path) -> io::Result<()> {
    let mut plans: Vec<_> =
        folder.read_dir()?.flatten().filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
    plans.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.mtime()));
    let mut total = 0;
    for (metadata, path) in plans {
        total += metadata.len();
        if total > MAX_PLAN_BYTES {
            fs::remove_file(path).ok();
        }
    }
    Ok(())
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
