//! Gathers what is known of one address of the heap: its blocks, the allocator's word on it, its type and its text.

use rustc_hash::FxHashMap;

use super::heap::Heap;
use super::heap_events::{Event, Life};
use super::{pointers, stack_copies};
use crate::base::bytes::Fields;
use crate::format::ring::history::{DELETED, REALLOCATED, TAG_SHIFT, address_in};
use crate::model::inspection::Holder;
use crate::model::inspection::heap::{AllocatorSays, Block, Occupancy, Release, Releaser, TypedPointer};
use crate::read::image::TypeKind;
use crate::read::inspect::glibc_heap;
use crate::read::inspect::layout;
use crate::read::target::PAGE;

const MAX_BLOCKS: usize = 8;
const MAX_TEXT: usize = 256;

impl Heap<'_> {
    /// `None` if no block on record has held the address. `holder` is the load that read it, if one did.
    pub(super) fn occupancy(&self, address: u64, holder: Option<&Holder>) -> Option<Occupancy> {
        self.occupancy_of(address, &self.events.lives(address), holder)
    }

    pub(super) fn occupancy_of(&self, address: u64, lives: &[Life], holder: Option<&Holder>) -> Option<Occupancy> {
        let latest = lives.last()?;
        let pointer = self.pointer_to(address, lives, holder);
        let (mut blocks, has_more_blocks) = self.blocks(lives, pointer);
        if let Some(release) = &mut blocks[0].released {
            stack_copies::add_callers(self.events.record, latest.address, &mut release.call);
        }
        let text = self.text_over(latest, address);
        Some(Occupancy {
            address,
            allocator_says: self.ask_allocator(latest, address),
            pointer,
            text_fills_block: text.as_ref().is_some_and(|text| Some(text.len() as u64 + 1) == latest.size()),
            text: text.map(|text| text.chars().take(MAX_TEXT).collect()),
            is_plain_data: self.is_plain_data(&blocks[0], address),
            blocks,
            has_more_blocks,
        })
    }

    fn ask_allocator(&self, latest: &Life, address: u64) -> AllocatorSays {
        let scene = self.scene();
        if !self.events.is_glibcs() {
            return AllocatorSays::Unknown;
        }
        let released = self.recent_blocks().iter().filter(|(_, event)| event.is_release());
        if latest.released.is_some()
            && glibc_heap::block::is_free(scene, latest.address, address, released.map(|(&block, _)| block))
        {
            return AllocatorSays::Free;
        }
        match glibc_heap::block::capacity(scene, latest.address) {
            Some(_) => AllocatorSays::InUse,
            None => AllocatorSays::Damaged,
        }
    }

    /// The crashed thread's pointer variable that has a member at `address`.
    fn pointer_to(&self, address: u64, lives: &[Life], holder: Option<&Holder>) -> Option<TypedPointer> {
        let typed = |pointer: &pointers::Pointer| layout::typed_pointer(&pointer.target, pointer.address);
        if let Some(pointer) = self.pointers().iter().find(|pointer| pointer.member_at(address).is_some()) {
            return typed(pointer);
        }
        let holder = holder?;
        let mut starts = lives.iter().rev().take(MAX_BLOCKS).map(|life| life.address);
        if let Some(pointer) = starts.clone().find_map(|start| pointers::behind(self.scene(), holder, start)) {
            return typed(&pointer);
        }
        // In `timers[i].conn->ops` the pointer is no variable.
        let layout = holder.layout.as_ref()?;
        let start = starts.find(|start| address.wrapping_sub(*start) == layout.offset)?;
        Some(TypedPointer { address: start, ..layout.object? })
    }

    /// The string that a block in use holds from its first byte to the word at `address`, if it holds one.
    fn text_over(&self, life: &Life, address: u64) -> Option<String> {
        if life.released.is_some() {
            return None;
        }
        let bytes = self.scene().memory.read(life.address, life.size()?.min(PAGE) as usize).ok()?;
        let text = bytes.until_nul();
        let is_printable = text.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace());
        let reaches_address = text.len() as u64 >= address - life.address + 4;
        if !is_printable || !reaches_address {
            return None;
        }
        str::from_utf8(text).ok().map(String::from)
    }

    fn is_plain_data(&self, block: &Block, address: u64) -> bool {
        let (Some(allocation), None) = (&block.allocated, &block.released) else { return false };
        // The variable that takes the block has a location only once the call has returned.
        let types = pointers::target_types_at(self.scene(), allocation.code_address.wrapping_add(1));
        let mut of_its_size = types.iter().filter(|each| each.size() == block.size).peekable();
        of_its_size.peek().is_some()
            && of_its_size.all(|each| {
                let field = each.field_at(address - block.address);
                field.is_some_and(|(_, field)| matches!(field.kind(), TypeKind::Integer { .. } | TypeKind::Float))
            })
    }

    /// The latest of `lives`, then the earlier ones that were released, and whether some that matter are left out. Those
    /// that the same functions allocated and released are counted as one, unless only one has the pointer's size.
    fn blocks(&self, lives: &[Life], pointer: Option<TypedPointer>) -> (Vec<Block>, bool) {
        let (mut blocks, mut index_of_kind) = (Vec::<Block>::new(), FxHashMap::<_, usize>::default());
        // How many kinds of block there are without the size of the pointer's type, and with it.
        let mut kinds = [0, 0];
        for life in lives.iter().rev() {
            if !blocks.is_empty() && life.released.is_none() {
                continue;
            }
            let fits = pointer.is_some_and(|pointer| Some(pointer.size) == life.size());
            let kind = (life.address, self.callers_of(life.allocated), self.callers_of(life.released), fits);
            if let Some(&index) = index_of_kind.get(&kind) {
                blocks[index].repeats += 1;
                continue;
            }
            kinds[usize::from(fits)] += 1;
            if kinds[usize::from(fits)] <= MAX_BLOCKS {
                index_of_kind.insert(kind, blocks.len());
                blocks.push(self.block(life));
            }
        }
        let [others, fitting] = kinds;
        (blocks, fitting > MAX_BLOCKS || fitting == 0 && others > MAX_BLOCKS)
    }

    /// The function that made a call, and the index of its open calls. An unrolled loop has many sites for one call.
    fn callers_of(&self, event: Option<Event>) -> Option<(u64, u64)> {
        let callers = event?.entry.site.callers;
        let function = self.scene().image.function_around(address_in(callers).wrapping_sub(1));
        Some((function.map_or(address_in(callers), |function| function.start), callers >> TAG_SHIFT))
    }

    fn block(&self, life: &Life) -> Block {
        let call = |event: Event| self.events.record.call_at(event.tid, event.entry.site);
        let release = |event: Event| {
            let by = match event.entry.kind() {
                DELETED => Releaser::Delete,
                REALLOCATED => Releaser::Realloc,
                _ => Releaser::Free,
            };
            Release { call: call(event), by }
        };
        let (allocated, released) = (life.allocated.map(call), life.released.map(release));
        Block { address: life.address, size: life.size(), allocated, released, repeats: 0 }
    }
}
