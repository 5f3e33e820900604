//! Files, lines and inlined frames, from DWARF.

use super::dwarf::{DebugInfo, text_of};

#[derive(Debug, Clone, Default)]
pub struct SourceFrame {
    /// The function's name as the compiler wrote it, so perhaps mangled.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// For each address, the inlined frames and then the function itself. Damaged DWARF gives none.
pub fn source_frames(info: &DebugInfo, addresses: &[u64]) -> Option<Vec<Vec<SourceFrame>>> {
    let context = info.context()?;
    let frames_at = |&address| {
        let mut frames = info.complete(context.find_frames(address)).ok()?;
        let frames = std::iter::from_fn(|| frames.next().ok().flatten()).map(|frame| SourceFrame {
            function: frame.function.map(|function| text_of(&function.name)),
            file: frame.location.as_ref().and_then(|location| location.file).map(String::from),
            line: frame.location.and_then(|location| location.line).filter(|&line| line > 0),
        });
        Some(frames.collect())
    };
    Some(addresses.iter().map(|address| frames_at(address).unwrap_or_default()).collect())
}
