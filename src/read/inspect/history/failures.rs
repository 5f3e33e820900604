//! Picks the failed library call whose result fits the fault. Programs fail and cope all the time, so coming shortly
//! before the crash is not enough.

use super::record::Record;
use super::{Crash, code};
use crate::base::bytes::Fields;
use crate::base::files::name_of;
use crate::format::ring::history::{LibraryCall, address_in};
use crate::model::ids::InnerTid;
use crate::model::inspection::Obstacle;
use crate::model::inspection::history::Failure;

/// Linux maps nothing below this, so a fault there comes of a null pointer and an offset.
const NULL_REACH: u64 = 1 << 16;
const MAX_CANDIDATES: usize = 256;

#[rustfmt::skip]
const STREAM_USERS: &[&str] = &[
    "fgets", "fgetc", "getc", "ungetc", "getline", "getdelim", "fread", "fwrite", "fputs", "fputc", "putc", "fprintf",
    "vfprintf", "fscanf", "vfscanf", "fseek", "fseeko", "ftell", "ftello", "rewind", "fgetpos", "fsetpos", "feof",
    "ferror", "clearerr", "fileno", "fclose", "pclose", "setvbuf", "setbuf", "setbuffer", "flockfile",
];
const FOLDER_USERS: &[&str] = &["readdir", "readdir_r", "rewinddir", "telldir", "seekdir", "dirfd"];

/// The name that source code uses for a glibc symbol such as `_IO_new_fclose`, `__isoc99_fscanf` or `readdir64`.
fn plain_name(symbol: &str) -> &str {
    let prefixes = ["_", "GI_", "_", "IO_", "new_", "isoc99_", "isoc23_"];
    let name = prefixes.iter().fold(symbol, |name, prefix| name.trim_start_matches(prefix));
    ["_internal", "_chk", "_unlocked", "64"].iter().fold(name, |name, suffix| name.trim_end_matches(suffix))
}

/// Whether the thread faulted in a library, inside one of these functions.
fn is_inside(record: &Record, crash: &Crash, functions: &[&str]) -> bool {
    let module_of = |address| record.scene.image.module_at(address).map(|module| module.identity.range.start);
    let addresses = crash.frames.iter().map(|(frame, _)| frame.code_address());
    let in_library = addresses.take_while(|&address| module_of(address) == module_of(crash.frames[0].0.pc));
    let mut names = in_library.take(4).filter_map(|address| code::symbol_at(record.scene, address));
    names.any(|(_, name)| functions.contains(&plain_name(&name)))
}

fn fits(record: &Record, crash: &Crash, call: &LibraryCall) -> bool {
    let (function, scene) = (call.function.c_text(), record.scene);
    let Some(address) = crash.address else { return false };
    let operand = crash.instruction.and_then(|instruction| instruction.operand.as_ref());
    let is_null = operand.map_or(address < NULL_REACH, |operand| operand.is_null());
    match function.as_str() {
        // MAP_FAILED is -1, which passes a test for null.
        "mmap" | "mremap" => {
            let is_minus_one = |(_, registers): &(_, &crate::read::target::Registers)| {
                (0..32).any(|number| registers.get(number) == Some(u64::MAX))
            };
            let is_near = address.wrapping_add(64) < call.length.saturating_add(64).min(1 << 32);
            is_near && operand.is_none_or(|each| !each.is_null()) && (address >> 63 == 1 || crash.frames.iter().take(2).any(is_minus_one))
        }
        "ftruncate" => crash.instruction.is_some_and(|instruction| {
            matches!(&instruction.obstacle, Obstacle::PastEndOfFile(path) if name_of(path.as_ref()) == name_of(&call.name.c_path()))
        }),
        "open" | "openat" | "shm_open" => false,
        _ if !is_null && address >= NULL_REACH => false,
        function => {
            let return_address = address_in(call.site.callers);
            let fate = code::fate_of_null(scene, crash, return_address);
            let is_its_global = |address| fate.globals.contains(&address);
            let is_same_function = |other| {
                let start = |address| code::symbol_at(scene, address).map(|(range, _)| range.start);
                let caller = code::function_called_before(scene, return_address).unwrap_or(return_address.wrapping_sub(1));
                start(other).is_some() && start(other) == start(caller)
            };
            let is_traced_here = operand.is_some_and(|operand| {
                operand.holders.iter().filter_map(|holder| holder.address).any(is_its_global)
                    || !fate.is_tested && operand.returned_by.is_some_and(is_same_function)
            });
            let is_of_its_type = match function {
                "fopen" | "fdopen" | "popen" => is_inside(record, crash, STREAM_USERS),
                "opendir" => is_inside(record, crash, FOLDER_USERS),
                // Unlike a missing file or variable, a lack of memory is not routine.
                _ => call.error == libc::ENOMEM && call.length > 0,
            };
            let is_from_global = operand.is_some_and(|operand| operand.holders.iter().any(|holder| holder.is_global));
            let went_elsewhere = fate.is_tested || is_from_global && !fate.globals.is_empty();
            fate.reaches_crash && InnerTid(call.tid) == crash.tid || is_traced_here || is_of_its_type && !went_elsewhere
        }
    }
}

/// The latest failed call that fits the crash. If it failed with EBADF, the failed `open` just before it follows.
pub fn fitting(record: &Record, crash: &Crash) -> Vec<Failure> {
    let mut calls: Vec<&LibraryCall> = record.threads.iter().flat_map(|thread| thread.failures()).collect();
    calls.sort_by_key(|call| std::cmp::Reverse(call.site.ticks));
    let Some(index) = calls.iter().take(MAX_CANDIDATES).position(|call| fits(record, crash, call)) else {
        return Vec::new();
    };
    let before = calls[index + 1..].iter().find(|call| call.tid == calls[index].tid);
    let cause = before.filter(|call| calls[index].error == libc::EBADF && call.function.c_text().contains("open"));
    let failure = |call: &&LibraryCall| Failure {
        call: record.call_at(InnerTid(call.tid), call.site),
        function: call.function.c_text(),
        subject: Some(call.name.c_text()).filter(|name| !name.is_empty()),
        size: Some(call.length).filter(|&length| length != 0),
        errno: Some(call.error).filter(|&error| error != 0),
    };
    [&calls[index]].into_iter().chain(cause).map(failure).collect()
}
