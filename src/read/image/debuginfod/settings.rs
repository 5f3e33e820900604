//! The environment variables of elfutils' client, as debuginfod-client-config(7) describes them.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use ureq::http::{HeaderName, HeaderValue, Uri};

const DEFAULT_TIMEOUT: i64 = 90;

pub struct Settings {
    pub servers: Vec<Server>,
    pub cache: PathBuf,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// How long a server may take to answer, or to send a further part of a file.
    pub timeout: Option<Duration>,
    pub max_time: Option<Duration>,
    pub max_size: Option<u64>,
}

pub struct Server {
    /// The server's address, with a scheme and without a final slash.
    pub url: String,
    /// Whether `ima:enforcing` applies to it, so that only files with a valid signature may be taken.
    pub needs_signatures: bool,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The limit that an environment variable sets. Zero or less means no limit, and gives `None`.
fn limit(name: &str, default: i64) -> Option<u64> {
    let number = variable(name).and_then(|text| text.trim().parse().ok()).unwrap_or(default);
    u64::try_from(number).ok().filter(|&number| number > 0)
}

impl Settings {
    /// `None` if no server is named.
    pub fn from_environment() -> Option<Self> {
        let servers = Some(servers_in(&variable("DEBUGINFOD_URLS")?)).filter(|servers| !servers.is_empty())?;
        let old_cache =
            || dirs::home_dir().map(|home| home.join(".debuginfod_client_cache")).filter(|old| old.is_dir());
        let usual_cache = || Some(dirs::cache_dir()?.join("debuginfod_client"));
        let seconds =
            |name, default| limit(name, default).map(|seconds| Duration::from_secs(seconds.min(u32::MAX.into())));
        let headers = variable("DEBUGINFOD_HEADERS_FILE").and_then(|path| std::fs::read_to_string(path).ok());
        Some(Self {
            servers,
            cache: variable("DEBUGINFOD_CACHE_PATH").map(PathBuf::from).or_else(old_cache).or_else(usual_cache)?,
            headers: headers_in(&headers.unwrap_or_default()),
            timeout: seconds("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT),
            max_time: seconds("DEBUGINFOD_MAXTIME", 0),
            max_size: limit("DEBUGINFOD_MAXSIZE", 0),
        })
    }
}

/// The servers in DEBUGINFOD_URLS. A word that starts with `ima:` sets the signature policy for the URLs after it.
pub fn servers_in(list: &str) -> Vec<Server> {
    let (mut servers, mut needs_signatures) = (Vec::<Server>::new(), false);
    for word in list.split_whitespace() {
        match word.strip_prefix("ima:") {
            Some("enforcing") => needs_signatures = true,
            Some("ignore") => needs_signatures = false,
            Some(_) => {}
            None => {
                let url =
                    format!("{}{}", if word.contains("://") { "" } else { "http://" }, word.trim_end_matches('/'));
                if servers.iter().all(|known| known.url != url) {
                    servers.push(Server { url, needs_signatures });
                }
            }
        }
    }
    servers
}

/// The HTTP headers in DEBUGINFOD_HEADERS_FILE. Like elfutils, this passes over a line that is no header.
pub fn headers_in(text: &str) -> Vec<(HeaderName, HeaderValue)> {
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.trim_start_matches('\u{feff}').trim().parse().ok()?, value.trim().parse().ok()?))
    };
    text.lines().filter_map(header).collect()
}

impl Server {
    /// The server's address for messages. It omits the password that a URL may hold, since reports get shared.
    pub fn shown(&self) -> &str {
        self.url.rsplit('@').next().unwrap_or_default()
    }

    /// The proxy that curl would use, and with it elfutils. ureq's own choice takes no notice of the URL's scheme.
    pub fn proxy(&self) -> Option<String> {
        let uri: Uri = self.url.parse().ok()?;
        let first_of = |names: &[&str]| names.iter().find_map(|name| variable(name));
        let exempt = first_of(&["no_proxy", "NO_PROXY"]).unwrap_or_default().to_lowercase();
        let host = uri.host()?.trim_matches(['[', ']']).to_lowercase();
        let covers_host = |domain: &str| {
            let domain = domain.trim_matches('.');
            domain == "*" || host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        // curl ignores HTTP_PROXY in capitals, which a web server sets from a request's header.
        let of_scheme: &[&str] =
            if uri.scheme_str()? == "https" { &["https_proxy", "HTTPS_PROXY"] } else { &["http_proxy"] };
        let is_exempt = exempt.split([',', ' ']).filter(|domain| !domain.is_empty()).any(covers_host);
        if is_exempt {
            return None;
        }
        first_of(of_scheme).or_else(|| first_of(&["all_proxy", "ALL_PROXY"]))
    }
}
