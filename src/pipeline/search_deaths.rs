//! Finds the cores, bundles and ring files of a CI job or a fleet by their content.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::resource::{Resource, getrlimit};
use walkdir::WalkDir;

use super::ring_folder::{State, state_of};
use crate::base::files::{name_of, open_regular};
use crate::format::bundle;
use crate::read::target::{container, core, ring_file};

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

/// The kinds of file that hold a death. One death can leave files of several kinds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Core,
    /// A core within one of apport's reports.
    ApportReport,
    Bundle,
    RingFile,
}

impl Form {
    pub fn is_core(self) -> bool {
        matches!(self, Self::Core | Self::ApportReport)
    }
}

#[derive(Default)]
pub struct Found {
    /// The files, sorted by form, so that cores, which hold the most, come first.
    pub files: Vec<(Form, PathBuf)>,
    /// Files in the system's folders that look like cores by their names, and that this user may not read.
    pub forbidden: Vec<PathBuf>,
}

fn form_of(path: &Path, file: File) -> Option<Form> {
    if let Some(state) = state_of(&file) {
        return (state == State::Dead).then_some(Form::RingFile);
    }
    let start = container::first_bytes(file);
    match path.extension() {
        Some(extension) if extension == "crash" && core::is_core(&start) => Some(Form::ApportReport),
        _ if core::is_core(&start) => Some(Form::Core),
        _ if bundle::is_bundle(&start) => Some(Form::Bundle),
        _ => ring_file::is_ring_file(&start).then_some(Form::RingFile),
    }
}

/// Searches `folders` and the system's folders for cores. The bundles in `out` are those of earlier reports, so they
/// are skipped unless `out` is one of `folders`.
pub fn find_deaths(folders: &[PathBuf], since: Option<Duration>, out: &Path) -> Found {
    let given = folders.iter().map(|folder| (folder.clone(), usize::MAX, since, false));
    let system = system_folders(&core_pattern())
        .into_iter()
        .map(|(folder, depth)| (folder, depth, since.or(Some(DEFAULT_SYSTEM_AGE)), true));
    let is_given = |out: &PathBuf| folders.iter().any(|folder| folder.canonicalize().is_ok_and(|each| each == *out));
    let out = out.canonicalize().ok().filter(|out| !is_given(out));
    let (mut seen, mut found) = (BTreeSet::new(), Found::default());
    for (folder, depth, age, is_system) in given.chain(system) {
        let oldest = age.and_then(|age| SystemTime::now().checked_sub(age));
        let entries = WalkDir::new(folder)
            .max_depth(depth)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(|entry| entry.file_name() != ".git");
        let is_recent = |path: &PathBuf| {
            path.metadata().and_then(|metadata| metadata.modified()).is_ok_and(|time| Some(time) >= oldest)
        };
        let files = entries.flatten().filter(|entry| entry.file_type().is_file());
        for path in files.map(walkdir::DirEntry::into_path).filter(is_recent) {
            let Ok(file) = open_regular(&path) else {
                let is_named_so = name_of(&path).starts_with("core") || name_of(&path).ends_with(".crash");
                if is_system && is_named_so {
                    found.forbidden.push(path);
                }
                continue;
            };
            let Some(form) = form_of(&path, file) else { continue };
            let real = path.canonicalize().unwrap_or_default();
            let is_own_output = form == Form::Bundle && real.parent() == out.as_deref();
            if !is_own_output && seen.insert(real) {
                found.files.push((form, path));
            }
        }
    }
    found.files.sort_by_key(|&(form, _)| form);
    found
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
