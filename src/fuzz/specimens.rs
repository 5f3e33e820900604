//! Targets that start from real crashes, since random bytes never become a core and a program that belong together.
//!
//! Each folder in `fuzz/specimens` has a `program`, its `core`, and the layouts of its own rings, if it has any.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use memmap2::{Mmap, MmapMut, MmapOptions};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::edits::edited_words;
use super::outputs;
use crate::base::bytes::{Fields, words};
use crate::base::files::{self, Contents};
use crate::launch::record::plan::{plan, sketch};
use crate::pipeline::{LayoutFile, ReadOptions};
use crate::read::image::{Image, Locator, Search};
use crate::read::ring::{self, Source};
use crate::read::target::{Target, core};

/// A file that is edited anew for each input.
struct Original {
    file: File,
    bytes: Mmap,
    /// The offsets of the words that are not zero. Most of a core is zeros, which nothing reads.
    in_use: Vec<u64>,
}

/// A private mapping, so that only the edited pages are copied.
struct Edited(MmapMut);

/// Bytes that stay mapped from one input to the next.
struct Unedited(&'static [u8]);

struct Specimen {
    folder: PathBuf,
    core: Original,
    program: Original,
    layouts: Vec<LayoutFile>,
}

static SPECIMENS: LazyLock<Vec<Specimen>> =
    LazyLock::new(|| paths_in("specimens").into_iter().map(Specimen::open).collect());

/// What a folder holds, in order. A relative path starts at `fuzz/`.
pub fn paths_in(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let folder = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz")).join(folder);
    let entries = fs::read_dir(folder).expect("`cargo test --test fuzz_seeds` has made the specimens");
    let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The unedited `core` in a folder, and the files that its process ran.
pub fn open_core(folder: &Path) -> (Target, Image) {
    let bytes = File::open(folder.join("core")).and_then(|file| files::map(&file)).expect("a specimen has a core");
    let target = core::open(bytes, "core").expect("a specimen's core is whole");
    let search = Search { binary: Some(folder.join("program")).filter(|path| path.exists()), ..Search::default() };
    let image = Locator::new(search).and_then(|locator| Image::of_target(&target, locator));
    (target, image.expect("a specimen's program is its core's"))
}

impl Deref for Edited {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Deref for Unedited {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0
    }
}

impl Contents for Edited {}

impl Contents for Unedited {}

impl Original {
    fn open(path: PathBuf) -> Self {
        let file = File::open(path).expect("a specimen has a core and a program");
        let bytes = files::map(&file).expect("a specimen can be read");
        let in_use = (0..).step_by(8).zip(words(&bytes)).filter(|&(_, word)| word != 0).map(|(at, _)| at).collect();
        Self { file, bytes, in_use }
    }

    fn edited(&self, edits: &[u8]) -> Edited {
        // SAFETY: the mapping is private, and nothing rewrites a specimen while a target runs.
        let mut bytes = unsafe { MmapOptions::new().map_copy(&self.file) }.expect("a specimen can be read");
        for (offset, word) in edited_words(edits, &self.in_use, |at| self.bytes.u64_at(at as usize).unwrap_or(0)) {
            bytes[offset as usize..][..8].copy_from_slice(&word.to_le_bytes());
        }
        Edited(bytes)
    }
}

impl Specimen {
    fn open(folder: PathBuf) -> Self {
        let layouts = paths_in(&folder).into_iter().filter(|path| path.extension() == Some("toml".as_ref()));
        Self {
            core: Original::open(folder.join("core")),
            program: Original::open(folder.join("program")),
            layouts: layouts.map(|path| LayoutFile::load(&path).expect("a specimen's layout is valid")).collect(),
            folder,
        }
    }

    /// The first byte of an input picks the specimen.
    fn picked_by(input: &[u8]) -> Option<(&'static Self, &[u8])> {
        input.split_first().map(|(&index, rest)| (&SPECIMENS[usize::from(index) % SPECIMENS.len()], rest))
    }

    fn read(&self, core: impl Contents + 'static, program: PathBuf) {
        let search = Search { binary: Some(program), ..Search::default() };
        outputs::of_input(core, ReadOptions { search, layouts: self.layouts.clone(), watch_log: None });
    }
}

/// Edits to a specimen's core: its notes, stacks, heap, rings and history.
pub fn memory(input: &[u8]) {
    let Some((specimen, edits)) = Specimen::picked_by(input) else { return };
    specimen.read(specimen.core.edited(edits), specimen.folder.join("program"));
}

/// Edits to a specimen's program: its headers, symbols, debug information, unwind rules and code.
pub fn program(input: &[u8]) {
    let Some((specimen, edits)) = Specimen::picked_by(input) else { return };
    let program = specimen.program.edited(edits);
    std::hint::black_box((plan(&program), sketch(&program)));
    let mut file = File::from(memfd_create("program", MFdFlags::empty()).expect("a file can be made in memory"));
    file.write_all(&program).expect("memory has room");
    specimen.read(Unedited(&specimen.core.bytes), format!("/proc/self/fd/{}", file.as_raw_fd()).into());
}

/// The text of a layout file, which is applied to one of the specimens that have rings of their own.
pub fn layout(input: &[u8]) {
    thread_local! {
        static PROCESSES: &'static [(Target, Image)] = {
            let with_rings = SPECIMENS.iter().filter(|each| !each.layouts.is_empty());
            Vec::leak(with_rings.map(|each| open_core(&each.folder)).collect())
        };
    }
    let Some((&index, text)) = input.split_first() else { return };
    let Ok(layout) = LayoutFile::parse(String::from_utf8_lossy(text).into(), "layout.toml".as_ref()) else { return };
    let (target, image) = PROCESSES.with(|all| &all[usize::from(index) % all.len()]);
    let memory = image.fill(&*target.memory);
    let rings = ring::layout::read(&Source { process: &target.process, memory: &memory, image, layouts: &[layout] });
    outputs::of_recordings(rings.recordings);
}
