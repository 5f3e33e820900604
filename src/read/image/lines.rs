//! Files, lines and inlined frames, from DWARF.

use gimli::constants as dw;

use super::dwarf::{Compilation, DebugInfo, Entry, Value, text_of};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SourceFrame {
    /// The function's name as the compiler wrote it, so perhaps mangled.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// The inlined frames at a file address, innermost first, and then the function itself. Damaged DWARF gives none.
pub fn source_frames(info: &DebugInfo, address: u64) -> Vec<SourceFrame> {
    let Some(Compilation { main, described }) = info.compilation_at(address) else { return Vec::new() };
    let path_of = |number| main.lines()?.path(main.get(), number);
    let row = main.lines().and_then(|lines| lines.row_at(address));
    let mut place = row.map_or((None, 0), |row| (path_of(row.file.into()), row.line));
    let frame = |function, (file, line)| SourceFrame { function, file, line: (line > 0).then_some(line) };
    let Some(function) = described.functions_at(address).last().and_then(|offset| described.entry(offset)) else {
        return vec![frame(None, place)];
    };
    let mut frames = Vec::new();
    for inlined in inlined_at(&function, address).iter().rev() {
        let call_file = match inlined.value(dw::DW_AT_call_file) {
            // Before DWARF 5, files are counted from 1.
            Some(Value::FileIndex(number)) if number > 0 || described.get().version() >= 5 => path_of(number),
            _ => None,
        };
        let call_place = (call_file, inlined.number(dw::DW_AT_call_line).unwrap_or(0) as u32);
        frames.push(frame(name_of(inlined), std::mem::replace(&mut place, call_place)));
    }
    frames.push(frame(name_of(&function), place));
    frames
}

/// The inlined calls within a function that hold a file address, outermost first.
fn inlined_at(function: &Entry, address: u64) -> Vec<Entry> {
    let (unit, mut calls) = (&function.unit, Vec::new());
    // The depths of the innermost call that holds the address, and of the call or function that is being passed over.
    let (mut inside, mut passing) = (0, isize::MAX);
    for stop in unit.walk(Some(function.reference().offset), |_| true).skip(1) {
        if stop.depth <= inside {
            break;
        }
        if stop.depth > passing {
            continue;
        }
        let is_call = stop.tag() == dw::DW_TAG_inlined_subroutine;
        passing = if is_call || stop.tag() == dw::DW_TAG_subprogram { stop.depth } else { isize::MAX };
        if is_call
            && let Some(call) = unit.entry(stop.offset)
            && call.ranges().any(|range| range.contains(&address))
        {
            calls.push(call);
            (inside, passing) = (stop.depth, isize::MAX);
        }
    }
    calls
}

/// A function's symbol, or its plain name if the nearest entry that names it gives no symbol.
fn name_of(function: &Entry) -> Option<String> {
    let names = [dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name, dw::DW_AT_name];
    function
        .with_origins()
        .find_map(|entry| names.into_iter().find_map(|name| entry.string(name)))
        .as_ref()
        .map(text_of)
}
