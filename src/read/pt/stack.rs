//! Keeps a thread's open calls as its steps come, and logs an event for each call that begins or ends.
//!
//! | Step | Where it leads | Meaning |
//! |---|---|---|
//! | Call | Anywhere | A call begins. One through the PLT begins when the stub jumps on |
//! | Jump | Another function | A tail call, which shows under the function that jumped and ends with it |
//! | Return | Where the innermost call was made | That call ends |
//! | Return, Leap | Into a function with an open call | The calls above that one are unwound |
//! | Return, Leap | Past the outermost known call | It reveals a call that was open before the trace began |
//! | Resume | The entry of a function, and not where the thread stopped | A signal handler begins |
//!
//! A step that fits none of these is `Unexplained`, and so begins a new stretch after a gap.

use super::steps::{Role, Spot, Step, StepKind};
use crate::model::capture::{Event, EventKind};
use crate::read::image::Image;

/// How far down a frame is looked for. A search that fails must not cost a deep recursion its whole depth each time.
const MAX_SEARCH: usize = 1 << 16;
/// How many tail calls may nest under one call. Beyond that, each ends the one before.
const MAX_CHAIN: usize = 16;

/// How a frame came to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// It was called, and is to return to this address.
    Call(u64),
    /// It was open when the stretch began, and does not return in it.
    Unknown,
    /// It was open when the stretch began, and a leap left it. Calls may be missing between it and the frame below.
    Left,
    /// The frame below jumped to it, and they end together.
    TailCall,
    /// It is the dynamic linker, finding the function that the frame below is to run.
    Binding,
    /// It is a signal handler, which interrupted the thread at this address.
    Signal(u64),
    /// It is the first function of a fiber.
    Fiber,
}

#[derive(Debug, Clone, Copy)]
pub struct Frame {
    /// The function's entry, or 0 while the call has only reached a stub. A frame with 0 has no events.
    pub function: u64,
    pub role: Role,
    pub origin: Origin,
    pub start_ticks: u64,
    /// Where its last call of `setjmp` returned to, or 0.
    pub saved_at: u64,
}

pub struct Unexplained;

pub struct Stack<'a> {
    image: &'a Image,
    /// The open calls, outermost first.
    pub frames: Vec<Frame>,
    pub events: Vec<Event>,
    /// The frames that returns and leaps have revealed, innermost first, each with the origin of the one before.
    pub revealed: Vec<(Frame, Origin)>,
    /// Where the thread will go on, while it is in the kernel.
    pub stopped_at: Option<u64>,
    /// Where the thread will go on after the `sigreturn` that follows the return of a signal handler.
    after_handler: Option<u64>,
    /// Whether the last system call was the `sigreturn` of a signal handler.
    pub has_left_handler: bool,
    pub(super) suspended: Vec<Vec<Frame>>,
}

impl Frame {
    pub fn new(spot: Spot, origin: Origin, start_ticks: u64) -> Self {
        let function = if matches!(spot.role, Role::Stub | Role::Nowhere | Role::Restores) { 0 } else { spot.function };
        Self { function, role: spot.role, origin, start_ticks, saved_at: 0 }
    }
}

impl<'a> Stack<'a> {
    pub fn new(image: &'a Image) -> Self {
        let (frames, events, revealed, suspended) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        Self {
            image,
            frames,
            events,
            revealed,
            stopped_at: None,
            after_handler: None,
            has_left_handler: false,
            suspended,
        }
    }

    /// Forgets where the thread stopped and which fibers are suspended, since a gap may have changed both. The frames
    /// stay.
    pub fn cross_gap(&mut self) {
        (self.stopped_at, self.after_handler, self.suspended) = (None, None, Vec::new());
    }

    #[inline(always)]
    fn log(&mut self, kind: EventKind, function: u64, ticks: u64) {
        if function != 0 {
            self.events.push(Event::new(kind, None, function, ticks));
        }
    }

    #[inline(always)]
    pub fn open(&mut self, frame: Frame, kind: EventKind, ticks: u64) {
        if let Some(caller) = self.frames.last_mut() {
            if let (Role::Saves, Origin::Call(address)) = (frame.role, frame.origin) {
                caller.saved_at = address;
            }
            let function = caller.function;
            if frame.origin == Origin::TailCall {
                self.log(EventKind::JumpToNext, function, ticks);
            }
        }
        self.log(kind, frame.function, ticks);
        self.frames.push(frame);
    }

    #[inline(always)]
    pub fn close_from(&mut self, depth: usize, kind: EventKind, ticks: u64) {
        while self.frames.len() > depth
            && let Some(frame) = self.frames.pop()
        {
            self.log(kind, frame.function, ticks);
        }
    }

    /// The depth of the frame that began the chain of tail calls to which the frame at `depth` belongs.
    #[inline]
    pub fn base_of(&self, depth: usize) -> usize {
        self.frames[..=depth].iter().rposition(|frame| frame.origin != Origin::TailCall).unwrap_or(0)
    }

    /// The depths of the open frames, innermost first.
    pub fn depths(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        (0..self.frames.len()).rev().take(MAX_SEARCH)
    }

    /// Opens and closes calls as one step demands. `ahead` are the steps after it, which help to tell fibers apart.
    #[inline(always)]
    pub fn apply(&mut self, step: &Step, ahead: &[Step]) -> Result<(), Unexplained> {
        let Step { kind, ticks, address, spot } = *step;
        match kind {
            StepKind::Call => self.open(Frame::new(spot, Origin::Call(address), ticks), EventKind::Enter, ticks),
            StepKind::Return => return self.return_to(step, ahead),
            StepKind::Leap if !spot.is_entry && spot.role != Role::Stub && spot.role != Role::Nowhere => {
                return self.land(step);
            }
            StepKind::Jump | StepKind::Leap => self.jump(step),
            StepKind::Bind => self.open(Frame::new(spot, Origin::Binding, ticks), EventKind::Enter, ticks),
            StepKind::SystemCall => {
                self.has_left_handler = self.after_handler.is_some();
                self.stopped_at = self.after_handler.take().or(Some(address));
            }
            StepKind::Interrupt => self.stopped_at = Some(address),
            StepKind::Resume => match self.stopped_at.take() {
                Some(stop) if stop != address && matches!(self.frames[..], [Frame { role: Role::Restores, .. }]) => {
                    self.revealed.pop();
                    self.reveal(step, Origin::Signal(address));
                }
                Some(stop) if !is_same_place(stop, address) && spot.is_entry => {
                    self.open(Frame::new(spot, Origin::Signal(stop), ticks), EventKind::Enter, ticks);
                }
                Some(stop) if !is_same_place(stop, address) => return Err(Unexplained),
                _ => {}
            },
            StepKind::Lost => return Err(Unexplained),
            StepKind::Value => {}
        }
        Ok(())
    }

    fn jump(&mut self, &Step { ticks, spot, .. }: &Step) {
        let mut target = Frame::new(spot, Origin::TailCall, ticks);
        if target.function == 0 {
            return;
        }
        if self.frames.last().is_some_and(|top| top.origin == Origin::Binding) {
            self.close_from(self.frames.len() - 1, EventKind::Exit, ticks);
        }
        if let Some(stub) = self.frames.pop_if(|top| top.function == 0) {
            target.origin = stub.origin;
        } else if let Some(top) = self.frames.len().checked_sub(1) {
            let base = self.base_of(top);
            match (base..=top).find(|&depth| self.frames[depth].function == spot.function) {
                // A stripped function's `.cold` part looks like a function of its own, and jumps back.
                Some(depth) if !spot.is_entry => return self.close_from(depth + 1, EventKind::Exit, ticks),
                // Functions that jump to one another for ever are siblings, or they would nest without end.
                Some(depth) => {
                    target.origin = self.frames[depth].origin;
                    self.close_from(depth, EventKind::Exit, ticks);
                }
                None => self.close_from(base + MAX_CHAIN, EventKind::Jump, ticks),
            }
        }
        self.open(target, EventKind::Enter, ticks);
    }

    #[inline(always)]
    fn return_to(&mut self, step: &Step, ahead: &[Step]) -> Result<(), Unexplained> {
        let &Step { ticks, address, .. } = step;
        let top = self.frames.len().checked_sub(1).ok_or(Unexplained)?;
        if self.frames[top].origin == Origin::Call(address) && self.frames[top].role != Role::Switches {
            self.close_from(top, EventKind::Exit, ticks);
            return Ok(());
        }
        self.return_far(step, ahead, top)
    }

    /// Any return but the plain one of the innermost call.
    fn return_far(&mut self, step: &Step, ahead: &[Step], top: usize) -> Result<(), Unexplained> {
        let &Step { ticks, address, spot, .. } = step;
        if self.frames[top].role == Role::Switches && self.switch_fibers(step, ahead)? {
            return Ok(());
        }
        let base = self.base_of(top);
        match self.frames[base].origin {
            Origin::Call(expected) if expected == address => self.close_from(base, EventKind::Exit, ticks),
            // The return address was overwritten, and the call never ends.
            _ if spot.role == Role::Nowhere => {}
            Origin::Signal(interrupted) => {
                self.close_from(base, EventKind::Exit, ticks);
                // Go's runtime fakes a call from the interrupted place, which returns straight there. Only a real
                // handler returns elsewhere, and is followed by a `sigreturn`.
                self.after_handler = (address != interrupted).then_some(interrupted);
            }
            Origin::Unknown if base == 0 && self.frames[top].role != Role::Switches => {
                self.reveal(step, Origin::Call(address))
            }
            // A retpoline returns to the function that it stands for, and a fiber to the one that ends it.
            _ if spot.is_entry && base > 0 => {
                self.close_from(base, EventKind::Exit, ticks);
                self.jump(step);
            }
            _ => match self.depths().find(|&depth| self.frames[depth].origin == Origin::Call(address)) {
                Some(depth) => {
                    self.close_from(depth + 1, EventKind::Unwind, ticks);
                    self.close_from(depth, EventKind::Exit, ticks);
                }
                None => return self.land(step),
            },
        }
        Ok(())
    }

    /// Ends all known calls, and opens the older one that `step` arrives in. `origin` is how the outermost of the ended
    /// calls turns out to have begun.
    fn reveal(&mut self, step: &Step, origin: Origin) {
        self.close_from(0, if origin == Origin::Left { EventKind::Unwind } else { EventKind::Exit }, step.ticks);
        let frame = Frame::new(step.spot, Origin::Unknown, step.ticks);
        self.revealed.push((frame, origin));
        self.open(frame, EventKind::Reveal, step.ticks);
    }

    /// Goes to the middle of a function, as `longjmp` or an exception does. In a recursion the function has several
    /// frames, of which the one that expects this is taken.
    fn land(&mut self, step: &Step) -> Result<(), Unexplained> {
        let frames = &self.frames;
        // musl's `sigsetjmp` calls `setjmp`, so a jump lands in it and it returns a second time.
        if let Some(depth) = self.depths().find(|&depth| step.spot.role == Role::Saves && frames[depth].saved_at != 0) {
            let again = Frame::new(step.spot, Origin::Call(frames[depth].saved_at), step.ticks);
            self.close_from(depth + 1, EventKind::Unwind, step.ticks);
            self.open(again, EventKind::Resume, step.ticks);
            return Ok(());
        }
        let mut own = self.depths().filter(|&depth| frames[depth].function == step.spot.function);
        let catches = |&depth: &usize| match frames.get(depth + 1).map(|callee| callee.origin) {
            Some(Origin::Call(address)) => self.image.landing_pad(address) == Some(step.address),
            _ => false,
        };
        let has_saved = |address: Option<u64>| {
            own.clone()
                .find(|&depth| frames[depth].saved_at != 0 && address.is_none_or(|at| at == frames[depth].saved_at))
        };
        let expecting =
            own.clone().take(256).find(catches).or_else(|| has_saved(Some(step.address))).or_else(|| has_saved(None));
        let is_unwinding = || frames.iter().rev().take(4).any(|frame| frame.role == Role::Unwinds);
        match expecting.or_else(|| own.next()) {
            Some(depth) => self.close_from(depth + 1, EventKind::Unwind, step.ticks),
            None if is_unwinding() && frames[0].origin == Origin::Unknown => self.reveal(step, Origin::Left),
            None => return Err(Unexplained),
        }
        Ok(())
    }
}

/// Whether a thread that stopped at `stop` is merely going on at `address`. That may be two bytes earlier, since the
/// kernel restarts a system call by going back over its instruction.
pub fn is_same_place(stop: u64, address: u64) -> bool {
    matches!(stop.wrapping_sub(address), 0 | 2)
}
