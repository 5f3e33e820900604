//! The process that the preloaded library starts to make one module's plan and keep it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::folder;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::launch::cache::{make_own_folder, store_once};

/// Beyond this, the plans that were made longest ago are removed.
const MAX_PLAN_BYTES: u64 = 1 << 30;

/// `path` is `CACHE/record-HASH/plans/NAME`. A name that ends in `.sketch` asks for no patches.
pub fn add_plan(module: &File, path: &Path) -> Result<()> {
    let failed = |error| Error::writing(path, &error);
    let plans = path.parent().unwrap_or(path);
    // After an upgrade, an older library's link to the planner leads here.
    if !plans.parent().is_some_and(|version| version.ends_with(folder::NAME)) {
        return Err(Error::new("another version of coretrace started this program", "start it again"));
    }
    let own_folders: Vec<&Path> = plans.ancestors().take(3).collect();
    for folder in own_folders.into_iter().rev() {
        make_own_folder(folder).map_err(failed)?;
    }
    store_once(path, || {
        let bytes = files::map(module).map_err(failed)?;
        if path.extension().is_some_and(|extension| extension == "sketch") {
            return Ok(super::plan::sketch(&bytes));
        }
        Ok(threads().map_err(failed)?.install(|| super::plan::plan(&bytes)))
    })?;
    remove_oldest_plans(plans).map_err(failed)
}

/// Under the program's limit on memory or processes, the planner does without more threads and their heaps.
fn threads() -> io::Result<ThreadPool> {
    let is_limited = |resource| getrlimit(resource).is_ok_and(|(soft, _)| soft != RLIM_INFINITY);
    let alone = || ThreadPoolBuilder::new().num_threads(1).use_current_thread().build().map_err(io::Error::other);
    if is_limited(Resource::RLIMIT_AS) || is_limited(Resource::RLIMIT_DATA) {
        return alone();
    }
    ThreadPoolBuilder::new().build().or_else(|_| alone())
}

fn remove_oldest_plans(folder: &Path) -> io::Result<()> {
    let mut plans: Vec<_> =
        folder.read_dir()?.flatten().filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
    plans.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.mtime()));
    let mut total = 0;
    for (metadata, path) in plans {
        total += metadata.len();
        if total > MAX_PLAN_BYTES {
            fs::remove_file(path).ok();
        }
    }
    Ok(())
}
