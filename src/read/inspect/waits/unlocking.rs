//! Which code unlocks. It is told by the calls that the code makes, through its helpers too, and never by its name.

use rustc_hash::FxHashMap;

use crate::base::library_functions::{LOCKS, UNLOCKS, stood_in_for};
use crate::model::ids::InnerTid;
use crate::read::inspect::Scene;
use crate::read::inspect::machine::{Code, Flow};

/// A live process stays stopped meanwhile, so only this many functions are decoded.
const MAX_FUNCTIONS: usize = 512;
const MAX_FRAMES: usize = 64;
/// Any function is followed to the first depth, and a small one to the second. Unoptimised C++ unlocks through five.
const MAX_DEPTH: u32 = 2;
const MAX_DEPTH_OF_SMALL: u32 = 8;
const SMALL_BYTES: u64 = 256;
/// A loop can take or give up any number of locks, so the count stops here.
const MAX_BALANCE: i32 = 8;

/// What some code can do with locks.
#[derive(Clone, Copy)]
pub struct LockUse {
    locks: bool,
    unlocks: bool,
    /// The most unlocks that one path makes beyond those that match its own locks.
    pub spare_unlocks: u32,
    /// False if the code reaches other code that was not examined.
    pub is_complete: bool,
}

impl LockUse {
    const NONE: Self = Self { locks: false, unlocks: false, spare_unlocks: 0, is_complete: true };
    const UNKNOWN: Self = Self { is_complete: false, ..Self::NONE };
    const LOCK: Self = Self { locks: true, ..Self::NONE };
    const UNLOCK: Self = Self { unlocks: true, spare_unlocks: 1, ..Self::NONE };

    /// By how much a call of such code changes the number of locks held. In doubt it is the lower number.
    fn balance(self) -> i32 {
        if self.locks && !self.unlocks { 1 } else { -(self.spare_unlocks as i32) }
    }
}

pub struct Unlocking<'a> {
    scene: &'a Scene<'a>,
    by_entry: FxHashMap<u64, LockUse>,
    by_thread: FxHashMap<InnerTid, Option<LockUse>>,
}

impl<'a> Unlocking<'a> {
    pub fn new(scene: &'a Scene<'a>) -> Self {
        Self { scene, by_entry: FxHashMap::default(), by_thread: FxHashMap::default() }
    }

    /// Whether the function that holds `address` unlocks on some path that no exception takes.
    pub fn can_unlock(&mut self, address: u64) -> bool {
        let Some(function) = self.scene.image.function_around(address) else { return false };
        self.of_function(function.start, 0).unlocks
    }

    /// What the functions on a thread's stack can do from where they are. `None` if the thread has no stack.
    pub fn ahead_of(&mut self, tid: InnerTid) -> Option<LockUse> {
        if !self.by_thread.contains_key(&tid) {
            let ahead = self.of_stack(tid);
            self.by_thread.insert(tid, ahead);
        }
        self.by_thread[&tid]
    }

    fn of_stack(&mut self, tid: InnerTid) -> Option<LockUse> {
        let scene = self.scene;
        let stack =
            &scene.stacks[scene.process.threads.iter().position(|thread| scene.inner_tid(thread) == tid)?].stack;
        let mut total = LockUse { is_complete: stack.frames.len() <= MAX_FRAMES, ..LockUse::NONE };
        for frame in stack.frames.iter().filter(|frame| !is_runtime(scene, frame.code_address())).take(MAX_FRAMES) {
            let ahead = match scene.code_around(frame.code_address()) {
                // A call that never returns may be a function's last instruction.
                Some(code) => code.index_of(frame.pc).map_or(LockUse::NONE, |next| self.of_paths(&code, next, 0)),
                None => LockUse::UNKNOWN,
            };
            total.spare_unlocks += ahead.spare_unlocks;
            total.is_complete &= ahead.is_complete;
        }
        Some(total)
    }

    fn of_function(&mut self, entry: u64, depth: u32) -> LockUse {
        if let Some(&known) = self.by_entry.get(&entry) {
            return known;
        }
        let is_among = |functions: &[&str]| {
            self.scene.image.symbols_at(entry).into_iter().any(|symbol| functions.contains(&stood_in_for(symbol)))
        };
        if is_among(LOCKS) {
            return LockUse::LOCK;
        } else if is_among(UNLOCKS) {
            return LockUse::UNLOCK;
        } else if is_runtime(self.scene, entry) {
            return LockUse::NONE;
        }
        let Some(function) = self.scene.image.function_around(entry).filter(|function| function.start == entry) else {
            return self.of_unbound_import();
        };
        let max_depth = if function.end - function.start <= SMALL_BYTES { MAX_DEPTH_OF_SMALL } else { MAX_DEPTH };
        if depth > max_depth || depth > 0 && self.by_entry.len() >= MAX_FUNCTIONS {
            return LockUse::UNKNOWN;
        }
        // A recursive call adds nothing to what the function does.
        self.by_entry.insert(entry, LockUse::NONE);
        let code = self.scene.code_around(entry);
        let found = code.and_then(|code| Some(self.of_paths(&code, code.index_of(entry)?, depth)));
        *self.by_entry.entry(entry).insert_entry(found.unwrap_or(LockUse::UNKNOWN)).get()
    }

    /// A function that was never called has no address in the GOT yet. It is the runtime's, unless the program has
    /// libraries of its own.
    fn of_unbound_import(&self) -> LockUse {
        let mut libraries = self.scene.image.modules().iter().filter(|module| !module.identity.is_program);
        if libraries.all(|module| module.is_language_runtime()) { LockUse::NONE } else { LockUse::UNKNOWN }
    }

    fn of_instruction(&mut self, code: &Code, index: usize, depth: u32) -> LockUse {
        let instruction = &code.instructions[index];
        let is_jump_table = instruction.is_indirect_jump() && !code.is_exact;
        if !matches!(instruction.flow, Flow::Call(_)) && (is_jump_table || !code.may_jump_out(index)) {
            return LockUse::NONE;
        }
        self.scene.fixed_target(instruction).map_or(LockUse::UNKNOWN, |callee| self.of_function(callee, depth + 1))
    }

    /// What the paths from the instruction with the index `start` can do.
    fn of_paths(&mut self, code: &Code, start: usize, depth: u32) -> LockUse {
        let mut total = LockUse::NONE;
        // The lowest balance of locks and unlocks with which each instruction is reached.
        let mut lowest = vec![i32::MAX; code.instructions.len()];
        let mut pending = vec![(start, 0)];
        while let Some((index, before)) = pending.pop() {
            if before >= lowest[index] {
                continue;
            }
            lowest[index] = before;
            let here = self.of_instruction(code, index, depth);
            let after = (before + here.balance()).clamp(-MAX_BALANCE, MAX_BALANCE);
            total = LockUse {
                locks: total.locks || here.balance() > 0,
                // A helper that takes a lock and gives it back, as for logging, unlocks nothing of its caller's.
                unlocks: total.unlocks || here.spare_unlocks > 0,
                spare_unlocks: total.spare_unlocks.max(after.min(0).unsigned_abs()),
                is_complete: total.is_complete && here.is_complete,
            };
            pending.extend(code.successors(index).iter().map(|&next| (next, after)));
        }
        total
    }
}

fn is_runtime(scene: &Scene, address: u64) -> bool {
    let is_recorders = |symbol: &str| symbol.starts_with("coretrace_") || symbol.starts_with("__cyg_profile_func_");
    scene.is_in_runtime(address) || scene.image.symbols_at(address).into_iter().any(is_recorders)
}
