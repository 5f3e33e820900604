//! Finds the cores of a CI job by their content.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::resource::{Resource, getrlimit};
use walkdir::WalkDir;

use crate::base::files::open_regular;
use crate::read::target::{container, core};

const CORE_PATTERN: &str = "/proc/sys/kernel/core_pattern";
/// The system's folders hold the crashes of earlier jobs too.
const DEFAULT_SYSTEM_AGE: Duration = Duration::from_secs(6 * 3600);

fn core_pattern() -> String {
    std::fs::read_to_string(CORE_PATTERN).unwrap_or_default().trim_end().into()
}

/// Where the kernel's cores go, with how many levels down.
fn system_folders(pattern: &str) -> Vec<(PathBuf, usize)> {
    match pattern.chars().next() {
        Some('|' | '@') if pattern.contains("systemd") => vec![("/var/lib/systemd/coredump".into(), 1)],
        Some('|' | '@') if pattern.contains("apport") => {
            vec![("/var/crash".into(), 1), ("/var/lib/apport/coredump".into(), 1)]
        }
        Some('/') => {
            let folder = Path::new(pattern).parent().unwrap_or(Path::new("/"));
            let fixed: PathBuf = folder.iter().take_while(|part| !part.to_string_lossy().contains('%')).collect();
            vec![(fixed.clone(), 1 + folder.iter().count() - fixed.iter().count())]
        }
        _ => Vec::new(),
    }
}

/// Cores, and the files in the system's folders that could not be opened, so that reading them says why.
pub fn find_cores(folders: &[PathBuf], since: Option<Duration>) -> Vec<PathBuf> {
    let given = folders.iter().map(|folder| (folder.clone(), usize::MAX, since, false));
    let system = system_folders(&core_pattern())
        .into_iter()
        .map(|(folder, depth)| (folder, depth, since.or(Some(DEFAULT_SYSTEM_AGE)), true));
    let mut seen = BTreeSet::new();
    let mut cores = Vec::new();
    for (folder, depth, age, is_system) in given.chain(system) {
        let oldest = age.and_then(|age| SystemTime::now().checked_sub(age));
        let entries = WalkDir::new(folder)
            .max_depth(depth)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(|entry| entry.file_name() != ".git");
        for path in entries.flatten().filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path) {
            let is_recent =
                path.metadata().and_then(|metadata| metadata.modified()).is_ok_and(|time| Some(time) >= oldest);
            let is_named_so = || {
                is_system
                    && (crate::base::files::name_of(&path).starts_with("core")
                        || path.extension().is_some_and(|extension| extension == "crash"))
            };
            let is_core = || {
                open_regular(&path).map_or_else(|_| is_named_so(), |file| core::is_core(&container::first_bytes(file)))
            };
            if is_recent && is_core() && seen.insert(path.canonicalize().unwrap_or_default()) {
                cores.push(path);
            }
        }
    }
    cores
}

/// Whether cores could have been written at all, and what to change.
pub fn explain_no_cores() -> Vec<String> {
    let pattern = core_pattern();
    let mut notes = Vec::new();
    match getrlimit(Resource::RLIMIT_CORE) {
        Ok((_, 0)) => notes.push("No core can be written: the hard `ulimit -c` is 0. For Docker, pass `--ulimit core=-1`.".into()),
        Ok((0, _)) => notes.push("`ulimit -c` is 0 in this step. Unless the step that ran the tests had `ulimit -c unlimited`, no core could be written.".into()),
        _ => notes.push("`ulimit -c` allows cores in this step.".into()),
    }
    let folders = system_folders(&pattern);
    let unreachable = folders.iter().all(|(folder, _)| folder.read_dir().is_err());
    notes.push(match (pattern.chars().next(), folders.first()) {
        (None, _) => "kernel.core_pattern is empty. Set it with `sudo sysctl kernel.core_pattern=core.%p`.".into(),
        (_, Some((folder, _))) if unreachable => format!(
            "kernel.core_pattern is `{pattern}`, but {} cannot be read here; in a container, it may be the host's.", folder.display()
        ),
        (Some('/'), _) => format!("kernel.core_pattern is `{pattern}`, and that folder holds no recent core."),
        (Some('|' | '@'), _) => format!(
            "kernel.core_pattern hands cores to `{pattern}`, which left none that can be found. Set it with `sudo sysctl kernel.core_pattern=core.%p`."
        ),
        _ => format!("kernel.core_pattern is `{pattern}`, so cores go to each process's working folder. Name those folders."),
    });
    notes.push("`coretrace run -- CMD` needs no core and no setting.".into());
    notes
}
