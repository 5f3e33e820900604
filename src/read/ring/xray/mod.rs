//! LLVM XRay's flight data recorder. Its runtime has no debug information, so the offsets are written out here.

mod records;
mod sleds;
mod stitch;

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{Rings, Source, not_saved, plausible_rate};
use crate::base::diagnostic::{Diagnostic, RING_DAMAGED, XRAY_ERASES_CALLS, XRAY_UNREADABLE};
use crate::base::duration::duration;
use crate::base::limits::MAX_EVENT_BYTES;
use crate::model::capture::{Clock, ClockBase, Recording};
use crate::read::target::{Fault, Memory};
use sleds::Sleds;
use stitch::Filled;

/// Points to the pool of buffers.
const QUEUE_SYMBOL: &str = "_ZN6__xrayL2BQE";
/// The clock's rate. Of the two symbols with this name, one stays 0.
const RATE_SYMBOL: &str = "_ZN6__xrayL11TicksPerSecE";
/// XRay erases the calls that take fewer ticks than this.
const THRESHOLD_SYMBOL: &str = "_ZN6__xrayL14ThresholdTicksE";
/// The size of the header before XRay's buffers and before their extents, and also the distance between two extents.
const CACHE_LINE: u64 = 64;
const MAX_BUFFERS: u64 = 1 << 20;

/// `count` buffers of `size` bytes at `data`, with their used lengths at `extents`. XRay's own list of the buffers is
/// not read, because it omits those that threads hold.
pub struct Pool {
    pub size: u64,
    pub count: u64,
    pub data: u64,
    pub extents: u64,
}

pub fn read(source: &Source) -> Rings {
    let Some(program) = source.image.program() else { return Rings::default() };
    let Some(sleds) = Sleds::of(program, source.image) else { return Rings::default() };
    let words = |symbol| {
        program
            .variables(symbol)
            .into_iter()
            .map(|address| source.memory.read_u64(address.wrapping_add(program.identity.bias)))
    };
    let pool = match words(QUEUE_SYMBOL).next().map(|queue| Pool::read(source.memory, queue?)) {
        Some(Ok(Some(pool))) if pool.is_possible() => pool,
        Some(Ok(Some(_))) => {
            return Rings::unreadable(RING_DAMAGED.because("XRay's pool of buffers has an impossible size."));
        }
        Some(Err(fault)) => {
            return Rings::unreadable(not_saved("XRay's buffers cannot be read", fault));
        }
        // Other recorders use XRay's sleds too, so this may be as intended.
        _ => {
            let message =
                "The program was built for XRay, but its flight data recorder is not running or cannot be found.";
            return Rings { idle: Some(XRAY_UNREADABLE.because(message)), ..Rings::default() };
        }
    };
    let mut diagnostics = Vec::new();
    let mut recording = pool.recording(source.memory, &sleds.functions, &mut diagnostics);
    recording.histories.iter_mut().for_each(|history| sleds.join_tail_calls(&mut history.events));
    let ticks_per_second = words(RATE_SYMBOL).flatten().find_map(plausible_rate);
    // Without a rate for the CPU's counter, XRay takes nanoseconds since 1970.
    let is_realtime = ticks_per_second == Some(1_000_000_000) && recording.newest_ticks() > Some(1 << 59);
    recording.clock =
        Clock { ticks_per_second, wall: None, base: if is_realtime { ClockBase::Realtime } else { ClockBase::Cpu } };
    if let Some(ticks) = words(THRESHOLD_SYMBOL).flatten().find(|&ticks| ticks > 0) {
        let us = ticks.saturating_mul(1_000_000) / ticks_per_second.unwrap_or(1_000_000_000);
        diagnostics.push(
            XRAY_ERASES_CALLS
                .because(format!("XRay erased most calls that took under {}.", duration(us.saturating_mul(1000)))),
        );
    }
    Rings { recordings: vec![recording], diagnostics, ..Rings::default() }
}

impl Pool {
    fn read(memory: &dyn Memory, queue: u64) -> Result<Option<Self>, Fault> {
        if queue == 0 {
            return Ok(None);
        }
        let field = |offset: u64| memory.read_u64(queue.wrapping_add(offset));
        let pool = Self { size: field(0)?, count: field(8)?, data: field(24)?, extents: field(32)? };
        Ok((pool.data != 0).then_some(pool))
    }

    pub fn is_possible(&self) -> bool {
        (1..=MAX_BUFFERS).contains(&self.count) && (64..=MAX_EVENT_BYTES / 2 / self.count).contains(&self.size)
    }

    fn start_of(&self, index: u64) -> u64 {
        self.data.wrapping_add(CACHE_LINE + index * self.size)
    }

    /// Reads one buffer of the pool. `Ok(None)` if it is empty, and `Err(None)` if it holds something other than
    /// records.
    fn buffer(&self, memory: &dyn Memory, index: u64, functions: &[u64]) -> Result<Option<Filled>, Option<Fault>> {
        let length = memory.read_u64(self.extents.wrapping_add(CACHE_LINE * (index + 1)))?;
        let room = self.size.checked_sub(length).ok_or(None)?;
        if length == 0 {
            return Ok(None);
        }
        let bytes = memory.read(self.start_of(index), length as usize)?;
        Ok(Some((records::parse(&bytes, functions).ok_or(None)?, room as usize)))
    }

    pub fn recording(&self, memory: &dyn Memory, functions: &[u64], diagnostics: &mut Vec<Diagnostic>) -> Recording {
        let buffers: Vec<_> =
            (0..self.count).into_par_iter().map(|index| self.buffer(memory, index, functions)).collect();
        let lost: Vec<Option<Fault>> = buffers.iter().filter_map(|buffer| buffer.as_ref().err().copied()).collect();
        if let Some(fault) = lost.iter().flatten().next() {
            diagnostics.push(not_saved("Some of XRay's buffers cannot be read", *fault));
        }
        if lost.contains(&None) || buffers.iter().flatten().flatten().any(|(buffer, _)| buffer.is_damaged) {
            diagnostics.push(RING_DAMAGED.because("Some of XRay's buffers hold something else than records."));
        }
        // Buffers are handed out in order before any is used again, so nothing was overwritten if the last is
        // untouched.
        let is_whole = lost.is_empty() && memory.read_u64(self.start_of(self.count - 1)) == Ok(0);
        let mut by_tid = BTreeMap::<u32, Vec<Filled>>::new();
        buffers.into_iter().flatten().flatten().for_each(|filled| by_tid.entry(filled.0.tid).or_default().push(filled));
        by_tid.values_mut().for_each(|buffers| buffers.sort_by_key(stitch::start_of));
        // Buffers are used again in the order in which they were given back, and a thread gives one back as it starts
        // the next. So a thread has lost none if one that was given back before its oldest began is still here.
        let first_given_back = by_tid.values().filter_map(|buffers| buffers.get(1)).map(stitch::start_of).min();
        let history = |buffers: Vec<Filled>| {
            let started_late = first_given_back.is_some_and(|ticks| ticks < stitch::start_of(&buffers[0]));
            stitch::stitch(buffers, is_whole || lost.is_empty() && started_late, !lost.is_empty())
        };
        let histories = by_tid.into_values().map(history).collect();
        Recording { recorder: "xray".into(), histories, ..Recording::default() }
    }
}
