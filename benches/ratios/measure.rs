//! Times commands in turns, so that a slow spell of the machine falls on all of them.

use std::process::Stdio;
use std::time::Instant;

use crate::harness::Sandbox;

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn least(values: Vec<f64>) -> f64 {
    values.into_iter().fold(f64::INFINITY, f64::min)
}

/// For each subject, `pick` chooses among what `measure` returned in the rounds.
pub fn in_turns<T>(rounds: usize, pick: fn(Vec<f64>) -> f64, subjects: &[T], measure: impl Fn(&T) -> f64) -> Vec<f64> {
    let rounds: Vec<Vec<f64>> = (0..rounds).map(|_| subjects.iter().map(&measure).collect()).collect();
    (0..subjects.len()).map(|index| pick(rounds.iter().map(|round| round[index]).collect())).collect()
}

/// Median milliseconds.
pub fn wall_ms(sandbox: &Sandbox, rounds: usize, commands: &[impl AsRef<str>]) -> Vec<f64> {
    in_turns(rounds, median, commands, |command| one_run_ms(sandbox, command.as_ref()))
}

/// It runs without a shell. Returns whether it succeeded.
pub fn run_once(sandbox: &Sandbox, command: &str) -> bool {
    let words = shlex::split(command).unwrap();
    let mut command = sandbox.command(&words[0]);
    command.args(&words[1..]).stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success()
}

/// Files named `out*` are removed before.
pub fn one_run_ms(sandbox: &Sandbox, command: &str) -> f64 {
    sandbox.run("rm -rf out*");
    let start = Instant::now();
    assert!(run_once(sandbox, command), "{command}");
    start.elapsed().as_secs_f64() * 1e3
}

pub fn peak_mib(sandbox: &Sandbox, command: &str) -> f64 {
    sandbox.run(&format!("/usr/bin/time -f %M -o peak {command} >/dev/null; cat peak")).trim().parse::<f64>().unwrap()
        / 1024.0
}

pub fn row(what: &str, value: f64, unit: &str, reference: f64) {
    println!("{what:<58} {value:>9.2} {unit:<3} {:>7.2}x", value / reference);
}
