//! Turns marks into moments and spans. Spans are kept as calls, but apart from real ones, in which they need not nest.

use std::num::NonZeroU32;

use super::clock::{DAWN, Scale};
use super::jumps::MAX_SEARCH;
use super::nest;
use crate::model::capture::{self, MarkKind};
use crate::model::facts::NamedValue;
use crate::model::names::Names;
use crate::model::timeline::{Call, End, FunctionId, Gap, GapKind, Mark, Nanos, Start};

#[derive(Default)]
pub struct Marked {
    pub marks: Vec<Mark>,
    pub spans: Vec<Call>,
    pub span_values: Vec<Vec<NamedValue>>,
    /// Where marks are missing.
    pub gaps: Vec<Gap>,
}

struct Pairing {
    marked: Marked,
    /// Indices into `spans`.
    open: Vec<usize>,
    /// The spans whose begin is not in the ring.
    inferred: Vec<Call>,
    /// When the present run of marks began, and what is known of a span that began before it.
    floor: (Nanos, Start),
}

/// Pairs a thread's marks into spans. `timed` has the time and the index of each mark in the ring, and `gaps` the
/// ring's gaps, both from the replay.
pub fn rebuild(
    history: &capture::History,
    timed: &[(Nanos, usize)],
    gaps: &[Gap],
    names: &Names,
    scale: Scale,
) -> Marked {
    let marks = in_order(&history.marks, timed, scale);
    let Some(&(first, _)) = marks.first() else { return Marked::default() };
    let mut gaps: Vec<Gap> = gaps.iter().filter(|gap| gap.kind != GapKind::Unattributed).cloned().collect();
    if let Some(oldest) = gaps.first_mut().filter(|gap| gap.kind == GapKind::Overwritten) {
        oldest.span.end = if history.marks.older_are_whole { DAWN } else { oldest.span.end.min(first - 1) };
    }
    gaps.retain(|gap| !gap.span.is_empty());

    let mut pairing = Pairing {
        marked: Marked::default(),
        open: Vec::new(),
        inferred: Vec::new(),
        floor: (first - 1, Start::Unrecorded),
    };
    let mut ahead = gaps.iter().peekable();
    for (time, mark) in marks {
        while let Some(gap) = ahead.next_if(|gap| gap.span.end < time) {
            pairing.cross(gap);
        }
        pairing.apply(time, mark, mark.label.as_ref().and_then(|label| names.labels.get(label)).copied());
    }
    ahead.for_each(|gap| pairing.cross(gap));
    nest::merge(&mut pairing.marked.spans, pairing.inferred);
    // Within one tick of a coarse clock, only the order is known.
    for span in pairing.marked.spans.iter_mut().filter(|span| span.ended == End::Observed) {
        span.is_estimated = span.duration() < scale.resolution();
    }
    Marked { gaps, ..pairing.marked }
}

/// The older marks and then those in the ring, with times that strictly rise.
fn in_order<'a>(
    marks: &'a capture::Marks,
    timed: &[(Nanos, usize)],
    scale: Scale,
) -> Vec<(Nanos, &'a capture::RecordedMark)> {
    let mut next = timed.first().map_or(0, |&(time, _)| time);
    let older = marks.older.iter().rev().map(|mark| {
        next = scale.time_of(mark.ticks).min(next - 1);
        (next, mark)
    });
    let mut all: Vec<_> = older.collect();
    all.reverse();
    all.extend(timed.iter().filter_map(|&(time, index)| Some((time, marks.in_events.get(index)?))));
    all
}

impl Pairing {
    fn close_from(&mut self, position: usize, time: Nanos, ended: End) {
        for index in self.open.drain(position..) {
            let span = &mut self.marked.spans[index];
            (span.end, span.ended) = (time.max(span.start + 1), ended);
        }
    }

    fn cross(&mut self, gap: &Gap) {
        self.close_from(0, gap.span.start, End::Lost);
        self.floor = (gap.span.end, if gap.kind == GapKind::Overwritten { Start::BeforeRing } else { Start::InGap });
    }

    fn apply(&mut self, time: Nanos, mark: &capture::RecordedMark, name: Option<FunctionId>) {
        match (mark.kind, name) {
            (MarkKind::End, _) => self.end(time, mark, name),
            (MarkKind::Begin, Some(name)) => {
                let values = self.keep(&mark.values);
                self.open.push(self.marked.spans.len());
                self.marked.spans.push(Call { values, ..Call::open(name, time, Start::Observed) });
            }
            (kind, Some(name)) => self.marked.marks.push(Mark {
                time,
                name,
                is_counter: kind == MarkKind::Counter,
                values: mark.values.clone(),
            }),
            (_, None) => {}
        }
    }

    fn keep(&mut self, values: &[NamedValue]) -> Option<NonZeroU32> {
        (!values.is_empty()).then(|| self.marked.span_values.push(values.to_vec()))?;
        NonZeroU32::new(self.marked.span_values.len() as u32)
    }

    fn end(&mut self, time: Nanos, mark: &capture::RecordedMark, name: Option<FunctionId>) {
        let is_its_begin = |&index: &usize| name.is_none_or(|name| self.marked.spans[index].function == name);
        let at_end: Vec<NamedValue> = mark
            .values
            .iter()
            .map(|each| NamedValue { name: format!("{} at end", each.name).into(), value: each.value.clone() })
            .collect();
        if let Some(inner) = self.open.iter().rev().take(MAX_SEARCH).position(is_its_begin) {
            let position = self.open.len() - 1 - inner;
            if let Some(number) = self.marked.spans[self.open[position]].values {
                let known = &mut self.marked.span_values[number.get() as usize - 1];
                let changed = at_end.into_iter().zip(&mark.values).filter(|(_, plain)| !known.contains(plain));
                known.extend(changed.map(|(named, _)| named).collect::<Vec<_>>());
            }
            self.close_from(position + 1, time, End::Lost);
            self.close_from(position, time, End::Observed);
        } else if let Some(name) = name {
            // An end inside a span whose begin was seen cannot have lost its own begin with the older events.
            let is_older = self.open.is_empty() && self.floor.1 != Start::Unrecorded;
            let (start, started) = if is_older { self.floor } else { (time - 1, Start::Unrecorded) };
            let values = self.keep(&at_end);
            self.inferred.push(Call { end: time, ended: End::Observed, values, ..Call::open(name, start, started) });
        }
    }
}
