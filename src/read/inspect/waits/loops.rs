//! The loops that a thread is in, the variables that they poll, and the system call that it keeps making in vain.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::primitives::SPIN_LOCK;
use super::way_in::{WayIn, first_match, scoped_name};
use crate::base::runtime_code::is_machinery;
use crate::model::ids::Tid;
use crate::model::inspection::loops::{Loop, Looping, Polled, RepeatedCall};
use crate::model::waiting::SystemCall::*;
use crate::read::inspect::Scene;
use crate::read::inspect::imports::Imports;
use crate::read::inspect::machine::{Code, Effect, Flow, Instruction, Operand, Register, Walker, follows_values};
use crate::read::inspect::spelling::Namer;
use crate::read::target::SeenCall;

const MAX_FRAMES: usize = 48;
const MAX_LOOPS: usize = 12;
/// A longer loop does work, and a loop that reads more words than this is not waiting for any one of them.
const MAX_INSTRUCTIONS: usize = 256;
const MAX_POLLED: usize = 2;
/// A loop may poll through a getter, and in unoptimised code through that one's helpers.
const MAX_DEPTH: u32 = 3;
const MAX_OF_GETTER: usize = 96;
/// How far beneath a frame the variables of its getters may lie.
const ROOM_OF_GETTERS: u64 = 16 << 10;
const LEAST_REPEATS: u32 = 3;
const MAX_CALLS: usize = 256;
#[rustfmt::skip]
const NEVER_RETURN: &[&str] = &[
    "exit", "_exit", "_Exit", "quick_exit", "abort", "err", "errx", "pthread_exit", "*longjmp*", "__assert_fail",
    "__stack_chk_fail", "__cxa_throw*", "__cxa_rethrow", "_Unwind_Resume", "std::__throw_*", "std::terminate",
];

pub fn read(scene: &Scene, namer: &mut Namer, thread: usize, way: &WayIn) -> Looping {
    let (stopped, unwound) = (&scene.process.threads[thread], &scene.stacks[thread]);
    let mut polled = |address: u64, size: usize, is_spin_lock: bool| Polled {
        variable: namer.variable(stopped.tid, address),
        size: size as u8,
        is_spin_lock,
        uses: Vec::new(),
    };
    let mut loops = Vec::new();
    // `pthread_spin_lock` leaves its argument in place, and the frame that called it need not be in a loop.
    if way.has(SPIN_LOCK.waits)
        && let Some(lock) = stopped.registers.get(scene.convention().arguments[0])
        && let Some(frame) = way.own_frame.map(|own| unwound.stack.frames[own])
    {
        loops.push(Loop { frame: frame.pc, code_address: frame.code_address(), polled: vec![polled(lock, 4, true)] });
    }
    for (frame, state) in unwound.stack.frames.iter().zip(&unwound.states).take(MAX_FRAMES) {
        if !scene.is_in_own_module(frame.code_address()) || loops.len() >= MAX_LOOPS {
            continue;
        }
        let Some(mut code) = scene.code_around(frame.code_address()) else { continue };
        // It need be no call, since the thread may be in the recorder's copy of a patched instruction.
        let here = code.instructions.iter().position(|each| (each.address..each.next).contains(&frame.code_address()));
        if here.is_some_and(|here| innermost_loop(&code, here).is_some()) {
            code.end_paths_at(&final_calls(scene, &code));
        }
        let Some((here, (body, closing))) = here.and_then(|here| Some((here, innermost_loop(&code, here)?))) else {
            continue;
        };
        let round: Vec<&Instruction> = body.iter().map(|&index| &code.instructions[index]).collect();
        let stack_pointer = frame.stack_pointer.unwrap_or(0);
        let own_frame = stack_pointer.saturating_sub(ROOM_OF_GETTERS)..=state.cfa.unwrap_or(stack_pointer);
        let walker = Walker::in_frame(scene.process.arch, scene.memory, &state.registers);
        let start = body.iter().position(|&index| index == here).unwrap_or(0);
        let words = polled_words(scene, walker, &round, start, own_frame);
        let polled = words.into_iter().map(|(address, size)| polled(address, size, false)).collect();
        loops.push(Loop { frame: frame.pc, code_address: code.instructions[closing].address, polled });
    }
    let seen = scene.process.seen_calls.iter().filter(|call| call.tid == stopped.tid).map(|call| call.number);
    let mut calls = seen.chain(stopped.registers.system_call).map(|number| scene.system_call(number));
    let has_pauses = calls.any(|call| {
        call.is_sleep()
            || matches!(call, Futex | Poll | Ppoll | Select | Pselect6 | EpollWait | EpollPwait | EpollPwait2)
    });
    Looping { tid: stopped.tid, loops, has_pauses, repeated_call: repeated_call(scene, stopped.tid) }
}

/// The calls that do not return. Any code may lie after one, and would seem to close a loop.
fn final_calls(scene: &Scene, code: &Code) -> Vec<usize> {
    let mut imports = Imports::default();
    let can_leave = |callee: Code| {
        let mut instructions = callee.instructions.iter().enumerate();
        instructions.any(|(index, each)| each.flow == Flow::Return || callee.may_jump_out(index))
    };
    let mut is_final = |call: &Instruction| match imports.name_of(scene, call) {
        Some(name) => first_match(&[scoped_name(&name)], NEVER_RETURN).is_some(),
        None => {
            let callee = scene.fixed_target(call).and_then(|target| Some((target, scene.code_around(target)?)));
            callee.is_some_and(|(target, callee)| callee.entry == target && !can_leave(callee))
        }
    };
    let calls = code.instructions.iter().enumerate().filter(|(_, each)| each.is_call()).take(MAX_CALLS);
    calls.filter(|(_, call)| is_final(call)).map(|(index, _)| index).collect()
}

/// The indices of the instructions of the smallest loop through `here`, and that of the jump which closes it.
fn innermost_loop(code: &Code, here: usize) -> Option<(Vec<usize>, usize)> {
    let ahead = code.reached_avoiding(code.successors(here).to_vec(), &[]);
    if !ahead.contains(&here) {
        return None;
    }
    let back_jump = |&index: &usize| {
        Some(code.index_of(code.instructions[index].jump_target()?).filter(|&head| head <= index)?..=index)
    };
    let mut spans: Vec<RangeInclusive<usize>> = ahead.iter().filter_map(back_jump).collect();
    spans.sort_by_key(|span| (!span.contains(&here), span.end() - span.start(), *span.start()));
    // A jump backwards alone is no loop, since compilers move rare paths to a function's end.
    let leads_back = |span: &RangeInclusive<usize>| code.reached_avoiding([*span.start()], &[]).contains(&here);
    let span = spans.into_iter().take(MAX_LOOPS).find(leads_back)?;
    let body =
        if span.contains(&here) { span.clone().filter(|index| ahead.contains(index)).collect() } else { Vec::new() };
    Some((body, *span.end()))
}

/// The accesses of one round of a loop.
#[derive(Default)]
struct Round {
    /// The size of each read, by its address.
    reads: BTreeMap<u64, usize>,
    /// The words that a comparison or an atomic exchange depends on, or that a getter returns.
    tested: Vec<u64>,
    writes: Vec<u64>,
}

/// The address and the size of each word that two rounds in a row read and test, and do not write but by an atomic exchange.
fn polled_words(
    scene: &Scene,
    mut walker: Walker,
    body: &[&Instruction],
    start: usize,
    own_frame: RangeInclusive<u64>,
) -> Vec<(u64, usize)> {
    if body.len() > MAX_INSTRUCTIONS || !follows_values(scene.process.arch) {
        return Vec::new();
    }
    let [first, second] = [(); 2].map(|()| {
        let mut round = Round::default();
        round.walk(scene, &mut walker, body[start..].iter().chain(&body[..start]).copied(), 0);
        round
    });
    let is_polled = |(address, _): &(u64, usize)| {
        first.reads.contains_key(address)
            && second.tested.contains(address)
            && !second.writes.contains(address)
            && !own_frame.contains(address)
            && scene.process.region_at(*address).is_some_and(|region| region.writable)
    };
    let mut words: Vec<(u64, usize)> =
        second.reads.iter().map(|(&address, &size)| (address, size)).filter(is_polled).collect();
    // A pointer is read on the way to what is polled.
    let is_pointer = |&(address, size): &(u64, usize)| {
        size == 8 && scene.memory.read_u64(address).is_ok_and(|value| scene.process.region_at(value).is_some())
    };
    words.retain(|word| !is_pointer(word));
    if words.len() > MAX_POLLED { Vec::new() } else { words }
}

impl Round {
    fn walk<'a>(
        &mut self,
        scene: &Scene,
        walker: &mut Walker,
        instructions: impl Iterator<Item = &'a Instruction>,
        depth: u32,
    ) {
        for instruction in instructions {
            if instruction.is_call() {
                self.walk_callee(scene, walker.clone(), instruction, depth);
                walker.pass_over_call();
                continue;
            }
            let accesses = if instruction.flow == Flow::Next { &instruction.accesses[..] } else { &[] };
            for access in accesses {
                let Some(address) = walker.address_of(access.address) else { continue };
                if access.is_write && !instruction.is_atomic_exchange {
                    self.writes.push(address);
                } else if (1..=8).contains(&access.address.size) {
                    self.reads.insert(address, access.address.size);
                    self.tested.extend(instruction.is_atomic_exchange.then_some(address));
                }
            }
            if let Effect::Compare { left, right } = instruction.effect {
                self.tested.extend([left, right].into_iter().filter_map(|operand| walker.source_of(operand)));
            }
            if instruction.flow == Flow::Return {
                self.tested.extend(walker.source_of(Operand::Register(Register::whole(scene.convention().results[0]))));
            }
            walker.step(instruction);
        }
    }

    fn walk_callee(&mut self, scene: &Scene, mut walker: Walker, call: &Instruction, depth: u32) {
        let Flow::Call(Operand::Constant(target)) = call.flow else { return };
        let is_function = scene.image.function_around(target).is_some_and(|function| function.start == target);
        let is_followed =
            depth < MAX_DEPTH && is_function && !scene.image.symbols_at(target).iter().all(|name| is_machinery(name));
        if is_followed
            && let Some(code) = scene.code_around(target)
            && code.instructions.len() <= MAX_OF_GETTER
        {
            walker.enter(call.next);
            self.walk(scene, &mut walker, code.instructions.iter(), depth + 1);
        }
    }
}

/// The call that the thread was seen to make most often with one result, which was an error or said that nothing came.
fn repeated_call(scene: &Scene, tid: Tid) -> Option<RepeatedCall> {
    /// The kernel's own codes for a call that a stop has interrupted lie from here on.
    const FIRST_RESTART_CODE: i64 = 512;
    let seen = scene.process.seen_calls.iter().filter(|call| call.tid == tid);
    let seen: Vec<&SeenCall> =
        seen.filter(|call| call.result > -FIRST_RESTART_CODE && call.result != -i64::from(libc::EINTR)).collect();
    let repeated = |first: &&SeenCall| {
        let call = scene.system_call(first.number);
        let has_descriptor = matches!(
            call,
            Read | Readv | Recvfrom | Recvmsg | Write | Writev | Sendto | Sendmsg | Accept | Accept4 | Flock | Fcntl
        );
        let gave_nothing = matches!(call, Read | Readv | Recvfrom | Recvmsg | Write | Wait4) && first.result == 0;
        let alike =
            seen.iter().filter(|each| (each.number, each.first_argument) == (first.number, first.first_argument));
        let is_in_vain = (first.result < 0 || gave_nothing)
            && call != Futex
            && alike.clone().all(|each| each.result == first.result);
        is_in_vain.then(|| RepeatedCall {
            call,
            descriptor: has_descriptor.then_some(first.first_argument as i32),
            errno: (first.result < 0).then_some(-first.result as i32),
            count: alike.count() as u32,
        })
    };
    seen.iter()
        .filter_map(repeated)
        .filter(|repeated| repeated.count >= LEAST_REPEATS)
        .max_by_key(|repeated| repeated.count)
}
