//! What each frame would let go of if an exception or a panic passed through it.
//!
//! Rust's locks and `call_once` name no owner. But the compiler knows which guards are alive at each call, temporaries
//! included, and writes a landing pad that drops just those. So the pad is walked with the frame's registers.

use rustc_hash::{FxHashMap, FxHashSet};

use super::way_in::WaysIn;
use crate::model::inspection::waits::Holding;
use crate::read::image::demangle;
use crate::read::inspect::Scene;
use crate::read::inspect::imports::Imports;
use crate::read::inspect::machine::{Address, Effect, Flow, Instruction, Operand, Register, Walker, follows_values};

const MAX_FRAMES: usize = 64;
/// How many instructions are walked for one frame, and in all. A live process stays stopped meanwhile.
const STEPS_OF_FRAME: usize = 2_000;
const MAX_STEPS: usize = 200_000;
const MAX_DEPTH: usize = 4;
/// Parts of the names of the functions in which a pad ends.
const ENDS: [&str; 5] = ["_Unwind_Resume", "__cxa_begin_catch", "terminate", "::cleanup", "core::panicking::"];
/// Parts of the names of the functions that wait for a lock. A pad that calls one has a destructor that takes the lock.
const TAKERS: [&str; 6] = [
    "lock_contended",
    "read_contended",
    "write_contended",
    "::lock_slow",
    "::lock_shared_slow",
    "::lock_exclusive_slow",
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dropped {
    /// The pad changes the word, or drops a guard that points to it.
    Lock,
    Sender,
    Receiver,
}

struct Cleanup {
    dropped: Dropped,
    address: u64,
    holding: Holding,
}

pub struct Cleanups(Vec<Cleanup>);

/// An instruction, with the return addresses of the calls that led to it.
type Point = (u64, Vec<u64>);

#[derive(Clone)]
struct Path<'a> {
    point: Point,
    walker: Walker<'a>,
    /// Whether the last comparison found a drop flag clear, if it was of a known one.
    is_flag_clear: Option<bool>,
}

/// The walk through one landing pad.
struct Pad<'a, 'b> {
    scene: &'a Scene<'a>,
    imports: &'b mut Imports,
    successors: FxHashMap<Point, Vec<Point>>,
    /// In the order of the walk, so that the innermost guard comes first.
    drops: Vec<(Dropped, u64, Point)>,
    taken: FxHashSet<u64>,
    /// The first point that drops a guard or swaps a word.
    first_unlock: Option<Point>,
    /// The points at which the pad is over.
    ends: FxHashSet<Point>,
}

impl Cleanups {
    pub fn read(scene: &Scene, ways: &WaysIn) -> Self {
        let (mut all, mut imports, mut steps) = (Vec::new(), Imports::default(), 0);
        let threads = if follows_values(scene.process.arch) { &scene.process.threads[..] } else { &[] };
        for (index, (thread, unwound)) in threads.iter().zip(scene.stacks).enumerate() {
            // A wait for a condition keeps its guard, and has let go of the mutex.
            let way = ways.of_thread(index);
            let mut has_idle_guard = way.has(&["*Condvar::wait*"]);
            if has_idle_guard && way.has(&["parking_lot*"]) {
                continue;
            }
            for (depth, (frame, state)) in unwound.stack.frames.iter().zip(&unwound.states).enumerate().take(MAX_FRAMES)
            {
                if frame.was_interrupted() || steps >= MAX_STEPS {
                    continue;
                }
                let Some(start) = scene.image.landing_pad(frame.pc) else { continue };
                let walker = Walker::in_frame(scene.process.arch, scene.memory, &state.registers);
                let mut pad = Pad::walk(scene, &mut imports, start, walker);
                steps += pad.successors.len();
                if has_idle_guard && way.own_frame.is_none_or(|own| depth <= own) {
                    has_idle_guard = !pad.forget_first_unlock();
                }
                for &(dropped, address, _) in pad.drops.iter().filter(|(_, address, _)| !pad.taken.contains(address)) {
                    let holding = Holding {
                        tid: scene.inner_tid(thread),
                        is_confirmed: dropped == Dropped::Lock && pad.always_drops(start, address),
                        frame: Some(frame.pc),
                        ..Holding::default()
                    };
                    all.push(Cleanup { dropped, address, holding });
                }
            }
        }
        Self(all)
    }

    /// The threads that would let go of the lock, each once.
    pub fn of_lock(&self, lock: u64) -> Vec<Holding> {
        self.holdings(|cleanup| cleanup.dropped == Dropped::Lock && cleanup.address == lock)
    }

    /// The threads that have one end of a channel. `is_channel` is asked about the address in each such end.
    pub fn of_channel(&self, end: Dropped, is_channel: impl Fn(u64) -> bool) -> Vec<Holding> {
        self.holdings(|cleanup| cleanup.dropped == end && is_channel(cleanup.address))
    }

    fn holdings(&self, is_wanted: impl Fn(&Cleanup) -> bool) -> Vec<Holding> {
        let mut holdings: Vec<Holding> =
            self.0.iter().filter(|each| is_wanted(each)).map(|each| each.holding.clone()).collect();
        holdings.dedup_by_key(|holding| holding.tid);
        holdings
    }
}

impl<'a, 'b> Pad<'a, 'b> {
    fn walk(scene: &'a Scene<'a>, imports: &'b mut Imports, start: u64, walker: Walker<'a>) -> Self {
        let (successors, drops, taken, ends) = Default::default();
        let mut pad = Self { scene, imports, successors, drops, taken, first_unlock: None, ends };
        let mut pending = vec![Path { point: (start, Vec::new()), walker, is_flag_clear: None }];
        while let Some(path) = pending.pop() {
            let point = path.point.clone();
            if pad.successors.contains_key(&point) {
                continue;
            }
            let has_steps_left = pad.successors.len() < STEPS_OF_FRAME;
            let instruction = if has_steps_left { scene.instructions_from(point.0).next() } else { None };
            let Some(instruction) = instruction else {
                pad.ends.insert(point);
                continue;
            };
            let next = pad.step(path, &instruction);
            pad.successors.insert(point, next.iter().map(|path| path.point.clone()).collect());
            pending.extend(next);
        }
        pad
    }

    /// The paths that go on from an instruction.
    fn step(&mut self, mut path: Path<'a>, instruction: &Instruction) -> Vec<Path<'a>> {
        let at = |mut path: Path<'a>, address: u64| {
            path.point.0 = address;
            path
        };
        let is_in_function = |target: u64| {
            self.scene.image.function_around(target) == self.scene.image.function_around(instruction.address)
        };
        match instruction.flow {
            Flow::Next => {
                self.note_stores(&path, instruction);
                if instruction.changes_flags {
                    path.is_flag_clear = self.is_flag_clear(&path.walker, instruction);
                }
                path.walker.step(instruction);
                vec![at(path, instruction.next)]
            }
            // A flag is tested only by `je` and `jne`.
            Flow::Branch { target, is_if_equal } => match path.is_flag_clear {
                Some(is_clear) => vec![at(path, if is_clear == is_if_equal { target } else { instruction.next })],
                None => vec![at(path.clone(), target), at(path, instruction.next)],
            },
            Flow::Jump(Operand::Constant(target)) if is_in_function(target) => vec![at(path, target)],
            Flow::Call(_) | Flow::Jump(_) => self.call(path, instruction).into_iter().collect(),
            Flow::Return => self.leave(path).into_iter().collect(),
            Flow::Stop => Vec::new(),
        }
    }

    fn leave(&mut self, mut path: Path<'a>) -> Option<Path<'a>> {
        let Some(return_address) = path.point.1.pop() else {
            self.ends.insert(path.point);
            return None;
        };
        path.walker.leave();
        path.point.0 = return_address;
        Some(path)
    }

    fn is_flag_clear(&self, walker: &Walker, instruction: &Instruction) -> Option<bool> {
        let Effect::Compare { left, right: Operand::Constant(0) | Operand::Other } = instruction.effect else {
            return None;
        };
        let flag = match left {
            Operand::Register(Register { number, size: 1 }) => {
                walker.number_in(Operand::Register(Register::whole(number)))? as u8
            }
            Operand::Memory(slot) if slot.size == 1 => {
                *self.scene.memory.read(walker.address_of(slot)?, 1).ok()?.first()?
            }
            _ => return None,
        };
        (flag <= 1).then_some(flag == 0)
    }

    fn note_stores(&mut self, path: &Path, instruction: &Instruction) {
        let is_on_stack =
            |base: Option<Register>| base.is_some_and(|base| base.number == self.scene.process.arch.stack_pointer());
        for slot in instruction.stores().filter(|slot| !is_on_stack(slot.base)) {
            self.drops.extend(path.walker.address_of(slot).map(|address| (Dropped::Lock, address, path.point.clone())));
            if instruction.is_atomic_exchange {
                self.first_unlock.get_or_insert(path.point.clone());
            }
        }
    }

    /// Goes into the glue that drops a value's parts, and passes over any other call.
    fn call(&mut self, mut path: Path<'a>, instruction: &Instruction) -> Option<Path<'a>> {
        let scene = self.scene;
        let target = scene.fixed_target(instruction).or_else(|| path.walker.number_in(instruction.indirect_target()?));
        let symbol = target.and_then(|target| Some(scene.image.symbols_at(target).first()?.to_string()));
        let name = demangle(&symbol.or_else(|| self.imports.name_of(scene, instruction)).unwrap_or_default());
        if ENDS.iter().any(|end| name.contains(end)) || target.is_none() && !instruction.is_call() {
            // A panic in a destructor is no way out of the pad.
            if !name.contains("core::panicking::") {
                self.ends.insert(path.point);
            }
            return None;
        }
        let arguments =
            scene.convention().arguments[..2].iter().map(|&number| Operand::Register(Register::whole(number)));
        let arguments: Vec<u64> = arguments.filter_map(|register| path.walker.number_in(register)).collect();
        if TAKERS.iter().any(|taker| name.contains(taker)) {
            self.taken.extend(arguments.first());
        }
        if let Some(dropped) = dropped_by(&name) {
            self.note_drop(dropped, &path);
        } else if name.contains("drop_in_place")
            && path.point.1.len() < MAX_DEPTH
            && let Some(target) = target
        {
            if instruction.is_call() {
                path.walker.enter(instruction.next);
                path.point.1.push(instruction.next);
            }
            path.point.0 = target;
            return Some(path);
        }
        path.walker.pass_over_call();
        path.point.0 = instruction.next;
        if instruction.is_call() { Some(path) } else { self.leave(path) }
    }

    /// A guard and a channel's end are two words, one of which is the pointer. They are passed in memory, or in registers
    /// where the optimiser has taken them apart.
    fn note_drop(&mut self, dropped: Dropped, path: &Path) {
        let [first, second] = [0, 1].map(|position| Register::whole(self.scene.convention().arguments[position]));
        let in_memory = [0, 8].map(|offset| Operand::Memory(Address::at(first, offset, 8)));
        let on_stack = |address: &u64| self.scene.is_in_a_frame(*address);
        let words = match path.walker.number_in(Operand::Register(first)).filter(on_stack) {
            // A lock may itself lie on a stack.
            Some(_) => [Operand::Register(first)].into_iter().chain(in_memory).collect(),
            None => vec![Operand::Register(first), Operand::Register(second)],
        };
        let pointers = words.into_iter().filter_map(|word| path.walker.number_in(word));
        let pointers = pointers.filter(|&pointer| self.scene.process.region_at(pointer).is_some());
        let pointers = pointers.filter(|pointer| dropped == Dropped::Lock || !on_stack(pointer));
        self.drops.extend(pointers.map(|pointer| (dropped, pointer, path.point.clone())));
        if dropped == Dropped::Lock {
            self.first_unlock.get_or_insert(path.point.clone());
        }
    }

    /// Returns whether the pad has an unlock.
    fn forget_first_unlock(&mut self) -> bool {
        let Some(first) = &self.first_unlock else { return false };
        self.taken.extend(self.drops.iter().filter(|(.., point)| point == first).map(|&(_, address, _)| address));
        true
    }

    /// Whether no path leads through the pad without letting go of what is at `address`.
    fn always_drops(&self, start: u64, address: u64) -> bool {
        let drops_it = |point: &Point| self.drops.iter().any(|(_, each, at)| *each == address && at == point);
        let first = (start, Vec::new());
        let (mut pending, mut seen) = (vec![&first], FxHashSet::default());
        while let Some(point) = pending.pop() {
            if drops_it(point) || !seen.insert(point) {
                continue;
            }
            if self.ends.contains(point) {
                return false;
            }
            pending.extend(self.successors.get(point).into_iter().flatten());
        }
        true
    }
}

/// What a function drops, if it is the destructor of a guard or of a channel's end, and not of something that has one.
fn dropped_by(function: &str) -> Option<Dropped> {
    let of_type = match function.split_once("drop_in_place") {
        Some((_, argument)) => argument.trim_start_matches([':', '<']),
        None if function.ends_with("Drop>::drop") => function.strip_prefix('<')?,
        None => return None,
    };
    let path = of_type.split(['<', '>', ' ']).next()?;
    if !["std::", "lock_api::"].iter().any(|library| path.starts_with(library)) {
        return None;
    }
    match path.rsplit("::").next()? {
        "Sender" | "SyncSender" => Some(Dropped::Sender),
        "Receiver" => Some(Dropped::Receiver),
        name if name.ends_with("Guard") => Some(Dropped::Lock),
        _ => None,
    }
}

#[test]
fn only_a_guards_own_destructor_drops_a_lock() {
    let guard = "std::sync::poison::mutex::MutexGuard<u32>";
    for function in [format!("core::ptr::drop_in_place<{guard}>"), format!("<{guard} as core::ops::drop::Drop>::drop")]
    {
        assert!(dropped_by(&function) == Some(Dropped::Lock), "{function}");
    }
    for of_type in [format!("core::option::Option<{guard}>"), "app::ScopeGuard".into()] {
        assert!(dropped_by(&format!("core::ptr::drop_in_place::<{of_type}>")).is_none(), "{of_type}");
    }
}
