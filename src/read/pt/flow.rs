//! Follows a trace through the code. Each packet is about the next branch whose outcome the code alone does not give.

use super::blocks::{Block, BlockId, Blocks, Exit};
use super::chunks::Chunk;
use super::clock::Clock;
use super::journal::Journal;
use super::packets::{Packet, Packets, Time};
use super::steps::{Step, StepKind};
use crate::base::limits::MAX_TRACE_STEPS;
use crate::model::ids::Tid;

/// The CPU keeps this many return addresses. A return to the newest of them is traced as one taken branch.
const RETURN_STACK: usize = 64;
/// More direct branches in a row than this are an endless loop.
const MAX_DIRECT_BRANCHES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    /// In the kernel, or in another process.
    Outside,
    /// In the process, at a place that the next packet with an address will tell.
    Unknown,
    /// At the start of a block.
    At(BlockId),
}

enum Trouble {
    NoCode(BlockId),
    Misfit,
}

pub struct Walker<'a, 'b> {
    blocks: &'a mut Blocks<'b>,
    /// The thread that ran at a time, if it is one of the process's.
    thread_at: &'a dyn Fn(u64) -> Option<Tid>,
    clock: Clock,
    journal: Journal,
    position: Position,
    /// The branch decisions of the last TNT packet. The low `bit_count` bits are still to be used, the highest first.
    bits: u64,
    bit_count: u32,
    /// A ring of the blocks that made the latest calls.
    callers: [BlockId; RETURN_STACK],
    newest_caller: usize,
    caller_count: usize,
    is_64_bit: bool,
    /// Whether a CYC packet came just before the present one.
    is_stamped: bool,
    /// Whether the next `Source` belongs to the packet before it.
    expects_source: bool,
    /// Whether the next `Target` or `Disable` is an interrupt's, and no branch's.
    is_interrupted: bool,
    /// Whether decisions were passed over in a gap. Some of them may belong after the next `Target`.
    has_skipped_decisions: bool,
    /// `Some` between `Sync` and `SyncEnd`. It then holds the thread's address, once a `Source` packet has given that.
    status: Option<Option<u64>>,
}

fn is_kernel(address: u64) -> bool {
    address >> 63 == 1
}

impl<'a, 'b> Walker<'a, 'b> {
    pub fn new(blocks: &'a mut Blocks<'b>, thread_at: &'a dyn Fn(u64) -> Option<Tid>, clock: Clock) -> Self {
        blocks.forget_if_many();
        Self {
            blocks,
            thread_at,
            clock,
            journal: Journal::default(),
            position: Position::Outside,
            bits: 0,
            bit_count: 0,
            callers: [0; RETURN_STACK],
            newest_caller: 0,
            caller_count: 0,
            is_64_bit: true,
            is_stamped: false,
            expects_source: false,
            is_interrupted: false,
            has_skipped_decisions: false,
            status: None,
        }
    }

    pub fn run(mut self, chunk: &Chunk) -> Journal {
        let mut packets = Packets::new(&chunk.bytes);
        // The `Sync` that starts the next chunk tells how far the thread got after this one's last packet.
        while packets.position <= chunk.length || self.status.is_some() {
            match packets.next() {
                Some(_) if self.journal.steps.len() > MAX_TRACE_STEPS / 4 => {
                    self.recover(Trouble::Misfit, None);
                    break;
                }
                Some(Packet::Time(time)) => {
                    self.clock.apply(time, self.is_stamped);
                    self.is_stamped = matches!(time, Time::Cycles(_)) && self.clock.counts_cycles();
                }
                // A recording that stops, or wraps, does so in the middle of a packet.
                Some(Packet::Damage) if packets.position >= chunk.bytes.len() => break,
                Some(packet) => self.apply(packet).unwrap_or_else(|trouble| self.recover(trouble, Some(packet))),
                None => break,
            }
        }
        // No next chunk follows on from this one, so what the thread did after the last packet is a gap.
        if chunk.bytes.len() == chunk.length {
            self.lose();
        }
        self.journal
    }

    #[inline(always)]
    fn apply(&mut self, packet: Packet) -> Result<(), Trouble> {
        match packet {
            Packet::Decisions { bits, count } if matches!(self.position, Position::At(_)) => {
                if self.bit_count > 0 {
                    return Err(Trouble::Misfit);
                }
                (self.bits, self.bit_count, self.expects_source) = (bits, count, false);
                self.use_decisions()?;
            }
            Packet::Target(target) => self.branch(target, false)?,
            Packet::Disable(target) => self.branch(target, true)?,
            Packet::Enable(target) => {
                // Broadwell may say where the thread is before it says that tracing starts there (erratum BDM70).
                if !matches!(self.position, Position::At(id) if Some(self.blocks.get(id).start) == target) {
                    self.lose();
                }
                self.resume(target);
            }
            Packet::Source(address) if self.status.is_some() => self.status = Some(address),
            Packet::Source(address) => self.source(address)?,
            Packet::Sync => self.status = Some(None),
            Packet::SyncEnd => self.end_sync()?,
            Packet::Mode { is_64_bit } => (self.is_64_bit, self.expects_source) = (is_64_bit, true),
            // An abort undoes the transaction's calls and returns, so which calls are open after it is unknown.
            // Broadwell may also give the branch just before it a false target (erratum BDM64).
            Packet::Abort if self.status.is_none() && matches!(self.position, Position::At(_)) => {
                self.journal.retract_last_branch();
                self.lose();
                (self.position, self.caller_count) = (Position::Outside, 0);
            }
            Packet::Other { has_source } => self.expects_source |= has_source,
            Packet::Value { value, has_source } => {
                self.expects_source = has_source;
                self.value(value)?;
            }
            Packet::Overflow | Packet::Damage => {
                let troubles = &mut self.journal.troubles;
                *if packet == Packet::Overflow { &mut troubles.overflows } else { &mut troubles.misfits } += 1;
                // The thread may have left the kernel, run and gone back in the packets that are missing.
                self.position = if self.enter_thread() { Position::Unknown } else { Position::Outside };
                if self.position == Position::Unknown {
                    self.journal.lose();
                }
                (self.bit_count, self.caller_count, self.status, self.expects_source) = (0, 0, None, true);
            }
            Packet::Decisions { .. } => self.has_skipped_decisions = true,
            Packet::Abort | Packet::Time(_) => {}
        }
        self.is_stamped = false;
        Ok(())
    }

    /// Gives up the present place, and takes the one that `packet` tells, if it does.
    #[cold]
    fn recover(&mut self, trouble: Trouble, packet: Option<Packet>) {
        match trouble {
            Trouble::NoCode(id) => self.note_missing(id),
            Trouble::Misfit => {
                self.journal.troubles.misfits += 1;
                self.journal.retract();
            }
        }
        self.lose();
        (self.position, self.caller_count, self.is_stamped) = (Position::Unknown, 0, false);
        if packet.is_some_and(|packet| self.apply(packet).is_err()) {
            self.lose();
        }
    }

    fn note_missing(&mut self, id: BlockId) {
        let block = self.blocks.get(id);
        self.journal.troubles.missing_code.insert(block.owner, block.spot.function);
    }

    fn lose(&mut self) {
        if let Position::At(_) = self.position {
            self.journal.lose();
            self.has_skipped_decisions = std::mem::take(&mut self.bit_count) > 0;
            self.position = Position::Unknown;
        }
    }

    /// Makes the next steps those of the thread that runs now. Returns false if that is none of the process's.
    fn enter_thread(&mut self) -> bool {
        self.journal.pass_time(self.clock.now());
        let Some(tid) = (self.thread_at)(self.clock.now()) else { return false };
        self.journal.begin_turn(tid);
        true
    }

    /// Goes on at an address that no branch in the process's code led to.
    fn resume(&mut self, address: Option<u64>) {
        (self.position, self.bit_count) = (Position::Outside, 0);
        (self.is_interrupted, self.expects_source, self.has_skipped_decisions) = (false, false, false);
        if let Some(address) = address.filter(|&address| !is_kernel(address) && self.is_64_bit && self.enter_thread()) {
            let id = self.blocks.at(address, self.clock.now());
            if self.blocks.get(id).exit == Exit::Missing {
                self.note_missing(id);
                self.journal.lose();
                (self.position, self.caller_count) = (Position::Unknown, 0);
            } else {
                self.note(StepKind::Resume, address, id);
                self.confirm_at(id);
            }
        }
    }

    #[inline(always)]
    fn note(&mut self, kind: StepKind, address: u64, after: BlockId) {
        self.journal.add(Step { kind, ticks: 0, address, spot: self.blocks.get(after).spot });
    }

    #[inline]
    fn confirm_at(&mut self, id: BlockId) {
        if self.is_stamped {
            self.journal.stamp();
        }
        self.journal.confirm();
        self.position = Position::At(id);
    }

    /// Notes what it means for calls that one block's last instruction led to another block.
    #[inline(always)]
    fn leave(&mut self, from: BlockId, to: BlockId) -> BlockId {
        let (block, target) = (self.blocks.get(from), self.blocks.get(to));
        match block.exit {
            Exit::Call | Exit::IndirectCall => {
                self.note(StepKind::Call, block.successors[0], to);
                self.newest_caller = (self.newest_caller + 1) % RETURN_STACK;
                self.callers[self.newest_caller] = from;
                self.caller_count = RETURN_STACK.min(self.caller_count + 1);
            }
            Exit::Return => self.note(StepKind::Return, target.start, to),
            _ if block.owner != target.owner => self.note(block.jump, target.start, to),
            _ => {}
        }
        to
    }

    #[inline]
    fn pop_caller(&mut self) -> Option<BlockId> {
        self.caller_count = self.caller_count.checked_sub(1)?;
        let caller = self.callers[self.newest_caller];
        self.newest_caller = (self.newest_caller + RETURN_STACK - 1) % RETURN_STACK;
        Some(caller)
    }

    /// Follows direct branches, to the first block that is wanted or whose successor only a packet can tell.
    #[inline(always)]
    fn walk(&mut self, mut id: BlockId, is_wanted: impl Fn(&Block) -> bool) -> Result<BlockId, Trouble> {
        for _ in 0..MAX_DIRECT_BRANCHES {
            let block = self.blocks.get(id);
            let is_taken = match block.exit {
                _ if is_wanted(block) => return Ok(id),
                Exit::Jump | Exit::Call => true,
                Exit::Straight | Exit::Value => false,
                Exit::Missing => return Err(Trouble::NoCode(id)),
                _ => return Ok(id),
            };
            let next = self.blocks.successor(id, is_taken);
            id = self.leave(id, next);
        }
        Err(Trouble::Misfit)
    }

    /// Moves on to an address that needs no packet to be reached.
    fn reach(&mut self, from: BlockId, address: u64) -> Result<BlockId, Trouble> {
        let holds = |block: &Block| (block.start..=block.last).contains(&address);
        let id = self.walk(from, holds)?;
        if self.bit_count > 0 || !holds(self.blocks.get(id)) {
            return Err(Trouble::Misfit);
        }
        self.journal.pass_time(self.clock.now());
        Ok(self.blocks.at(address, self.clock.now()))
    }

    /// Follows the code through the pending decisions. Stops early at an indirect branch, since the CPU may put off
    /// that branch's `Target` until the packet of decisions is full.
    #[inline]
    fn use_decisions(&mut self) -> Result<(), Trouble> {
        let Position::At(mut id) = self.position else { return Ok(()) };
        let now = self.clock.now();
        while self.bit_count > 0 {
            id = self.walk(id, |_| false)?;
            let is_taken = self.bits >> (self.bit_count - 1) & 1 == 1;
            let next = match self.blocks.get(id).exit {
                Exit::Conditional => self.blocks.successor(id, is_taken),
                Exit::Return if is_taken => match self.pop_caller() {
                    Some(caller) => self.blocks.successor(caller, false),
                    // The return's target is unknown, because its call was made in a gap.
                    None => {
                        self.lose();
                        return Ok(());
                    }
                },
                Exit::IndirectJump | Exit::IndirectCall => break,
                _ => return Err(Trouble::Misfit),
            };
            self.journal.pass_time(now);
            id = self.leave(id, next);
            self.bit_count -= 1;
            // A CYC packet times only the first of the decisions after it.
            if std::mem::take(&mut self.is_stamped) {
                self.journal.stamp();
            }
        }
        self.position = Position::At(id);
        Ok(())
    }

    fn branch(&mut self, target: Option<u64>, disables: bool) -> Result<(), Trouble> {
        let traced_target = if disables { None } else { target };
        let Position::At(from) = self.position else {
            // Decisions that were skipped may belong after this `Target`, since the CPU can put one off. It never does
            // so for a return, so decoding then resumes only at a return address.
            let is_unsure = self.position == Position::Unknown && self.has_skipped_decisions && !disables;
            let is_return = |target| is_kernel(target) || self.blocks.follows_call(target, self.clock.now());
            if !is_unsure || target.is_none_or(is_return) {
                self.resume(traced_target);
            }
            return Ok(());
        };
        self.expects_source = false;
        let is_filtered = |block: &Block| disables && target == Some(block.successors[1]);
        let id = if self.is_interrupted { from } else { self.walk(from, is_filtered)? };
        let &Block { exit, start, successors: [after, _], .. } = self.blocks.get(id);
        self.journal.pass_time(self.clock.now());
        match (exit, target) {
            _ if self.is_interrupted || exit == Exit::Far && self.bit_count == 0 => {
                let (kind, address) =
                    if self.is_interrupted { (StepKind::Interrupt, start) } else { (StepKind::SystemCall, after) };
                self.note(kind, address, id);
                self.confirm_at(id);
                self.journal.stop_waiting();
                self.resume(traced_target);
            }
            // An address filter ends the trace where the thread leaves its range.
            _ if disables => {
                // Skylake may not say where to, and then any direct branch on the way may be the one (erratum SKL014).
                if target.is_none() {
                    self.journal.retract();
                }
                self.lose();
                self.position = Position::Outside;
            }
            (Exit::IndirectJump | Exit::IndirectCall | Exit::Return, Some(target)) => {
                if exit == Exit::Return {
                    self.pop_caller();
                }
                let next = self.blocks.at(target, self.clock.now());
                self.leave(id, next);
                self.confirm_at(next);
                self.is_stamped = false;
                // A misfit in the remaining decisions is not this packet's fault, so recover without applying the
                // packet again.
                self.use_decisions().unwrap_or_else(|trouble| self.recover(trouble, None));
            }
            _ => return Err(Trouble::Misfit),
        }
        Ok(())
    }

    fn source(&mut self, address: Option<u64>) -> Result<(), Trouble> {
        let is_interrupt = !self.expects_source;
        match (self.position, address) {
            (Position::At(id), _) if !is_interrupt && self.blocks.get(id).exit == Exit::Missing => {
                return Err(Trouble::NoCode(id));
            }
            (Position::At(from), Some(address)) if is_interrupt => {
                self.position = Position::At(self.reach(from, address)?)
            }
            (Position::Unknown, _) => self.resume(address),
            _ => {}
        }
        self.expects_source = false;
        self.is_interrupted = is_interrupt && matches!(self.position, Position::At(_));
        Ok(())
    }

    fn end_sync(&mut self) -> Result<(), Trouble> {
        let Some(address) = self.status else { return Ok(()) };
        match (self.position, address) {
            (Position::At(from), Some(address)) => {
                let id = self.reach(from, address)?;
                self.is_stamped = false;
                self.confirm_at(id);
            }
            _ => {
                self.lose();
                self.resume(address);
            }
        }
        (self.status, self.caller_count, self.expects_source) = (None, 0, false);
        Ok(())
    }

    /// Adds the step for a `ptwrite`. It counts even where the code around it is unknown, as in a trace of nothing but
    /// values.
    fn value(&mut self, value: u64) -> Result<(), Trouble> {
        let mut writer = None;
        if let Position::At(from) = self.position {
            let id = self.walk(from, |block| block.exit == Exit::Value)?;
            if self.blocks.get(id).exit != Exit::Value {
                return Err(Trouble::Misfit);
            }
            writer = Some(id);
        } else if !self.enter_thread() {
            return Ok(());
        }
        self.journal.pass_time(self.clock.now());
        self.journal.add(Step::placeless(StepKind::Value, 0, value));
        self.journal.confirm();
        if let Some(id) = writer {
            let next = self.blocks.successor(id, false);
            self.confirm_at(next);
        }
        Ok(())
    }
}
