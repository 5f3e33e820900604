//! Fetching files from debuginfod, as elfutils' client does.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use crate::harness::trace::Extracted;
use crate::harness::{Sandbox, assert_mentions};
use crate::symbols::{ID, SPLIT, assert_named, assert_offsets_only};

/// Stands in for a server, or for a proxy with the server behind it.
struct Mock {
    address: String,
    /// The head of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

enum Answer {
    File(Vec<u8>),
    Status(u16),
    Never,
}

impl Mock {
    fn new(answer: impl Fn(&str) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = mock.requests.clone();
        std::thread::spawn(move || {
            let mut held = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let mut lines = BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
                let mut read_head = || {
                    let head = lines.by_ref().take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                    requests.lock().unwrap().push(head.clone());
                    head
                };
                let mut head = read_head();
                if head.starts_with("CONNECT") {
                    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok();
                    head = read_head();
                }
                let (status, body) = match answer(&head) {
                    Answer::File(body) => (200, body),
                    Answer::Status(status) => (status, Vec::new()),
                    Answer::Never => {
                        held.push(stream);
                        continue;
                    }
                };
                let head =
                    format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
                stream.write_all(&[head.as_bytes(), &body].concat()).ok();
            }
        });
        mock
    }

    fn serving(sandbox: &Sandbox, id: &str) -> Self {
        let files = [("executable", "program"), ("debuginfo", "program.debug")]
            .map(|(kind, name)| (format!("GET /buildid/{id}/{kind} "), sandbox.read(&format!("served/{name}"))));
        Self::new(move |head| {
            let file = files.iter().find(|(request, _)| head.starts_with(request));
            file.map_or(Answer::Status(404), |(_, bytes)| Answer::File(bytes.clone()))
        })
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// Also returns the program's build id.
fn core_without_files() -> (Sandbox, String) {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    let id = sandbox.run(&format!("echo -n {ID}; {SPLIT}; mkdir served; mv program program.debug served"));
    (sandbox, id)
}

fn extract_with(sandbox: &Sandbox, variables: &str) -> Extracted {
    let report = sandbox.run(&format!(
        "no_proxy= NO_PROXY= DEBUGINFOD_CACHE_PATH=$(mktemp -dp .) {variables} coretrace extract core --last all --json -o trace.json"
    ));
    Extracted::new(serde_json::from_str(&report).unwrap(), &sandbox.read("trace.json"))
}

#[track_caller]
fn assert_fails(sandbox: &Sandbox, variables: &str, causes: &[&str]) {
    let found = extract_with(sandbox, variables);
    assert_offsets_only(&found, "debuginfod-failed");
    assert_mentions(&found.report["diagnostics"].to_string(), causes);
}

#[test]
fn elfutils_own_server() {
    let (sandbox, id) = core_without_files();
    // elfutils' server listens on every address, so it gets a network that has only loopback.
    sandbox.write("with_server", format!(
        "ip link set lo up; debuginfod -d :memory: -p 8002 -F served >log 2>&1 & trap 'kill -9 $!' EXIT
         export DEBUGINFOD_URLS=http://127.0.0.1:8002 DEBUGINFOD_CACHE_PATH=$PWD/cache
         for kind in executable debuginfo; do until curl -sf $DEBUGINFOD_URLS/buildid/{id}/$kind >/dev/null; do kill -0 $! || exit; done; done
         coretrace extract core --last all --json -o trace.json"
    ));
    let report = serde_json::from_str(&sandbox.run("unshare -Urn bash with_server")).unwrap();
    assert_named(&Extracted::new(report, &sandbox.read("trace.json")));
    assert_eq!(sandbox.run(&format!("ls cache/{id}")), "debuginfo\nexecutable\n");
    assert_named(&extract_with(&sandbox, "DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_URLS='ima:enforcing 127.0.0.1:1'"));
    assert_offsets_only(&extract_with(&sandbox, "DEBUGINFOD_CACHE_PATH=cache"), "module-missing");
}

#[test]
fn a_server_that_fails_or_a_limit_leaves_nothing_in_the_cache() {
    let (sandbox, id) = core_without_files();
    let (silent, wrong) =
        (Mock::new(|_| Answer::Never), Mock::new(|_| Answer::File(std::fs::read("/bin/ls").unwrap())));
    let good = Mock::serving(&sandbox, &id);
    for (server, variables, cause) in [
        (&silent, "DEBUGINFOD_TIMEOUT=1", "Raise DEBUGINFOD_TIMEOUT"),
        (&silent, "DEBUGINFOD_TIMEOUT=0 DEBUGINFOD_MAXTIME=1", "Raise DEBUGINFOD_MAXTIME"),
        (&wrong, "", "another build id"),
        (&good, "DEBUGINFOD_MAXSIZE=1000", "Raise DEBUGINFOD_MAXSIZE"),
    ] {
        assert_fails(
            &sandbox,
            &format!("DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_URLS={} {variables}", server.address),
            &[cause],
        );
        assert_eq!(sandbox.run(&format!("find cache/{id} -type f")), "");
    }
    assert_mentions(&good.take_requests()[0].to_lowercase(), &["x-debuginfod-maxsize: 1000"]);
}

#[test]
fn the_list_of_servers_may_have_policies_folders_and_no_scheme() {
    let (sandbox, id) = core_without_files();
    let (signed, plain) = (Mock::serving(&sandbox, &id), Mock::serving(&sandbox, &id));
    assert_fails(
        &sandbox,
        &format!("DEBUGINFOD_URLS='ima:enforcing http://{}/ ima:ignore'", signed.address),
        &["ima:enforcing"],
    );
    sandbox.write("headers", "Authorization: Bearer 42\n\n  \nno header\n");
    let urls = format!("ima:enforcing {} ima:ignore {}", signed.address, plain.address);
    assert_named(&extract_with(&sandbox, &format!("DEBUGINFOD_HEADERS_FILE=headers DEBUGINFOD_URLS='{urls}'")));
    assert_eq!(signed.take_requests(), [""; 0]);
    assert_mentions(&plain.take_requests()[0], &["authorization: Bearer 42"]);
    sandbox.run(&format!(
        "to=tree/buildid/{id}; mkdir -p $to; cp served/program $to/executable; cp served/program.debug $to/debuginfo"
    ));
    assert_named(&extract_with(&sandbox, "DEBUGINFOD_URLS=file://$PWD/tree"));
}

#[test]
fn proxies_are_chosen_as_curl_chooses_them() {
    let (sandbox, id) = core_without_files();
    let (server, proxy) = (Mock::serving(&sandbox, &id), Mock::serving(&sandbox, &id));
    for (variables, is_used) in [
        ("http_proxy=@", true),
        ("ALL_PROXY=http://@", true),
        ("https_proxy=@ HTTPS_PROXY=@ HTTP_PROXY=@", false),
        ("http_proxy=@ no_proxy='example.com, 127.0.0.1'", false),
        ("http_proxy=@ no_proxy=7.0.0.1", true),
    ] {
        let variables = variables.replace('@', &proxy.address);
        assert_named(&extract_with(&sandbox, &format!("DEBUGINFOD_URLS=http://{} {variables}", server.address)));
        assert_eq!(
            (!proxy.take_requests().is_empty(), server.take_requests().is_empty()),
            (is_used, is_used),
            "{variables}"
        );
    }
}

#[test]
fn a_miss_is_remembered_in_the_cache_for_as_long_as_that_says() {
    let (sandbox, _) = core_without_files();
    let server = Mock::new(|_| Answer::Status(404));
    let is_asked = || {
        extract_with(&sandbox, &format!("DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_URLS={}", server.address));
        !server.take_requests().is_empty()
    };
    assert!(is_asked() && !is_asked());
    sandbox.run("touch -d '11 minutes ago' cache/*/*");
    assert!(is_asked() && !is_asked());
    sandbox.write("cache/cache_miss_s", "0\n");
    assert!(is_asked());
}

#[test]
fn a_failed_server_is_asked_once_for_all_of_a_commands_crashes() {
    let sandbox = Sandbox::with_program("gcc", "scenarios/null_write.c");
    let server = Mock::new(|_| Answer::Status(503));
    let printed = sandbox.run(&format!(
        "strip program; ulimit -c 0; export DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_URLS={} RAYON_NUM_THREADS=1
         coretrace run --out out --json -- sh -c './program; ./program; ./program; true' 2>&1 || true",
        server.address
    ));
    assert_eq!((server.take_requests().len(), printed.matches("debuginfod-failed").count()), (1, 3), "{printed}");
}
