//! Records a program that was not rebuilt, by preloading the recorder and patching the program in memory.
//! docs/record.md describes the whole, and recorder/preload/ is the part that runs in the program.

mod exceptions;
mod folder;
mod guard;
mod inherited;
pub mod plan;
mod planner;

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::base::files::programs_called;

pub use guard::Guard;
pub use inherited::{become_command, ease_own_limits, hand_down};
pub use planner::add_plan;

const ONLY_WATCH: &str = "CORETRACE_ONLY_WATCH";

pub struct Recording<'a> {
    /// The share of CPU time that recording may take, spelled as `CORETRACE_BUDGET` takes it.
    pub budget: &'a str,
    /// Patterns for the file names of the modules to patch, or after `!` of those to leave alone.
    pub modules: &'a [String],
    /// The process whose child the command will be.
    pub parent: u32,
}

impl Recording<'_> {
    /// Makes `command` preload the recorder. Returns a note for the user if it will not record the program's calls.
    pub fn apply_to(&self, command: &mut Command) -> Option<String> {
        let name = command.get_program().display().to_string();
        let program = programs_called(command.get_program()).next();
        let obstacle = program.as_deref().and_then(exceptions::obstacle_in);
        let file = program.and_then(|program| program.metadata().ok());
        let (device, inode) = file.map_or((0, 0), |file| (file.dev(), file.ino()));
        let folder = match folder::for_recording() {
            Ok(folder) => folder,
            Err(error) => {
                return Some(format!("{name} runs unrecorded: {error}; set XDG_CACHE_HOME to a folder of your own"));
            }
        };
        // Preload even if this program cannot be recorded, since the programs that it starts may be recordable.
        preload(command, &folder);
        command.env("CORETRACE_BUDGET", self.budget).env_remove("CORETRACE_MODULES").env_remove(ONLY_WATCH);
        if !self.modules.is_empty() {
            command.env("CORETRACE_MODULES", self.modules.join("/"));
        }
        command.env("CORETRACE_COMMAND", format!("{}:{device}:{inode}", self.parent));
        if let Some(obstacle) = obstacle {
            Some(format!("{name} {obstacle}; it runs unrecorded, and its core still gives stacks and findings"))
        } else if cfg!(target_arch = "aarch64") {
            Some("calls are recorded on x86-64 only; a crash still gives stacks and findings".into())
        } else if !may_write_code() {
            Some(format!(
                "this system forbids writable code, so the calls of {name} are not recorded; lift MemoryDenyWriteExecute or the like, or build it with `coretrace cc`"
            ))
        } else {
            None
        }
    }
}

/// Makes `command` preload the recorder only to hear of deaths, for `coretrace run`. Returns a note if it cannot.
pub fn watch(command: &mut Command) -> Option<String> {
    let preloads = env::var_os("LD_PRELOAD").unwrap_or_default();
    // Under an outer `record`, the library is there already, and does more.
    if preloads.to_string_lossy().contains(folder::LIBRARY_NAME) {
        return None;
    }
    match folder::for_watching() {
        Ok(folder) => {
            preload(command.env(ONLY_WATCH, "1"), &folder);
            None
        }
        Err(error) => {
            Some(format!("only programs with a recorder are watched: {error}; set TMPDIR to a folder of your own"))
        }
    }
}

fn preload(command: &mut Command, folder: &Path) {
    command.env("LD_PRELOAD", preload_list(folder.join("$PLATFORM").join(folder::LIBRARY_NAME)));
    // gcc's AddressSanitizer refuses to start behind another library. The library has this as its default option too,
    // but a program's own defaults replace those.
    let mut options = env::var_os("ASAN_OPTIONS").unwrap_or_default();
    options.push(if options.is_empty() { "verify_asan_link_order=0" } else { ":verify_asan_link_order=0" });
    command.env("ASAN_OPTIONS", options);
    // Each process would otherwise read these for itself, which takes a short one a thirtieth of its time.
    for setting in ["max_map_count", "overcommit_memory"] {
        if let Ok(value) = std::fs::read_to_string(Path::new("/proc/sys/vm").join(setting)) {
            command.env(format!("CORETRACE_{}", setting.to_uppercase()), value.trim());
        }
    }
}

/// The value for LD_PRELOAD. The recorder's library comes first, where it looks for its own entry. A copy that an outer
/// `record` added is dropped.
fn preload_list(own: PathBuf) -> OsString {
    use std::os::unix::ffi::OsStrExt;
    let inherited = env::var_os("LD_PRELOAD").unwrap_or_default();
    let others = inherited
        .as_bytes()
        .split(|byte| b": ".contains(byte))
        .filter(|entry| !entry.is_empty() && !entry.ends_with(folder::LIBRARY_NAME.as_bytes()));
    [own.as_os_str()].into_iter().chain(others.map(OsStr::from_bytes)).collect::<Vec<_>>().join(OsStr::new(":"))
}

fn may_write_code() -> bool {
    memmap2::MmapMut::map_anon(1).and_then(memmap2::MmapMut::make_exec).is_ok()
}
