//! Turns a thread's steps into its history. Gaps cut the steps into stretches, each of which begins in mid-stack.
//!
//! A stretch is run twice. The first run starts with no frames, and finds those that were open at its start from the
//! returns that go past all known ones. `survivors` compares these with the frames from before the gap.

use std::cell::LazyCell;
use std::ops::Range;

use super::stack::{Frame, Origin, Stack};
use super::steps::{Step, StepKind};
use super::survivors::{Survivor, Survivors};
use super::threads::ThreadSteps;
use crate::model::capture::{Event, EventKind, History, Label, MarkKind, RecordedMark, UnwoundStack};
use crate::model::facts::{NamedValue, Value};
use crate::read::image::Image;

/// Where a thread's trace ends, if it ends in the kernel.
#[derive(Clone)]
pub struct Stop {
    pub ticks: u64,
    /// Where the thread would have gone on.
    pub address: u64,
    pub is_interrupt: bool,
    /// Whether it stopped to return from a signal handler, which lets in any signal that the handler held back.
    pub ends_handler: bool,
    /// The functions of its innermost calls.
    pub functions: Vec<u64>,
    /// Where its open calls would have returned to, innermost first, as far as the trace knows.
    pub callers: Vec<Origin>,
}

pub struct Stretch {
    /// The indices of its steps.
    pub steps: Range<usize>,
    /// The frames that were open at its start, outermost first.
    pub open: Vec<Frame>,
}

fn survey(steps: &[Step], start: usize, scout: &mut Stack) -> Stretch {
    let first = Frame::new(steps[start].spot, Origin::Unknown, steps[start].ticks);
    scout.cross_gap();
    (scout.frames, scout.revealed) = (vec![first], Vec::new());
    let is_unexplained = |&index: &usize| {
        scout.events.clear();
        scout.apply(&steps[index], &steps[index + 1..]).is_err()
    };
    let end = (start + 1..steps.len()).find(is_unexplained).unwrap_or(steps.len());
    let mut open = vec![first];
    for &(caller, origin) in &scout.revealed {
        open.last_mut().into_iter().for_each(|callee| callee.origin = origin);
        open.push(Frame { start_ticks: first.start_ticks, ..caller });
    }
    open.reverse();
    Stretch { steps: start..end, open }
}

fn stretches(steps: &[Step], image: &Image) -> Vec<Stretch> {
    let (mut scout, mut end) = (Stack::new(image), 0);
    let has_place = |&index: &usize| !matches!(steps[index].kind, StepKind::Lost | StepKind::Value);
    let next = || {
        Some(survey(steps, (end..steps.len()).find(has_place)?, &mut scout)).inspect(|stretch| end = stretch.steps.end)
    };
    std::iter::from_fn(next).collect()
}

/// Puts a `Lost` step before the first `Resume` that follows each loss.
fn with_losses(ThreadSteps { steps, mut losses }: ThreadSteps) -> Vec<Step> {
    losses.sort_unstable();
    let mut losses = losses.into_iter().peekable();
    if steps.first().is_none_or(|first| losses.clone().all(|loss| loss <= first.ticks)) {
        return steps;
    }
    let mut all = Vec::with_capacity(steps.len());
    for step in steps {
        if step.kind == StepKind::Resume
            && std::iter::from_fn(|| losses.next_if(|&loss| loss <= step.ticks)).count() > 0
        {
            all.push(Step::placeless(StepKind::Lost, step.ticks, 0));
        }
        all.push(step);
    }
    all.extend(losses.next().map(|loss| Step::placeless(StepKind::Lost, loss, 0)));
    all
}

/// An event that ends the innermost frames without a return, up to a time. 0 stands for the end of the timeline.
pub fn gap(lost: usize, until: u64) -> Event {
    Event::new(EventKind::Gap, None, lost as u64, until)
}

fn with_uncertain_caller(event: Event) -> Event {
    Event::new(event.kind(), Some(0), event.address(), event.ticks)
}

struct Teller<'a> {
    stack: Stack<'a>,
    history: History,
    /// Where in the events the outermost open frame begins.
    floor: usize,
    /// The calls that a later stretch revealed beneath the frames of an earlier one, each with its place in the events.
    late_reveals: Vec<(usize, Event)>,
}

impl Teller<'_> {
    fn add_values(&mut self, steps: &[Step]) {
        for &Step { ticks, address: value, .. } in steps.iter().filter(|step| step.kind == StepKind::Value) {
            let values = vec![NamedValue { name: NamedValue::PLAIN.into(), value: Value::Unsigned(value) }];
            let mark =
                RecordedMark { ticks, kind: MarkKind::Instant, label: Some(Label::Text("ptwrite".into())), values };
            self.stack.events.push(self.history.marks.add(mark));
        }
    }

    fn lose_from(&mut self, depth: usize, until: u64) {
        let lost = self.stack.frames.drain(depth..).filter(|frame| frame.function != 0).count();
        self.stack.events.push(gap(lost, until));
        self.stack.cross_gap();
    }

    /// Keeps the frames up to the survivor of a gap, and returns those of `open` that are new.
    fn cross<'b>(&mut self, open: &'b [Frame], survivor: Option<Survivor>, until: u64) -> &'b [Frame] {
        self.lose_from(survivor.map_or(0, |survivor| survivor.before + 1), until);
        match (survivor, self.stack.events.last_mut()) {
            (Some(Survivor { is_sure: false, .. }), Some(gap)) => *gap = with_uncertain_caller(*gap),
            (Some(_), _) => {}
            (None, _) => self.floor = self.stack.events.len(),
        }
        let Some(new) = survivor.and_then(|survivor| survivor.after) else { return open };
        let frames = &mut self.stack.frames;
        let known = frames.iter().filter(|frame| frame.origin != Origin::TailCall).count();
        if let Some(outermost) = (new + 1).checked_sub(known)
            && frames[0].origin == Origin::Unknown
        {
            frames[0].origin = open[outermost].origin;
            frames.splice(..0, open[..outermost].iter().copied());
            let ticks = self.stack.events.get(self.floor).map_or(until, |event| event.ticks) | 1;
            let shown = open[..outermost].iter().rev().filter(|frame| frame.function != 0);
            self.late_reveals
                .extend(shown.map(|frame| (self.floor, Event::new(EventKind::Reveal, None, frame.function, ticks))));
        }
        &open[new + 1..]
    }

    fn finish(mut self) -> History {
        let mut events = self.stack.events;
        for reveals in self.late_reveals.chunk_by_mut(|a, b| a.0 == b.0).rev() {
            events.splice(reveals[0].0..reveals[0].0, reveals.iter().rev().map(|&(_, event)| event));
        }
        History { events, ..self.history }
    }
}

/// Fills `history`, which has no events yet and says whether the steps begin with the thread's life. Returns it, the
/// number of calls that are open at the end, and where the thread stopped.
pub fn tell(
    thread: ThreadSteps,
    history: History,
    image: &Image,
    final_stack: Option<&UnwoundStack>,
) -> (History, usize, Option<Stop>) {
    let steps = with_losses(thread);
    let stretches = stretches(&steps, image);
    let survivors = LazyCell::new(|| Survivors::new(&steps, &stretches, image, final_stack));
    let mut teller = Teller { stack: Stack::new(image), history, floor: 0, late_reveals: Vec::new() };
    teller.stack.events.reserve(steps.len());
    let (mut told, mut last) = (0, None::<&Step>);
    for (number, Stretch { steps: own, open }) in stretches.iter().enumerate() {
        teller.add_values(&steps[told..own.start]);
        let (first, mut new) = (&steps[own.start], &open[..]);
        if let Some(last) = last {
            new = teller.cross(
                open,
                survivors.across(&teller.stack.frames, number, last.ticks..first.ticks),
                first.ticks | 1,
            );
        }
        let is_detached = !teller.stack.frames.is_empty() && new.len() == open.len();
        for (index, &frame) in new.iter().enumerate() {
            let is_entered = index + 1 == new.len() && first.spot.is_entry && own.start == 0 && teller.history.is_whole;
            let logged = teller.stack.events.len();
            teller.stack.open(frame, if is_entered { EventKind::Enter } else { EventKind::Reveal }, first.ticks | 1);
            let may_lack_caller = index == 0 && is_detached || frame.origin == Origin::Left;
            if may_lack_caller && let Some(event) = teller.stack.events.get_mut(logged) {
                *event = with_uncertain_caller(*event);
            }
        }
        for index in own.start + 1..own.end {
            match steps[index].kind {
                StepKind::Value => teller.add_values(&steps[index..=index]),
                // This cannot fail, since `survey` has explained the same step with fewer frames.
                _ => teller.stack.apply(&steps[index], &steps[index + 1..]).unwrap_or_default(),
            }
        }
        (told, last) = (own.end, Some(&steps[own.end - 1]));
    }
    teller.add_values(&steps[told..]);
    if steps[told..].iter().any(|step| step.kind == StepKind::Lost) {
        teller.lose_from(0, 0);
    }
    let shown = || teller.stack.frames.iter().rev().map(|frame| frame.function).filter(|&function| function != 0);
    let stop = last.zip(teller.stack.stopped_at).map(|(last, address)| Stop {
        ticks: last.ticks,
        address,
        is_interrupt: last.kind == StepKind::Interrupt,
        ends_handler: last.kind == StepKind::SystemCall && teller.stack.has_left_handler,
        functions: shown().take(5).collect(),
        callers: (teller.stack.frames.iter().rev().map(|frame| frame.origin))
            .filter(|origin| !matches!(origin, Origin::TailCall | Origin::Binding))
            .take_while(|origin| matches!(origin, Origin::Call(_) | Origin::Signal(_)))
            .collect(),
    });
    let open_count = shown().count();
    (teller.finish(), open_count, stop)
}
