//! Keeps text from a crashed process from acting on a terminal.

use std::borrow::Cow;

/// Control characters, the ones that reorder or break the text around them, and the two that XML forbids.
pub fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    text.chars().map(|each| if is_active(each) { each.escape_default().to_string() } else { each.into() }).collect()
}

/// Escapes what CI runners would obey in a log: a line that starts with `::`, and `##[` or `##vso[` anywhere.
pub fn without_commands(text: &str) -> String {
    let line =
        |line: &str| if line.trim_start().starts_with("::") { line.replacen("::", "\\::", 1) } else { line.into() };
    text.split_inclusive('\n').map(line).collect::<String>().replace("##[", "##\\[").replace("##vso[", "##vso\\[")
}

/// Makes text safe for a terminal, and cuts it to `width` characters.
pub fn fitted(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.chars().count() <= width { text.into() } else { text.chars().take(width - 1).chain(['…']).collect() }
}
