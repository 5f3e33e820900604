//! A machine instruction, in terms that name no CPU.

use crate::read::target::Registers;

#[derive(Debug, Clone)]
pub struct Instruction {
    pub address: u64,
    /// The address of the instruction that follows in memory.
    pub next: u64,
    pub effect: Effect,
    pub flow: Flow,
    /// The registers that the instruction may change. For a call, what the callee does is not included.
    pub written: RegisterSet,
    pub changes_flags: bool,
    /// Whether it swaps a word of memory atomically, as a lock that is made by hand does.
    pub is_atomic_exchange: bool,
    /// The memory operand that the instruction spells out, even if it only computes that address.
    pub memory_operand: Option<Address>,
    /// All the memory that the instruction reads or writes, such as the stack for a push.
    pub accesses: Vec<Access>,
}

/// What an instruction does with values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// It changes no value, like a branch or the marker of a branch's target.
    Nothing,
    /// It only fills the space between pieces of code.
    Padding,
    /// `to` may be wider than `from`.
    Copy {
        to: Operand,
        from: Operand,
    },
    AddressOf {
        to: Register,
        of: Address,
    },
    Add {
        to: Operand,
        amount: Operand,
    },
    Subtract {
        from: Operand,
        amount: Operand,
    },
    ShiftLeft {
        register: Register,
        bits: u64,
    },
    Multiply {
        to: Register,
        from: Operand,
        factor: u64,
    },
    Compare {
        left: Operand,
        right: Operand,
    },
    Divide {
        divisor: Operand,
    },
    Push(Operand),
    Pop(Operand),
    /// It moves the frame pointer to the stack pointer, and pops the caller's frame pointer.
    LeaveFrame,
    /// Stores `value` to `count` places in a row, each of its size.
    Fill {
        start: Register,
        value: Register,
        count: Register,
    },
    /// Anything else. Only `written` and `accesses` tell what it changes.
    Other,
}

/// Where the thread goes after an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call(Operand),
    Jump(Operand),
    /// A conditional jump. `is_if_equal` says that it is taken just when the last comparison found its operands equal.
    Branch {
        target: u64,
        is_if_equal: bool,
    },
    Return,
    /// A trap, or bytes that are no instruction.
    Stop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    Memory(Address),
    Constant(u64),
    /// One whose value is never followed, such as a segment register.
    Other,
}

/// The lowest `size` bytes of a register.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Register {
    /// DWARF's number for the whole register.
    pub number: u16,
    pub size: usize,
}

/// The `size` bytes at `origin + base + index * scale + displacement`. An address that the code gives relative to
/// itself is a bare displacement here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub origin: Origin,
    pub base: Option<Register>,
    pub index: Option<Register>,
    pub scale: u64,
    pub displacement: u64,
    /// Zero where there is no one size, as for a repeated string instruction.
    pub size: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Zero,
    ThreadPointer,
    /// The address cannot be worked out from the general registers, as when its index is a vector.
    Unknown,
}

#[derive(Debug, Clone, Copy)]
pub struct Access {
    pub address: Address,
    pub is_write: bool,
}

/// A set of registers, by their DWARF numbers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RegisterSet(u64);

/// The lowest `size` bytes of a value.
pub fn low_bytes(value: u64, size: usize) -> u64 {
    if size < 8 { value & ((1 << (8 * size)) - 1) } else { value }
}

impl Instruction {
    pub fn is_call(&self) -> bool {
        matches!(self.flow, Flow::Call(_))
    }

    /// The target of a jump or a branch, if the instruction itself holds it.
    pub fn jump_target(&self) -> Option<u64> {
        match self.flow {
            Flow::Jump(Operand::Constant(target)) | Flow::Branch { target, .. } => Some(target),
            _ => None,
        }
    }

    /// The register or the memory from which a call or a jump takes its target.
    pub fn indirect_target(&self) -> Option<Operand> {
        match self.flow {
            Flow::Call(Operand::Constant(_)) | Flow::Jump(Operand::Constant(_)) => None,
            Flow::Call(target) | Flow::Jump(target) => Some(target),
            _ => None,
        }
    }

    pub fn is_indirect_jump(&self) -> bool {
        !self.is_call() && self.indirect_target().is_some()
    }

    pub fn stores(&self) -> impl Iterator<Item = Address> {
        self.accesses.iter().filter(|access| access.is_write).map(|access| access.address)
    }
}

impl Register {
    pub fn whole(number: u16) -> Self {
        Self { number, size: 8 }
    }

    pub fn value_in(self, registers: &Registers) -> Option<u64> {
        Some(low_bytes(registers.get(self.number)?, self.size))
    }
}

impl Address {
    /// The `size` bytes at a fixed offset from a register.
    pub fn at(base: Register, displacement: u64, size: usize) -> Self {
        Self { origin: Origin::Zero, base: Some(base), index: None, scale: 1, displacement, size }
    }

    pub fn value_in(&self, registers: &Registers) -> Option<u64> {
        let origin = match self.origin {
            Origin::Zero => 0,
            Origin::ThreadPointer => registers.thread_pointer?,
            Origin::Unknown => return None,
        };
        let term = |register: Option<Register>| register.map_or(Some(0), |register| register.value_in(registers));
        let scaled = term(self.index)?.wrapping_mul(self.scale);
        Some(origin.wrapping_add(term(self.base)?).wrapping_add(scaled).wrapping_add(self.displacement))
    }

    /// The address, if it depends on no register.
    pub fn fixed(&self) -> Option<u64> {
        self.value_in(&Registers::default())
    }

    pub fn is_based_on(&self, register: u16) -> bool {
        self.base.is_some_and(|base| base.number == register)
    }
}

impl RegisterSet {
    pub const ALL: Self = Self(u64::MAX);

    pub fn contains(self, number: u16) -> bool {
        number < 64 && self.0 >> number & 1 == 1
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn numbers(self) -> impl Iterator<Item = u16> {
        let without_lowest = |&bits: &u64| Some(bits & bits.wrapping_sub(1));
        let sets = std::iter::successors(Some(self.0), without_lowest).take_while(|&bits| bits != 0);
        sets.map(|bits| bits.trailing_zeros() as u16)
    }
}

impl FromIterator<u16> for RegisterSet {
    fn from_iter<Numbers: IntoIterator<Item = u16>>(numbers: Numbers) -> Self {
        Self(numbers.into_iter().fold(0, |set, number| set | 1 << number))
    }
}
