//! No files or folders that lie side by side in `src/` import one another in a circle.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;

use crate::architecture::modules;

/// The imports that may close a circle: who imports, and whom.
const TOLERATED: &[(&str, &str)] = &[
    // A finding speaks of places, and the timeline holds the findings.
    ("model::findings", "model::timeline"),
    // These readers take the `Input` of the file that dispatches to them.
    ("pipeline::perf", "pipeline::file"),
    ("pipeline::ring_file", "pipeline::file"),
    // Each of these pairs is one walk in two files.
    ("read::pt::survivors", "read::pt::stretches"),
    ("read::inspect::instruction::naming", "read::inspect::instruction::origin"),
];

type Graph = BTreeMap<String, BTreeSet<String>>;

fn parent_of(path: &str) -> &str {
    path.rsplit_once("::").map_or("", |(parent, _)| parent)
}

/// For each module, the paths from the crate's root of all that it imports outside its tests.
fn imports(modules: &[(String, String)]) -> Graph {
    let statement = Regex::new(r"(?m)^(?:pub\S* )?use (\w+)((?:::\w+)*)(?:::\{([^}]*)\})?").unwrap();
    let mut graph = Graph::new();
    for (file, source) in modules.iter().filter(|(file, _)| !file.contains("::tests")) {
        let module = file.trim_end_matches("::mod");
        let paths = graph.entry(module.into()).or_default();
        for found in statement.captures_iter(source) {
            let start = match &found[1] {
                "crate" => String::new(),
                "super" => parent_of(module).into(),
                child => format!("{module}::{child}"),
            };
            let prefix = (start + &found[2]).trim_start_matches(':').to_owned();
            let Some(list) = found.get(3) else {
                paths.insert(prefix);
                continue;
            };
            let names = list.as_str().split(',').filter_map(|item| item.split_whitespace().next());
            paths.extend(names.map(|name| format!("{prefix}::{name}")));
        }
    }
    graph
}

/// The module that defines what a path names. A folder's `mod.rs` may only pass it on from one of its files.
fn home_of<'a>(path: &'a str, imports: &'a Graph) -> &'a str {
    let mut module = path;
    while !module.is_empty() && !imports.contains_key(module) {
        module = parent_of(module);
    }
    let (inside, name) = (format!("{module}::"), &path[module.len()..]);
    let passes_on = |other: &&String| *other != path && other.starts_with(&inside) && other.ends_with(name);
    match imports.get(module).and_then(|paths| paths.iter().find(passes_on)) {
        Some(source) if !name.is_empty() => home_of(source, imports),
        _ => module,
    }
}

/// The files and folders that are part of a circle.
fn in_circles(modules: &[(String, String)]) -> Vec<String> {
    let imports = imports(modules);
    let mut siblings = Graph::new();
    for (module, paths) in &imports {
        for path in paths {
            let [from, to] =
                [module.as_str(), home_of(path, &imports)].map(|path| path.split("::").collect::<Vec<_>>());
            let Some(level) = from.iter().zip(&to).position(|(own, other)| own != other) else { continue };
            let (from, to) = (from[..=level].join("::"), to[..=level].join("::"));
            if !TOLERATED.contains(&(&from, &to)) {
                siblings.entry(from).or_default().insert(to);
            }
        }
    }
    let reaches_itself = |start: &&String| {
        let (mut reached, mut pending) = (BTreeSet::new(), vec![*start]);
        while let Some(next) = pending.pop() {
            pending.extend(siblings.get(next).into_iter().flatten().filter(|&each| reached.insert(each)));
        }
        reached.contains(start)
    };
    siblings.keys().filter(reaches_itself).cloned().collect()
}

#[test]
fn there_is_none() {
    assert_eq!(in_circles(&modules()), [""; 0]);
}

#[test]
fn one_is_seen_through_a_folder_and_a_name_that_is_passed_on() {
    let modules = [
        ("room::mod", "pub use first::Thing;"),
        ("room::first", "use super::second::{Other, helper};"),
        ("room::second::mod", ""),
        ("room::second::inner", "use crate::room::Thing;"),
        ("room::third", "use super::{Thing, second};"),
    ];
    assert_eq!(in_circles(&modules.map(|(name, text)| (name.into(), text.into()))), ["room::first", "room::second"]);
}
