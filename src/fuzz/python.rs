//! The target for the reader of Python's frames, values and locks.
//!
//! Each folder in `fuzz/pythons` has the `core` of one version. Few of a core's words are Python's frames, so the edits
//! go only to the words that the reader looks at in the unedited core.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Mutex;

use super::specimens::paths_in;
use crate::base::files;
use crate::base::lock::lock;
use crate::base::secrets::Secrets;
use crate::read::image::{Image, Locator, Search};
use crate::read::inspect::python::Python;
use crate::read::inspect::{Scene, Strings};
use crate::read::target::startup::Environment;
use crate::read::target::{Fault, Memory, Target, core};
use crate::read::unwind::{Unwinder, Unwound};

const MAX_NATIVE_FRAMES: usize = 4096;

struct Specimen {
    target: Target,
    image: Image,
    stacks: Vec<Unwound>,
    /// The addresses of the words that are read.
    in_use: Vec<u64>,
}

/// Memory with some words replaced, which notes the words that are read.
struct Edited<'a> {
    original: &'a dyn Memory,
    words: BTreeMap<u64, u64>,
    read: Option<Mutex<BTreeSet<u64>>>,
}

impl Memory for Edited<'_> {
    fn read_some(&self, address: u64, length: usize) -> Result<Cow<'_, [u8]>, Fault> {
        let mut bytes = self.original.read_some(address, length)?;
        let touched = address & !7..address.saturating_add(bytes.len() as u64);
        if let Some(read) = &self.read {
            lock(read).extend(touched.clone().step_by(8));
        }
        for (&start, word) in self.words.range(touched) {
            for (at, byte) in (start..).zip(word.to_le_bytes()) {
                if let Some(place) = bytes.to_mut().get_mut(at.wrapping_sub(address) as usize) {
                    *place = byte;
                }
            }
        }
        Ok(bytes)
    }
}

impl Specimen {
    fn open(folder: PathBuf) -> Self {
        let bytes = File::open(folder.join("core")).and_then(|file| files::map(&file)).expect("a specimen has a core");
        let target = core::open(bytes, "core").expect("a specimen's core is whole");
        let image = Locator::new(Search::default()).and_then(|locator| Image::of_target(&target, locator));
        let image = image.expect("a specimen's Python is installed");
        let mut specimen = Self { target, image, stacks: Vec::new(), in_use: Vec::new() };
        let memory = specimen.image.fill(&*specimen.target.memory);
        let mut unwinder = Unwinder::new(&specimen.target.process, &memory, &specimen.image);
        let threads = specimen.target.process.threads.iter();
        specimen.stacks = threads.map(|thread| unwinder.stack(&thread.registers, MAX_NATIVE_FRAMES)).collect();
        let noting = Edited { original: &memory, words: BTreeMap::new(), read: Some(Mutex::default()) };
        assert!(specimen.read(&noting) > 0, "{} has no frames of Python", folder.display());
        let in_use = noting.read.iter().flat_map(|read| lock(read).clone()).collect();
        drop(unwinder);
        drop(memory);
        Self { in_use, ..specimen }
    }

    /// Returns how many of Python's frames there are.
    fn read(&self, memory: &dyn Memory) -> usize {
        let copy = |unwound: &Unwound| Unwound { stack: unwound.stack.clone(), states: unwound.states.clone() };
        let (process, image, environment) = (&self.target.process, &self.image, Environment::default());
        let mut stacks: Vec<Unwound> = self.stacks.iter().map(copy).collect();
        let python = Python::read(process, memory, image, &environment, &mut stacks);
        for unwound in &stacks {
            let places: Vec<usize> = unwound.stack.interpreted.iter().map(|frame| frame.runs_in).collect();
            assert!(places.is_sorted() && places.iter().all(|&place| place <= unwound.stack.frames.len()));
        }
        // With no crashed thread, every thread's values and waits are read.
        let (signal, crashed, fault_ticks, history, python) = (None, None, None, None, python.as_ref());
        let scene = Scene {
            process,
            memory,
            image,
            stacks: &stacks,
            signal,
            crashed,
            is_paused: true,
            fault_ticks,
            history,
            python,
        };
        let values = [Strings::Quoted, Strings::Measured].map(|strings| scene.values(&Secrets::default(), strings));
        std::hint::black_box((values, scene.running_tests(&environment), scene.inspect()));
        stacks.iter().map(|unwound| unwound.stack.interpreted.len()).sum()
    }
}

/// The first byte picks a specimen. Each six bytes after it pick a word, a way to change it, and an operand for that.
pub fn python(bytes: &[u8]) {
    thread_local! {
        static SPECIMENS: &'static [Specimen] =
            Vec::leak(paths_in(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/pythons").as_ref()).into_iter().map(Specimen::open).collect());
    }
    let Some((&index, edits)) = bytes.split_first() else { return };
    let specimen = SPECIMENS.with(|all| &all[usize::from(index) % all.len()]);
    let original = specimen.image.fill(&*specimen.target.memory);
    let mut words = BTreeMap::new();
    for &[low, middle, high, way, first, second] in edits.as_chunks().0 {
        let (index, operand) =
            (u32::from_le_bytes([low, middle, high, 0]) as usize, i16::from_le_bytes([first, second]));
        let at = |index: usize| specimen.in_use[index % specimen.in_use.len()];
        let word_at = |index: usize| original.read_u64(at(index)).unwrap_or(0);
        let other = index + usize::from(operand.unsigned_abs());
        let word = match way % 13 {
            byte @ 0..8 => word_at(index) & !(0xff << (8 * byte)) | u64::from(first) << (8 * byte),
            8 => word_at(index).wrapping_add_signed(operand.into()),
            9 => i64::from(operand) as u64,
            10 => (1u64 << (first % 64)).wrapping_sub((second % 2).into()),
            11 => word_at(other),
            _ => at(other),
        };
        words.insert(at(index), word);
    }
    specimen.read(&Edited { original: &original, words, read: None });
}
