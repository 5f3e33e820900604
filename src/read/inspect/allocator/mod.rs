//! Seeks damage in glibc's heaps, where a crash puts them in question: the thread died in the allocator, or on a value
//! that it had loaded from a block. The record, if there is one, adds who allocated and released the blocks.
//!
//! The walk leaves out a main heap that `brk` could not extend, and cannot see a link that `malloc` used up as it
//! merged the fast bins.

mod damage;
mod release;
pub(super) mod spill;

use std::cell::OnceCell;

use super::Scene;
use super::glibc_heap::arenas::{self, Arena, Heap};
use super::glibc_heap::chunks::{Chunk, Walk};
use super::glibc_heap::free_lists::{self, FreeLists};
use super::history::blocks::BlockHistory;
use super::history::record::Record;
use super::history::{code, pointers};
use crate::model::inspection::heap_damage::{BadRelease, Bearing, HeapBlock, HeapDamage};
use crate::model::inspection::{AbortMessage, Check, FaultingInstruction, LastWords};
use crate::read::image::{Module, TypeKind};
use crate::read::target::StoppedThread;

struct Allocator<'a> {
    scene: &'a Scene<'a>,
    glibc: &'a Module,
    arenas: Vec<Arena>,
    free_lists: OnceCell<FreeLists>,
    history: Option<BlockHistory<'a>>,
    /// Whether the thread died in the allocator.
    has_failed: bool,
    /// The pointer that the thread was releasing.
    released: Option<u64>,
}

impl Scene<'_> {
    pub(super) fn heap_faults(
        &self,
        instruction: Option<&FaultingInstruction>,
        last_words: Option<&LastWords>,
    ) -> Option<(Option<HeapDamage>, Option<BadRelease>)> {
        let crash = self.crash_for_history(instruction)?;
        let operand = instruction.and_then(|instruction| instruction.operand.as_ref());
        let mut holders = operand.map_or(Vec::new(), |operand| operand.holders.clone());
        holders.retain(|holder| holder.address.is_some() && !holder.is_global);
        let has_failed_check = matches!(last_words, Some(LastWords::Abort(AbortMessage { check: Check::Heap, .. })));
        let has_stopped_itself = crash.is_fault || matches!(last_words, Some(LastWords::Abort(_)));
        let is_inside = has_failed_check || has_stopped_itself && code::is_inside_allocator(self, &crash);
        if !is_inside && holders.is_empty() {
            return None;
        }
        let glibc = arenas::glibc(self)?;
        let is_in_glibc = |pc: u64| glibc.identity.range.contains(&pc);
        let has_failed = has_failed_check || is_inside && is_in_glibc(crash.frames.first()?.0.pc);
        let record = Record::read(self);
        let history = record.as_ref().map(|record| BlockHistory::new(record, &crash));
        let recorded = history.as_ref().and_then(BlockHistory::unfinished_release);
        let releasing = if has_failed { release::in_progress(self, recorded) } else { None };
        let released = releasing.as_ref().map(|releasing| releasing.pointer);
        let arenas = arenas::all(self, glibc);
        let allocator =
            Allocator { scene: self, glibc, arenas, free_lists: OnceCell::new(), history, has_failed, released };
        let bad_release = releasing.and_then(|releasing| allocator.bad_release(releasing, last_words));
        if has_failed && bad_release.is_none() {
            return Some((allocator.damage_anywhere(released), None));
        }
        let holders = bad_release.as_ref().map_or(&holders, |release| &release.holders);
        let around = holders.iter().filter_map(|holder| allocator.damage_around(holder.address?));
        Some((around.min_by_key(|damage| damage.bearing == Bearing::Elsewhere), bad_release))
    }
}

impl Allocator<'_> {
    fn free_lists(&self) -> &FreeLists {
        self.free_lists.get_or_init(|| free_lists::read(self.scene, self.glibc, &self.arenas))
    }

    /// The heaps that no other thread may be in the middle of changing.
    fn settled_heaps(&self) -> impl Iterator<Item = &Heap> {
        let is_at_work = |&(index, thread): &(usize, &StoppedThread)| {
            let pc = self.scene.stacks.get(index).and_then(|unwound| unwound.stack.frames.first()).map(|top| top.pc);
            Some(index) != self.scene.crashed
                && pc.is_some_and(|pc| self.glibc.identity.range.contains(&pc))
                && self.scene.blocked_in(&thread.registers).is_none()
        };
        let has_rival = self.scene.process.threads.iter().enumerate().any(|each| is_at_work(&each));
        let locked = self.arenas.iter().filter(|arena| arena.is_locked).count();
        let is_settled = move |arena: &&Arena| {
            let has_block = |block| arena.heaps.iter().any(|heap| heap.range.contains(&block));
            // A call that fails keeps its arena's lock.
            let is_own = self.has_failed && (locked == 1 || self.released.is_some_and(has_block));
            !arena.is_locked || !has_rival || is_own
        };
        self.arenas.iter().filter(is_settled).flat_map(|arena| &arena.heaps)
    }

    fn heap_at(&self, address: u64) -> Option<&Heap> {
        self.settled_heaps().find(|heap| heap.range.contains(&address))
    }

    fn walk<T>(&self, heap: &Heap, work: impl FnOnce(&mut Walk) -> T) -> T {
        work(&mut Walk::new(self.scene.memory, heap, &|address| self.scene.process.region_at(address).is_some()))
    }

    fn block(&self, chunk: Chunk) -> HeapBlock {
        let address = chunk.block();
        let is_free = chunk.is_free || self.free_lists().blocks.contains(&address);
        HeapBlock {
            address,
            capacity: Some(chunk.capacity()),
            is_free,
            type_name: if is_free { None } else { self.type_at(address) },
            recorded: self.history.as_ref().and_then(|history| history.at(address)),
        }
    }

    fn type_at(&self, block: u64) -> Option<String> {
        let table = self.scene.memory.read_u64(block).ok().and_then(|word| self.scene.image.global_at(word));
        if let Some(class) = table.as_ref().and_then(|table| table.name.strip_prefix("vtable for ")) {
            return Some(class.into());
        }
        let mut pointers = pointers::of_thread(self.scene, self.scene.crashed?).into_iter();
        let pointer = pointers.rfind(|pointer| {
            pointer.address == block
                && matches!(pointer.target.kind(), TypeKind::Struct { .. })
                && pointer.target.name().starts_with(|first: char| first != '_')
        })?;
        Some(pointer.target.name().into())
    }
}
