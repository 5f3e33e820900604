//! Gathers the library calls that failed before a fault, and what the code did with each result.

use rustc_hash::FxHashSet;

use super::record::Record;
use super::{Crash, code};
use crate::base::bytes::Fields;
use crate::base::files::name_of;
use crate::format::ring::history::{LibraryCall, address_in};
use crate::model::inspection::library_calls::{FailedCall, FailedCalls, Failure};
use crate::read::inspect::Scene;

const MAX_CALLS: usize = 64;
const MAX_FAULTING_FUNCTIONS: usize = 4;

pub fn facts(record: &Record, crash: &Crash, address: u64) -> FailedCalls {
    let scene = record.scene;
    let mut calls: Vec<&LibraryCall> = record.threads.iter().flat_map(|thread| thread.failures()).collect();
    if calls.is_empty() {
        return FailedCalls::default();
    }
    calls.sort_by_key(|call| std::cmp::Reverse(call.site.ticks));
    let faulting_file = scene.process.file_at(address).map(|file| name_of(&file.path));
    let failed_call = |(index, call): (usize, &&LibraryCall)| {
        let previous = calls[index + 1..].iter().find(|earlier| call.error == libc::EBADF && earlier.tid == call.tid);
        FailedCall {
            failure: failure(record, call),
            previous: previous.map(|call| failure(record, call)),
            result: code::use_of_null(scene, crash, address_in(call.site.callers)),
            is_about_faulting_file: faulting_file == Some(name_of(&call.name.c_path())),
        }
    };
    let mut sites = FxHashSet::default();
    let distinct = calls.iter().enumerate().filter(|(_, call)| sites.insert((call.tid, call.site.callers)));
    FailedCalls {
        calls: distinct.take(MAX_CALLS).map(failed_call).collect(),
        fault_offset: Some(address as i64).filter(|offset| offset.unsigned_abs() < 1 << 32),
        holds_minus_one: crash.register_values(2).any(|value| value == u64::MAX),
        faulting_functions: faulting_functions(scene, crash),
    }
}

pub fn failure(record: &Record, call: &LibraryCall) -> Failure {
    Failure {
        call: record.library_call(call),
        function: call.function.c_text(),
        subject: Some(call.name.c_text()).filter(|name| !name.is_empty()),
        size: Some(call.length).filter(|&length| length != 0),
        errno: Some(call.error).filter(|&error| error != 0),
    }
}

/// The name that source code uses for a glibc symbol such as `_IO_new_fclose`, `__isoc99_fscanf` or `readdir64`.
fn public_name(symbol: &str) -> &str {
    if !symbol.starts_with('_') {
        return symbol.trim_end_matches("_unlocked").trim_end_matches("64");
    }
    let prefixes = ["_", "GI_", "_", "IO_", "new_", "isoc99_", "isoc23_"];
    let name = prefixes.iter().fold(symbol, |name, prefix| name.trim_start_matches(prefix));
    ["_internal", "_chk", "_unlocked", "64"].iter().fold(name, |name, suffix| name.trim_end_matches(suffix))
}

fn faulting_functions(scene: &Scene, crash: &Crash) -> Vec<String> {
    let module_of = |address| scene.image.module_at(address).map(|module| module.identity.range.start);
    let addresses = crash.frames.iter().map(|(frame, _)| frame.code_address());
    let in_module = addresses.take_while(|&address| module_of(address) == module_of(crash.frames[0].0.pc));
    let symbols = in_module.take(MAX_FAULTING_FUNCTIONS).filter_map(|address| code::symbol_at(scene, address));
    symbols.map(|(_, name)| public_name(&name).into()).collect()
}
