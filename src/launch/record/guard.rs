//! Tells the preloaded library which heap blocks to guard. `recorder/preload/guard/guard.h` has the other side.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use crate::base::files::name_of;
use crate::format::patch_plan::checksum;
use crate::model::capture::Capture;
use crate::model::inspection::runs::{Guarding, Reach, SuspectBlocks};

const VARIABLE: &str = "CORETRACE_GUARD";
const TOLD_SITES: usize = 4;
/// What stands for the program among the checksums of libraries' names.
const THE_PROGRAM: u64 = 1;

#[derive(Clone, Default)]
pub struct Guard {
    reach: Reach,
    guards_start: bool,
    /// For each kind of suspect block: its module, the offset of its return address, and its least and greatest size.
    rules: Vec<[u64; 4]>,
    /// The checksum of the path of the one program to guard, or 0 for all.
    program: u64,
    counts_blocks: bool,
    told: Vec<(u32, Range<u32>)>,
}

fn rule_for(blocks: &SuspectBlocks, crash: &Capture) -> [u64; 4] {
    let place = blocks.call_site.and_then(|address| {
        let module = crash.modules.iter().find(|module| (module.start..module.end).contains(&address))?;
        // The loader knows a library by its link, whose name has less of the version than the file's.
        let name = name_of(module.path.as_ref());
        let stem = name.split('.').next().unwrap_or_default();
        let key =
            if Some(&module.path) == crash.program.as_ref() { THE_PROGRAM } else { checksum(stem.as_bytes()).into() };
        Some((key, address.wrapping_add(1).wrapping_sub(module.bias)))
    });
    let (module, offset) = place.unwrap_or_default();
    [module, offset, *blocks.sizes.start(), *blocks.sizes.end()]
}

impl Guard {
    /// `crash` is the capture whose code addresses `guarding` has.
    pub fn new(guarding: &Guarding, crash: &Capture) -> Self {
        let rules = guarding.suspects.iter().map(|blocks| rule_for(blocks, crash)).collect();
        Self { reach: guarding.reach, guards_start: guarding.guards_start, rules, ..Self::default() }
    }

    /// Numbers each site's blocks, so that another run can find one of them again. A latent error in a shell or a runner
    /// must not end the run early, so only `program` is guarded, where one is given.
    pub fn for_reruns(self, program: Option<&Path>) -> Self {
        let program = program.map_or(0, |path| checksum(path.as_os_str().as_bytes()).into());
        Self { program, counts_blocks: true, ..self }
    }

    /// Has the process announce these blocks, each given by its site and its ordinals.
    pub fn telling_of(self, told: Vec<(u32, Range<u32>)>) -> Self {
        Self { told, ..self }
    }

    /// The setting has the same length whichever blocks are told of, since the environment's size moves the stack.
    pub fn apply_to(&self, command: &mut Command) {
        let reach = match self.reach {
            Reach::Some => 0,
            Reach::Many => 1,
            Reach::All => 2,
        };
        let told = self.told.iter().map(|(site, ordinals)| [*site, ordinals.start, ordinals.end]);
        let told = told.chain(std::iter::repeat([0; 3])).take(TOLD_SITES).flatten().map(|word| format!("{word:08x}"));
        let plain = |words: Vec<u64>| words.into_iter().map(|word| format!("{word:x}"));
        let head = plain(vec![reach, self.guards_start.into(), self.counts_blocks.into(), self.program]);
        let rules = plain([self.rules.len() as u64].into_iter().chain(self.rules.concat()).collect());
        command.env(VARIABLE, head.chain(told).chain(rules).collect::<Vec<_>>().join(","));
    }

    /// Keeps a guard that an outer coretrace has asked for from applying to `command`.
    pub fn remove_from(command: &mut Command) {
        command.env_remove(VARIABLE);
    }
}
