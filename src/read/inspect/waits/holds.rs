//! Which thread holds which lock, by the recorder's notes and by the threads' stacks.

use std::cell::{OnceCell, RefCell};

use rustc_hash::FxHashMap;

use super::cleanups::Cleanups;
use super::unlocking::Unlocking;
use super::way_in::{WayIn, WaysIn};
use crate::base::bytes::Fields;
use crate::format::ring::history::{CONDITION, CallSite, READ_LOCK, TAG_SHIFT, TIMED_CONDITION, address_in};
use crate::model::ids::{InnerTid, Tid};
use crate::model::inspection::waits::{Holding, Outlook, SharedHold};
use crate::read::inspect::Scene;
use crate::read::inspect::history::record::{Record, ThreadRecord};

pub struct Holds<'a> {
    pub scene: &'a Scene<'a>,
    record: Option<&'a Record<'a>>,
    /// The holds on each lock, by its address. A thread's first hold comes first.
    by_lock: FxHashMap<u64, Vec<Hold>>,
    unlocking: RefCell<Unlocking<'a>>,
    pub ways: WaysIn<'a>,
    cleanups: OnceCell<Cleanups>,
}

pub struct Hold {
    pub tid: InnerTid,
    pub is_for_reading: bool,
    site: CallSite,
    /// How many locks the thread is noted to hold in all.
    locks_held: u32,
}

impl<'a> Holds<'a> {
    pub fn new(scene: &'a Scene<'a>, record: Option<&'a Record<'a>>) -> Self {
        let mut by_lock = FxHashMap::<_, Vec<_>>::default();
        for ThreadRecord { block, history, .. } in record.iter().flat_map(|record| &record.threads) {
            // A wait for a condition lets go of its mutex.
            let awaits_condition = matches!(history.awaited >> TAG_SHIFT, CONDITION | TIMED_CONDITION);
            let let_go = awaits_condition.then_some(history.wait_mutex);
            let all = history.holds.iter().take(history.hold_count as usize);
            for hold in all.filter(|hold| Some(address_in(hold.lock)) != let_go) {
                by_lock.entry(address_in(hold.lock)).or_default().push(Hold {
                    tid: InnerTid(block.tid),
                    is_for_reading: hold.lock >> TAG_SHIFT == READ_LOCK,
                    site: hold.site,
                    locks_held: history.hold_count,
                });
            }
        }
        Self {
            scene,
            record,
            by_lock,
            unlocking: Unlocking::new(scene).into(),
            ways: WaysIn::new(scene),
            cleanups: OnceCell::new(),
        }
    }

    pub fn way_in(&self, tid: Tid) -> Option<WayIn> {
        Some(self.ways.of_thread(self.scene.index_of(tid)?))
    }

    pub fn cleanups(&self) -> &Cleanups {
        self.cleanups.get_or_init(|| Cleanups::read(self.scene, &self.ways))
    }

    /// The holds on those of glibc's mutexes whose kind is process-shared, and whose memory names the holder.
    pub fn shared(&self) -> Vec<SharedHold> {
        const PROCESS_SHARED: u32 = 128;
        const MAX_HOLDS: usize = 64;
        let shared = |&address: &u64| {
            let mutex = self.scene.memory.read(address, 20).ok()?;
            let owner = InnerTid(mutex.u32_at(8)?);
            let is_shared =
                mutex.u32_at(16)? & PROCESS_SHARED != 0 && self.on(address).iter().any(|hold| hold.tid == owner);
            is_shared.then(|| SharedHold { address, holding: self.of_owner(address, owner) })
        };
        let mut addresses: Vec<u64> = self.by_lock.keys().copied().collect();
        addresses.sort_unstable();
        addresses.iter().filter_map(shared).take(MAX_HOLDS).collect()
    }

    pub fn on(&self, lock: u64) -> &[Hold] {
        self.by_lock.get(&lock).map_or(&[], Vec::as_slice)
    }

    /// Only one thread can hold a lock for itself, so any earlier hold was given up unseen. The recorder misses an
    /// unlock that is made through a function pointer.
    pub fn latest_exclusive(&self, lock: u64) -> Option<&Hold> {
        self.on(lock).iter().filter(|hold| !hold.is_for_reading).max_by_key(|hold| hold.site.ticks)
    }

    /// How a thread holds a lock whose own memory names it as the owner.
    pub fn of_owner(&self, lock: u64, tid: InnerTid) -> Holding {
        match self.on(lock).iter().rfind(|hold| hold.tid == tid) {
            Some(hold) => self.holding(hold, true),
            None => Holding { tid, is_confirmed: true, ..Holding::default() },
        }
    }

    pub fn holding(&self, hold: &Hold, is_confirmed: bool) -> Holding {
        let taken = self.record.map(|record| record.call_at(hold.tid, hold.site));
        let mut unlocking = self.unlocking.borrow_mut();
        let outlook = unlocking.ahead_of(hold.tid).map(|ahead| Outlook {
            locks_held: hold.locks_held,
            unlocks_ahead: ahead.spare_unlocks,
            is_complete: ahead.is_complete,
        });
        let addresses = taken.iter().flat_map(|call| call.code_addresses());
        let unlockers = addresses.filter(|&address| unlocking.can_unlock(address)).collect();
        Holding { tid: hold.tid, is_confirmed, taken, unlockers, outlook, ..Holding::default() }
    }
}
