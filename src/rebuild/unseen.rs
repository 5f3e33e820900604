//! Calls whose return the recorder may have missed: the budget switched their function off, or the function has an
//! exit that could not be patched. The recorder notices later that such a call is gone, and logs that as an unwinding.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::clock::Scale;
use super::nest;
use crate::base::diagnostic::{Diagnostic, FUNCTIONS_SWITCHED};
use crate::base::duration::duration;
use crate::base::short_name::short_name;
use crate::model::capture::{Recording, Switch};
use crate::model::names::Names;
use crate::model::timeline::{Call, End, FunctionId, Nanos, SwitchedFunction};

const MAX_NAMED: usize = 5;

#[derive(Default)]
pub struct Unseen {
    /// The functions that the budget switched off, in the order in which they first went off.
    pub switched: Vec<SwitchedFunction>,
    /// When any of them may have been off, in order.
    spans_off: Vec<Range<Nanos>>,
    positions: FxHashMap<FunctionId, usize>,
    with_silent_exits: FxHashSet<FunctionId>,
}

/// Which of a thread's calls were running at the end, by their indices.
pub struct Running {
    /// The innermost call that surely was.
    pub last_sure: Option<usize>,
    /// The calls with an unseen end that may have been, in order.
    pub perhaps: Vec<usize>,
}

impl Unseen {
    pub fn of(recording: &Recording, names: &Names, scale: Scale) -> Self {
        if !recording.is_native() {
            return Self::default();
        }
        let time_of = |ticks| scale.time_of(ticks).min(0);
        let describe = |switch: &Switch| {
            Some(SwitchedFunction {
                function: *names.function_at.get(&switch.address)?,
                first_off: time_of(switch.first_off_ticks),
                last_off: time_of(switch.last_off_ticks),
                // A thread may go on for a moment after another's crash.
                last_on: switch.last_on_ticks.map(|ticks| scale.time_of(ticks)).filter(|&time| time <= 0),
            })
        };
        let switched: Vec<_> = recording.switches.iter().filter_map(describe).collect();
        // The events of a patched function have its second byte as their address if some of its exits are silent.
        let is_second_byte =
            |address: u64, id: FunctionId| address.wrapping_sub(names.functions[id.index()].code.start) == 1;
        let silent = names.function_at.iter().filter(|&(&address, &id)| is_second_byte(address, id));
        Self {
            positions: switched.iter().map(|each| each.function).zip(0..).collect(),
            with_silent_exits: silent.map(|(_, &id)| id).collect(),
            spans_off: united(switched.iter().flat_map(SwitchedFunction::spans_off).collect()),
            switched,
        }
    }

    /// The spans before `until` in which some function may have been off.
    pub fn spans_off(&self, until: Nanos) -> Vec<Range<Nanos>> {
        self.spans_off.iter().map(|span| span.start..span.end.min(until)).filter(|span| !span.is_empty()).collect()
    }

    pub fn has_silent_exit(&self, function: FunctionId) -> bool {
        self.with_silent_exits.contains(&function)
    }

    pub fn was_switched(&self, function: FunctionId) -> bool {
        self.positions.contains_key(&function)
    }

    /// The earliest time within the call at which its function may have been off.
    pub fn switch_during(&self, call: &Call) -> Option<Nanos> {
        let function = &self.switched[*self.positions.get(&call.function)?];
        function.off_from(call.start).filter(|&time| time <= call.end)
    }

    pub fn may_have_returned(&self, call: &Call) -> bool {
        self.has_silent_exit(call.function) || self.switch_during(call).is_some()
    }

    /// Corrects the ends of a thread's calls. `has_whole_stack` says that the open ones were found on its stack.
    /// Returns `None` if no call of this recording can end unseen.
    pub fn mark(&self, calls: &mut [Call], has_whole_stack: bool) -> Option<Running> {
        if self.switched.is_empty() && self.with_silent_exits.is_empty() {
            return None;
        }
        nest::set_depths(calls);
        // A callee that is surely open vouches for a caller with silent exits, since every entry of that is recorded.
        let last_sure = calls.iter().rposition(|call| call.ended == End::Open && !self.may_have_returned(call));
        // For each depth, since when the call there may have been over.
        let mut doubts: Vec<Option<Nanos>> = Vec::new();
        let mut perhaps = Vec::new();
        for (index, call) in calls.iter_mut().enumerate() {
            doubts.resize(call.depth as usize, None);
            call.caller_is_uncertain |= doubts.last().copied().flatten().is_some_and(|since| call.start >= since);
            let switch = self.switch_during(call);
            let is_unseen = match call.ended {
                End::Unwound | End::Unseen => self.may_have_returned(call) || call.ended == End::Unseen,
                // A frame of a switched function may be that of a later call, whose entry was not recorded.
                End::Open if switch.is_some() => true,
                End::Open => !has_whole_stack && Some(index) > last_sure && self.may_have_returned(call),
                _ => false,
            };
            if is_unseen && call.ended == End::Open {
                perhaps.push(index);
            }
            call.ended = if is_unseen { End::Unseen } else { call.ended };
            doubts.push(switch.filter(|_| is_unseen));
        }
        doubt_tail_callers(calls);
        end_jumps_with_unseen_targets(calls);
        Some(Running { last_sure, perhaps })
    }

    pub fn diagnostic(&self, names: &Names) -> Option<Diagnostic> {
        let age = |time: Nanos| duration(time.unsigned_abs());
        let list = |functions: &[&SwitchedFunction]| {
            let name_of =
                |each: &&SwitchedFunction| short_name(&names.functions[each.function.index()].name).to_string();
            let named: Vec<_> = functions.iter().take(MAX_NAMED).map(name_of).collect();
            match functions.len() - named.len() {
                0 => named.join(", "),
                more => format!("{} and {more} more", named.join(", ")),
            }
        };
        let first = self.switched.iter().map(|each| each.first_off).min()?;
        let (off, on): (Vec<&SwitchedFunction>, Vec<_>) = self.switched.iter().partition(|each| each.is_off_at_end());
        let mut message = format!("The budget switched hot functions off, first {} before the end.", age(first));
        if let Some(since) = off.iter().map(|each| each.last_off).max() {
            message += &format!(" Off for the last {} or more: {}.", age(since), list(&off));
        }
        if let Some(since) = on.iter().filter_map(|each| each.last_on).max() {
            message += &format!(" On again for the last {} or more: {}.", age(since), list(&on));
        }
        Some(FUNCTIONS_SWITCHED.because(message))
    }
}

/// The same stretches of time, in order and without overlaps.
fn united(mut spans: Vec<Range<Nanos>>) -> Vec<Range<Nanos>> {
    spans.retain(|span| !span.is_empty());
    spans.sort_by_key(|span| span.start);
    let mut united: Vec<Range<Nanos>> = Vec::new();
    for span in spans {
        match united.last_mut() {
            Some(last) if span.start <= last.end => last.end = last.end.max(span.end),
            _ => united.push(span),
        }
    }
    united
}

/// The ends of calls that one event closes are a nanosecond apart at most, so that they nest.
fn ends_with(outer: &Call, inner: &Call) -> bool {
    outer.end.abs_diff(inner.end) <= 1
}

/// The recorder ends a call that has jumped at the thread's latest event, as a time until which it surely ran. If that
/// event only noticed that the target was gone, it is the latest time at which either can have ended.
fn end_jumps_with_unseen_targets(calls: &mut [Call]) {
    let mut callers: Vec<usize> = Vec::new();
    for index in 0..calls.len() {
        callers.truncate(calls[index].depth as usize);
        let mut target = calls[index];
        for &caller in callers.iter().rev() {
            if target.ended != End::Unseen
                || calls[caller].ended != End::TailCall
                || !ends_with(&calls[caller], &target)
            {
                break;
            }
            calls[caller].ended = End::Unseen;
            target = calls[caller];
        }
        callers.push(index);
    }
}

/// A call that jumps to a function with a silent exit is gone as silently, and the ring does not say that it jumped.
/// So a call counts as unwound only if that cannot be all that happened: its caller was unwound with it, or its last
/// callee was not one that may have returned unseen at the same moment.
fn doubt_tail_callers(calls: &mut [Call]) {
    let (mut callers, mut doubted) = (Vec::<usize>::new(), Vec::new());
    for (index, call) in calls.iter().enumerate() {
        callers.truncate(call.depth as usize);
        let mut outwards = callers.iter().rev().map(|&caller| &calls[caller]);
        if let Some(caller) = outwards.next().filter(|caller| caller.ended == End::Unwound && ends_with(caller, call))
            && call.ended == End::Unseen
            && !outwards.next().is_some_and(|outer| outer.ended == End::Unwound && ends_with(outer, caller))
        {
            doubted.extend(callers.last());
        }
        callers.push(index);
    }
    doubted.into_iter().for_each(|index: usize| calls[index].ended = End::Unseen);
}

#[test]
fn a_lone_unwound_caller_of_an_unseen_call_is_unseen_too() {
    use crate::model::timeline::Start;
    let after = |ends: &[End]| {
        let call = |(depth, &ended): (u32, &End)| Call {
            depth,
            end: -5,
            ended,
            ..Call::open(FunctionId(0), -9, Start::Observed)
        };
        let mut calls: Vec<Call> = (0..).zip(ends).map(call).collect();
        doubt_tail_callers(&mut calls);
        calls.iter().map(|call| call.ended).collect::<Vec<_>>()
    };
    assert_eq!(after(&[End::Open, End::Unwound, End::Unseen]), [End::Open, End::Unseen, End::Unseen]);
    for unchanged in [[End::Unwound, End::Unwound, End::Unseen], [End::Open, End::Unwound, End::Unwound]] {
        assert_eq!(after(&unchanged), unchanged);
    }
}
