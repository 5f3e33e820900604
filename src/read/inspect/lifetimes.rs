//! Whether a global that the crashed code was using had yet to be initialised, or had been destroyed by `exit`.

use super::Scene;
use super::history::pointers;
use super::machine::{Code, Effect, Instruction, Operand, follows_values};
use crate::base::bytes::words;
use crate::base::library_functions::is_constructor;
use crate::model::ids::Tid;
use crate::model::inspection::FaultingInstruction;
use crate::model::inspection::runtime::{Stage, UntimelyGlobal};
use crate::read::image::{Global, Module, demangle};

const MAX_FRAMES: usize = 96;
/// How many instructions before the crash, or before the call that led to it, may name the global.
const LOOK_BACK: usize = 64;
/// Unoptimised C++ has several frames of its library inside the function that named the global.
const NAMING_FRAMES: usize = 8;
const MAX_INITIALISERS: usize = 4096;
const MAX_DATA_SIZE: u64 = 1 << 20;
/// The functions into which gcc and clang put a file's initialisers. Clang numbers its own after a dot.
const INITIALISERS: &[&str] = &[
    "_Z41__static_initialization_and_destruction_0ii",
    "_Z41__static_initialization_and_destruction_0v",
    "__cxx_global_var_init",
];
/// The kind that glibc gives an entry of its list of exit handlers just before it calls the handler.
const SPENT_HANDLER: u64 = 0;

impl Scene<'_> {
    pub(super) fn untimely_global(&self, thread: usize, fault: Option<&FaultingInstruction>) -> Option<UntimelyGlobal> {
        if !follows_values(self.process.arch) || self.is_paused {
            return None;
        }
        // A crash handler may call `exit`, and what that destroys was whole at the crash.
        let is_in_handler = self.stacks[thread].stack.frames.iter().take(MAX_FRAMES).any(|frame| frame.is_signal);
        let exiting = if is_in_handler || self.fault_ticks.is_some() { None } else { self.exiting_thread() };
        let initialising = self.running_initialiser(thread);
        if exiting.is_none() && initialising.is_none() {
            return None;
        }
        let to_come = initialising.map(|(module, index)| self.addresses_yet_to_be_set(thread, module, index));
        self.globals_in_use(thread, fault).into_iter().find_map(|global| {
            let is_to_come = to_come.iter().flatten().any(|&address| holds(&global, address));
            let is_uninitialised =
                is_to_come && self.is_untouched(thread, &global) && !self.is_being_constructed(thread, &global);
            let stage = if is_uninitialised { Stage::Uninitialised } else { self.stage_of_exit(&global, exiting?)? };
            Some(UntimelyGlobal { name: global.name, stage })
        })
    }

    fn code_addresses_of(&self, thread: usize) -> impl Iterator<Item = u64> {
        self.stacks[thread].stack.frames.iter().take(MAX_FRAMES).map(|frame| frame.code_address())
    }

    /// The globals from which the bad value came. If it is not known to come from one: those that the innermost frames
    /// point to, and those that the program's innermost code had just named.
    fn globals_in_use(&self, thread: usize, fault: Option<&FaultingInstruction>) -> Vec<Global> {
        let holders = fault.iter().flat_map(|fault| &fault.operand).flat_map(|operand| &operand.holders);
        let traced: Vec<Global> = holders.filter_map(|holder| self.image.global_at(holder.address?)).collect();
        if !traced.is_empty() {
            return traced;
        }
        let is_in_program = |address: &u64| self.is_in_own_module(*address);
        // The callers of `exit` are done with what they hold. The outermost of them is `_start`, which holds nothing.
        let is_inside = |&address: &u64| !self.is_in_exit(address);
        let has_callers_of_exit =
            self.code_addresses_of(thread).skip_while(is_inside).filter(is_in_program).count() > 1;
        let pointers = if has_callers_of_exit { Vec::new() } else { pointers::of_thread(self, thread) };
        let pointed_to = pointers.into_iter().map(|pointer| pointer.address);
        let inside = self.code_addresses_of(thread).take_while(is_inside);
        let named = inside.filter(is_in_program).take(NAMING_FRAMES).flat_map(|address| {
            let instructions = self.code_around(address).map(|code| code.instructions).unwrap_or_default();
            let before = instructions.iter().rev().skip_while(|each| each.address > address).take(LOOK_BACK);
            before.filter_map(named_address).collect::<Vec<_>>()
        });
        pointed_to.chain(named).filter_map(|address| self.image.global_at(address)).collect()
    }

    /// Whether the global is all zeros, or began so and has not been stored to by the initialisers at work.
    fn is_untouched(&self, thread: usize, global: &Global) -> bool {
        let bytes = self.memory.read(global.address, global.size.min(MAX_DATA_SIZE) as usize);
        if bytes.is_ok_and(|bytes| bytes.iter().all(|&byte| byte == 0)) {
            return true;
        }
        let is_in_data = |module: &Module| {
            let data = module.binary().and_then(|binary| binary.section(".data"));
            data.is_some_and(|data| {
                module.file_address(global.address).wrapping_sub(data.address) < data.bytes.len() as u64
            })
        };
        let has_named_it = |address: u64| {
            let instructions = self.code_around(address).map(|code| code.instructions).unwrap_or_default();
            instructions.iter().filter(|it| it.address <= address).filter_map(named_address).any(|it| holds(global, it))
        };
        !self.image.module_at(global.address).is_some_and(is_in_data)
            && !self.code_addresses_of(thread).filter(|&address| self.is_initialiser(address)).any(has_named_it)
    }

    /// Whether an initialiser on the stack has passed the global to a constructor as `this`.
    fn is_being_constructed(&self, thread: usize, global: &Global) -> bool {
        let constructs_it = |return_address: u64| {
            let code = self.code_around(return_address.wrapping_sub(1))?;
            let call = code.call_before(return_address)?;
            let names = self.symbols_of_target(&code.instructions[call]);
            let may_construct = names.first().is_none_or(|name| is_constructor(&demangle(name)));
            Some(may_construct && holds(global, self.constant_argument_at(&code, call, 0)?))
        };
        let callers = self.stacks[thread].stack.frames.iter().take(MAX_FRAMES).skip(1);
        callers
            .filter(|frame| self.is_initialiser(frame.code_address()))
            .any(|frame| constructs_it(frame.pc) == Some(true))
    }

    fn is_initialiser(&self, address: u64) -> bool {
        let is_compilers = |symbol: &str| INITIALISERS.contains(&symbol.split('.').next().unwrap_or_default());
        let is_listed = || Some(self.init_array(self.image.module_at(address)?).contains(&self.entry_of(address)?));
        self.image.symbols_at(address).into_iter().any(is_compilers) || is_listed() == Some(true)
    }

    fn entry_of(&self, address: u64) -> Option<u64> {
        Some(self.image.function_around(address)?.start)
    }

    /// The functions that the loader calls to initialise a module, in order.
    fn init_array(&self, module: &Module) -> Vec<u64> {
        let Some(section) = module.binary().and_then(|binary| binary.section(".init_array")) else { return Vec::new() };
        let bytes = self.memory.read(section.address.wrapping_add(module.identity.bias), section.bytes.len());
        bytes.map(|bytes| words(&bytes).take(MAX_INITIALISERS).collect()).unwrap_or_default()
    }

    /// The module that the thread is initialising, and the index in its `init_array` of the function at work.
    fn running_initialiser(&self, thread: usize) -> Option<(&Module, usize)> {
        let addresses: Vec<u64> = self.code_addresses_of(thread).collect();
        addresses.windows(2).find_map(|pair| {
            let module = self.own_module_at(pair[0])?;
            if !self.is_in_runtime(pair[1]) {
                return None;
            }
            let (entry, listed) = (self.entry_of(pair[0])?, self.init_array(module));
            // An initialiser that does nothing else may have jumped to the function.
            let jumps_there = |&function: &u64| {
                let mut before_jump = self.instructions_from(function).take(LOOK_BACK).take_while(|it| !it.is_call());
                before_jump.find_map(|it| it.jump_target()) == Some(entry) && self.is_initialiser(entry)
            };
            let index = listed.iter().position(|&function| function == entry);
            Some((module, index.or_else(|| listed.iter().position(jumps_there))?))
        })
    }

    /// What the rest of the running initialiser and the later ones store to, or register a destructor for.
    fn addresses_yet_to_be_set(&self, thread: usize, module: &Module, running: usize) -> Vec<u64> {
        let resumed = self.code_addresses_of(thread).filter(|&address| self.is_initialiser(address));
        let later = self.init_array(module).split_off(running + 1);
        let mut pending: Vec<(u64, bool)> =
            resumed.map(|it| (it, true)).chain(later.iter().map(|&it| (it, false))).collect();
        let mut addresses = Vec::new();
        for _ in 0..MAX_INITIALISERS {
            let Some((start, is_resumed)) = pending.pop() else { break };
            let Some(code) = self.code_around(start) else { continue };
            let Some(first) = code.instructions.iter().position(|it| (it.address..it.next).contains(&start)) else {
                continue;
            };
            let starts = if is_resumed { code.successors(first).to_vec() } else { vec![first] };
            for index in code.reached_avoiding(starts, &[]) {
                let instruction = &code.instructions[index];
                addresses.extend(instruction.stores().filter_map(|store| store.fixed()));
                if instruction.is_call() || code.may_jump_out(index) {
                    addresses.extend(self.registered_object(&code, index));
                    let callee = self.fixed_target(instruction).filter(|&callee| self.is_initialiser(callee));
                    pending.extend(callee.map(|callee| (callee, false)));
                }
            }
        }
        addresses
    }

    /// The object of a call that looks like `__cxa_atexit(destructor, object, &__dso_handle)`. Its name cannot tell,
    /// since its slot may not be bound yet.
    fn registered_object(&self, code: &Code, call: usize) -> Option<u64> {
        let handle = self.constant_argument_at(code, call, 2)?;
        let module = self.image.module_at(handle)?;
        let is_handle = module.variables("__dso_handle").contains(&module.file_address(handle));
        if is_handle { self.constant_argument_at(code, call, 1) } else { None }
    }

    fn is_in_exit(&self, address: u64) -> bool {
        self.image.symbols_at(address).contains(&"exit")
    }

    /// The thread that is in `exit`, and the C library.
    fn exiting_thread(&self) -> Option<(Tid, &Module)> {
        (0..self.stacks.len()).find_map(|thread| {
            let exit = self.code_addresses_of(thread).find(|&address| self.is_in_exit(address))?;
            Some((self.process.threads[thread].tid, self.image.module_at(exit)?))
        })
    }

    /// Looks the global up among the first exit handlers, which glibc keeps in its own data and runs from last to first.
    /// An entry is its kind, the handler, the object and the module's handle.
    fn stage_of_exit(&self, global: &Global, (tid, libc): (Tid, &Module)) -> Option<Stage> {
        let owner = &self.image.module_at(global.address)?.identity.range;
        let regions =
            self.process.regions.iter().filter(|it| it.writable && libc.identity.range.contains(&it.range.start));
        let size_of = |range: &std::ops::Range<u64>| range.end.saturating_sub(range.start).min(MAX_DATA_SIZE) as usize;
        let data = regions.filter_map(|region| self.memory.read(region.range.start, size_of(&region.range)).ok());
        let data: Vec<u64> = data.flat_map(|bytes| words(&bytes).collect::<Vec<_>>()).collect();
        data.windows(8).find_map(|entries| match *entries {
            [next_kind, _, _, _, SPENT_HANDLER, handler, object, handle]
                if object == global.address && handler != 0 && owner.contains(&handle) =>
            {
                Some(if next_kind == SPENT_HANDLER { Stage::Destroyed(tid) } else { Stage::LastDestroyed(tid) })
            }
            _ => None,
        })
    }
}

fn holds(global: &Global, address: u64) -> bool {
    address.wrapping_sub(global.address) < global.size
}

/// The fixed address that an instruction uses or puts in a register.
fn named_address(instruction: &Instruction) -> Option<u64> {
    match instruction.effect {
        Effect::Copy { from: Operand::Constant(constant), to: Operand::Register(_) } => Some(constant),
        _ => instruction.memory_operand?.fixed(),
    }
}
