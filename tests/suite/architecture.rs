//! Data flows one way, the docs explain every diagnostic, and no stored key changes by accident.

use std::collections::BTreeSet;
use std::fs;

use regex_lite::Regex;

use crate::harness::ROOT;

/// What each room may use besides itself and `base`. A room that is not listed may use nothing.
const IMPORTS: &[(&str, &[&str])] = &[
    ("base", &[]),
    ("model", &[]),
    ("format", &["model"]),
    ("read::target", &["model::facts", "model::ids", "model::interpreter", "format::ring"]),
    ("read::image", &["model::facts", "model::ids", "read::target"]),
    (
        "read::ring",
        &[
            "format::patching",
            "model::facts",
            "model::ids",
            "model::capture",
            "format::ring",
            "read::target",
            "read::image",
        ],
    ),
    ("read::perf", &["model::facts", "model::ids", "model::capture", "read::target", "read::image"]),
    ("read::pt", &["model::facts", "model::ids", "model::capture", "read::target", "read::image", "read::perf"]),
    (
        "read::unwind",
        &["format::patch_plan", "model::facts", "model::ids", "model::capture", "read::target", "read::image"],
    ),
    (
        "read::inspect",
        &[
            "model::facts",
            "model::ids",
            "model::capture",
            "model::inspection",
            "model::interpreter",
            "model::values",
            "model::waiting",
            "format::ring",
            "read::target",
            "read::image",
            "read::unwind",
        ],
    ),
    ("resolve", &["model", "read::image"]),
    ("rebuild", &["model"]),
    ("analyze", &["model"]),
    (
        "render",
        &[
            "model::facts",
            "model::ids",
            "model::findings",
            "model::values",
            "model::waiting",
            "model::timeline",
            "format::report",
            "format::summary",
        ],
    ),
    ("pipeline", &["model", "format", "read", "resolve", "rebuild", "analyze", "render"]),
    ("launch::cache", &[]),
    ("launch::toolchain", &["launch::cache"]),
    (
        "launch::record",
        &["launch::cache", "format::patch_plan", "format::patching", "model::capture", "model::inspection"],
    ),
    (
        "launch::supervise",
        &[
            "model::capture",
            "model::facts",
            "model::ids",
            "model::interpreter",
            "format::ring",
            "read::target",
            "pipeline",
        ],
    ),
    ("launch::why", &["model", "pipeline", "launch::record", "launch::supervise"]),
    ("launch::tune", &["model::capture", "read::image", "pipeline", "launch::supervise"]),
    ("library", &["model", "read::image", "resolve", "rebuild", "render", "pipeline"]),
    ("fuzz", &["model", "format", "read", "resolve", "rebuild", "render", "pipeline", "launch", "cli"]),
    ("cli", &["model", "read::image", "resolve", "rebuild", "render", "pipeline", "launch", "library"]),
];

fn is_within(path: &str, room: &str) -> bool {
    path.strip_prefix(room).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

/// Each source file's module path, such as `read::ring::slots`, with its text.
pub fn modules() -> Vec<(String, String)> {
    let root = format!("{ROOT}/src");
    let paths = walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    let module = |path: std::path::PathBuf| {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap().strip_suffix(".rs")?.replace('/', "::");
        Some((name, fs::read_to_string(&path).unwrap()))
    };
    paths.filter_map(module).collect()
}

#[test]
fn every_file_is_in_a_room() {
    for (module, source) in modules() {
        let only_lists_modules =
            source.lines().all(|line| line.is_empty() || line.starts_with("//!") || line.starts_with("pub mod "));
        let has_room = IMPORTS.iter().any(|(room, _)| is_within(&module, room));
        assert!(has_room || only_lists_modules || module == "lib" || module == "main", "{module} is in no room");
    }
}

#[test]
fn imports_go_one_way_and_only_the_cli_prints() {
    let import = Regex::new(r"\bcrate::([\w:{]+)").unwrap();
    let printing = Regex::new(r"\be?print(ln)?!|io::std(out|err)\(|dbg!").unwrap();
    for (module, source) in modules() {
        let (room, allowed) = IMPORTS.iter().find(|(room, _)| is_within(&module, room)).copied().unwrap_or(("", &[]));
        for found in import.captures_iter(&source) {
            let is_allowed = [room, "base"].iter().chain(allowed).any(|room| is_within(&found[1], room));
            assert!(is_allowed, "{module} uses {}", &found[1]);
        }
        assert!(room == "cli" || !printing.is_match(&source), "{module} prints");
    }
}

#[test]
fn every_diagnostic_is_documented() {
    let codes = |pattern: &str, file: &str| {
        let text = fs::read_to_string(format!("{ROOT}/{file}")).unwrap();
        Regex::new(pattern).unwrap().captures_iter(&text).map(|found| found[1].to_owned()).collect::<BTreeSet<_>>()
    };
    let documented = codes(r"(?m)^\| `([a-z-]+)`", "docs/diagnostics.md");
    assert!(documented.contains("core-cut"));
    assert_eq!(codes(r#"problem\(\s*"([a-z-]+)""#, "src/base/diagnostic.rs"), documented);
}

/// The keys and variants of the model's stored types, such as `Signal.number`. A `?` marks a key that may be absent.
fn stored_keys() -> BTreeSet<String> {
    let stored_type =
        Regex::new(r"(?s)Serialize[^\n]*\n((?:#[^\n]*\n)*)pub (?:struct|enum) (\w+) \{\n(.*?)\n\}").unwrap();
    let member = Regex::new(r"(?m)((?:^ +(?:#|//).*\n)*)^ +(?:pub\S* )?(\w+)(: Option<)?").unwrap();
    let renamed = Regex::new(r#"rename = "([^"]+)""#).unwrap();
    let mut keys = BTreeSet::new();
    for (_, source) in modules().iter().filter(|(module, _)| is_within(module, "model") || is_within(module, "base")) {
        for found in stored_type.captures_iter(source) {
            let (type_attributes, type_name) = (&found[1], &found[2]);
            for member in member.captures_iter(&found[3]) {
                let attributes: String = member[1].lines().filter(|line| line.contains("#[serde")).collect();
                if attributes.contains("(skip)") {
                    continue;
                }
                let name = renamed.captures(&attributes).map_or(member[2].to_owned(), |new| new[1].to_owned());
                let is_optional =
                    member.get(3).is_some() || attributes.contains("default") || type_attributes.contains("(default");
                keys.insert(format!("{type_name}.{name}{}", if is_optional { "?" } else { "" }));
            }
        }
    }
    keys
}

#[test]
fn no_key_of_a_bundle_changes_by_accident() {
    let path = format!("{ROOT}/testdata/bundle_keys.txt");
    let keys = stored_keys();
    if std::env::var_os("UPDATE_BUNDLE_KEYS").is_some() {
        fs::write(&path, keys.iter().map(|key| format!("{key}\n")).collect::<String>()).unwrap();
    }
    let listed: BTreeSet<String> = fs::read_to_string(path).unwrap().lines().map(Into::into).collect();
    let (gone, new): (Vec<_>, Vec<_>) = (listed.difference(&keys).collect(), keys.difference(&listed).collect());
    assert!(
        gone.is_empty() && new.is_empty(),
        "Bundles lose the keys {gone:?} and gain {new:?}. A released key must keep its name, with #[serde(rename)], and \
         a released type may gain only keys that may be absent. If both hold, run this test with UPDATE_BUNDLE_KEYS=1."
    );
}

#[test]
fn one_file_of_inspect_knows_the_decoder() {
    let knows_it =
        |(module, source): &(String, String)| is_within(module, "read::inspect") && source.contains("iced_x86");
    let knowing: Vec<String> = modules().into_iter().filter(knows_it).map(|(module, _)| module).collect();
    assert_eq!(knowing, ["read::inspect::machine::x86_64"]);
}
