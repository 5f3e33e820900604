//! What a thread did, as far as it bears on calls. A branch within a function is no step.

/// What a function is known to do to the stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// An entry of the PLT. It only leads to the function that was meant, and is not shown.
    Stub,
    /// No code is mapped there, so going there faults.
    Nowhere,
    /// `setjmp`: a later jump may return to its caller.
    Saves,
    /// `longjmp`, or the unwinder of exceptions.
    Unwinds,
    /// `swapcontext`: it returns in another fiber.
    Switches,
    /// The code that a signal handler returns to. It has the kernel restore what the signal interrupted.
    Restores,
}

impl Role {
    pub fn of_name(symbol: &str) -> Option<Self> {
        match symbol.trim_start_matches('_') {
            "setjmp" | "sigsetjmp" | "getcontext" => Some(Self::Saves),
            "longjmp" | "siglongjmp" | "longjmp_chk" => Some(Self::Unwinds),
            "swapcontext" | "setcontext" => Some(Self::Switches),
            name => name.starts_with("Unwind_").then_some(Self::Unwinds),
        }
    }
}

/// Where in a function an address is. It is packed so that a step takes 32 bytes.
#[derive(Debug, Clone, Copy)]
#[repr(C, packed(2))]
pub struct Spot {
    /// The function's entry in the image. For code without an extent, the address itself.
    pub function: u64,
    pub role: Role,
    pub is_entry: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StepKind {
    Call,
    Return,
    /// A jump to another function.
    Jump,
    /// An indirect jump just after the stack pointer was loaded, as `longjmp` and exceptions end.
    Leap,
    /// From the PLT to the dynamic linker, which then jumps to the function that was meant.
    Bind,
    SystemCall,
    /// The thread was interrupted by the hardware, or by a fault.
    Interrupt,
    /// The thread runs its own code again after a system call or an interrupt, or decoding begins here.
    Resume,
    /// What the thread did from here to the next `Resume` is unknown.
    Lost,
    /// A `ptwrite` instruction.
    Value,
}

#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub kind: StepKind,
    /// When the step happened. The number is odd if it is an estimate.
    pub ticks: u64,
    /// For a call or a system call, the address that it returns to. For a `Value`, the value. Otherwise, where the
    /// thread is after the step.
    pub address: u64,
    /// Where the thread is after the step.
    pub spot: Spot,
}

impl Step {
    /// A step that says nothing of where the thread is.
    pub fn placeless(kind: StepKind, ticks: u64, address: u64) -> Self {
        Self { kind, ticks, address, spot: Spot { function: 0, role: Role::Nowhere, is_entry: false } }
    }
}
