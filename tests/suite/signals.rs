//! Signals reach the command of `run` as if `run` were not there.

use std::os::unix::process::ExitStatusExt;

use libc::{SIGABRT, SIGALRM, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};

use crate::harness::running::Running;
use crate::harness::{Sandbox, assert_mentions};

fn with_counter() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("gcc $DATA/programs/count_signals.c -o counter");
    sandbox
}

/// `run` passes signals on in order, so a second copy of an earlier one would come before the end.
#[track_caller]
fn assert_no_more(mut running: Running) {
    running.signal(SIGUSR2);
    assert_eq!(running.await_line(""), "end");
}

#[test]
fn each_signal_arrives_once_whoever_it_was_sent_to() {
    let sandbox = with_counter();
    for (way, arguments) in [
        ("kill -$signal $run", ""),
        ("kill -$signal -- -$run", ""),
        ("kill -$signal -- -$run", "in-its-own-group"),
        // As systemd stops a service.
        ("kill -$signal $run $(pgrep -P $run)", ""),
        // As a search by name finds `run`.
        ("kill -$signal $(pidof coretrace | grep -owF \"$(pgrep -g $run)\")", ""),
    ] {
        let (mut running, _) = sandbox.start(&format!("setsid coretrace run -- ./counter {arguments}"), "ready");
        for signal in [SIGHUP, SIGINT, SIGABRT, SIGUSR1, SIGALRM, SIGTERM, libc::SIGRTMIN()] {
            sandbox.run(&format!("run={} signal={signal}; {way}", running.pid()));
            assert_eq!(running.await_line(""), format!("got {signal}"), "{way} {arguments}");
        }
        // The real-time signal would be handed over after SIGUSR2, if both were waiting.
        running.await_standstill();
        assert_no_more(running);
    }
}

#[test]
fn a_shell_on_a_terminal_keeps_its_job_control() {
    let sandbox = with_counter();
    let shell = "env --default-signal PS1= script -qec 'bash --norc --noediting -i' /dev/null";
    let (mut terminal, _) = sandbox.start(&format!("sh -c 'echo open; exec \"$@\"' sh {shell}"), "open");
    terminal.tell("coretrace run -- ./counter");
    assert_mentions(&terminal.await_line("ready"), &["with the terminal"]);
    for (key, signal) in [("\x03", "got 2"), ("\x1c", "got 3")] {
        terminal.tell(key);
        assert_mentions(&terminal.await_line("got"), &[signal]);
    }
    terminal.tell("\x1a");
    terminal.await_line("Stopped");
    terminal.tell("kill -HUP $(jobs -p); fg");
    assert_mentions(&terminal.await_line("got"), &["got 1"]);
    terminal.tell("\x1a");
    terminal.await_line("Stopped");
    terminal.tell("kill -USR2 $(jobs -p); fg; echo status=$?");
    terminal.await_line("status=0");
}

#[test]
fn ctrl_c_stops_the_script_that_called_run() {
    let sandbox = Sandbox::new();
    sandbox.write("calls-run", "coretrace run -- sh -c 'echo ready; exec sleep 100'\ntouch went-on\n");
    let (mut terminal, _) = sandbox.start("env --default-signal script -qec 'exec bash calls-run' /dev/null", "ready");
    terminal.tell("\x03");
    assert_eq!(terminal.child.wait().unwrap().code(), Some(130));
    assert!(!sandbox.path("went-on").exists());
}

#[test]
fn run_dies_of_the_signals_that_ask_for_an_end() {
    let sandbox = Sandbox::new();
    for (signal, death) in [(SIGINT, Some(SIGINT)), (SIGTERM, Some(SIGTERM)), (SIGUSR1, None)] {
        let status =
            sandbox.attempt(&format!("exec env --default-signal coretrace run sh -c 'kill -{signal} $$'")).status;
        assert_eq!((status.signal(), status.code()), (death, death.is_none().then_some(128 + signal)));
    }
}
