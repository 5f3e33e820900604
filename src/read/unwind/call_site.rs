//! Whether an address can be a return address, judged by the instruction before it.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};

use super::Unwinder;
use crate::base::bytes::Fields;
use crate::read::target::Arch;

/// The lengths that x86-64's call instructions have, the commonest first.
const X86_CALL_LENGTHS: [usize; 7] = [5, 6, 2, 3, 4, 7, 8];

/// The call instruction that ends at an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallSite {
    Direct {
        target: u64,
    },
    Indirect,
    /// The code is at hand, and holds no call there.
    None,
    Unreadable,
}

impl CallSite {
    pub fn is_call(self) -> bool {
        matches!(self, Self::Direct { .. } | Self::Indirect)
    }
}

impl Unwinder<'_> {
    pub(super) fn call_before(&mut self, address: u64) -> CallSite {
        if let Some(&known) = self.call_sites.get(&address) {
            return known;
        }
        let length = match self.process.arch {
            Arch::X86_64 => 8,
            Arch::Aarch64 => 4,
        };
        let start = address.wrapping_sub(length as u64);
        let site = self.code(start, length).map_or(CallSite::Unreadable, |code| match self.process.arch {
            Arch::X86_64 => x86_call(&code, address),
            Arch::Aarch64 => aarch64_call(code.u32_at(0).unwrap_or_default(), start),
        });
        *self.call_sites.entry(address).or_insert(site)
    }
}

fn x86_call(code: &[u8], end: u64) -> CallSite {
    let of_length = |length: usize| {
        let start = end.wrapping_sub(length as u64);
        let instruction: Instruction =
            Decoder::with_ip(64, &code[code.len() - length..], start, DecoderOptions::NONE).decode();
        (instruction.mnemonic() == Mnemonic::Call && instruction.len() == length).then(|| {
            match instruction.is_call_near() {
                true => CallSite::Direct { target: instruction.near_branch_target() },
                false => CallSite::Indirect,
            }
        })
    };
    X86_CALL_LENGTHS.into_iter().find_map(of_length).unwrap_or(CallSite::None)
}

fn aarch64_call(instruction: u32, address: u64) -> CallSite {
    const BL: u32 = 0b100101;
    /// `blr`, and its forms that authenticate the pointer.
    const BLR: (u32, u32) = (0xfeff_f000, 0xd63f_0000);
    match instruction {
        _ if instruction >> 26 == BL => {
            CallSite::Direct { target: address.wrapping_add_signed(i64::from((instruction << 6) as i32 >> 4)) }
        }
        _ if instruction & BLR.0 == BLR.1 => CallSite::Indirect,
        _ => CallSite::None,
    }
}
