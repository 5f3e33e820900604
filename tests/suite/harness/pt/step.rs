//! Single-steps a program with all its threads and children, from its entry point, and logs what each one does.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, Register};
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::core::Dying;
use crate::harness::KERNEL_WRITES_CORES;

#[derive(Clone)]
pub struct Entry {
    pub pid: u32,
    pub tid: u32,
    pub action: Action,
}

#[derive(Clone)]
pub enum Action {
    /// An instruction, and the address of the next.
    Ran(Instruction, u64),
    /// A `ptwrite`, which this machine need not have, and its operand.
    Wrote(Instruction, u64),
    CalledKernel(Instruction),
    /// Before the instruction at this address.
    Interrupted(u64),
    /// A hardware transaction aborts before the instruction at `at`, and the thread goes back to `to`. Stepping never
    /// logs this, since a step would abort every transaction.
    Aborted {
        at: u64,
        to: u64,
    },
    Mapped(Mapping),
    Named {
        name: String,
        is_exec: bool,
    },
    Born {
        parent_pid: u32,
        parent_tid: u32,
    },
    Exited,
}

#[derive(Clone, PartialEq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub path: String,
}

struct Thread {
    pid: u32,
    memory: File,
    /// The instruction that it was last told to step over, unless that is a system call.
    stepping: Option<Instruction>,
    system_call: Option<i64>,
    is_in_kernel: bool,
    /// While it runs freely to its entry point: the word that the breakpoint there replaced.
    replaced: Option<i64>,
}

#[derive(Default)]
struct Stepper {
    log: Vec<Entry>,
    threads: BTreeMap<Pid, Thread>,
    mappings: BTreeMap<u32, Vec<Mapping>>,
    /// The latest process to crash, where the kernel writes no core.
    dying: Option<Dying>,
}

fn status_field(tid: Pid, name: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{tid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().into()
}

fn executable_mappings(pid: u32) -> Vec<Mapping> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let parse = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let (hex, (start, end)) = (|text| u64::from_str_radix(text, 16).unwrap(), fields[0].split_once('-')?);
        let path = fields.get(5).copied().unwrap_or("//anon").into();
        (fields[1].contains('x') && path != "[vsyscall]").then(|| Mapping {
            start: hex(start),
            end: hex(end),
            offset: hex(fields[2]),
            path,
        })
    };
    maps.lines().filter_map(parse).collect()
}

impl Stepper {
    fn log(&mut self, tid: Pid, action: Action) {
        self.log.push(Entry { pid: self.threads[&tid].pid, tid: tid.as_raw() as u32, action });
    }

    fn adopt(&mut self, tid: Pid) {
        let (pid, memory) =
            (status_field(tid, "Tgid:").parse().unwrap(), File::open(format!("/proc/{tid}/mem")).unwrap());
        self.threads
            .insert(tid, Thread { pid, memory, stepping: None, system_call: None, is_in_kernel: true, replaced: None });
        self.mappings.entry(pid).or_insert_with(|| executable_mappings(pid));
    }

    fn note_mappings(&mut self, tid: Pid) {
        let pid = self.threads[&tid].pid;
        let old = self.mappings.insert(pid, executable_mappings(pid)).unwrap();
        let new = self.mappings[&pid].clone().into_iter().filter(|mapping| !old.contains(mapping));
        new.for_each(|mapping| self.log(tid, Action::Mapped(mapping)));
    }

    /// The dynamic linker alone would take seconds to step through.
    fn run_to_entry(&mut self, tid: Pid) {
        self.adopt(tid);
        self.mappings.insert(tid.as_raw() as u32, Vec::new());
        self.log(tid, Action::Named { name: status_field(tid, "Name:"), is_exec: true });
        let auxv = fs::read(format!("/proc/{tid}/auxv")).unwrap();
        let words: Vec<u64> = auxv.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        let entry = words.chunks(2).find(|pair| pair[0] == libc::AT_ENTRY).unwrap()[1] as ptrace::AddressType;
        let word = ptrace::read(tid, entry).unwrap();
        ptrace::write(tid, entry, word & !0xff | 0xcc).unwrap();
        self.threads.get_mut(&tid).unwrap().replaced = Some(word);
        ptrace::cont(tid, None).unwrap();
    }

    /// Logs the instruction that the thread has run, if any, and returns where it is.
    fn catch_up(&mut self, tid: Pid) -> Option<libc::user_regs_struct> {
        let mut registers = ptrace::getregs(tid).ok()?;
        let thread = self.threads.get_mut(&tid).unwrap();
        let (stepped, system_call) = (thread.stepping.take(), thread.system_call.take());
        if let Some(word) = thread.replaced.take() {
            registers.rip -= 1;
            ptrace::write(tid, registers.rip as ptrace::AddressType, word).unwrap();
            ptrace::setregs(tid, registers).unwrap();
            self.note_mappings(tid);
        } else if let Some(instruction) = stepped.filter(|instruction| instruction.ip() != registers.rip) {
            thread.is_in_kernel = false;
            self.log(tid, Action::Ran(instruction, registers.rip));
        } else if let Some(libc::SYS_mmap | libc::SYS_mprotect | libc::SYS_munmap) = system_call {
            self.note_mappings(tid);
        } else if system_call == Some(libc::SYS_prctl) {
            self.log(tid, Action::Named { name: status_field(tid, "Name:"), is_exec: false });
        }
        Some(registers)
    }

    fn step(&mut self, tid: Pid, mut registers: libc::user_regs_struct) {
        let (thread, mut code) = (self.threads.get_mut(&tid).unwrap(), [0; 15]);
        thread.memory.read_at(&mut code, registers.rip).unwrap_or_default();
        let instruction = Decoder::with_ip(64, &code, registers.rip, 0).decode();
        if instruction.mnemonic() == Mnemonic::Ptwrite {
            assert_eq!(instruction.op0_register(), Register::RDI);
            thread.is_in_kernel = false;
            self.log(tid, Action::Wrote(instruction, registers.rdi));
            registers.rip = instruction.next_ip();
            ptrace::setregs(tid, registers).unwrap();
            return self.step(tid, registers);
        } else if instruction.mnemonic() == Mnemonic::Syscall {
            (thread.system_call, thread.is_in_kernel) = (Some(registers.rax as i64), true);
            self.log(tid, Action::CalledKernel(instruction));
        } else {
            assert_ne!(instruction.flow_control(), FlowControl::Interrupt);
            thread.stepping = Some(instruction);
        }
        // Another thread may have ended the process by now.
        ptrace::step(tid, None).ok();
    }

    fn interrupt(&mut self, tid: Pid, is_fault: bool) {
        let Some(registers) = self.catch_up(tid) else { return };
        if !std::mem::replace(&mut self.threads.get_mut(&tid).unwrap().is_in_kernel, true) || is_fault {
            self.log(tid, Action::Interrupted(registers.rip));
        }
    }

    /// A thread that is killed while it is stopped may be stepped past the stop at its exit.
    fn end(&mut self, tid: Pid) {
        let last = self.log.iter().rfind(|entry| entry.tid == tid.as_raw() as u32).map(|entry| entry.action.clone());
        if let Some(Action::Ran(_, next)) = last {
            self.log(tid, Action::Interrupted(next));
        }
        self.log(tid, Action::Exited);
        self.threads.remove(&tid);
    }

    fn note_fatal_signal(&mut self, tid: Pid, signal: Signal) {
        use Signal::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
        if !*KERNEL_WRITES_CORES && [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT].contains(&signal) {
            self.dying = Some(Dying::new(self.threads[&tid].pid, &ptrace::getsiginfo(tid).unwrap()));
            self.add_to_core(tid);
        }
    }

    fn add_to_core(&mut self, tid: Pid) {
        if let Some(dying) = &mut self.dying
            && dying.pid == self.threads[&tid].pid
            && let Ok(registers) = ptrace::getregs(tid)
        {
            dying.add_thread(tid, &registers);
        }
    }

    fn on_stop(&mut self, status: WaitStatus) {
        match status {
            WaitStatus::PtraceEvent(tid, _, libc::PTRACE_EVENT_EXEC) => self.run_to_entry(tid),
            WaitStatus::PtraceEvent(tid, _, libc::PTRACE_EVENT_EXIT) => {
                self.interrupt(tid, false);
                self.add_to_core(tid);
                self.end(tid);
                ptrace::cont(tid, None).ok();
            }
            WaitStatus::Exited(tid, _) | WaitStatus::Signaled(tid, ..) if self.threads.contains_key(&tid) => {
                self.end(tid)
            }
            WaitStatus::PtraceEvent(tid, ..) => {
                let child = Pid::from_raw(ptrace::getevent(tid).unwrap() as i32);
                // The child's first stop may have been seen already, and left for now.
                if !self.threads.contains_key(&child) {
                    waitpid(child, Some(WaitPidFlag::__WALL)).unwrap();
                }
                self.adopt(child);
                self.log(child, Action::Born { parent_pid: self.threads[&tid].pid, parent_tid: tid.as_raw() as u32 });
                self.step(child, ptrace::getregs(child).unwrap());
                ptrace::step(tid, None).ok();
            }
            WaitStatus::Stopped(tid, _) if !self.threads.contains_key(&tid) => self.adopt(tid),
            WaitStatus::Stopped(tid, Signal::SIGTRAP) => {
                self.catch_up(tid).into_iter().for_each(|registers| self.step(tid, registers))
            }
            WaitStatus::Stopped(tid, signal) => {
                self.interrupt(
                    tid,
                    ptrace::getsiginfo(tid).is_ok_and(|info| info.si_code > 0) && signal != Signal::SIGCHLD,
                );
                let caught = u64::from_str_radix(&status_field(tid, "SigCgt:"), 16).unwrap();
                let is_caught = caught >> (signal as i32 - 1) & 1 == 1;
                if !is_caught {
                    self.note_fatal_signal(tid, signal);
                }
                match (signal, is_caught) {
                    (Signal::SIGCHLD, false) => self.step(tid, ptrace::getregs(tid).unwrap()),
                    _ => ptrace::step(tid, signal).unwrap_or_default(),
                }
            }
            _ => {}
        }
    }
}

/// Runs the command until all its processes have ended. A crash leaves a core in its working folder.
pub fn single_step(mut command: Command) -> Vec<Entry> {
    let kernel_writes_cores = *KERNEL_WRITES_CORES;
    let prepare = move || {
        use nix::sys::resource::{Resource, getrlimit, setrlimit};
        let (_, most) = getrlimit(Resource::RLIMIT_CORE)?;
        let limit = if kernel_writes_cores { most } else { 0 };
        Ok(setrlimit(Resource::RLIMIT_CORE, limit, most).and_then(|()| ptrace::traceme())?)
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(prepare) };
    #[expect(clippy::zombie_processes, reason = "the loop below reaps it")]
    let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let first = Pid::from_raw(child.id() as i32);
    waitpid(first, None).unwrap();
    let follows = Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK;
    let stops = Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_TRACEEXIT | Options::PTRACE_O_EXITKILL;
    ptrace::setoptions(first, follows | stops).unwrap();
    let mut stepper = Stepper::default();
    stepper.run_to_entry(first);
    // Other tests' children belong to other threads.
    while let Ok(status) = waitpid(None, Some(WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD)) {
        stepper.on_stop(status);
        assert!(stepper.log.len() < 3_000_000, "the program is too long to single-step");
    }
    if let Some(dying) = stepper.dying {
        fs::write(command.get_current_dir().unwrap().join("core"), dying.core()).unwrap();
    }
    stepper.log
}
