//! The file in which the recorder keeps its blocks. Each says where it was mapped, so the file is a small core.

use std::borrow::Cow;
use std::ops::Deref;

use memmap2::Mmap;
use zerocopy::FromBytes;

use super::core::{CoreMemory, Segment};
use super::{Fault, Memory, PAGE, Process, Region, Target};
use crate::base::bytes::Fields;
use crate::base::diagnostic::RING_FILE_NEWER;
use crate::base::files;
use crate::format::ring::{BlockHeader, PROCESS_MAGIC, THREAD_MAGIC};

pub fn is_ring_file(bytes: &[u8]) -> bool {
    bytes.u64_at(0) == Some(PROCESS_MAGIC)
}

fn header_of(block: &[u8]) -> Option<BlockHeader> {
    BlockHeader::read_from_prefix(block).ok().map(|(header, _)| header)
}

fn blocks(bytes: &[u8]) -> Vec<Segment> {
    let mut blocks = Vec::new();
    let mut offset = 0;
    while let Some(header) = bytes.get(offset as usize..).and_then(header_of) {
        if !matches!(header.magic, PROCESS_MAGIC | THREAD_MAGIC) {
            offset += PAGE;
            continue;
        }
        let (address, saved) = (header.address, u64::from(header.size));
        blocks.push(Segment { range: address..address.saturating_add(saved), offset, saved });
        offset += saved.max(1).next_multiple_of(PAGE);
    }
    blocks.sort_by_key(|block| block.range.start);
    blocks
}

pub fn open(bytes: impl Deref<Target = [u8]> + Sync + 'static) -> Target {
    let segments = blocks(&bytes);
    let regions = segments.iter().map(|block| Region { range: block.range.clone(), writable: true, executable: false });
    Target {
        process: Process { regions: regions.collect(), ..Process::default() },
        memory: Box::new(CoreMemory { bytes, segments }),
    }
}

/// Adds the memory of the process's ring file to a core, if that file is still there. A core lacks the rings that were
/// in a file, unless the recorder saw the fatal signal.
pub fn fill_core(mut core: Target) -> Target {
    let is_ring_path = |file: &&super::FileMapping| {
        file.offset == 0 && file.path.extension().is_some_and(|extension| extension == "ctr")
    };
    let mut mapped =
        core.process.files.iter().filter(is_ring_path).filter(|file| core.memory.read_u64(file.range.start).is_err());
    let Some((path, bytes)) = mapped.find_map(|file| {
        let bytes = files::map(&files::open_regular(&file.path).ok()?).ok()?;
        (is_ring_file(&bytes) && header_of(&bytes)?.address == file.range.start).then(|| (file.path.clone(), bytes))
    }) else {
        return core;
    };
    if core.process.signal.is_none_or(|signal| signal.number == libc::SIGTRAP) {
        let message =
            format!("The rings come from {}, to which the process may have written since this core.", path.display());
        core.process.diagnostics.push(RING_FILE_NEWER.because(message));
    }
    let segments = blocks(&bytes);
    Target {
        process: core.process,
        memory: Box::new(WithFile { core: core.memory, file: CoreMemory { bytes, segments } }),
    }
}

struct WithFile {
    core: Box<dyn Memory>,
    file: CoreMemory<Mmap>,
}

impl Memory for WithFile {
    fn read_some(&self, address: u64, length: usize) -> Result<Cow<'_, [u8]>, Fault> {
        self.core.read_some(address, length).or_else(|fault| self.file.read_some(address, length).or(Err(fault)))
    }
}
