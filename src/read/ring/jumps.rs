//! Where an x86-64 jump goes, for recorders that log a tail call as a return.

use crate::base::bytes::Fields;
use crate::read::image::Image;
use crate::read::target::Memory;

/// As `jump_at`, and on through a PLT entry.
pub fn jump_target(address: u64, image: &Image, memory: Option<&dyn Memory>) -> Option<Option<u64>> {
    let target = jump_at(address, image, memory)?;
    Some(target.and_then(|stub| jump_at(stub, image, memory).unwrap_or(target)))
}

/// `None` if the instruction is no jump, and otherwise its target where that is known.
pub fn jump_at(mut address: u64, image: &Image, memory: Option<&dyn Memory>) -> Option<Option<u64>> {
    let mut code = image.code_at(address)?;
    // Skip an `endbr64`, and the prefixes `bnd`, `notrack` and REX.
    while let [0xf3, 0x0f, 0x1e, 0xfa, rest @ ..] | [0xf2 | 0x3e | 0x40..=0x4f, rest @ ..] = code {
        (address, code) = (address + (code.len() - rest.len()) as u64, rest);
    }
    let relative = |length: u64, offset: i32| address.wrapping_add(length).wrapping_add_signed(offset.into());
    match *code {
        [0xe9, ..] => Some(Some(relative(5, code.i32_at(1)?))),
        [0xeb, offset, ..] => Some(Some(relative(2, (offset as i8).into()))),
        [0xff, 0x25, ..] => Some(memory.and_then(|memory| memory.read_u64(relative(6, code.i32_at(2)?)).ok())),
        [0xff, operand, ..] if operand >> 3 & 7 == 4 => Some(None),
        _ => None,
    }
}
