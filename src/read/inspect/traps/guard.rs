//! Reads the guard's records of heap blocks.

use zerocopy::IntoBytes;

use super::sighting;
use crate::format::ring::guard::{
    self, Block, Call, FREED, LIVE, Notes, Row, SITE_BITS, SLACK_BYTE, SLACK_SIZE, Table,
};
use crate::model::ids::InnerTid;
use crate::model::inspection::Inspection;
use crate::model::inspection::guard::{GuardCatch, GuardedBlock, Misuse};
use crate::model::inspection::sighting::Sighting;
use crate::model::inspection::watch::Home;
use crate::read::inspect::Scene;
use crate::read::inspect::earlier::Earlier;

/// How many blocks of each row have their slack checked after a crash.
const MAX_BLOCKS_CHECKED: u32 = 16384;
const FAILING_FUNCTION: &str = "coretrace_guard_fail";

pub struct Guard<'a> {
    scene: &'a Scene<'a>,
    notes: &'a Notes,
    /// A ring file has only the notes.
    table: Option<Table>,
}

impl<'a> Guard<'a> {
    pub fn read(scene: &'a Scene<'a>, notes: &'a Notes) -> Self {
        Self { scene, notes, table: scene.memory.read_as(notes.table).ok() }
    }

    fn rows(&self) -> impl Iterator<Item = &Row> {
        self.table.iter().flat_map(|table| table.rows.iter().take(table.row_count as usize))
    }

    fn block_in(&self, row: &Row, index: u64) -> Option<Block> {
        self.scene.memory.read_as(row.blocks.wrapping_add(index * size_of::<Block>() as u64)).ok()
    }

    /// The latest block of the slot that holds an address.
    pub fn block_at(&self, address: u64) -> Option<Block> {
        self.rows().find_map(|row| {
            let index = address.checked_sub(row.start)?.checked_div(row.slot_size)?;
            if index < row.used.into() { self.block_in(row, index) } else { None }
        })
    }

    /// `None` also if allocations were not counted, so that no other run could find the block.
    pub fn home_of(&self, address: u64) -> Option<Home> {
        let (block, counts) = (self.block_at(address)?, self.table?.site_counts);
        if counts == 0 {
            return None;
        }
        let entry = counts.wrapping_add(4 * u64::from(block.site % (1 << SITE_BITS)));
        let count = self.scene.memory.read_as(entry).ok()?;
        let offset = address.wrapping_sub(block.address) as i64;
        Some(Home::Guarded { site: block.site, ordinal: block.ordinal, count, offset })
    }

    fn sighting_of(&self, call: &Call) -> Sighting {
        let bytes = call.words.get(..call.count as usize).unwrap_or_default().as_bytes();
        let stack = Earlier { start: call.sp, bytes, memory: self.scene.memory };
        let unwound = stack.unwind_from_call(self.scene, call.pc, call.frame_pointer);
        sighting::of_stack(self.scene, &unwound, 0, InnerTid(call.tid), call.ticks)
    }

    pub fn facts_of(&self, block: &Block) -> GuardedBlock {
        let is_released =
            block.state != LIVE && block.released.ticks >= block.allocated.ticks && block.released.pc != 0;
        GuardedBlock {
            size: block.size,
            call_site: block.caller.wrapping_sub(1),
            allocated: self.sighting_of(&block.allocated),
            released: is_released.then(|| self.sighting_of(&block.released)),
            is_zeroed: block.is_zeroed != 0,
            is_reallocated: is_released && block.is_reallocated != 0,
            is_address_reused: block.uses > 1,
        }
    }

    /// The error that the notes have, if it is the crash. A handler of the program may have survived an earlier one.
    fn noted_misuse(&self) -> Option<Misuse> {
        let crashed = self.scene.crashed.and_then(|thread| self.scene.stacks.get(thread));
        let signal = crashed.and_then(|unwound| unwound.stack.handled_fault).or(self.scene.signal);
        let is_failing = crashed.map_or(signal.is_some_and(|signal| signal.number == libc::SIGABRT), |unwound| {
            let frames = unwound.stack.frames.iter().take(64);
            let mut symbols = frames.flat_map(|frame| self.scene.image.symbols_at(frame.code_address()));
            symbols.any(|symbol| symbol.split('.').next() == Some(FAILING_FUNCTION))
        });
        match (self.notes.error, self.notes.is_write) {
            (guard::FAULT, _) if signal?.address != Some(self.notes.address) => None,
            (guard::FAULT, 0) => Some(Misuse::Read),
            (guard::FAULT, 1) => Some(Misuse::Write),
            (guard::FAULT, _) => Some(Misuse::Access),
            _ if !is_failing => None,
            (guard::SLACK_CHANGED, _) => Some(Misuse::ChangedSlack),
            (guard::RELEASED_TWICE, _) => Some(Misuse::SecondRelease),
            (guard::RELEASED_INSIDE, _) => Some(Misuse::InnerRelease),
            _ => None,
        }
    }

    /// The changed byte of a block's slack that is nearest to the block.
    fn changed_slack(&self, block: &Block) -> Option<u64> {
        let end = block.address.checked_add(block.size)?;
        let after = block.pages_end.checked_sub(end)?.min(SLACK_SIZE);
        let before = block.address.checked_sub(block.pages_start)?.min(SLACK_SIZE);
        let is_changed = |&byte: &u8| byte != SLACK_BYTE;
        if let Some(index) = self.scene.memory.read(end, after as usize).ok()?.iter().position(is_changed) {
            return Some(end + index as u64);
        }
        let start = block.address - before;
        Some(start + self.scene.memory.read(start, before as usize).ok()?.iter().rposition(is_changed)? as u64)
    }

    /// A live block whose slack has changed. Memory that a crash handler may have changed proves nothing.
    fn block_with_changed_slack(&self) -> Option<(Block, u64)> {
        if self.scene.stacks.get(self.scene.crashed?)?.stack.handled_fault.is_some() {
            return None;
        }
        let slots = self.rows().flat_map(|row| (0..row.used.min(MAX_BLOCKS_CHECKED)).map(move |index| (row, index)));
        let blocks = slots.filter_map(|(row, index)| self.block_in(row, index.into()));
        blocks.filter(|block| block.state == LIVE).find_map(|block| Some((block, self.changed_slack(&block)?)))
    }

    /// What the guard caught, and at which address.
    pub fn catch(&self, inspection: &Inspection) -> Option<(GuardCatch, u64)> {
        let (misuse, mut block, address) = match self.noted_misuse() {
            Some(misuse) => (misuse, self.notes.block, self.notes.address),
            None => self.block_with_changed_slack().map(|(block, at)| (Misuse::ChangedSlackAtCrash, block, at))?,
        };
        let is_fault = matches!(misuse, Misuse::Read | Misuse::Write | Misuse::Access);
        let base = inspection.instruction.as_ref().and_then(|instruction| instruction.operand.as_ref()?.base);
        let indexed = if is_fault { base.map(|base| self.block_at(base)) } else { None };
        // A large index can reach from one block into another's slot.
        if let Some(Some(own)) = indexed {
            block = own;
        }
        if ![LIVE, FREED].contains(&block.state) && block.released.pc == 0 {
            return None;
        }
        let stopped = self.scene.crashed.and_then(|index| {
            let (thread, unwound) = (self.scene.process.threads.get(index)?, self.scene.stacks.get(index)?);
            let first = unwound.faulting_frame().unwrap_or(0);
            Some(sighting::of_stack(self.scene, unwound, first, self.scene.inner_tid(thread), u64::MAX))
        });
        let catch = GuardCatch {
            misuse,
            block: self.facts_of(&block),
            offset: address.wrapping_sub(block.address) as i64,
            is_in_blocks_pages: (block.pages_start..block.pages_end).contains(&address),
            is_indexed_from_block: indexed.map(|own| own.is_some()),
            stopped: stopped.unwrap_or_default(),
        };
        Some((catch, address))
    }
}
