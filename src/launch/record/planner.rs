//! The process that the preloaded library starts to make one module's plan and keep it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::folder;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::launch::cache::{make_own_folder, store_once};

/// Beyond this, the plans that were made longest ago are removed.
const MAX_PLAN_BYTES: u64 = 1 << 30;
/// The most that the planner may map. The allocator has reserved half of this before `main`, and a lower limit would
/// leave no room for threads' stacks.
const MAX_DATA_BYTES: u64 = 2 << 30;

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
    let may_use_threads = !is_limited(Resource::RLIMIT_AS) && !is_limited(Resource::RLIMIT_DATA);
    bound_own_memory();
    store_once(path, || {
        let bytes = files::map(module).map_err(failed)?;
        if path.extension().is_some_and(|extension| extension == "sketch") {
            return Ok(super::plan::sketch(&bytes));
        }
        Ok(threads(may_use_threads).map_err(failed)?.install(|| super::plan::plan(&bytes)))
    })?;
    remove_oldest_plans(plans).map_err(failed)
}

fn is_limited(resource: Resource) -> bool {
    getrlimit(resource).is_ok_and(|(soft, _)| soft != RLIM_INFINITY)
}

/// The planner shares a machine or a container with the program that waits for it. If memory runs short there, the
/// planner is the one to die, and the program goes on unpatched.
fn bound_own_memory() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_DATA) {
        setrlimit(Resource::RLIMIT_DATA, soft.min(MAX_DATA_BYTES), hard).ok();
    }
    fs::write("/proc/self/oom_score_adj", "1000").ok();
}

/// Under the program's limit on memory or processes, the planner does without more threads and their heaps.
fn threads(may_use_threads: bool) -> io::Result<ThreadPool> {
    /// Each thread's stack and heap count towards `MAX_DATA_BYTES`, and more would find little to do.
    const MAX_THREADS: usize = 16;
    let alone = || ThreadPoolBuilder::new().num_threads(1).use_current_thread().build().map_err(io::Error::other);
    if !may_use_threads {
        return alone();
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    ThreadPoolBuilder::new().num_threads(cores.min(MAX_THREADS)).build().or_else(|_| alone())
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
