//! Machine code as blocks that each end at their first branch. A block is decoded once, and links to the next.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};
use rustc_hash::FxHashMap;

use super::space::{Code, Space};
use super::steps::{Role, Spot, StepKind};

pub type BlockId = u32;
const UNLINKED: BlockId = BlockId::MAX;
const MAX_INSTRUCTIONS: usize = 256;
/// The most bytes between the loading of the stack pointer and the jump, in any `longjmp` or unwinder.
const MAX_LEAP_SIZE: u64 = 16;
const MAX_BLOCKS: usize = 1 << 20;

/// A block's last instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// No branch: the block only got too long.
    Straight,
    Value,
    Jump,
    Call,
    Conditional,
    IndirectJump,
    IndirectCall,
    Return,
    /// A system call, or any other far branch.
    Far,
    /// The block has no instruction, since its code is not at hand.
    Missing,
    /// Its bytes are no instruction, or one that always faults.
    Invalid,
}

pub struct Block {
    pub start: u64,
    /// The address of its last instruction.
    pub last: u64,
    /// The addresses after that instruction, and of its target if it is a direct branch.
    pub successors: [u64; 2],
    links: [BlockId; 2],
    pub exit: Exit,
    /// The kind of step that the block's exit counts as, if it jumps to another function.
    pub jump: StepKind,
    pub spot: Spot,
    pub owner: u64,
}

pub struct Blocks<'a> {
    space: &'a Space<'a>,
    all: Vec<Block>,
    by_start: FxHashMap<u64, BlockId>,
    /// The span of ticks in which no code changes, and so for which `by_start` is valid.
    epoch: Range<u64>,
}

pub(super) fn exit_of(instruction: &Instruction) -> Option<Exit> {
    let is_direct = instruction.near_branch_target() != 0;
    Some(match instruction.flow_control() {
        FlowControl::Next if instruction.mnemonic() == Mnemonic::Hlt => Exit::Invalid,
        FlowControl::Next => return (instruction.mnemonic() == Mnemonic::Ptwrite).then_some(Exit::Value),
        FlowControl::XbeginXabortXend => return None,
        FlowControl::Exception => Exit::Invalid,
        FlowControl::ConditionalBranch => Exit::Conditional,
        FlowControl::UnconditionalBranch if is_direct => Exit::Jump,
        // A call of the next instruction only reads the instruction pointer, and the CPU expects no return from it.
        FlowControl::Call if instruction.near_branch_target() == instruction.next_ip() => return None,
        FlowControl::Call if is_direct => Exit::Call,
        FlowControl::IndirectCall if instruction.is_call_near_indirect() => Exit::IndirectCall,
        FlowControl::IndirectBranch if instruction.is_jmp_near_indirect() => Exit::IndirectJump,
        FlowControl::Return if instruction.mnemonic() == Mnemonic::Ret => Exit::Return,
        _ => Exit::Far,
    })
}

fn decode(start: u64, Code { bytes, spot, owner }: Code) -> Block {
    let (exit, jump) = (Exit::Missing, StepKind::Jump);
    let mut block = Block { start, last: start, successors: [start; 2], links: [UNLINKED; 2], exit, jump, spot, owner };
    let mut decoder = Decoder::with_ip(64, &bytes, start, DecoderOptions::NONE);
    for instruction in decoder.iter().take(MAX_INSTRUCTIONS) {
        // An instruction may be cut off where the bytes end, so the next block reads it afresh.
        if instruction.is_invalid() && instruction.ip() != start {
            break;
        }
        (block.last, block.successors) = (instruction.ip(), [instruction.next_ip(), instruction.near_branch_target()]);
        match instruction.mnemonic() {
            Mnemonic::Mov if instruction.op0_register() == Register::RSP => block.jump = StepKind::Leap,
            // Only the PLT's way to the dynamic linker pushes from memory.
            Mnemonic::Push if spot.role == Role::Stub && instruction.is_ip_rel_memory_operand() => {
                block.jump = StepKind::Bind
            }
            _ => {}
        }
        block.exit = exit_of(&instruction).unwrap_or(Exit::Straight);
        if block.exit != Exit::Straight {
            break;
        }
    }
    if block.jump == StepKind::Leap && block.exit != Exit::IndirectJump {
        block.jump = StepKind::Jump;
    }
    block
}

impl<'a> Blocks<'a> {
    pub fn new(space: &'a Space<'a>) -> Self {
        Self { space, all: Vec::new(), by_start: FxHashMap::default(), epoch: 0..0 }
    }

    /// Empties the cache if it has grown too large. Any `BlockId` from before this call may then be invalid.
    pub fn forget_if_many(&mut self) {
        if self.all.len() > MAX_BLOCKS {
            *self = Self::new(self.space);
        }
    }

    #[inline]
    pub fn get(&self, id: BlockId) -> &Block {
        &self.all[id as usize]
    }

    /// The block that starts at an address at a time.
    #[inline]
    pub fn at(&mut self, start: u64, ticks: u64) -> BlockId {
        if !self.epoch.contains(&ticks) {
            let epoch = self.space.epoch_at(ticks);
            if std::mem::replace(&mut self.epoch, epoch) != self.epoch {
                self.by_start = FxHashMap::default();
            }
        }
        self.find(start)
    }

    #[inline]
    fn find(&mut self, start: u64) -> BlockId {
        *self.by_start.entry(start).or_insert_with(|| {
            let block_at = |start| decode(start, self.space.code_at(start, self.epoch.start));
            let mut block = block_at(start);
            // After an interrupt, the thread goes on in mid-block, perhaps past the instruction that marks the jump as
            // a `Leap` or a `Bind`. So look for a longer block with the same end that has the mark.
            if (block.exit, block.jump) == (Exit::IndirectJump, StepKind::Jump) && !block.spot.is_entry {
                let mut longer = (block.last.saturating_sub(MAX_LEAP_SIZE)..start).map(block_at);
                let marked = longer.find(|longer| longer.last == block.last && longer.jump != StepKind::Jump);
                block.jump = marked.map_or(StepKind::Jump, |longer| longer.jump);
            }
            self.all.push(block);
            self.all.len() as BlockId - 1
        })
    }

    /// Whether a call could return to an address.
    pub fn follows_call(&mut self, address: u64, ticks: u64) -> bool {
        const CALL_SIZES: [u64; 6] = [5, 2, 3, 6, 4, 7];
        let id = self.at(address, ticks);
        let block = self.get(id);
        let is_in_function = block.exit != Exit::Missing && !block.spot.is_entry;
        let is_call = |start: u64| {
            let id = self.find(start);
            let block = self.get(id);
            matches!(block.exit, Exit::Call | Exit::IndirectCall)
                && (block.last, block.successors[0]) == (start, address)
        };
        is_in_function && CALL_SIZES.map(|size| address.wrapping_sub(size)).into_iter().any(is_call)
    }

    /// The block after this one, or the one that it branches to.
    #[inline(always)]
    pub fn successor(&mut self, id: BlockId, is_taken: bool) -> BlockId {
        let (block, which) = (self.get(id), usize::from(is_taken));
        if block.links[which] == UNLINKED {
            self.link(id, which);
        }
        self.get(id).links[which]
    }

    #[cold]
    fn link(&mut self, id: BlockId, which: usize) {
        self.all[id as usize].links[which] = self.find(self.get(id).successors[which]);
    }
}
