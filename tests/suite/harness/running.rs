//! A program that a test starts and talks to.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use super::Sandbox;

/// Far more than a busy machine needs. It only turns a test that would hang into one that fails.
const PATIENCE: Duration = Duration::from_secs(60);

/// Killed when it is dropped.
pub struct Running {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Sandbox {
    /// Returns once the command has printed a line that holds `greeting`.
    pub fn start(&self, command: &str, greeting: &str) -> (Running, String) {
        let mut child =
            self.shell(&format!("exec {command}")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut running = Running { output: BufReader::new(child.stdout.take().unwrap()), child };
        let line = running.await_line(greeting);
        (running, line)
    }
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn await_line(&mut self, part: &str) -> String {
        let mut lines = (&mut self.output).lines().map(Result::unwrap);
        lines.find(|line| line.contains(part)).unwrap_or_else(|| panic!("it ended without printing {part:?}"))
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
