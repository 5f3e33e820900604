//! Counts who holds the blocks or the descriptors, once a call has failed for lack of them or the process was killed.

use rustc_hash::FxHashMap;

use super::failures::failure;
use super::heap_events::{Event, HeapEvents};
use super::record::Record;
use super::stack_copies;
use crate::format::ring::history::{
    CallSite, DESCRIPTOR_CALLS, IS_ESTIMATE, LibraryCall, StackCopy, TAG_SHIFT, address_in,
};
use crate::model::ids::InnerTid;
use crate::model::inspection::history::RecordedCall;
use crate::model::inspection::library_calls::Failure;
use crate::model::inspection::shortage::{DescriptorTrouble, MemoryShortage, Shortages, Unreleased};
use crate::read::inspect::Scene;

const MAX_HOLDINGS: usize = 16;
const MAX_EVENTS: usize = 1 << 20;

impl Scene<'_> {
    pub(in crate::read::inspect) fn shortages(&self) -> Shortages {
        let Some(thread) = self.crashed else { return Shortages::default() };
        let Some(record) = Record::read(self) else { return Shortages::default() };
        let tid = self.inner_tid(&self.process.threads[thread]);
        let failures = record.thread(tid).into_iter().flat_map(|thread| thread.failures());
        let for_memory = failures.filter(|call| call.error == libc::ENOMEM && call.length != 0);
        let writable = self.process.regions.iter().filter(|region| region.writable);
        let sizes = writable.map(|region| region.range.end.saturating_sub(region.range.start));
        let memory = for_memory.max_by_key(|call| call.site.ticks).map(|call| MemoryShortage {
            failure: Some(failure_with_callers(&record, call)),
            mapped_bytes: Some(sizes.fold(0, u64::saturating_add)),
            ..growth(&record)
        });
        Shortages { memory, descriptors: descriptor_trouble(&record, tid) }
    }

    /// For the ring file of a process that SIGKILL may have ended.
    pub fn shortages_at_kill(&self) -> Shortages {
        Shortages { memory: Record::read(self).map(|record| growth(&record)), descriptors: None }
    }
}

/// The recorder keeps the stack of a failed allocation under the place of the call.
fn failure_with_callers(record: &Record, call: &LibraryCall) -> Failure {
    let mut failure = failure(record, call);
    stack_copies::add_callers(record, address_in(call.site.callers) ^ u64::from(call.tid), &mut failure.call);
    failure
}

/// What the calls from one site, with the same open calls, still hold.
struct Tally {
    tid: InnerTid,
    site: CallSite,
    count: u64,
    bytes: u64,
}

/// The largest tallies. An item is the thread, the site and the bytes of one call.
fn tally(held: impl Iterator<Item = (InnerTid, CallSite, u64)>) -> Vec<Tally> {
    let mut by_callers = FxHashMap::<u64, Tally>::default();
    let exact_and_late = |site: CallSite| (site.ticks & IS_ESTIMATE == 0, site.ticks);
    for (tid, site, size) in held {
        let tally = by_callers.entry(site.callers).or_insert(Tally { tid, site, count: 0, bytes: 0 });
        (tally.count, tally.bytes) = (tally.count + 1, tally.bytes.saturating_add(size));
        if exact_and_late(site) > exact_and_late(tally.site) {
            (tally.tid, tally.site) = (tid, site);
        }
    }
    let mut largest: Vec<Tally> = by_callers.into_values().collect();
    largest.sort_by_key(|tally| std::cmp::Reverse((tally.bytes, tally.count, tally.site.callers)));
    largest.truncate(MAX_HOLDINGS);
    largest
}

fn holding(record: &Record, &Tally { tid, site, count, bytes }: &Tally) -> Unreleased {
    Unreleased { call: record.call_at(tid, site), count, bytes }
}

/// Shares a tally out among those of its blocks whose stacks were copied, if there are any. The open calls lack the
/// functions that were switched off, so one tally may be that of several.
fn shared_by_samples(record: &Record, tally: &Tally, samples: &[(&Event, &StackCopy)]) -> Vec<Unreleased> {
    let own = samples.iter().filter(|(event, _)| event.entry.site.callers == tally.site.callers);
    let with_callers = own.filter_map(|(event, copy)| {
        let mut call = record.call_at(event.tid, event.entry.site);
        call.unwound_callers = stack_copies::callers(record.scene, copy, call.code_address);
        (!call.unwound_callers.is_empty()).then_some((call, event.entry.size()))
    });
    let calls: Vec<(RecordedCall, u64)> = with_callers.collect();
    let (count, bytes) = (calls.len() as u64, calls.iter().map(|&(_, size)| u128::from(size)).sum::<u128>());
    // The samples must stand for the tally, which they do not if it has a few huge blocks among small ones.
    if count == 0 || bytes * u128::from(tally.count) * 4 < u128::from(tally.bytes) * u128::from(count) {
        return vec![holding(record, tally)];
    }
    let share = |(call, size): (RecordedCall, u64)| Unreleased {
        call,
        count: tally.count / count,
        bytes: (u128::from(tally.bytes) * u128::from(size) / bytes.max(1)) as u64,
    };
    calls.into_iter().map(share).collect()
}

fn growth(record: &Record) -> MemoryShortage {
    let (heap, share) = (HeapEvents::read(record), MAX_EVENTS / record.threads.len().max(1));
    let started_ticks = record.threads.iter().map(|thread| thread.history.since_ticks).min().unwrap_or(0);
    let mut since_ticks = record.has_every_thread_since().unwrap_or(0).max(started_ticks);
    let mut events: Vec<Event> = Vec::new();
    for thread in &record.threads {
        let own: Vec<Event> = heap.latest_of(InnerTid(thread.block.tid)).take(share).collect();
        let has_older = thread.history.heap_laps > 0 || own.len() == share;
        if has_older && let Some(oldest) = own.last() {
            since_ticks = since_ticks.max(oldest.entry.site.ticks);
        }
        events.extend(own.into_iter().rev());
    }
    events.retain(|event| event.entry.site.ticks >= since_ticks);
    events.sort_by_key(|event| event.entry.site.ticks & !IS_ESTIMATE);
    let (mut live, mut older_releases) = (FxHashMap::default(), 0);
    for event in events {
        if !event.is_release() {
            live.insert(event.entry.address(), event);
        } else if live.remove(&event.entry.address()).is_none() {
            older_releases += 1;
        }
    }
    let copies = record.allocation_samples();
    let with_block = copies.iter().filter_map(|copy| Some((live.get(&copy.object)?, copy)));
    // A copy may be that of an earlier block at the same address.
    let is_its_own = |(event, copy): &(&Event, &StackCopy)| {
        event.entry.site.ticks & IS_ESTIMATE == 0 && event.entry.site.ticks <= copy.ticks
    };
    let samples: Vec<_> = with_block.filter(is_its_own).collect();
    let tallies = tally(live.values().map(|event| (event.tid, event.entry.site, event.entry.size())));
    let holdings = tallies.iter().flat_map(|tally| shared_by_samples(record, tally, &samples)).collect();
    MemoryShortage { holdings, since_ticks, started_ticks, older_releases, ..Default::default() }
}

fn descriptor_trouble(record: &Record, tid: InnerTid) -> Option<DescriptorTrouble> {
    let failures = record.descriptor_failures().into_iter().filter(|each| each.call.tid == tid.0);
    let latest = failures.filter(|each| each.call.site.ticks != 0).max_by_key(|each| each.call.site.ticks)?;
    let mut trouble = DescriptorTrouble {
        // The path is no part of the cause, and may be private.
        failure: Failure { subject: None, ..failure(record, &latest.call) },
        closed: None,
        holdings: Vec::new(),
        numbers_in_use: 0,
    };
    if latest.call.error == libc::EBADF {
        trouble.closed =
            Some((latest.call.descriptor, record.call_at(InnerTid(latest.closing.tid), latest.closing.site)));
        return Some(trouble);
    }
    let mut open = record.descriptor_calls();
    open.retain(|call| call.object != 0 && call.object >> TAG_SHIFT == 0);
    trouble.numbers_in_use = open.iter().map(|call| call.object).max().unwrap_or(0).min(DESCRIPTOR_CALLS as u64);
    let tallies = tally(open.iter().map(|call| (InnerTid(call.tid), call.site, 0)));
    trouble.holdings = tallies.iter().map(|tally| holding(record, tally)).collect();
    Some(trouble)
}
