//! How findings name functions, threads and variables.

use crate::base::files::name_of;
use crate::base::library_functions::stood_in_for;
use crate::base::short_name::{UNSCOPED_CALL, short_name};
use crate::model::findings::Clue;
use crate::model::inspection::Holder;
use crate::model::timeline::Place;

/// A function's short name. A piece that gcc has split off, such as `parse.part.0`, goes by the whole.
pub fn source_name(function: &str) -> String {
    let mut name = short_name(function);
    if let Some((whole, piece)) = name.split_once(".part.")
        && piece.starts_with(|first: char| first.is_ascii_digit())
    {
        name.truncate(whole.len());
    }
    name
}

/// What a sentence calls the function at a place. gcc gives an inlined lambda no scope, so it goes by its line.
pub fn function_name(place: &Place) -> String {
    if place.function != UNSCOPED_CALL {
        return source_name(&place.function);
    }
    match place.file.as_ref().zip(place.line) {
        Some((file, line)) => format!("a lambda at {}:{line}", name_of(file.as_ref())),
        None => "a lambda".into(),
    }
}

/// The name by which the program calls a function that the recorder wraps, or that the C library has variants of.
pub fn called_name(place: &Place) -> String {
    const CPU_VARIANTS: [&str; 5] = ["_sse", "_ssse", "_avx", "_evex", "_erms"];
    let name = function_name(place);
    if let Some(reserved) = name.strip_prefix("__")
        && let Some(end) = CPU_VARIANTS.iter().filter_map(|suffix| reserved.find(suffix)).min()
    {
        return reserved[..end].into();
    }
    stood_in_for(&name).into()
}

/// Such as ``the global `routes` ``, `` `user` `` or ``a field inside `names` ``.
pub fn holder_name(holder: &Holder) -> Option<String> {
    Some(format!("{}{}", if holder.is_container { "a field inside " } else { "" }, object_name(holder)?))
}

pub fn object_name(holder: &Holder) -> Option<String> {
    Some(variable_name(holder.expression.as_ref()?, holder.is_global))
}

/// Such as ``the global `routes` `` or `` `user` ``.
pub fn variable_name(expression: &str, is_global: bool) -> String {
    format!("{}`{expression}`", if is_global { "the global " } else { "" })
}

impl Clue {
    /// Such as `thread 12 "reaper"`.
    pub(in crate::analyze) fn thread(&self) -> String {
        match (self.tid, &self.thread_name) {
            (Some(tid), Some(name)) => format!("thread {tid} \"{name}\""),
            (Some(tid), None) => format!("thread {tid}"),
            (None, Some(name)) => format!("thread \"{name}\""),
            (None, None) => "an unknown thread".into(),
        }
    }

    /// The short name of the function in which it happened, or `code within sweep` if only a caller is known.
    pub(in crate::analyze) fn function(&self) -> String {
        match (self.doer(), self.places.first()) {
            (Some(place), _) => function_name(place),
            (None, Some(caller)) => format!("code within {}", function_name(caller)),
            (None, None) => "an unknown function".into(),
        }
    }
}

#[test]
fn no_subject_is_a_bare_operator_or_a_piece_of_a_function() {
    for (function, name) in [
        ("operator()", "a lambda at serve.cpp:12"),
        ("Hash::operator()(int) const", "Hash::operator()"),
        ("parse.part.0", "parse"),
        ("parse.part.0.isra.0", "parse"),
        ("mime.part.Close", "mime.part.Close"),
    ] {
        let place = Place {
            function: function.into(),
            file: Some("/src/serve.cpp".into()),
            line: Some(12),
            ..Place::default()
        };
        assert_eq!(Clue { places: vec![place], ..Clue::default() }.function(), name);
    }
}
