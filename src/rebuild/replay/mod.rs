//! Replays a thread's events to find its calls.
//!
//! Calls are kept by start and end alone. `nest` derives depths from those afterwards, so moving a call
//! out from under another takes no more than an earlier end for the other.

mod branches;
mod depthless;
mod shadow_only;

use std::ops::Range;

use super::clock::{DAWN, Pacer, Scale};
use super::jumps::Clues;
use super::{sampled_clock, slow};
use crate::base::recent::Recent;
use crate::model::capture::{Event, EventKind, History, OpenCall};
use crate::model::names::Names;
use crate::model::timeline::{Call, End, FunctionId, Gap, GapKind, Nanos, Start};

/// A call that has not ended yet.
#[derive(Clone, Copy)]
pub struct Open {
    /// Its index in `Replay::calls`.
    pub index: usize,
    pub function: FunctionId,
    pub depth: Option<u16>,
    /// Known for the calls on the shadow stack.
    pub frame_address: Option<u64>,
    /// Whether this call made a tail call to the next open call, and so ends when that one returns.
    pub has_jumped: bool,
    /// Whether this call logs a return even when an exception unwinds it.
    is_guarded: bool,
}

#[derive(Clone, Copy)]
struct ShadowCall<'a> {
    call: &'a OpenCall,
    is_in_ring: bool,
}

pub struct Replay<'a> {
    pub names: &'a Names,
    pub history: &'a History,
    scale: Scale,
    /// The calls whose entry is in the ring, in order.
    pub calls: Vec<Call>,
    /// The calls that are known only from their return, the shadow stack or the ring of slow calls.
    pub inferred: Vec<Call>,
    pub open: Vec<Open>,
    /// How many calls of each function are open, so that a return need not search for one that is not.
    open_counts: Vec<u32>,
    /// The calls on the shadow stack, indexed by their depth.
    shadow: Vec<Option<ShadowCall<'a>>>,
    /// When the present run of events began, and what is known of a call that started before it.
    pub floor: (Nanos, Start),
    pub gaps: Vec<Gap>,
    pub distant_readings: Vec<Range<Nanos>>,
    pub last_event: Option<Nanos>,
    pub clues: Clues,
    /// The time of each mark, with the mark's index in `Marks::in_events`.
    pub marks: Vec<(Nanos, usize)>,
    /// Under XRay: the function to which the outermost known call returned.
    returned_to: Option<FunctionId>,
    /// Whether the present event's time is an estimate.
    is_estimate: bool,
    /// The least depth at which a call has ended since the last gap.
    shallowest_end: u16,
    pub stray_returns: usize,
    pub clock_has_stepped: bool,
}

impl<'a> Replay<'a> {
    pub fn run(history: &'a History, names: &'a Names, scale: Scale) -> Self {
        let mut shadow = Vec::new();
        for call in history.shadow.iter().flat_map(|shadow| &shadow.calls) {
            shadow.resize(shadow.len().max(usize::from(call.depth) + 1), None);
            shadow[usize::from(call.depth)] = Some(ShadowCall { call, is_in_ring: false });
        }
        let mut replay = Self {
            names,
            history,
            scale,
            calls: Vec::with_capacity(history.events.len() / 2 + 64),
            inferred: Vec::new(),
            open: Vec::new(),
            open_counts: vec![0; names.functions.len()],
            shadow,
            floor: (-1, Start::Unrecorded),
            gaps: Vec::new(),
            distant_readings: Vec::new(),
            last_event: None,
            clues: Clues::default(),
            marks: Vec::new(),
            returned_to: None,
            is_estimate: false,
            shallowest_end: u16::MAX,
            stray_returns: 0,
            clock_has_stepped: false,
        };
        if history.follows_branches {
            replay.play_branches()
        } else {
            replay.play()
        }
        replay
    }

    fn play(&mut self) {
        let events = &self.history.events;
        let mut pacer = Pacer::new(events);
        let estimates = self.history.is_sampled.then(|| sampled_clock::estimate(events, self.scale));
        let mut unattributed = estimates.iter().flat_map(|estimates| &estimates.unattributed_after).peekable();
        let mut gap = (!self.history.is_whole).then_some(GapKind::Overwritten);
        let (mut functions, mut rest) = (Recent::default(), events.iter());
        loop {
            if gap.is_none() && estimates.is_none() && self.last_event.is_some() {
                rest = self.play_plain_calls(rest.as_slice(), &mut pacer, &mut functions).iter();
            }
            let index = events.len() - rest.len();
            let Some(event) = rest.next() else { break };
            let kind = event.kind();
            if kind == EventKind::Gap {
                gap = Some(GapKind::Missing);
                continue;
            }
            let time = pacer
                .next(estimates.as_ref().map_or_else(|| self.scale.time_of(event.ticks), |each| each.times[index]));
            self.is_estimate = estimates.is_some() && sampled_clock::is_estimate(event.ticks);
            match gap.take() {
                Some(GapKind::Paused) if kind == EventKind::Unpause => self.cross_pause(event.depth(), time - 1),
                Some(kind) => self.cross_gap(kind, time - 1),
                None if self.last_event.is_none() => self.floor.0 = time - 1,
                None => {}
            }
            self.apply(event, time);
            self.last_event = Some(time);
            if kind == EventKind::Pause {
                gap = Some(GapKind::Paused);
            } else if estimates.is_some() && unattributed.peek().is_some_and(|&&after| after <= index) {
                unattributed.next();
                gap = Some(GapKind::Unattributed);
            }
        }
        if let Some(kind) = gap {
            self.cross_gap(kind, 0);
        }
        self.clock_has_stepped = pacer.has_stepped;
        self.distant_readings = estimates.map(|estimates| estimates.distant_readings).unwrap_or_default();
    }

    /// Plays events for as long as each is an entry or the return of the innermost open call, as nearly all are, and
    /// returns the rest. `apply` gives the same result, at twice the cost.
    #[inline(never)]
    fn play_plain_calls(
        &mut self,
        mut events: &'a [Event],
        pacer: &mut Pacer,
        functions: &mut Recent<Option<FunctionId>>,
    ) -> &'a [Event] {
        while let [event, later @ ..] = events
            && let Some(depth) = event.depth()
            && let Some(function) = functions.get_or(event.address(), || self.function_at(event))
        {
            let is_innermost = |open: &Open| open.depth == Some(depth) && open.function == function;
            let is_entry = event.is(EventKind::Enter);
            if !(is_entry || event.is(EventKind::Exit) && self.open.last().is_some_and(is_innermost)) {
                break;
            }
            let time = pacer.next(self.scale.time_of(event.ticks));
            if is_entry {
                self.enter(event, Call::open(function, time, Start::Observed));
            } else {
                self.shallowest_end = self.shallowest_end.min(depth);
                self.close_innermost(time, End::Observed);
            }
            (self.last_event, events) = (Some(time), later);
        }
        events
    }

    fn function_at(&self, event: &Event) -> Option<FunctionId> {
        self.names.function_at.get(&event.address()).copied()
    }

    /// Notes a gap, and ends the open calls that the shadow stack lacks: nothing else shows that a call outlived a gap.
    fn cross_gap(&mut self, kind: GapKind, end: Nanos) {
        let start = self.last_event.map_or(DAWN, |time| time + 1);
        self.gaps.push(Gap { span: start..end, kind });
        if kind == GapKind::Unattributed {
            return;
        }
        while self.open.last().is_some_and(|open| open.frame_address.is_none()) {
            self.close_innermost(start, End::Lost);
        }
        self.floor = (end.min(-1), if kind == GapKind::Overwritten { Start::BeforeRing } else { Start::InGap });
        (self.returned_to, self.shallowest_end) = (None, u16::MAX);
    }

    /// Passes over a pause. The event that ends a pause gives the depth from which calls ended during it.
    fn cross_pause(&mut self, first_ended: Option<u16>, end: Nanos) {
        let start = self.last_event.map_or(DAWN, |time| time + 1);
        self.close_from_depth(first_ended.unwrap_or(u16::MAX), start, End::Lost);
        self.gaps.push(Gap { span: start..end, kind: GapKind::Paused });
        (self.floor, self.shallowest_end) = ((end, Start::InGap), u16::MAX);
    }

    fn apply(&mut self, event: &Event, time: Nanos) {
        match (event.kind(), self.function_at(event), event.depth()) {
            (EventKind::Enter | EventKind::EnterGuarded, Some(function), _) => {
                self.enter(event, Call::open(function, time, Start::Observed))
            }
            (EventKind::Resume, Some(function), _) => self.enter(event, Call::open(function, time, Start::Resumed)),
            (EventKind::Exit | EventKind::Jump, Some(function), Some(depth)) => {
                self.exit_at_depth(function, depth, time, event)
            }
            (EventKind::Exit, Some(function), None) => self.exit(function, time, End::Observed),
            (EventKind::Jump, Some(function), None) => self.exit(function, time, End::TailCall),
            (EventKind::JumpToNext, Some(function), _) => self.jump_to_next(function, time),
            (EventKind::ExitToCaller, caller, _) => self.exit_to_caller(caller, time),
            (EventKind::Unwind, ..) => self.leave(event, time, End::Unwound),
            (EventKind::Suspend, ..) => self.leave(event, time, End::Suspended),
            (EventKind::StrayExit, Some(function), _) => self.stray_return(function, time),
            (EventKind::Catch, catcher, _) => self.catch(catcher, time),
            (EventKind::Mark, ..) => self.marks.extend(event.mark_index().map(|index| (time, index))),
            _ => {}
        }
    }

    #[inline(always)]
    fn enter(&mut self, event: &Event, call: Call) {
        let mut frame_address = None;
        if let Some(depth) = event.depth() {
            self.close_from_depth(depth, call.start, End::Unwound);
            // A coarse clock gives the calls of a loop the same ticks, so more than one may match.
            if let Some(Some(shadow)) = self.shadow.get_mut(usize::from(depth))
                && (shadow.call.ticks, shadow.call.address) == (event.ticks, event.address())
            {
                (shadow.is_in_ring, frame_address) = (true, Some(shadow.call.frame_address));
            }
        } else if self.names.properties_of(call.function).is_throw {
            self.clues.throws.push(call.start);
        }
        self.open_counts[call.function.index()] += 1;
        let (index, function, depth) = (self.calls.len(), call.function, event.depth());
        self.open.push(Open {
            index,
            function,
            depth,
            frame_address,
            has_jumped: false,
            is_guarded: event.is(EventKind::EnterGuarded),
        });
        self.calls.push(Call { is_estimated: self.is_estimate, ..call });
    }

    #[inline]
    fn pop(&mut self) -> Option<Open> {
        self.open.pop().inspect(|open| self.open_counts[open.function.index()] -= 1)
    }

    #[inline]
    fn close_innermost(&mut self, time: Nanos, ended: End) {
        if let Some(open) = self.pop() {
            let call = &mut self.calls[open.index];
            (call.end, call.ended) = (time, ended);
            call.is_estimated |= self.is_estimate;
        }
    }

    /// Ends the calls from the event's depth on, also the slow ones whose entries are not in the ring.
    fn leave(&mut self, event: &Event, time: Nanos, ended: End) {
        let depth = event.depth().unwrap_or(u16::MAX);
        let outermost_known =
            self.open.iter().rev().filter_map(|open| open.depth).take_while(|&own| own >= depth).last();
        for slow in slow::ending_at(self.history, event.ticks).iter().rev() {
            let is_unknown = slow.depth >= depth && outermost_known.is_none_or(|known| slow.depth < known);
            if let Some(&function) = self.names.function_at.get(&slow.address).filter(|_| is_unknown) {
                let start = self.scale.time_of(slow.start_ticks).min(self.floor.0);
                self.inferred.push(Call { end: time, ended, ..Call::open(function, start, Start::Observed) });
            }
        }
        self.close_from_depth(depth, time, ended);
    }

    /// Ends the open calls at `depth` and deeper. A call of unknown depth is deeper than the recorder could count.
    #[inline]
    fn close_from_depth(&mut self, depth: u16, time: Nanos, ended: End) {
        while self.open.last().is_some_and(|open| open.depth.unwrap_or(u16::MAX) >= depth) {
            self.close_innermost(time, ended);
        }
    }

    #[inline]
    fn exit_at_depth(&mut self, function: FunctionId, depth: u16, time: Nanos, event: &Event) {
        let ended = if event.kind() == EventKind::Jump { End::TailCall } else { End::Observed };
        self.close_from_depth(depth + 1, time, End::Unwound);
        let has_been_left = self.shallowest_end <= depth;
        self.shallowest_end = self.shallowest_end.min(depth);
        match self.open.last().filter(|open| open.depth == Some(depth)) {
            Some(open) => self.close_innermost(time, if open.function == function { ended } else { End::Lost }),
            // A hook and the signal handler that interrupts it may both end a call that has jumped.
            None if ended == End::TailCall && has_been_left => {}
            None => {
                let mut call = self.without_entry(function, time, ended);
                // The thread stopped in this very hook, and the shadow stack still has the call's start.
                if let Some(Some(shadow)) = self.shadow.get_mut(usize::from(depth))
                    && self.scale.time_of(shadow.call.ticks) < call.start
                {
                    (call.start, call.started) = (self.scale.time_of(shadow.call.ticks), Start::Observed);
                    shadow.is_in_ring = true;
                }
                if let Some(slow) = slow::ending_at(self.history, event.ticks).iter().find(|slow| slow.depth == depth) {
                    (call.start, call.started) =
                        (self.scale.time_of(slow.start_ticks).min(call.start), Start::Observed);
                }
                call.is_estimated = self.history.is_sampled;
                self.inferred.push(call);
            }
        }
    }

    /// A call that returns now and whose entry is not in the ring.
    fn without_entry(&self, function: FunctionId, end: Nanos, ended: End) -> Call {
        let (floor, started) = self.floor;
        // Inside a call whose entry was seen, a callee's entry cannot have been lost with the older events.
        let is_within_known_call = self.open.last().is_some_and(|open| self.calls[open.index].start > floor);
        match started {
            Start::BeforeRing | Start::InGap if !is_within_known_call => {
                Call { end, ended, ..Call::open(function, floor, started) }
            }
            // The recorder itself started within this call, as funtrace does in a static constructor.
            Start::Unrecorded if self.open.is_empty() => {
                Call { end, ended, ..Call::open(function, floor, Start::BeforeRing) }
            }
            _ => Call { end, ended, ..Call::open(function, end - 1, Start::Unrecorded) },
        }
    }

    fn stray_return(&mut self, function: FunctionId, time: Nanos) {
        self.stray_returns += 1;
        self.inferred.push(Call {
            end: time,
            ended: End::Observed,
            ..Call::open(function, time - 1, Start::Unrecorded)
        });
    }
}
