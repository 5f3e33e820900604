//! Finds the file of a module on this machine, and refuses any other build.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;

use super::headers::Shape;
use super::{Binary, Identity, debuginfod};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::{Error, Result};
use crate::base::lock::lock;
use crate::read::target::core::is_core;

/// Where binaries, debug files and sources are now.
#[derive(Default)]
pub struct Search {
    /// The file that the user named.
    pub binary: Option<PathBuf>,
    pub sysroot: Option<PathBuf>,
    pub folders: Vec<PathBuf>,
    pub substitutions: Vec<(PathBuf, PathBuf)>,
    /// Pairs of text and its replacement, which apply anywhere in a path. `substitutions` replace only leading folders.
    pub replacements: Vec<(String, String)>,
    /// Like `substitutions`, but tried only after the original path.
    pub fallbacks: Vec<(PathBuf, PathBuf)>,
    /// The last resort: makes a local copy of a file of another machine.
    pub fetch: Option<Fetch>,
    /// Whether debuginfod's servers are not asked until `Image::catch_up`, because a process is waiting to be read.
    pub defers_downloads: bool,
    /// The index of the files under `folders`. Searches of the same folders may share it, so that many inputs cost one
    /// walk.
    pub index: Arc<FolderIndex>,
    /// The debuginfod client. The searches of one command share it, so that a server which has failed costs them one
    /// wait.
    pub servers: Arc<Servers>,
}

/// The files under the search folders, by their build ids.
#[derive(Default)]
pub struct FolderIndex(OnceLock<FxHashMap<Vec<u8>, Vec<PathBuf>>>);

#[derive(Default)]
pub struct Servers(OnceLock<Option<debuginfod::Client>>);

pub type Fetch = Box<dyn Fn(&Path) -> Option<PathBuf> + Send + Sync>;

pub struct Locator {
    pub(super) search: Search,
    pub(super) named: Option<Arc<Binary>>,
    is_deferring: AtomicBool,
    /// Why files that this input needed could not be downloaded.
    troubles: Mutex<Vec<Diagnostic>>,
}

pub(super) enum Found {
    Verified(Arc<Binary>),
    Unverified(Arc<Binary>),
    Mismatched(Arc<Binary>),
    Missing,
}

pub(super) fn describe_build(build_id: Option<&[u8]>) -> String {
    build_id.map_or("no build id".into(), |id| format!("build id {}", hex::encode(id)))
}

pub(super) fn open_all(paths: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = Arc<Binary>> {
    paths.into_iter().filter_map(|path| Binary::open(&path).ok().map(Arc::new))
}

impl Locator {
    pub fn new(search: Search) -> Result<Arc<Self>> {
        for folder in search.sysroot.iter().chain(&search.folders) {
            folder.read_dir().map_err(|error| Error::reading(folder, &error))?;
        }
        let named = search.binary.as_deref().map(open_named).transpose()?;
        Ok(Arc::new(Self { is_deferring: search.defers_downloads.into(), search, named, troubles: Mutex::default() }))
    }

    fn debuginfod(&self) -> Option<&debuginfod::Client> {
        self.search.servers.0.get_or_init(debuginfod::Client::from_environment).as_ref()
    }

    pub(super) fn has_servers(&self) -> bool {
        self.debuginfod().is_some()
    }

    /// Allows downloads from now on, and returns whether any may have been put off.
    pub(super) fn stop_deferring(&self) -> bool {
        self.is_deferring.swap(false, Ordering::Relaxed) && self.debuginfod().is_some()
    }

    /// The places where a path of the crashed machine may be on this one, the likeliest first.
    pub fn places_of(&self, path: &Path) -> Vec<PathBuf> {
        let substitute = |(from, to): &(PathBuf, PathBuf)| {
            let rest = path.strip_prefix(from).ok()?;
            Some(if rest.as_os_str().is_empty() { to.clone() } else { to.join(rest) })
        };
        let Search { substitutions, replacements, sysroot, fallbacks, .. } = &self.search;
        let replace = |path: &str| replacements.iter().fold(path.to_owned(), |path, (from, to)| path.replace(from, to));
        let replaced = path.to_str().map(replace).map(PathBuf::from).filter(|replaced| replaced != path);
        let rooted = sysroot.iter().map(|root| root.join(path.strip_prefix("/").unwrap_or(path)));
        let substituted = substitutions.iter().filter_map(substitute).chain(replaced);
        substituted.chain(rooted).chain([path.into()]).chain(fallbacks.iter().filter_map(substitute)).collect()
    }

    pub(super) fn in_search_folders(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        path.file_name().into_iter().flat_map(|name| self.search.folders.iter().map(move |folder| folder.join(name)))
    }

    /// Every file under the search folders that has this build id, whatever its name.
    pub(super) fn with_build_id(&self, build_id: &[u8]) -> impl Iterator<Item = Arc<Binary>> + use<> {
        let index = self.search.index.0.get_or_init(|| {
            let mut index = FxHashMap::<_, Vec<_>>::default();
            let entries =
                self.search.folders.iter().flat_map(|folder| walkdir::WalkDir::new(folder).sort_by_file_name());
            for binary in open_all(entries.flatten().map(walkdir::DirEntry::into_path)) {
                if let Some(id) = binary.build_id.clone()
                    && !is_core(binary.bytes())
                {
                    index.entry(id).or_default().push(binary.path.clone());
                }
            }
            index
        });
        open_all(index.get(build_id).cloned().unwrap_or_default())
    }

    /// The file from debuginfod. The iterator is lazy, so no server is asked if a chain finds the file earlier.
    pub(super) fn download(&self, build_id: &[u8], kind: &str) -> impl Iterator<Item = Arc<Binary>> {
        self.debuginfod().into_iter().filter_map(move |client| {
            if self.is_deferring.load(Ordering::Relaxed) {
                return client.cached(build_id, kind);
            }
            client.fetch(build_id, kind).map_err(|troubles| lock(&self.troubles).extend(troubles)).ok()
        })
    }

    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let mut troubles = lock(&self.troubles).clone();
        troubles.sort_by(|a, b| a.message.cmp(&b.message));
        troubles.dedup();
        troubles
    }

    fn by_name(&self, identity: &Identity) -> impl Iterator<Item = Arc<Binary>> {
        let fetched = self.search.fetch.iter().filter_map(|fetch| fetch(&identity.path));
        open_all(
            self.places_of(&identity.path).into_iter().chain(self.in_search_folders(&identity.path)).chain(fetched),
        )
    }

    pub(super) fn find(&self, identity: &Identity, shape: Option<&Shape>) -> Found {
        let Some(build_id) = &identity.build_id else {
            let has_extent = |binary: &Binary| binary.shape.span(identity.bias).end == identity.range.end;
            let fits =
                |binary: &Binary| shape.map_or_else(|| has_extent(binary), |shape| shape.agrees_with(&binary.shape));
            return self.find_fitting(identity, fits);
        };
        let elsewhere = std::iter::once_with(|| self.with_build_id(build_id))
            .flatten()
            .chain(self.download(build_id, "executable"));
        let mut best = Found::Missing;
        for binary in self.named.iter().cloned().chain(self.by_name(identity)).chain(elsewhere) {
            if binary.build_id.as_ref() != Some(build_id) {
                if matches!(best, Found::Missing) && !self.is_named(&binary) {
                    best = Found::Mismatched(binary);
                }
            } else if binary.has_code() {
                return Found::Verified(binary);
            } else {
                best = Found::Verified(binary);
            }
        }
        best
    }

    /// Finds a module that has no build id by its name, and takes the first file that `fits` accepts, as unverified.
    pub(super) fn find_fitting(&self, identity: &Identity, fits: impl Fn(&Binary) -> bool) -> Found {
        let named = self
            .named
            .iter()
            .filter(|named| identity.is_program || named.path.file_name() == identity.path.file_name());
        let mut best = Found::Missing;
        for binary in named.cloned().chain(self.by_name(identity)) {
            if fits(&binary) {
                return Found::Unverified(binary);
            }
            best = Found::Mismatched(binary);
        }
        best
    }

    fn is_named(&self, binary: &Arc<Binary>) -> bool {
        self.named.as_ref().is_some_and(|named| Arc::ptr_eq(named, binary))
    }

    /// Fails unless the file that the user named is one of the modules, or the debug file of one.
    pub(super) fn check_named_binary<'a>(
        &self,
        mut used: impl Iterator<Item = &'a Arc<Binary>>,
        program: Option<&Identity>,
    ) -> Result<()> {
        let (Some(named), Some(program)) = (&self.named, program) else { return Ok(()) };
        if used.any(|binary| self.is_named(binary) || binary.build_id.is_some() && binary.build_id == named.build_id) {
            return Ok(());
        }
        Err(Error::new(
            format!(
                "{} ({}) is not the build of {} that ran ({})",
                named.path.display(),
                describe_build(named.build_id.as_deref()),
                program.path.display(),
                describe_build(program.build_id.as_deref()),
            ),
            "pass that build, or leave BINARY out to go on without it",
        ))
    }
}

fn open_named(path: &Path) -> Result<Arc<Binary>> {
    let remedy = "BINARY is the executable that crashed, as in `coretrace extract core.1234 ./binary`";
    let shown = path.display();
    let binary = Binary::open(path).map_err(|error| Error::new(format!("cannot use {shown}: {error}"), remedy))?;
    if is_core(binary.bytes()) {
        return Err(Error::new(
            format!("{shown} is a core, not a binary"),
            "the core comes first: `coretrace extract CORE BINARY`",
        ));
    }
    Ok(binary.into())
}
