//! Downloads one file from one debuginfod server, within the user's limits on size and time.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Instant;

use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy, Timeout};

use super::settings::{Server, Settings};

/// The bytes that a server must send within each DEBUGINFOD_TIMEOUT, or the download is given up.
const LEAST_PROGRESS: u64 = 100 << 10;
/// A server's answer when the file is larger than the request allows.
const NOT_ACCEPTABLE: u16 = 406;

pub enum Failure {
    Absent,
    TooLarge,
    TooSlow,
    Server(String),
    Cache(io::Error),
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::StatusCode(404) => Self::Absent,
            ureq::Error::StatusCode(NOT_ACCEPTABLE) => Self::TooLarge,
            ureq::Error::Io(error) if error.kind() == io::ErrorKind::NotFound => Self::Absent,
            ureq::Error::Timeout(Timeout::Global) => Self::TooSlow,
            error => Self::Server(error.to_string()),
        }
    }
}

fn agent(settings: &Settings, server: &Server) -> Result<Agent, ureq::Error> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc takes a third of the build")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = Agent::config_builder()
        .proxy(server.proxy().as_deref().map(Proxy::new).transpose()?)
        .timeout_resolve(settings.timeout)
        .timeout_connect(settings.timeout)
        .timeout_recv_response(settings.timeout)
        .timeout_per_read(settings.timeout)
        .timeout_global(settings.max_time)
        .tls_config(tls.build());
    Ok(config.build().into())
}

fn open(settings: &Settings, server: &Server, resource: &str) -> Result<Box<dyn Read>, ureq::Error> {
    let url = format!("{}/{resource}", server.url);
    if let Some(path) = url.strip_prefix("file://") {
        return Ok(Box::new(File::open(path)?));
    }
    let mut request = agent(settings, server)?.get(url);
    for (name, value) in &settings.headers {
        request = request.header(name, value);
    }
    if let Some(size) = settings.max_size {
        request = request.header("X-DEBUGINFOD-MAXSIZE", size);
    }
    Ok(Box::new(request.call()?.into_body().into_reader()))
}

pub fn download(settings: &Settings, server: &Server, resource: &str, out: &mut dyn Write) -> Result<(), Failure> {
    let mut body = open(settings, server, resource)?;
    let (mut buffer, mut total, mut last_progress) = (vec![0; 64 << 10], 0, Instant::now());
    loop {
        let count = body.read(&mut buffer).map_err(ureq::Error::from)?;
        if total / LEAST_PROGRESS != (total + count as u64) / LEAST_PROGRESS {
            last_progress = Instant::now();
        }
        total += count as u64;
        if count == 0 {
            return Ok(());
        } else if settings.max_size.is_some_and(|size| total > size) {
            return Err(Failure::TooLarge);
        } else if settings.timeout.is_some_and(|timeout| last_progress.elapsed() > timeout) {
            return Err(Failure::Server("timeout: the download has all but stopped".into()));
        }
        out.write_all(&buffer[..count]).map_err(Failure::Cache)?;
    }
}
