//! What x86-64 machine code says about calls, for recorders that do not keep a shadow stack.
//!
//! The code is searched, not decoded: four bytes after a call opcode that lead exactly to a function are a call.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::bytes::Fields;
use crate::model::names::Names;
use crate::model::timeline::{Function, FunctionId};
use crate::read::image::Image;
use crate::read::image::machine_code::XRAY_SLED_START;

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;

/// How an instrumented function reaches its entry hook.
#[derive(PartialEq, Eq, Hash)]
enum Entry {
    Call(u64),
    XraySled,
}

fn code_of<'a>(image: &'a Image, function: &Function) -> &'a [u8] {
    let code = image.code_at(function.code.start).unwrap_or_default();
    &code[..code.len().min(function.code.end.saturating_sub(function.code.start) as usize)]
}

fn relative_target(code: &[u8], start: u64, operand: usize) -> Option<u64> {
    Some(start.wrapping_add(operand as u64 + 4).wrapping_add_signed(code.i32_at(operand)?.into()))
}

fn entry_of(image: &Image, function: &Function) -> Option<Entry> {
    let (code, start) = (code_of(image, function), function.code.start);
    if code.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(code).starts_with(XRAY_SLED_START) {
        return Some(Entry::XraySled);
    }
    let module = image.module_at(start)?;
    let targets = (0..code.len()).filter_map(|at| match code[at..] {
        [CALL, ..] => relative_target(code, start, at + 1),
        [0xff, 0x15, ..] => relative_target(code, start, at + 2),
        _ => None,
    });
    targets.filter(|target| module.identity.range.contains(target)).map(Entry::Call).next()
}

/// Marks the functions that begin as recorded ones do, and lists each function's direct callees.
pub fn study(names: &mut Names, image: &Image) {
    let entries: Vec<_> = names.functions.iter().map(|function| entry_of(image, function)).collect();
    let recorded = entries.iter().zip(&names.functions).filter(|(_, function)| function.properties.is_instrumented);
    let hooks: FxHashSet<&Entry> = recorded.filter_map(|(entry, _)| entry.as_ref()).collect();
    let by_start: FxHashMap<u64, FunctionId> =
        names.functions.iter().map(|function| function.code.start).zip((0..).map(FunctionId)).collect();
    for (function, entry) in names.functions.iter_mut().zip(&entries) {
        function.properties.is_instrumented |= entry.as_ref().is_some_and(|entry| hooks.contains(entry));
        let (code, start) = (code_of(image, function), function.code.start);
        let branches = (0..code.len()).filter(|&at| matches!(code[at], CALL | JUMP));
        let targets = branches.filter_map(|at| relative_target(code, start, at + 1));
        function.properties.callees = targets.filter_map(|target| by_start.get(&target).copied()).collect();
    }
}
