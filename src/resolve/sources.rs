//! The text of the source files that a timeline mentions.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::base::files::open_regular;
use crate::model::names::Names;
use crate::model::timeline::Source;
use crate::read::image::Locator;

const MAX_FILE_SIZE: u64 = 16 << 20;
const MAX_TOTAL_SIZE: u64 = 64 << 20;

/// Reads the source files that `names` mentions. Those of stack frames come first, in case the total size is reached.
/// `built_at` is when the newest binary was built.
pub fn load(names: &Names, locator: &Locator, built_at: Option<SystemTime>) -> BTreeMap<String, Source> {
    let of_frames = names.places.iter().map(|place| &place.file);
    let mut tried = rustc_hash::FxHashSet::default();
    let mut room = MAX_TOTAL_SIZE;
    // No binary is built from interpreted code.
    let interpreted: rustc_hash::FxHashSet<&String> =
        names.places.iter().filter(|place| place.language.is_some()).flat_map(|place| &place.file).collect();
    let mut read = |path: &Path, built_at: Option<SystemTime>| {
        let mut file = open_regular(path).ok()?;
        let metadata =
            file.metadata().ok().filter(|metadata| (1..=MAX_FILE_SIZE.min(room)).contains(&metadata.len()))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        room -= metadata.len();
        // One checkout or copy writes both within moments, in any order.
        let changed_after =
            |built: SystemTime| metadata.modified().is_ok_and(|time| time > built + Duration::from_secs(2));
        Some(Source {
            text: String::from_utf8_lossy(&bytes).into(),
            is_newer_than_binary: built_at.is_some_and(changed_after),
        })
    };
    (of_frames.chain(names.functions.iter().map(|function| &function.file)).flatten())
        .filter(|file| tried.insert(*file))
        .filter_map(|file| {
            let built_at = if interpreted.contains(file) { None } else { built_at };
            Some((file.clone(), locator.places_of(file.as_ref()).iter().find_map(|path| read(path, built_at))?))
        })
        .collect()
}
