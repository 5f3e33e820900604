//! What the program's code around a recorded call reveals. Only x86-64 code is decoded.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::Crash;
use crate::read::image::machine_code::{ARGUMENTS, PRESERVING_HOOKS, slot_of_stub};
use crate::read::inspect::Scene;
use crate::read::target::Arch;

const WATCHER_PREFIX: &str = "coretrace_watch_";
const SURVIVES_CALLS: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

fn instructions<'a>(scene: &Scene<'a>, address: u64) -> impl Iterator<Item = Instruction> + use<'a> {
    let code = match scene.process.arch {
        Arch::X86_64 => scene.image.code_at(address).unwrap_or_default(),
        Arch::Aarch64 => &[],
    };
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().take_while(|each| !each.is_invalid())
}

/// The addresses and the most public name of the function that holds `address`.
pub fn symbol_at(scene: &Scene, address: u64) -> Option<(std::ops::Range<u64>, String)> {
    let module = scene.image.module_at(address)?;
    let (symbol, bias) = (module.function_at(module.file_address(address))?, module.identity.bias);
    let name = String::from_utf8_lossy(symbol.names.first()?).into();
    Some((symbol.range.start.wrapping_add(bias)..symbol.range.end.wrapping_add(bias), name))
}

pub fn is_watcher(name: &str) -> bool {
    name.starts_with(WATCHER_PREFIX)
}

/// The function that was called directly from before `return_address`, unless the call went to the PLT. The recorder is
/// only ever reached through the PLT, so that function must have made the recorded call as a tail call.
pub fn function_called_before(scene: &Scene, return_address: u64) -> Option<u64> {
    let length = match scene.process.arch {
        Arch::X86_64 => 5,
        Arch::Aarch64 => 4,
    };
    let call = return_address.wrapping_sub(length);
    let target = match (scene.process.arch, scene.image.code_at(call)?.first_chunk::<4>()?) {
        (Arch::X86_64, [0xe8, ..]) => instructions(scene, call).next()?.near_branch_target(),
        (Arch::Aarch64, &word) if word[3] >> 2 == 0b100101 => {
            call.wrapping_add_signed(i64::from(i32::from_le_bytes(word) << 6 >> 4))
        }
        _ => return None,
    };
    symbol_at(scene, target).filter(|(range, name)| range.start == target && !is_watcher(name)).map(|_| target)
}

/// Whether a site is that of a tail call. The recorder then stores one more than the jump's address.
pub fn is_tail_call(scene: &Scene, return_address: u64) -> bool {
    instructions(scene, return_address.wrapping_sub(1)).next().is_some_and(|each| each.is_jmp_short_or_near())
}

/// The depth of the crashed thread's frame whose present instruction follows `from` with no other call in between.
pub fn frame_reached_straight(scene: &Scene, crash: &Crash, from: u64) -> Option<usize> {
    for instruction in instructions(scene, from).take(256) {
        let span = instruction.ip()..instruction.next_ip();
        let depth = crash.frames.iter().position(|(frame, _)| span.contains(&frame.code_address()));
        if depth.is_some() || matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall) {
            return depth;
        }
    }
    None
}

pub fn is_inside_allocator(scene: &Scene, crash: &Crash) -> bool {
    const PARTS: [&str; 5] = ["malloc", "calloc", "realloc", "memalign", "_int_free"];
    let allocates = |(_, name): (_, String)| PARTS.iter().any(|part| name.contains(part)) && is_watcher(&name);
    let innermost = crash.frames.first().and_then(|(frame, _)| symbol_at(scene, frame.pc));
    innermost.is_some_and(|(_, name)| name.starts_with("_int_") || name.starts_with("tcache_"))
        || crash.frames.iter().take(6).filter_map(|(frame, _)| symbol_at(scene, frame.code_address())).any(allocates)
}

/// The name of the function that a call or jump ends up in, through the PLT if need be.
fn callee(scene: &Scene, branch: &Instruction) -> Option<String> {
    let target = Some(branch.near_branch_target()).filter(|&target| target != 0)?;
    let through_stub = || symbol_at(scene, scene.memory.read_u64(slot_of_stub(instructions(scene, target))?).ok()?);
    symbol_at(scene, target).or_else(through_stub).map(|(_, name)| name)
}

/// Whether the function that holds `address` calls one that unlocks.
pub fn can_unlock(scene: &Scene, address: u64) -> bool {
    let Some((range, _)) = symbol_at(scene, address) else { return false };
    let body = instructions(scene, range.start).take(1 << 14).take_while(|each| each.ip() < range.end);
    let mut leaving = body.filter(|each| !range.contains(&each.near_branch_target()));
    leaving.any(|each| callee(scene, &each).is_some_and(|name| name.to_lowercase().contains("unlock")))
}

/// Whether a wait is in a loop, or is followed at once by a test. True if unknown. `callers` are the return addresses
/// from the wait's own outwards, since a function that only waits leaves the loop to its caller.
pub fn waits_in_loop(scene: &Scene, callers: impl Iterator<Item = u64>) -> bool {
    let is_hook = |each: &Instruction| {
        callee(scene, each).is_some_and(|name| PRESERVING_HOOKS.contains(&&*name) || name.starts_with("__cyg_profile"))
    };
    for return_address in callers {
        let Some((function, _)) = symbol_at(scene, return_address.wrapping_sub(1)) else { break };
        let rest = || instructions(scene, return_address).take(1 << 14).take_while(|each| each.ip() < function.end);
        let leads_back = |each: Instruction| {
            !each.is_call_near() && (function.start..return_address).contains(&each.near_branch_target())
        };
        if is_tail_call(scene, return_address) || rest().any(leads_back) {
            return true;
        }
        match rest()
            .find(|each| each.flow_control() != FlowControl::Next && !is_hook(each))
            .map(|each| each.flow_control())
        {
            Some(FlowControl::Return) => {}
            flow => return flow != Some(FlowControl::Call),
        }
    }
    true
}

/// What became of a call's null result, on the path that the code takes for null.
#[derive(Default)]
pub struct Fate {
    pub is_tested: bool,
    /// Whether the null was the faulting instruction's pointer, or an argument of a call that is on the crashed stack.
    pub reaches_crash: bool,
    pub globals: Vec<u64>,
}

/// A place that may hold the null result: a register, a stack slot as its base register and offset, or a global.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Storage {
    Register(Register),
    Slot(Register, u64),
    Global(u64),
}

fn place_of(instruction: &Instruction, operand: u32) -> Option<Storage> {
    let base = instruction.memory_base();
    match instruction.try_op_kind(operand).ok()? {
        OpKind::Register => Some(Storage::Register(instruction.op_register(operand).full_register())),
        OpKind::Memory if base == Register::RIP => Some(Storage::Global(instruction.ip_rel_memory_address())),
        OpKind::Memory
            if matches!(base, Register::RSP | Register::RBP) && instruction.memory_index() == Register::None =>
        {
            Some(Storage::Slot(base, instruction.memory_displacement64()))
        }
        _ => None,
    }
}

/// Follows a call's null result through the code after the call. At a branch that does not test the result, the walk
/// goes straight on.
pub fn fate_of_null(scene: &Scene, crash: &Crash, return_address: u64) -> Fate {
    let (mut fate, mut places) = (Fate::default(), vec![Storage::Register(Register::RAX)]);
    let (mut at, mut flags_say_zero, mut factory) = (return_address, false, InstructionInfoFactory::new());
    if is_tail_call(scene, return_address) {
        return fate;
    }
    for _ in 0..200 {
        let Some(instruction) = instructions(scene, at).next() else { break };
        let holds = |register: Register| places.contains(&Storage::Register(register));
        let [first, second] = [0, 1].map(|operand| place_of(&instruction, operand));
        let [in_first, in_second] = [first, second].map(|place| place.is_some_and(|place| places.contains(&place)));
        let is_call = matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
        let is_used = holds(instruction.memory_base()) || instruction.flow_control() != FlowControl::Next && in_first;
        let is_on_stack = |(frame, _): &(&crate::model::capture::UnwoundFrame, _)| match frame.was_interrupted() {
            true => frame.pc == at && is_used,
            false => frame.pc == instruction.next_ip() && is_call && (is_used || ARGUMENTS.into_iter().any(holds)),
        };
        if crash.frames.iter().any(is_on_stack) {
            fate.reaches_crash = true;
            break;
        }
        at = instruction.next_ip();
        match (instruction.flow_control(), instruction.mnemonic()) {
            _ if is_call && callee(scene, &instruction).is_some_and(|name| PRESERVING_HOOKS.contains(&&*name)) => {}
            _ if is_call => {
                places.retain(|place| !matches!(place, Storage::Register(each) if !SURVIVES_CALLS.contains(each)));
            }
            (FlowControl::UnconditionalBranch, _) => at = instruction.near_branch_target(),
            (FlowControl::ConditionalBranch, Mnemonic::Je) if flags_say_zero => at = instruction.near_branch_target(),
            (FlowControl::ConditionalBranch, _) => {}
            (FlowControl::Next, Mnemonic::Test | Mnemonic::Cmp) => {
                flags_say_zero = in_first && (first == second || instruction.try_immediate(1).is_ok_and(|n| n == 0));
                fate.is_tested |= in_first;
            }
            (FlowControl::Next, mnemonic) => {
                flags_say_zero &= instruction.rflags_modified() == 0;
                let info = factory.info(&instruction);
                let writes = |access| !matches!(access, OpAccess::None | OpAccess::Read | OpAccess::CondRead);
                let written = info.used_registers().iter().filter(|used| writes(used.access()));
                let overwritten = first.filter(|_| writes(info.op0_access()));
                let lost: Vec<Storage> =
                    written.map(|used| Storage::Register(used.register().full_register())).chain(overwritten).collect();
                places.retain(|place| !lost.contains(place));
                places.extend(first.filter(|_| mnemonic == Mnemonic::Mov && in_second));
            }
            _ => break,
        }
    }
    let global = |place| if let Storage::Global(address) = place { Some(address) } else { None };
    fate.globals = places.into_iter().filter_map(global).collect();
    fate
}
