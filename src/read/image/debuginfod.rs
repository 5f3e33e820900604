//! Fetches executables and debug files by build id, only from the servers in DEBUGINFOD_URLS.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

use super::Binary;
use crate::base::diagnostic::{DEBUGINFOD_FAILED, Diagnostic};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// A download may take this many timeouts.
const BODY_TIMEOUTS: u32 = 20;

pub struct Client {
    servers: Vec<String>,
    cache: PathBuf,
    agent: ureq::Agent,
    /// By server. One that has failed is not asked again.
    failures: Mutex<BTreeMap<String, String>>,
    /// The URLs at which a server has said that it has no file.
    absent: Mutex<BTreeSet<String>>,
}

impl Client {
    /// Uses the variables and the cache of elfutils' client, so that gdb and coretrace share downloads.
    pub fn from_environment() -> Option<Self> {
        let servers: Vec<_> =
            env::var("DEBUGINFOD_URLS").ok()?.split_whitespace().map(|url| url.trim_end_matches('/').into()).collect();
        let seconds = env::var("DEBUGINFOD_TIMEOUT")
            .ok()
            .and_then(|text| text.parse::<u16>().ok())
            .filter(|&seconds| seconds > 0);
        let timeout = seconds.map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.into()));
        let cache = env::var_os("DEBUGINFOD_CACHE_PATH")
            .map(PathBuf::from)
            .or_else(|| Some(dirs::cache_dir()?.join("debuginfod_client")))?;
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc takes a third of the build")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = ureq::Agent::config_builder()
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_recv_response(Some(timeout))
            .timeout_recv_body(Some(timeout * BODY_TIMEOUTS))
            .tls_config(tls.build());
        (!servers.is_empty()).then(|| Self {
            servers,
            cache,
            agent: config.build().into(),
            failures: Mutex::default(),
            absent: Mutex::default(),
        })
    }

    fn path_in_cache(&self, build_id: &[u8], kind: &str) -> PathBuf {
        self.cache.join(hex::encode(build_id)).join(kind)
    }

    pub fn cached(&self, build_id: &[u8], kind: &str) -> Option<Arc<Binary>> {
        open_verified(&self.path_in_cache(build_id, kind), build_id).ok().map(Arc::new)
    }

    /// `kind` is `executable` or `debuginfo`.
    pub fn fetch(&self, build_id: &[u8], kind: &str) -> Option<Arc<Binary>> {
        let failures = || self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        let absent = || self.absent.lock().unwrap_or_else(PoisonError::into_inner);
        self.cached(build_id, kind).or_else(|| {
            self.servers.iter().filter(|server| !failures().contains_key(*server)).find_map(|server| {
                let url = format!("{server}/buildid/{}/{kind}", hex::encode(build_id));
                if absent().contains(&url) {
                    return None;
                }
                match self.download(&url, build_id, &self.path_in_cache(build_id, kind)) {
                    Ok(()) => return self.cached(build_id, kind),
                    Err(ureq::Error::StatusCode(404)) => drop(absent().insert(url)),
                    Err(error) => drop(failures().insert(server.clone(), error.to_string())),
                }
                None
            })
        })
    }

    fn download(&self, url: &str, build_id: &[u8], cached: &Path) -> Result<(), ureq::Error> {
        let mut body = self.agent.get(url).call()?.into_body().into_reader();
        let folder = cached.with_file_name("");
        std::fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        io::copy(&mut body, &mut file)?;
        open_verified(file.path(), build_id)?;
        file.persist(cached).map_err(io::Error::from)?;
        Ok(())
    }

    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        // A URL may hold a password, and reports get shared.
        let host = |server: &str| server.rsplit('@').next().unwrap_or_default().to_owned();
        failures
            .iter()
            .map(|(server, error)| {
                DEBUGINFOD_FAILED.because(format!("debuginfod at {} failed: {error}.", host(server)))
            })
            .collect()
    }
}

fn open_verified(path: &Path, build_id: &[u8]) -> io::Result<Binary> {
    let binary = Binary::open(path)?;
    if binary.build_id.as_deref() == Some(build_id) {
        Ok(binary)
    } else {
        Err(io::Error::other("it sent a file with another build id"))
    }
}
