//! Targets that start from real crashes, since random bytes never become a core and a program that belong together.
//!
//! Each folder in `fuzz/specimens` has a `program`, its `core`, and the layouts of its own rings, if it has any.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use memmap2::{MmapMut, MmapOptions};

use super::outputs;
use crate::base::files::{self, Contents};
use crate::launch::record::plan::plan;
use crate::pipeline::{LayoutFile, ReadOptions};
use crate::read::image::{Image, Locator, Search};
use crate::read::ring::{self, Source};
use crate::read::target::{Target, core};

/// A file that is edited anew for each input.
struct Original {
    path: PathBuf,
    file: File,
    /// The offsets of the words that are not zero. Most of a core is zeros, which nothing reads.
    in_use: Vec<usize>,
}

/// A private mapping, so that only the edited pages are copied.
struct Edited(MmapMut);

struct Specimen {
    core: Original,
    program: Original,
    layouts: Vec<PathBuf>,
}

static SPECIMENS: LazyLock<Vec<Specimen>> = LazyLock::new(|| {
    let specimen = |folder: PathBuf| Specimen {
        core: Original::open(folder.join("core")),
        program: Original::open(folder.join("program")),
        layouts: paths_in(&folder).into_iter().filter(|path| path.extension() == Some("toml".as_ref())).collect(),
    };
    paths_in(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/specimens").as_ref()).into_iter().map(specimen).collect()
});

pub fn paths_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).expect("`cargo test --test fuzz_seeds` has made the specimens");
    let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

impl Deref for Edited {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Contents for Edited {}

impl Original {
    fn open(path: PathBuf) -> Self {
        let file = File::open(&path).expect("a specimen has a core and a program");
        let bytes = files::map(&file).expect("a specimen can be read");
        let words = bytes.as_chunks::<8>().0.iter().enumerate();
        let in_use = words.filter(|(_, word)| **word != [0; 8]).map(|(index, _)| index * 8).collect();
        Self { path, file, in_use }
    }

    /// Each six bytes of `edits` pick a word, a way to change it, and an operand for that.
    fn edited(&self, edits: &[u8]) -> Edited {
        // SAFETY: the mapping is private, and nothing rewrites a specimen while a target runs.
        let mut bytes = unsafe { MmapOptions::new().map_copy(&self.file) }.expect("a specimen can be read");
        for &[low, middle, high, way, first, second] in edits.as_chunks().0 {
            let index = u32::from_le_bytes([low, middle, high, 0]) as usize;
            let at = |index: usize| self.in_use[index % self.in_use.len()];
            let (target, operand) = (at(index), i16::from_le_bytes([first, second]));
            let word = bytes[target..].first_chunk_mut().expect("the offset is a whole word's");
            match way % 12 {
                byte @ 0..8 => word[usize::from(byte)] = first,
                8 => *word = u64::from_le_bytes(*word).wrapping_add_signed(operand.into()).to_le_bytes(),
                9 => *word = i64::from(operand).to_le_bytes(),
                10 => *word = (1u64 << (first % 64)).wrapping_sub((second % 2).into()).to_le_bytes(),
                _ => {
                    let source = at(index + usize::from(operand.unsigned_abs()));
                    bytes.copy_within(source..source + 8, target);
                }
            }
        }
        Edited(bytes)
    }
}

impl Specimen {
    /// The first byte of an input picks the specimen.
    fn picked_by(bytes: &[u8]) -> Option<(&'static Self, &[u8])> {
        bytes.split_first().map(|(&index, rest)| (&SPECIMENS[usize::from(index) % SPECIMENS.len()], rest))
    }

    fn search(program: &Path) -> Search {
        Search { binary: Some(program.into()), ..Search::default() }
    }

    fn read(&self, core: Edited, program: &Path) {
        let layouts = self.layouts.iter().map(|path| LayoutFile::load(path).expect("a specimen's layout is valid"));
        outputs::of_input(
            core,
            ReadOptions { search: Self::search(program), layouts: layouts.collect(), watch_log: None },
        );
    }

    fn unedited(&self) -> (Target, Image) {
        let target = core::open(self.core.edited(&[]), "core").expect("a specimen's core is whole");
        let image =
            Locator::new(Self::search(&self.program.path)).and_then(|locator| Image::of_target(&target, locator));
        (target, image.expect("a specimen's program is its core's"))
    }
}

/// Edits to a specimen's core: its notes, stacks, heap, rings and history.
pub fn memory(bytes: &[u8]) {
    let Some((specimen, edits)) = Specimen::picked_by(bytes) else { return };
    specimen.read(specimen.core.edited(edits), &specimen.program.path);
}

/// Edits to a specimen's program: its headers, symbols, debug information, unwind rules and code.
pub fn program(bytes: &[u8]) {
    let Some((specimen, edits)) = Specimen::picked_by(bytes) else { return };
    let program = specimen.program.edited(edits);
    std::hint::black_box(plan(&program));
    let mut file = tempfile::NamedTempFile::new().expect("TMPDIR can be written");
    file.write_all(&program).expect("TMPDIR has room");
    specimen.read(specimen.core.edited(&[]), file.path());
}

/// The text of a layout file, which is applied to one of the specimens that have rings of their own.
pub fn layout(bytes: &[u8]) {
    thread_local! {
        static PROCESSES: &'static [(Target, Image)] =
            Vec::leak(SPECIMENS.iter().filter(|each| !each.layouts.is_empty()).map(Specimen::unedited).collect());
    }
    let Some((&index, text)) = bytes.split_first() else { return };
    let Ok(layout) = LayoutFile::parse(String::from_utf8_lossy(text).into(), "layout.toml".as_ref()) else { return };
    let (target, image) = PROCESSES.with(|all| &all[usize::from(index) % all.len()]);
    let memory = image.fill(&*target.memory);
    let rings = ring::layout::read(&Source { process: &target.process, memory: &memory, image, layouts: &[layout] });
    outputs::of_recordings(rings.recordings);
}
