//! The arguments and the environment of a process, from its memory.
//!
//! The kernel starts the first stack with `argc`, the pointers to the arguments and to the environment, each list
//! ending in null, and the auxiliary vector. Above those come the arguments' strings, the environment's strings, and
//! the program's path, which `AT_EXECFN` points to.

use std::collections::BTreeMap;

use super::{Memory, Process};

/// The kernel's limits on one string, and on all of them with their pointers.
const MAX_STRING: usize = 128 << 10;
const MAX_SIZE: u64 = 6 << 20;
/// How far below `AT_RANDOM` the auxiliary vector may lie. Between them is only padding.
const REACH_OF_VECTOR: u64 = 16 << 10;

/// The strings that the kernel gave a process, as they are now.
pub struct Startup {
    pub arguments: Vec<Vec<u8>>,
    /// Entries of the form `NAME=value`. `unsetenv` leaves these strings alone.
    pub environment: Vec<Vec<u8>>,
}

/// A process's variables as they are now, each of the form `NAME=value`.
#[derive(Default)]
pub struct Environment(pub Vec<Vec<u8>>);

impl Environment {
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }
}

/// Each word below `address`, from the nearest down, with its own address.
fn words_below(memory: &dyn Memory, address: u64, reach: u64) -> impl Iterator<Item = (u64, u64)> {
    (1..=reach / 8).map_while(move |index| {
        let at = (address & !7).checked_sub(index * 8)?;
        Some((at, memory.read_u64(at).ok()?))
    })
}

fn start_of_vector(auxv: &BTreeMap<u64, u64>, memory: &dyn Memory) -> Option<u64> {
    let random = *auxv.get(&libc::AT_RANDOM)?;
    let is_its_entry = |&(at, key): &(u64, u64)| key == libc::AT_RANDOM && memory.read_u64(at + 8) == Ok(random);
    let (entry, _) = words_below(memory, random, REACH_OF_VECTOR).find(is_its_entry)?;
    let keys = words_below(memory, entry, REACH_OF_VECTOR).skip(1).step_by(2);
    Some(
        keys.take_while(|&(_, key)| key != libc::AT_NULL && auxv.contains_key(&key)).last().map_or(entry, |(at, _)| at),
    )
}

impl Startup {
    /// `None` if the input lacks the top of the first stack.
    pub fn read(process: &Process, memory: &dyn Memory) -> Option<Self> {
        let (low, high) = (*process.auxv.get(&libc::AT_RANDOM)?, *process.auxv.get(&libc::AT_EXECFN)?);
        // Everything between `argc` and the vector is null or a pointer, and so is no count.
        let is_count = |&(_, word): &(u64, u64)| (1..MAX_SIZE / 8).contains(&word);
        let (at, count) = words_below(memory, start_of_vector(&process.auxv, memory)?, MAX_SIZE).find(is_count)?;
        // `getopt` reorders the pointers, and a program may replace some.
        let pointers = (1..=count).filter_map(|index| memory.read_u64(at.wrapping_add(index * 8)).ok());
        let pointers: Vec<u64> = pointers.filter(|pointer| (low..high).contains(pointer)).collect();
        let (first, last) = (pointers.iter().min().unwrap_or(&low), pointers.iter().max().unwrap_or(&low));
        let bytes = memory.read(*first, high.checked_sub(*first).filter(|&size| size <= MAX_SIZE)? as usize).ok()?;
        let last_offset = (last - first) as usize;
        let (arguments, environment) = bytes.split_at(last_offset + memchr::memchr(0, &bytes[last_offset..])?);
        let strings = |bytes: &[u8]| bytes.split(|&byte| byte == 0).map(Vec::from).collect();
        Some(Self { arguments: strings(arguments), environment: strings(environment) })
    }
}

/// The entries that the variable `environ`, at this address, leads to. They include what `setenv` has added, and the
/// copy that a server makes before it writes its title over the first environment.
pub fn present_environment(environ: u64, memory: &dyn Memory) -> Vec<Vec<u8>> {
    let Ok(list) = memory.read_u64(environ) else { return Vec::new() };
    let pointers = (0..).map_while(|index: u64| memory.read_u64(list.wrapping_add(index * 8)).ok());
    let mut size = 0;
    pointers
        .take_while(|&pointer| pointer != 0)
        .map(|pointer| memory.read_c_string(pointer, MAX_STRING).unwrap_or_default())
        .take_while(|entry| {
            size += entry.len() as u64 + 8;
            size <= MAX_SIZE
        })
        .collect()
}
