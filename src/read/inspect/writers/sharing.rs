//! The containers and fields from which the crashed thread had its bad pointer, and what other threads do to them.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::Search;
use super::program::{Function, Write};
use super::target::Target;
use super::values::{Source, Value};
use crate::base::runtime_code::is_standard_library;
use crate::format::ring::history::address_in;
use crate::model::capture::UnwoundFrame;
use crate::model::inspection::layout::Level;
use crate::model::inspection::waits::Variable;
use crate::model::inspection::writers::{ObjectWriter, SharedObject, Sharer};
use crate::read::image::demangle;
use crate::read::inspect::history::pointers;
use crate::read::inspect::spelling::Namer;

const MAX_FRAMES: usize = 24;
const MAX_STEPS: usize = 256;
const MAX_OBJECTS: usize = 3;
const MAX_THREADS: usize = 256;

/// A frame of the program's, with the instruction that it is at.
struct Position {
    function: Rc<Function>,
    index: usize,
    depth: usize,
}

/// A step back along a pointer: the frame, the instruction, a value, and whether the pointer was read from there.
type Step = (usize, usize, Value, bool);
type Writes = [(Rc<Function>, Vec<Write>)];

impl Search<'_> {
    pub(super) fn shared_objects(&mut self) -> Vec<SharedObject> {
        let scene = self.scene;
        let Some(crashed) = scene.crashed else { return Vec::new() };
        let positions = self.positions(crashed);
        let mut objects = Vec::new();
        for (target, user) in self.sources_of_pointer(&positions) {
            let name = target.fixed.as_ref().and_then(|fixed| Some(scene.global_named(fixed.start)?.expression));
            let Some(name) = name.or(target.field.name()) else { continue };
            let found = self.writes_where(|function, write| scene.writes_to(function, write, &target));
            if found.is_empty() {
                continue;
            }
            let object =
                self.object_in_use(crashed, &target).or_else(|| self.block_in_registers(crashed, &user, &target));
            let others = (0..scene.stacks.len()).filter(|&thread| thread != crashed).take(MAX_THREADS);
            let mut threads: Vec<Sharer> =
                [crashed].into_iter().chain(others).map(|each| self.sharer(each, &target, object, &found)).collect();
            threads[0].may_synchronise = user.function.threading.synchronises;
            let writer = |(function, writes): &(Rc<Function>, Vec<Write>)| {
                let unlocked = function.code.reached_avoiding(function.code.entrances(), &function.locking_calls);
                let bare = writes.iter().find(|write| unlocked.contains(&write.index));
                ObjectWriter { site: bare.unwrap_or(&writes[0]).site.clone(), locks_first: bare.is_none() }
            };
            objects.push(SharedObject {
                name,
                is_global: target.fixed.is_some(),
                used_at: user.function.code.instructions[user.index].address,
                writers: found.iter().map(writer).collect(),
                threads,
            });
        }
        objects
    }

    fn positions(&mut self, thread: usize) -> Vec<Position> {
        let unwound = &self.scene.stacks[thread];
        let position = |(depth, frame): (usize, &UnwoundFrame)| {
            if !self.scene.is_in_own_module(frame.code_address()) || self.scene.is_interpreters(frame.code_address()) {
                return None;
            }
            let function = self.program.function(frame.code_address())?;
            let code = &function.code;
            let index = if frame.was_interrupted() { code.index_of(frame.pc) } else { code.call_before(frame.pc) }?;
            Some(Position { function, index, depth })
        };
        let first = unwound.faulting_frame().unwrap_or(0);
        unwound.stack.frames.iter().enumerate().skip(first).take(MAX_FRAMES).filter_map(position).collect()
    }

    /// The values that the faulting instruction used as a pointer, or that a library was given.
    fn first_steps(&self, positions: &[Position]) -> VecDeque<Step> {
        let (scene, arguments) = (self.scene, self.scene.convention().arguments);
        let Some(first) = positions.first() else { return VecDeque::new() };
        let Some(state) = first.function.values.before(first.index) else { return VecDeque::new() };
        let instruction = &first.function.code.instructions[first.index];
        let starts =
            match (instruction.memory_operand.filter(|memory| memory.fixed().is_none()), instruction.indirect_target())
            {
                (Some(memory), _) => vec![state.address(memory)],
                (None, Some(target)) if instruction.memory_operand.is_none() => vec![state.operand(target)],
                _ => arguments[..2].iter().map(|&number| state.register(number)).collect(),
            };
        let is_call = instruction.is_call();
        let mut pending: VecDeque<_> = starts.into_iter().map(|at| (0, first.index, at, is_call)).collect();
        // A fault within a method of the standard library concerns the object that the program called it on.
        let is_of_library = |position: &&Position| {
            let symbols = scene.image.symbols_at(position.function.code.entry);
            symbols.first().is_some_and(|symbol| is_standard_library(&demangle(symbol), None))
        };
        let own = positions.iter().take_while(is_of_library).count();
        if own > 0
            && let Some(caller) = positions.get(own)
        {
            let object = caller.function.values.before(caller.index).map(|state| state.register(arguments[0]));
            pending.extend(object.map(|object| (own, caller.index, object, true)));
        }
        pending
    }

    /// The globals and members through which any path leads to the pointer that faulted, or that a library was given.
    fn sources_of_pointer(&self, positions: &[Position]) -> Vec<(Target, Position)> {
        let (scene, arguments) = (self.scene, self.scene.convention().arguments);
        let mut pending = self.first_steps(positions);
        let (mut seen, mut found) = (FxHashSet::default(), Vec::<(Target, Position)>::new());
        while let Some((frame, index, value, is_read)) = pending.pop_front() {
            if seen.len() >= MAX_STEPS || found.len() >= MAX_OBJECTS || !seen.insert((frame, value, is_read)) {
                continue;
            }
            let Position { function, depth, .. } = &positions[frame];
            if is_read
                && let Some(target) = scene.target_at(function, index, value, true)
                && !found.iter().any(|(known, _)| known.fixed == target.fixed && known.field.path == target.field.path)
            {
                found.push((target, Position { function: function.clone(), index, depth: *depth }));
            }
            let values = &function.values;
            for source in value.sources() {
                match source {
                    Source::Load(load) => {
                        pending.extend(values.loads.get(&load).map(|&at| (frame, load as usize, at, true)))
                    }
                    Source::Merge(..) => {
                        let inputs = values.merges.get(&source).into_iter().flatten();
                        pending.extend(inputs.map(|input| (frame, index, input.plus(value.offset), is_read)));
                    }
                    // A result is taken to come from the object that the function was called on.
                    Source::Result(call) => {
                        let object = values.before(call as usize).map(|state| state.register(arguments[0]));
                        pending.extend(object.map(|object| (frame, call as usize, object, true)));
                    }
                    Source::Stack => {
                        let held = values.before(index).and_then(|state| state.slot(value));
                        pending.extend(held.map(|held| (frame, index, held, false)));
                    }
                    Source::Argument(number) => {
                        let caller = positions.get(frame + 1).filter(|caller| caller.depth == depth + 1);
                        pending.extend(caller.and_then(|caller| {
                            let passed = caller.function.values.before(caller.index)?.register(number);
                            Some((frame + 1, caller.index, passed.plus(value.offset), is_read))
                        }));
                    }
                    Source::Zero | Source::Slot(_) | Source::Unknown => {}
                }
            }
        }
        found
    }

    /// The object with the target's member to which the innermost such variable of a thread points.
    fn object_in_use(&self, thread: usize, target: &Target) -> Option<u64> {
        let has_member = |pointer: &pointers::Pointer| {
            let is_owner = |level: &Level| {
                level.type_name == pointer.target.name() && Some(level.type_size) == pointer.target.size()
            };
            pointer.address != 0 && target.field.path.iter().any(is_owner)
        };
        pointers::of_thread(self.scene, thread).into_iter().find(has_member).map(|each| each.address)
    }

    /// A block of just the size of the target's struct to which a register of the frame points. Optimised code often
    /// has no variable for it.
    fn block_in_registers(&self, thread: usize, user: &Position, target: &Target) -> Option<u64> {
        let (history, size) = (self.history.as_ref()?, target.field.path.first()?.type_size);
        let registers = &self.scene.stacks[thread].states.get(user.depth)?.registers;
        let mapped =
            (0..16).filter_map(|number| registers.get(number)).filter(|&at| self.scene.process.region_at(at).is_some());
        mapped.into_iter().find(|&block| history.exact_size_in_use(block) == Some(size))
    }

    /// Whether a register or a pointer variable of a thread's frames has this address.
    fn holds(&self, thread: usize, address: u64) -> bool {
        let states = self.scene.stacks[thread].states.iter().take(MAX_FRAMES);
        let mut registers = states.flat_map(|state| (0..16).filter_map(|number| state.registers.get(number)));
        registers.any(|value| value == address)
            || pointers::of_thread(self.scene, thread).iter().any(|pointer| pointer.address == address)
    }

    fn sharer(&mut self, thread: usize, target: &Target, object: Option<u64>, found: &Writes) -> Sharer {
        let (scene, positions) = (self.scene, self.positions(thread));
        let stopped = &scene.process.threads[thread];
        let mut sharer = Sharer { tid: stopped.tid, ..Sharer::default() };
        sharer.may_lock = positions.iter().any(|position| position.function.threading.takes_lock);
        for (order, Position { function, index, .. }) in positions.iter().enumerate() {
            let Some((_, writes)) = found.iter().find(|(writer, _)| Rc::ptr_eq(writer, function)) else { continue };
            let code = &function.code;
            let is_at_write = writes.iter().any(|write| write.index == *index);
            let ahead = code.reached_avoiding([*index], &[]);
            let behind = code.reached_avoiding(writes.iter().map(|write| write.index), &[]);
            if is_at_write || behind.contains(index) && writes.iter().any(|write| ahead.contains(&write.index)) {
                let is_running = scene.blocked_in(&stopped.registers).is_none();
                sharer.amid_writes = Some(code.instructions[*index].address);
                sharer.is_writing = is_running && (is_at_write || order == 0);
                sharer.may_synchronise = function.threading.synchronises;
                break;
            }
        }
        let is_same =
            |object| self.object_in_use(thread, target).map_or_else(|| self.holds(thread, object), |own| own == object);
        sharer.has_object = target.fixed.is_some() || object.is_some_and(is_same);
        let (tid, Some(history)) = (scene.inner_tid(stopped), &self.history) else { return sharer };
        let is_of_writer = |at: u64| found.iter().any(|(writer, _)| writer.code.call_before(at).is_some());
        sharer.last_write = history.latest_call(Some(tid), &is_of_writer);
        sharer.locks = self.record.and_then(|record| record.thread(tid)).map(|record| {
            let holds = record.history.holds.iter().take(record.history.hold_count as usize);
            holds.map(|hold| self.lock(thread, address_in(hold.lock))).collect()
        });
        sharer
    }

    fn lock(&self, thread: usize, address: u64) -> Variable {
        Namer::new(self.scene).variable(self.scene.process.threads[thread].tid, address)
    }
}
