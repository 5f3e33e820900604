//! Daemons with a ring folder, and `coretrace recover` as docs/production.md's unit runs it.

use crate::deaths::with_deaths;
use crate::harness::{Sandbox, assert_mentions};

const RECOVER: &str = "coretrace recover rings --out out --json";

#[test]
fn an_ordinary_stop_is_no_incident() {
    let sandbox = with_deaths();
    let reports_after = |settings: &str, before: &str, signal, result: &str| {
        sandbox.run("mkdir -p rings");
        let (mut running, _) = sandbox.start(&format!("env CORETRACE_DIR=rings {settings} linger"), "ready");
        sandbox.run(before);
        running.signal(signal);
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&running.child.wait().unwrap()), Some(signal));
        sandbox.run(&format!("SERVICE_RESULT={result} {RECOVER}; rmdir rings")).lines().count()
    };
    // With no history the recorder cannot hide a handler from libraries, and so sets none for SIGTERM.
    let (unsure, stopping) = ("CORETRACE_HISTORY=0 ./program", &*format!("{RECOVER} --stopping"));
    assert_eq!(reports_after("./program", "", libc::SIGTERM, ""), 0);
    assert_eq!(reports_after("coretrace record ./plain", "", libc::SIGTERM, ""), 0);
    assert_eq!(reports_after(unsure, "", libc::SIGTERM, ""), 1);
    assert_eq!(reports_after(unsure, stopping, libc::SIGTERM, "success"), 0);
    assert_eq!(reports_after("./program", stopping, libc::SIGKILL, "timeout"), 1);
    assert_eq!(reports_after("./program", stopping, libc::SIGKILL, "oom-kill"), 1);
    assert_eq!(reports_after("./program", stopping, libc::SIGABRT, "success"), 1);
}

#[test]
fn a_process_that_is_dying_as_the_stop_begins_gets_its_report() {
    let sandbox = Sandbox::new();
    // Freeing its memory takes a while after the kill, and it holds its ring file until then.
    sandbox.write(
        "greedy.c",
        "#include <stdio.h>\n#include <string.h>\n#include <sys/mman.h>\n#include <unistd.h>
         int main(void) {
             char *memory = mmap(0, 1 << 29, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
             madvise(memory, 1 << 29, MADV_NOHUGEPAGE);
             memset(memory, 1, 1 << 29);
             puts(\"ready\"), fflush(stdout), pause();
         }",
    );
    sandbox.run("gcc greedy.c -o greedy; mkdir rings");
    let (mut running, _) = sandbox.start("env CORETRACE_DIR=rings coretrace record ./greedy", "ready");
    let early = sandbox.run(&format!("kill -KILL {}; {RECOVER} --stopping", running.pid()));
    running.child.wait().unwrap();
    assert_eq!((early + &sandbox.run(RECOVER)).lines().count(), 1);
}

#[test]
fn kills_never_push_out_a_crash() {
    let sandbox = with_deaths();
    sandbox.run(&format!(
        "mkdir rings; ulimit -c 0
         for how in fault failed-exec failed-exec failed-exec; do
             CORETRACE_DIR=rings ./program $how || {RECOVER} --keep 2
         done"
    ));
    let kept = sandbox.run("for file in out/*.ctb; do coretrace extract $file -o calls.txt | sed -n 1p; done");
    assert_eq!(kept.lines().map(|line| &line[..7]).collect::<Vec<_>>(), ["SIGSEGV", "Ended f"]);
}

/// Its workers become nobody where the tests run as root.
#[test]
fn nginx_under_record_reports_nothing_but_its_two_deaths() {
    let sandbox = Sandbox::new();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path temp;"));
    sandbox.write(
        "nginx.conf",
        format!(
            "daemon off; pid pid; worker_processes 2; events {{}}
             http {{ access_log off; {} server {{ listen 127.0.0.1:{port}; return 200 $pid; }} }}",
            folders.join(" ")
        ),
    );
    sandbox.write(
        "script",
        format!(
            r#"chmod 755 .; mkdir rings; ulimit -c 0
            trap 'kill -9 $master $(pgrep -P $master) 2>/dev/null || true' EXIT
            load() {{ curl -sf --retry 5 --retry-all-errors "http://127.0.0.1:{port}/[1-20]" >/dev/null; }}
            # Until there are two workers, and none of them is one of those given.
            await_workers() {{
                until workers=$(pgrep -P $master -f 'worker process$') && [ $(pgrep -cP $master) = 2 ] &&
                    [ $(wc -l <<<"$workers") = 2 ] && ! grep -qxF "$1" <<<"$workers"; do kill -0 $master; done
            }}
            start() {{
                CORETRACE_DIR=$PWD/rings coretrace record $ROOT/target/nginx/usr/sbin/nginx -p $PWD -c nginx.conf -e log &
                master=$!; await_workers none; load
            }}
            start
            for _ in $(seq 10); do kill -HUP $master; await_workers "$workers"; load; done
            echo "files while running: $(ls rings | wc -l)"
            kill $master; wait $master
            echo "files left: $(ls rings | wc -l)"
            start
            set -- $workers; kill -SEGV $1; kill -KILL $2; await_workers "$workers"; load
            kill -QUIT $master; wait $master
            coretrace recover rings --out out | grep -E '^(SIG|Ended)' | cut -c-7 | sort; rmdir rings"#
        ),
    );
    let printed = sandbox.run("timeout 300 bash -e script");
    assert_mentions(&printed, &["files left: 0\nEnded f\nSIGSEGV\n"]);
    let running: u32 = printed.lines().next().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    assert!((3..=5).contains(&running), "{printed}");
}
