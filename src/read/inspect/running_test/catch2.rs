//! The running case of Catch2, versions 2 and 3.
//!
//! Its `RunContext` lies on the stack, and is known by its table of virtual functions. One of its first members leads to
//! the case's description. Which one differs between versions, so the description is known by its form: it starts with
//! the name, and has a place in a source file.

use crate::base::bytes::{Fields, words};
use crate::read::image::Module;
use crate::read::inspect::Scene;
use crate::read::target::Memory;

pub const NAMESPACE: &str = "_ZN5Catch";
const VTABLE: &str = "_ZTVN5Catch10RunContextE";
/// An object points this far into its class's table.
const VTABLE_HEADER: u64 = 16;
const MAX_STACK_SEARCHED: u64 = 64 << 10;
const MEMBERS_SEARCHED: u64 = 12;
const DESCRIPTION_SIZE: usize = 192;
const MAX_NAME: usize = 1024;
const MAX_LINE: u64 = 1 << 20;

pub fn running_case(scene: &Scene, thread: usize, module: &Module) -> Option<String> {
    let vtable = module.variables(VTABLE).first()?.wrapping_add(module.identity.bias).wrapping_add(VTABLE_HEADER);
    let frames = &scene.stacks[thread].stack.frames;
    let top = frames.last()?.stack_pointer? & !7;
    let downwards = (1..MAX_STACK_SEARCHED / 8).map_while(|index| {
        let address = top.checked_sub(8 * index)?;
        Some((address, scene.memory.read_u64(address).ok()?))
    });
    let mut contexts = downwards.filter(|&(_, word)| word == vtable);
    contexts.find_map(|(context, _)| {
        let mut members =
            (1..MEMBERS_SEARCHED).filter_map(|index| scene.memory.read_u64(context.wrapping_add(8 * index)).ok());
        // Version 3 has a handle between the context and the description.
        members
            .find_map(|member| name_in(scene, member).or_else(|| name_in(scene, scene.memory.read_u64(member).ok()?)))
    })
}

fn name_in(scene: &Scene, description: u64) -> Option<String> {
    let bytes = scene.memory.read(description, DESCRIPTION_SIZE).ok()?;
    let members: Vec<u64> = words(&bytes).collect();
    let is_path = |address: u64| {
        let path = scene.image.code_at(address).map(|constant| constant[..constant.len().min(4096)].until_nul());
        path.is_some_and(|path| path.contains(&b'.') && !path.iter().any(u8::is_ascii_control))
    };
    let has_place = members.windows(2).any(|pair| (1..MAX_LINE).contains(&pair[1]) && is_path(pair[0]));
    if has_place { cxx_string(scene.memory, description, &members) } else { None }
}

/// The `std::string` at `address`, whose words are `members`, as libstdc++ or libc++ lays it out.
fn cxx_string(memory: &dyn Memory, address: u64, members: &[u64]) -> Option<String> {
    let text_at = |start: u64, length: u64| {
        let text =
            memory.read_c_string(start, MAX_NAME).ok().filter(|text| length > 0 && text.len() as u64 == length)?;
        String::from_utf8(text).ok().filter(|text| !text.starts_with(char::is_control))
    };
    let of_libcxx = || match members[0] & 1 {
        0 => text_at(address.wrapping_add(1), (members[0] & 0xff) >> 1),
        _ => text_at(members[2], members[1]),
    };
    let is_of_libstdcxx = members[0] == address.wrapping_add(16)
        || members[0].is_multiple_of(8) && (members[1]..=2 * MAX_NAME as u64).contains(&members[2]);
    if is_of_libstdcxx { text_at(members[0], members[1]) } else { of_libcxx() }
}
