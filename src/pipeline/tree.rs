//! Reads a tree of processes at one moment, and makes one readout of those that hang together.

use std::time::Duration;

use super::live::{Occasion, read_processes};
use super::{ReadOptions, Readout};
pub use crate::analyze::process_groups::is_bystander;
use crate::analyze::process_groups::{most_stuck, tangles};
use crate::base::error::{Error, Result};

fn read(processes: Vec<(u32, ReadOptions)>, occasion: Occasion) -> (Vec<Readout>, Vec<(u32, Error)>) {
    let pids: Vec<u32> = processes.iter().map(|&(pid, _)| pid).collect();
    let (mut readouts, mut failures) = (Vec::new(), Vec::new());
    for (pid, readout) in pids.into_iter().zip(read_processes(processes, occasion)) {
        match readout {
            Ok(readout) => readouts.push(readout),
            Err(error) => failures.push((pid, error)),
        }
    }
    (readouts, failures)
}

/// The errors for the processes that still run. A process that ended before it could be read is no error.
fn of_living(failures: Vec<(u32, Error)>) -> impl Iterator<Item = Error> {
    let is_alive = |pid: u32| procfs::process::Process::new(pid as i32).is_ok_and(|process| process.is_alive());
    failures.into_iter().filter(move |&(pid, _)| is_alive(pid)).map(|(_, error)| error)
}

/// One readout for each hang among processes that have outlived `timeout`, and an error for each that cannot be read.
pub fn read_hangs(processes: Vec<(u32, ReadOptions)>, timeout: Duration) -> Vec<Result<Readout>> {
    let (readouts, failures) = read(processes, Occasion::Timeout(timeout));
    let tangles = tangles(&Vec::from_iter(readouts.iter().map(Readout::capture)));
    let mut readouts: Vec<Option<Readout>> = readouts.into_iter().map(Some).collect();
    let join = |tangle: Vec<usize>| {
        let mut members = tangle.into_iter().filter_map(|index| readouts[index].take());
        let first = members.next()?;
        Some(Ok(Readout { relatives: members.collect(), ..first }))
    };
    tangles.into_iter().filter_map(join).chain(of_living(failures).map(Err)).collect()
}

/// One readout of processes that carry on afterwards, and an error for each that cannot be read. Fails if that is true
/// of the first.
pub fn attach(processes: Vec<(u32, ReadOptions)>) -> Result<(Readout, Vec<Error>)> {
    let first = processes[0].0;
    let (mut readouts, mut failures) = read(processes, Occasion::Attach);
    if failures.first().is_some_and(|&(pid, _)| pid == first) {
        return Err(failures.remove(0).1);
    }
    let lead = readouts.remove(most_stuck(&Vec::from_iter(readouts.iter().map(Readout::capture))));
    Ok((Readout { relatives: readouts, ..lead }, of_living(failures).collect()))
}
