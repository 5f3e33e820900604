//! The supported CPUs and their registers, in DWARF's numbering.

use std::sync::Arc;

use crate::base::bytes::words;

/// A supported CPU. It has no `PartialEq`, so that whatever differs by CPU is a `match`, which the compiler points out
/// when a CPU is added.
#[derive(Debug, Clone, Copy, Default)]
pub enum Arch {
    #[default]
    X86_64,
    Aarch64,
}

impl Arch {
    pub fn stack_pointer(self) -> u16 {
        match self {
            Self::X86_64 => 7,
            Self::Aarch64 => 31,
        }
    }

    /// Whether the calling convention makes a function give the register back as it found it.
    pub fn survives_calls(self, register: u16) -> bool {
        match self {
            Self::X86_64 => matches!(register, 3 | 6 | 7 | 12..=15),
            Self::Aarch64 => matches!(register, 19..=29 | 31),
        }
    }

    /// The names that gdb gives the general registers, in DWARF's order, and then that of the program counter.
    pub fn register_names(self) -> (Vec<String>, &'static str) {
        match self {
            Self::X86_64 => {
                let named = ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp"].map(String::from);
                (named.into_iter().chain((8..16).map(|number| format!("r{number}"))).collect(), "rip")
            }
            Self::Aarch64 => ((0..31).map(|number| format!("x{number}")).chain(["sp".into()]).collect(), "pc"),
        }
    }

    /// DWARF's numbers for xmm0 to xmm15, or v0 to v31.
    pub fn vector_registers(self) -> std::ops::Range<u16> {
        match self {
            Self::X86_64 => 17..33,
            Self::Aarch64 => 64..96,
        }
    }

    pub fn frame_pointer(self) -> u16 {
        match self {
            Self::X86_64 => 6,
            Self::Aarch64 => 29,
        }
    }
}

/// Any register may be unknown.
#[derive(Debug, Clone, Default)]
pub struct Registers {
    pub pc: Option<u64>,
    pub thread_pointer: Option<u64>,
    /// x86-64 only: the number of the system call that the thread is in. aarch64 keeps it in x8.
    pub system_call: Option<u64>,
    general: [u64; 32],
    known: u32,
    /// The registers that hold floating-point numbers, where the input has them.
    vectors: Option<Arc<[[u8; 16]]>>,
}

impl Registers {
    pub fn get(&self, number: u16) -> Option<u64> {
        let value = *self.general.get(usize::from(number))?;
        (self.known >> number & 1 == 1).then_some(value)
    }

    pub fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(slot) = self.general.get_mut(usize::from(number)) {
            *slot = value.unwrap_or_default();
            self.known = self.known & !(1 << number) | u32::from(value.is_some()) << number;
        }
    }

    pub fn vector(&self, arch: Arch, number: u16) -> Option<[u8; 16]> {
        self.vectors.as_ref()?.get(usize::from(number.checked_sub(arch.vector_registers().start)?)).copied()
    }

    /// From the kernel's floating-point state, as in `NT_PRFPREG`.
    pub fn set_vectors(&mut self, arch: Arch, state: &[u8]) {
        let start = match arch {
            Arch::X86_64 => 160,
            Arch::Aarch64 => 0,
        };
        let vectors = state.get(start..).and_then(|bytes| bytes.as_chunks().0.get(..arch.vector_registers().len()));
        self.vectors = vectors.map(Arc::from);
    }

    /// These registers as a caller may rely on them: any that its callee was free to overwrite is unknown.
    pub fn after_call(&self, arch: Arch) -> Self {
        let mut kept = Self { system_call: None, vectors: None, ..self.clone() };
        (0..32).filter(|&number| !arch.survives_calls(number)).for_each(|number| kept.set(number, None));
        kept
    }

    /// `places[n]` is the index among `saved` of DWARF register n.
    fn from_words(saved: &[u64], places: impl IntoIterator<Item = usize>, pc: usize) -> Self {
        let mut registers = Self { pc: saved.get(pc).copied(), ..Self::default() };
        for (number, place) in (0..).zip(places) {
            registers.set(number, saved.get(place).copied());
        }
        registers
    }

    /// From the kernel's `user_regs_struct`, as in `NT_PRSTATUS`.
    pub fn from_user_regs(arch: Arch, bytes: &[u8]) -> Self {
        let saved: Vec<u64> = words(bytes).take(34).collect();
        match arch {
            Arch::X86_64 => Self {
                thread_pointer: saved.get(21).copied().filter(|&fs_base| fs_base != 0),
                system_call: saved.get(15).copied().filter(|&orig_rax| orig_rax != u64::MAX),
                ..Self::from_words(&saved, [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0], 16)
            },
            Arch::Aarch64 => Self::from_words(&saved, 0..32, 32),
        }
    }

    /// From registers by the names that gdb gives them.
    pub fn from_names(arch: Arch, value_of: impl Fn(&str) -> Option<u64>) -> Self {
        let (names, pc) = arch.register_names();
        let thread_pointer = match arch {
            Arch::X86_64 => "fs_base",
            Arch::Aarch64 => "tpidr",
        };
        let mut registers = Self {
            pc: value_of(pc),
            thread_pointer: value_of(thread_pointer).filter(|&pointer| pointer != 0),
            system_call: value_of("orig_rax").filter(|&number| number != u64::MAX),
            ..Self::default()
        };
        (0..).zip(names).for_each(|(number, name)| registers.set(number, value_of(&name)));
        registers
    }

    /// From the `sigcontext` of a signal frame.
    pub fn from_sigcontext(arch: Arch, bytes: &[u8]) -> Self {
        let saved: Vec<u64> = words(bytes).take(34).collect();
        match arch {
            Arch::X86_64 => Self::from_words(&saved, [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7], 16),
            Arch::Aarch64 => Self::from_words(&saved, 1..33, 33),
        }
    }
}
