//! A program that a test starts and talks to.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use super::{Sandbox, text};

/// Far more than a busy machine needs. It only turns a test that would hang into one that fails.
const PATIENCE: Duration = Duration::from_secs(60);

/// Killed when it is dropped.
pub struct Running {
    pub child: Child,
    lines: Receiver<String>,
}

impl Sandbox {
    /// Returns once the command has printed a line that holds `greeting`.
    pub fn start(&self, command: &str, greeting: &str) -> (Running, String) {
        let mut child =
            self.shell(&format!("exec {command}")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        // The channel has no room, so a program that prints much still blocks until the test reads.
        let (sender, lines) = mpsc::sync_channel(0);
        let output = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || {
            output.split(b'\n').map_while(Result::ok).try_for_each(|line| sender.send(text(&line)))
        });
        let mut running = Running { lines, child };
        let line = running.await_line(greeting);
        (running, line)
    }
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn await_line(&mut self, part: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) if line.contains(part) => return line.trim_end_matches('\r').into(),
                Ok(_) => assert!(Instant::now() < deadline, "it has not printed {part:?} after {PATIENCE:?}"),
                Err(reason) => panic!("it did not print {part:?}: {reason}"),
            }
        }
    }

    pub fn tell(&mut self, line: &str) {
        // In one write, since the program may exit at the first byte.
        self.child.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn signal(&self, number: i32) {
        // SAFETY: `kill` touches no memory, and the pid is a child that has not been reaped.
        assert_eq!(unsafe { libc::kill(self.pid() as i32, number) }, 0);
    }

    /// Until every thread sleeps, and none has been switched to between two looks.
    pub fn await_standstill(&self) {
        let look = || -> Vec<String> {
            let threads = std::fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
            threads
                .map(|each| std::fs::read_to_string(each.unwrap().path().join("status")).unwrap_or_default())
                .collect()
        };
        let start = Instant::now();
        while !Some(look()).is_some_and(|first| first.iter().all(|each| each.contains("State:\tS")) && first == look())
        {
            assert!(start.elapsed() < PATIENCE, "it still runs after {PATIENCE:?}");
            std::thread::yield_now();
        }
    }

    /// Until /proc shows `part` in the named file of its main thread.
    pub fn await_proc(&self, file: &str, part: &str) {
        let (path, start) = (format!("/proc/{}/{file}", self.pid()), Instant::now());
        loop {
            let contents = std::fs::read_to_string(&path).unwrap();
            if contents.contains(part) {
                return;
            }
            assert!(start.elapsed() < PATIENCE, "no {part:?} in {path} after {PATIENCE:?}: {contents}");
            std::thread::yield_now();
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
