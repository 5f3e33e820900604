//! A variable's value as one piece of text.

use crate::model::values::{Content, Variable};

pub fn content_text(content: &Content) -> &str {
    match content {
        Content::Known(text) => text,
        Content::OptimisedOut => "<optimised out>",
        Content::Unavailable => "<unavailable>",
    }
}

/// Such as `250`, or `0x5581c0 {id = 7, name = "tea"}`.
pub fn variable_text(variable: &Variable) -> String {
    variable_text_within(variable, usize::MAX)
}

/// Spells a variable with only as many whole fields as fit in `width` characters.
pub fn variable_text_within(variable: &Variable, width: usize) -> String {
    let head = content_text(&variable.content);
    if variable.fields.is_empty() {
        return head.into();
    }
    let mut used = head.chars().count() + " {…}".chars().count();
    let fits = |field: &String| {
        used += field.chars().count() + ", ".len();
        used <= width
    };
    let fields = variable.fields.iter().map(|field| format!("{} = {}", field.name, content_text(&field.content)));
    let mut shown: Vec<String> = fields.take_while(fits).collect();
    shown.extend((variable.has_more_fields || shown.len() < variable.fields.len()).then(|| "…".into()));
    format!("{head} {{{}}}", shown.join(", ")).trim_start().into()
}
