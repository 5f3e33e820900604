//! Where a module's thread-local variables are in each thread, without libthread_db.
//!
//! The ABI fixes the place of the program's. For a library, glibc publishes the offsets within its own structures
//! as `_thread_db_*` symbols, and musl numbers the modules that have such variables in the order of loading.

use super::{Image, Module, link_map};
use crate::base::bytes::Fields;
use crate::read::target::{Arch, Fault, Memory};

pub struct ThreadLocals {
    arch: Arch,
    block: Block,
}

enum Block {
    /// At this distance from the thread pointer.
    Fixed(u64),
    /// In entry `id` of the thread's dynamic thread vector, which is valid once the vector is as new as `generation`.
    Glibc {
        id: u64,
        generation: u64,
    },
    Musl {
        id: u64,
    },
}

impl ThreadLocals {
    /// Finds how to reach a module's thread-local variables. `None` if its files or the C library do not tell.
    pub fn of(module: &Module, image: &Image, memory: &dyn Memory, arch: Arch) -> Option<Self> {
        let block =
            if module.identity.is_program { of_program(module, arch) } else { of_library(module, image, memory, arch) };
        Some(Self { arch, block: block? })
    }

    /// Where one thread's copy of the variables starts. `None` if the thread has not used them yet, and so has no copy.
    pub fn start(&self, thread_pointer: u64, memory: &dyn Memory) -> Result<Option<u64>, Fault> {
        let word = |address: u64, index: u64| memory.read_u64(address.wrapping_add(index.wrapping_mul(8)));
        let vector = |on_aarch64: u64| {
            word(
                thread_pointer,
                match self.arch {
                    Arch::X86_64 => 1,
                    Arch::Aarch64 => on_aarch64,
                },
            )
        };
        let start = match self.block {
            Block::Fixed(offset) => thread_pointer.wrapping_add(offset),
            Block::Glibc { generation, .. } if word(vector(0)?, 0)? < generation => 0,
            Block::Glibc { id, .. } => word(vector(0)?, id.wrapping_mul(2))?,
            Block::Musl { id } => word(vector(u64::MAX)?, id)?,
        };
        Ok(Some(start).filter(|start| ![0, u64::MAX].contains(start)))
    }
}

fn of_program(program: &Module, arch: Arch) -> Option<Block> {
    const CONTROL_BLOCK: u64 = 16;
    let (template, alignment) = program.binary()?.shape.tls.clone()?;
    let mask = alignment.max(1) - 1;
    Some(Block::Fixed(match arch {
        Arch::X86_64 => (template.end - template.start).wrapping_add(template.end.wrapping_neg() & mask).wrapping_neg(),
        Arch::Aarch64 => CONTROL_BLOCK.wrapping_add(template.start.wrapping_sub(CONTROL_BLOCK) & mask),
    }))
}

fn of_library(library: &Module, image: &Image, memory: &dyn Memory, arch: Arch) -> Option<Block> {
    let links = link_map::read(memory, image.program()?.dynamic_section()?);
    let dynamic = library.dynamic_section()?.start;
    let own = links.iter().position(|link| link.dynamic == dynamic)?;
    if links.iter().any(|link| link.path.to_string_lossy().contains("ld-musl")) {
        let mut id = 0;
        for link in &links[..=own] {
            let template = &image.module_at(link.dynamic)?.binary()?.shape.tls;
            id += u64::from(template.as_ref().is_some_and(|(range, _)| !range.is_empty()));
        }
        return Some(Block::Musl { id });
    }

    // Each `_thread_db_*` symbol describes a member in three 32-bit words: its size in bits, a count and its offset.
    let offset = |name: &str| {
        let (_, address) = image.variables(&format!("_thread_db_{name}")).next()?;
        memory.read(address, 12).ok()?.u32_at(8).map(u64::from)
    };
    let member = |holder: u64, name: &str| memory.read_u64(holder.wrapping_add(offset(name)?)).ok();
    if let fixed @ 1..0x8000_0000 = member(links[own].address, "link_map_l_tls_offset")? {
        return Some(Block::Fixed(match arch {
            Arch::X86_64 => fixed.wrapping_neg(),
            Arch::Aarch64 => fixed,
        }));
    }
    let id = member(links[own].address, "link_map_l_tls_modid")?;
    let (_, loader) = image.variables("_rtld_global").next()?;
    let (mut list, mut index) = (member(loader, "rtld_global__dl_tls_dtv_slotinfo_list")?, id);
    for _ in 0..links.len() {
        let length = member(list, "dtv_slotinfo_list_len")?;
        if index < length {
            let slot = list.wrapping_add(offset("dtv_slotinfo_list_slotinfo")?).wrapping_add(index.wrapping_mul(16));
            return Some(Block::Glibc { id, generation: member(slot, "dtv_slotinfo_gen")? });
        }
        (list, index) = (member(list, "dtv_slotinfo_list_next")?, index - length);
    }
    None
}
