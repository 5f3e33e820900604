//! Fetches executables and debug files by build id, only from the servers in DEBUGINFOD_URLS.
//! It uses the variables and the cache of elfutils' client, so that gdb and coretrace share downloads.

mod download;
pub mod settings;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Binary;
use crate::base::diagnostic::{DEBUGINFOD_FAILED, Diagnostic};
use crate::base::lock::lock;
use download::Failure;
use settings::{Server, Settings};

/// How long a miss is remembered, unless the cache says otherwise, and how long a server that failed is left alone.
const MEMORY: Duration = Duration::from_secs(600);

pub struct Client {
    settings: Settings,
    /// When and why each server failed, and each request that a limit cut short, by URL.
    failures: Mutex<BTreeMap<String, (Instant, Diagnostic)>>,
}

impl Client {
    pub fn from_environment() -> Option<Self> {
        Some(Self { settings: Settings::from_environment()?, failures: Mutex::default() })
    }

    fn path_in_cache(&self, build_id: &[u8], kind: &str) -> PathBuf {
        self.settings.cache.join(hex::encode(build_id)).join(kind)
    }

    pub fn cached(&self, build_id: &[u8], kind: &str) -> Option<Arc<Binary>> {
        open_verified(&self.path_in_cache(build_id, kind), build_id).map(Arc::new)
    }

    /// Whether the servers recently lacked a file. The cache notes that as an empty file, whose age is that of the
    /// miss.
    fn is_known_miss(&self, cached: &Path) -> bool {
        let seconds = fs::read_to_string(self.settings.cache.join("cache_miss_s")).ok();
        let memory = seconds.and_then(|text| text.trim().parse().ok()).map_or(MEMORY, Duration::from_secs);
        let age =
            cached.metadata().ok().filter(|file| file.len() == 0).and_then(|file| file.modified().ok()?.elapsed().ok());
        age.is_some_and(|age| age < memory)
    }

    /// `kind` is `executable` or `debuginfo`. An error lists the servers that might have had the file.
    pub fn fetch(&self, build_id: &[u8], kind: &str) -> Result<Arc<Binary>, Vec<Diagnostic>> {
        let (cached, mut troubles) = (self.path_in_cache(build_id, kind), Vec::new());
        if let Some(binary) = self.cached(build_id, kind) {
            return Ok(binary);
        } else if self.is_known_miss(&cached) {
            return Err(troubles);
        }
        for server in &self.settings.servers {
            troubles.extend(self.ask(server, build_id, kind).err());
            if let Some(binary) = self.cached(build_id, kind) {
                return Ok(binary);
            }
        }
        if troubles.is_empty() {
            // The miss only saves time, so it does not matter if it cannot be stored.
            fs::remove_file(&cached).ok();
            File::create_new(&cached).ok();
        }
        Err(troubles)
    }

    /// Succeeds if the server put the file in the cache, or said that it has none.
    fn ask(&self, server: &Server, build_id: &[u8], kind: &str) -> Result<(), Diagnostic> {
        let (name, id) = (server.shown(), hex::encode(build_id));
        if server.needs_signatures {
            let message = format!(
                "debuginfod at {name} was not asked: its policy is ima:enforcing, and coretrace cannot check signatures."
            );
            return Err(DEBUGINFOD_FAILED.because(message).with_remedy(
                "Open the core in gdb once, which checks them and fills the same cache, or put ima:ignore before the URL.",
            ));
        }
        let resource = format!("buildid/{id}/{kind}");
        let request = format!("{}/{resource}", server.url);
        let recent = |key: &String| lock(&self.failures).get(key).filter(|(time, _)| time.elapsed() < MEMORY).cloned();
        if let Some((_, trouble)) = recent(&server.url).or_else(|| recent(&request)) {
            return Err(trouble);
        }
        let over_limit = |how: &str, variable: &str| {
            let message = format!("debuginfod's {kind} file for build id {id} {how} than {variable} allows.");
            DEBUGINFOD_FAILED.because(message).with_remedy(format!("Raise {variable}, or set it to 0."))
        };
        let (key, trouble) = match self.download(server, &resource, build_id, &self.path_in_cache(build_id, kind)) {
            Ok(()) | Err(Failure::Absent) => return Ok(()),
            Err(Failure::TooLarge) => (request, over_limit("is larger", "DEBUGINFOD_MAXSIZE")),
            Err(Failure::TooSlow) => (request, over_limit("took longer", "DEBUGINFOD_MAXTIME")),
            Err(Failure::Cache(error)) => {
                let message =
                    format!("debuginfod's cache at {} cannot be written: {error}.", self.settings.cache.display());
                (
                    server.url.clone(),
                    DEBUGINFOD_FAILED.because(message).with_remedy("Set DEBUGINFOD_CACHE_PATH to another folder."),
                )
            }
            Err(Failure::Server(cause)) => {
                let note = DEBUGINFOD_FAILED.because(format!("debuginfod at {name} failed: {cause}."));
                let remedy = "Raise DEBUGINFOD_TIMEOUT, or take that server out of DEBUGINFOD_URLS.";
                (server.url.clone(), if cause.starts_with("timeout") { note.with_remedy(remedy) } else { note })
            }
        };
        lock(&self.failures).insert(key, (Instant::now(), trouble.clone()));
        Err(trouble)
    }

    fn download(&self, server: &Server, resource: &str, build_id: &[u8], cached: &Path) -> Result<(), Failure> {
        let folder = cached.with_file_name("");
        let file = fs::create_dir_all(&folder).and_then(|()| tempfile::NamedTempFile::new_in(folder));
        let mut file = file.map_err(Failure::Cache)?;
        download::download(&self.settings, server, resource, &mut file)?;
        open_verified(file.path(), build_id).ok_or(Failure::Server("it sent a file with another build id".into()))?;
        file.persist(cached).map(drop).map_err(|error| Failure::Cache(error.into()))
    }
}

fn open_verified(path: &Path, build_id: &[u8]) -> Option<Binary> {
    Binary::open(path).ok().filter(|binary| binary.build_id.as_deref() == Some(build_id))
}
