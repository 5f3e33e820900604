//! Says in the notes on stripped modules which debug file each needs, and where to get it.

use crate::base::diagnostic::{Diagnostic, NO_LINES, NO_SYMBOLS};
use crate::read::image::{Module, Package, packages_of};

fn remedy(module: &Module, package: Option<Package>, usual: &str) -> String {
    let build = match &module.identity.build_id {
        Some(id) => format!("Its build id is {}.", hex::encode(id)),
        None => "It has no build id.".into(),
    };
    let servers = if module.could_use_debuginfod() { ", set DEBUGINFOD_URLS," } else { "" };
    match package {
        // Some packages have a debug package of another name, such as libc6-dbg.
        Some(Package { name, version, debug_suffix: Some(suffix) }) => {
            format!(
                "{build} Install its debug package (usually {name}{suffix} {version}){servers} or use --search-dir."
            )
        }
        Some(Package { name, version, debug_suffix: None }) => {
            format!(
                "{build} Install the debug package that was built with {name} {version}{servers} or use --search-dir."
            )
        }
        None if module.could_use_debuginfod() && !module.has_symbol_table() => {
            format!("{build} {usual} For a distribution's file, set DEBUGINFOD_URLS.")
        }
        None => format!("{build} {usual}"),
    }
}

pub fn complete(mut troubles: Vec<(&Module, Diagnostic)>) -> Vec<Diagnostic> {
    let is_stripped = |note: &Diagnostic| NO_SYMBOLS.is_kind_of(note) || NO_LINES.is_kind_of(note);
    let stripped: Vec<_> = troubles.iter_mut().filter(|(_, note)| is_stripped(note)).collect();
    let packages = packages_of(&stripped.iter().map(|(module, _)| *module).collect::<Vec<_>>());
    for ((module, note), package) in stripped.into_iter().zip(packages) {
        note.remedy = remedy(module, package, &note.remedy);
    }
    troubles.into_iter().map(|(_, note)| note).collect()
}
