//! Follows a value through a call of a function that only fetches it, such as `operator->`, `operator[]` and `get` are
//! in unoptimised C++. Such a function is told by its code: it stores nothing outside its own stack.

use std::rc::Rc;

use crate::read::inspect::Scene;
use crate::read::inspect::machine::{Code, Flow, Operand, Register, Walker};

/// Bounds the instructions of all paths together.
const MAX_STEPS: usize = 1500;
const MAX_DEPTH: usize = 12;

/// What an accessor returned.
#[derive(Clone, Copy, PartialEq)]
pub struct Fetched {
    pub value: u64,
    /// The word of the process's memory to which it added an offset or an index, if any.
    pub loaded_from: Option<u64>,
}

#[derive(Clone)]
struct Path<'a> {
    walker: Walker<'a>,
    /// Each function that the path is in, with its next instruction.
    calls: Vec<(Rc<Code>, usize)>,
}

impl Scene<'_> {
    /// Runs a function on the memory as it is now. `None` unless every path that returns gives the same result.
    pub(super) fn fetched_by(&self, entry: u64, arguments: &[Option<u64>]) -> Option<Fetched> {
        let start_of = |entry: u64| {
            let code = self.code_around(entry).filter(|code| code.entry == entry && code.is_exact)?;
            let index = code.index_of(entry)?;
            Some((Rc::new(code), index))
        };
        let mut walker = Walker::new(self.process.arch, Some(self.memory));
        for (&register, value) in self.convention().arguments.iter().zip(arguments) {
            if let Some(value) = *value {
                walker.set(register, value);
            }
        }
        let result = Operand::Register(Register::whole(self.convention().results[0]));
        let (mut paths, mut found) = (vec![Path { walker, calls: vec![start_of(entry)?] }], None);
        for _ in 0..MAX_STEPS {
            let Some(mut path) = paths.pop() else { return found };
            let (code, index) = path.calls.pop()?;
            let instruction = &code.instructions[index];
            if !instruction.is_call() && instruction.stores().any(|memory| !path.walker.is_on_stack(memory)) {
                return None;
            }
            match instruction.flow {
                Flow::Return if path.calls.is_empty() => {
                    let fetched =
                        Fetched { value: path.walker.number_in(result)?, loaded_from: path.walker.source_of(result) };
                    if *found.get_or_insert(fetched) != fetched {
                        return None;
                    }
                    continue;
                }
                Flow::Return => _ = path.walker.leave(),
                Flow::Call(_) => {
                    // A check that fails leads to a call which is its function's last instruction, or never returns.
                    let Some(next) = code.index_of(instruction.next) else { continue };
                    let target = self.fixed_target(instruction)?;
                    if path.calls.len() >= MAX_DEPTH {
                        return None;
                    }
                    let callee = start_of(target)?;
                    if !callee.0.can_leave_avoiding([callee.1], &[]) {
                        continue;
                    }
                    path.walker.enter(instruction.next);
                    path.calls.extend([(code, next), callee]);
                }
                Flow::Stop => continue,
                _ if code.may_jump_out(index) => return None,
                _ => {
                    path.walker.step(instruction);
                    for &next in code.successors(index) {
                        let mut fork = path.clone();
                        fork.calls.push((code.clone(), next));
                        paths.push(fork);
                    }
                    continue;
                }
            }
            paths.push(path);
        }
        None
    }
}
