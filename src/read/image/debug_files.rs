//! Finds debug information that is kept outside a binary.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::locate::open_all;
use super::{Binary, Identity, Locator};

const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

/// The file with the module's DWARF, or failing that, one with its full symbol table.
pub fn find(locator: &Locator, identity: &Identity, binary: Option<&Arc<Binary>>) -> Option<Arc<Binary>> {
    if let Some(binary) = binary.filter(|binary| binary.has_dwarf()) {
        return Some(binary.clone());
    }
    let build_id = binary.map_or(&identity.build_id, |binary| &binary.build_id);
    let linked = binary.into_iter().flat_map(|binary| by_debug_link(locator, identity, binary));
    let mut with_symbols = None;
    for file in linked.chain(build_id.iter().flat_map(|id| by_build_id(locator, id))) {
        if file.has_dwarf() {
            return Some(file);
        }
        with_symbols = with_symbols.or(Some(file).filter(|file| file.has_section(".symtab")));
    }
    with_symbols
}

fn by_build_id<'a>(locator: &'a Locator, build_id: &'a [u8]) -> impl Iterator<Item = Arc<Binary>> + 'a {
    let (first, rest) = build_id.split_at(build_id.len().min(1));
    let in_tree = format!("{SYSTEM_DEBUG_FOLDER}/.build-id/{}/{}.debug", hex::encode(first), hex::encode(rest));
    (locator.named.iter().cloned())
        .chain(open_all(locator.places_of(in_tree.as_ref())))
        .chain(std::iter::once_with(|| locator.with_build_id(build_id)).flatten())
        .chain(locator.download(build_id, "debuginfo"))
        .filter(move |file| file.build_id.as_deref() == Some(build_id))
}

fn by_debug_link(locator: &Locator, identity: &Identity, binary: &Binary) -> Option<Arc<Binary>> {
    let (name, crc) = binary.debug_link()?;
    let beside = |file: &Path| [file.with_file_name(&name), file.with_file_name(".debug").join(&name)];
    let original = identity.path.with_file_name(&name);
    let system = Path::new(SYSTEM_DEBUG_FOLDER).join(original.strip_prefix("/").unwrap_or(&original));
    let remote = beside(&identity.path).into_iter().chain([system]).flat_map(|path| locator.places_of(&path));
    open_all(beside(&binary.path).into_iter().chain(remote).chain(locator.in_search_folders(&name))).find(|file| {
        match &binary.build_id {
            Some(_) => file.build_id == binary.build_id,
            None => crc32fast::hash(file.bytes()) == crc,
        }
    })
}

/// The file in which dwz put the DWARF that `file` shares with others.
pub fn supplement(locator: &Locator, file: &Binary) -> Option<Arc<Binary>> {
    let (path, build_id) = file.supplement_link()?;
    let real = file.path.canonicalize().unwrap_or_else(|_| file.path.clone());
    let named = open_all(locator.places_of(&real.with_file_name("").join(path)));
    named.filter(|each| each.build_id.as_ref() == Some(&build_id)).chain(by_build_id(locator, &build_id)).next()
}

/// The files that may hold the split DWARF that the compiler wrote to `path`.
pub fn split_files(locator: &Locator, file: &Binary, path: &Path) -> impl Iterator<Item = Arc<Binary>> + use<> {
    let mut places = locator.places_of(path);
    places.extend(path.file_name().map(|name| file.path.with_file_name(name)));
    places.extend(locator.in_search_folders(path));
    open_all(places)
}

/// The `.dwp` file that gathers a binary's split DWARF.
pub fn package(locator: &Locator, file: &Binary) -> Option<Arc<Binary>> {
    let mut path = file.path.clone().into_os_string();
    path.push(".dwp");
    split_files(locator, file, &PathBuf::from(path)).next()
}
