//! The facts that take long to find, and so are read only of a process that has been given up on.

use super::uses::{Sought, Uses};
use super::way_in::WaysIn;
use super::{loops, primitives};
use crate::format::ring::history::{CONDITION, TAG_SHIFT, TIMED_CONDITION, address_in};
use crate::model::capture::Recording;
use crate::model::inspection::loops::{Looping, Use};
use crate::model::inspection::waits::{Timeout, Wait, Waiting};
use crate::model::waiting::ResourceKind;
use crate::read::inspect::Scene;
use crate::read::inspect::history::record::Record;
use crate::read::inspect::spelling::Namer;

const MAX_LOOPING: usize = 32;
const MAX_RESOURCES: usize = 16;

impl Scene<'_> {
    /// `recordings` tell which functions have run, and so which are worth searching in a large program.
    pub fn examine_hang(&self, waiting: &mut Waiting, recordings: &[Recording]) {
        let (record, mut namer) = (Record::read(self), Namer::new(self));
        let mut uses = Uses::new(self, self.functions_to_search(recordings));
        let mut examined: Vec<Wait> = Vec::new();
        for wait in waiting.waits.iter_mut().filter(|wait| primitives::of_kind(wait.resource.kind).is_some()) {
            let key = |wait: &Wait| (wait.resource.kind, wait.resource.variable.address);
            if let Some(same) = examined.iter().find(|other| key(other) == key(wait)) {
                (wait.details.uses, wait.details.last_signal) =
                    (same.details.uses.clone(), same.details.last_signal.clone());
            } else if examined.len() < MAX_RESOURCES {
                self.add_uses(wait, record.as_ref(), &mut namer, &mut uses);
                examined.push(wait.clone());
            }
        }
        if !waiting.is_suspended {
            waiting.looping = self.looping(waiting, &mut namer, &mut uses);
        }
    }

    fn add_uses(&self, wait: &mut Wait, record: Option<&Record>, namer: &mut Namer, uses: &mut Uses) {
        let (kind, address) = (wait.resource.kind, wait.resource.variable.address);
        let Some(primitive) = primitives::of_kind(kind) else { return };
        // The recorder's note on a hold, or the holder's stack, says more than the code can.
        if wait.holdings.iter().any(|holding| holding.taken.is_some() || kind.is_lock() && holding.frame.is_some()) {
            return;
        }
        // A future's word is in its shared state, and a promise that is a member is another object.
        let object = if kind == ResourceKind::Future { None } else { namer.spelling(wait.tid, address) };
        wait.details.uses = uses.calls_of(primitive, Sought::Object(object.as_ref()));
        wait.details.uses.retain(|each| !(kind.is_lock() && each.can_end_wait));
        match kind {
            ResourceKind::Word if object.is_some() => wait.details.uses.extend(uses.stores_to(object.as_ref())),
            // A thread parks until a flag is set, and whoever sets that may forget to unpark it.
            ResourceKind::Unpark => {
                let stores = uses.stores_to(None).into_iter();
                wait.details.uses.extend(stores.map(|store| Use { can_end_wait: false, ..store }));
            }
            _ => {}
        }
        if kind != ResourceKind::Condition {
            return;
        }
        // Whoever changes a predicate takes its mutex, even if it forgets to signal.
        let thread = self.index_of(wait.tid).map(|index| self.inner_tid(&self.process.threads[index]));
        let history = record.zip(thread).and_then(|(record, tid)| Some(&record.thread(tid)?.history));
        let history = history.filter(|history| matches!(history.awaited >> TAG_SHIFT, CONDITION | TIMED_CONDITION));
        let mutex = history.and_then(|history| namer.spelling(wait.tid, address_in(history.wait_mutex)));
        let sought = if mutex.is_some() { Sought::Object(mutex.as_ref()) } else { Sought::Beside(object.as_ref()) };
        wait.details
            .uses
            .extend(uses.calls_of(&primitives::MUTEX, sought).into_iter().filter(|each| !each.can_end_wait));
        wait.details.last_signal = record.and_then(|record| record.last_signal_of(address));
    }

    fn looping(&self, waiting: &Waiting, namer: &mut Namer, uses: &mut Uses) -> Vec<Looping> {
        let is_blocked_for_good = |wait: &Wait| {
            wait.timeout == Timeout::Never && (wait.details.has_lasted || !wait.resource.kind.is_kernels())
        };
        let threads = self.process.threads.iter().enumerate();
        let free = threads.filter(|(_, thread)| !waiting.wait_of(thread.tid).is_some_and(is_blocked_for_good));
        let ways = WaysIn::new(self);
        let mut all: Vec<Looping> =
            free.take(MAX_LOOPING).map(|(index, _)| loops::read(self, namer, index, &ways.of_thread(index))).collect();
        let polled = all.iter_mut().flat_map(|Looping { tid, loops, .. }| {
            loops.iter_mut().flat_map(|each| &mut each.polled).map(|polled| (*tid, polled))
        });
        for (tid, polled) in polled.take(MAX_RESOURCES) {
            polled.uses = match namer.spelling(tid, polled.variable.address) {
                object if polled.is_spin_lock => {
                    let calls = uses.calls_of(&primitives::SPIN_LOCK, Sought::Object(object.as_ref()));
                    calls.into_iter().filter(|each| !each.can_end_wait).collect()
                }
                Some(object) => uses.stores_to(Some(&object)),
                None => Vec::new(),
            };
        }
        all
    }
}
