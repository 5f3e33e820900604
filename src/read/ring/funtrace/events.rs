//! Decodes funtrace's events, and adds what the machine code tells about them.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::base::bytes::Fields;
use crate::model::capture::{Event, EventKind, History};
use crate::model::ids::InnerTid;
use crate::read::image::Image;
use crate::read::image::machine_code::{XRAY_SLED_SIZE, XRAY_SLED_START};
use crate::read::ring::jumps::{jump_at, jump_target};
use crate::read::target::Memory;

/// A history without events, from a `thread_id`: pid, tid and name.
pub fn identity(id: &[u8]) -> Option<History> {
    let name = Some(id.get(16..32)?.c_text()).filter(|name| !name.is_empty());
    Some(History { tid: InnerTid(id.u64_at(8)?.try_into().ok()?), name, ..History::default() })
}

/// `word` is an address with flags, and with none it is a call. Bit 63 marks a return, bit 62 a return with the
/// caller's address, as under XRay, and both together a catch. Bit 61 marks a call that logs its return even in an
/// exception.
pub fn decode(word: u64, ticks: u64) -> Event {
    let kind = match word >> 61 {
        _ if word << 3 >> 51 != 0 => return Event::GAP,
        0b000 => EventKind::Enter,
        0b001 => EventKind::EnterGuarded,
        0b100 => EventKind::Exit,
        0b010 => EventKind::ExitToCaller,
        0b110 => EventKind::Catch,
        _ => return Event::GAP,
    };
    Event::new(kind, None, word, ticks)
}

/// Adds what the machine code tells about the events.
pub fn complete(events: &mut Vec<Event>, image: &Image, memory: Option<&dyn Memory>) {
    find_tail_calls(events, image, memory);
    name_first_orphan(events, image);
}

/// Names the function of the first return whose call was overwritten. Under XRay a return logs its caller, which names
/// the function of the next such return. The first has no forerunner, but the call instruction that it returns to may
/// name it.
fn name_first_orphan(events: &mut Vec<Event>, image: &Image) -> Option<()> {
    let mut depth = 0;
    let index = events.iter().position(|event| {
        depth += match event.kind() {
            EventKind::Enter | EventKind::EnterGuarded => 1,
            EventKind::Exit | EventKind::ExitToCaller | EventKind::Jump | EventKind::JumpToNext => -1,
            _ => 0,
        };
        depth < 0
    })?;
    let orphan = Some(events[index]).filter(|event| event.kind() == EventKind::ExitToCaller)?;
    let call = image.code_at(orphan.address().wrapping_sub(5)).filter(|code| code[0] == 0xe8)?;
    let callee = orphan.address().wrapping_add_signed(call.i32_at(1)?.into());
    let callee =
        Some(callee).filter(|&callee| image.code_at(callee).is_some() && jump_at(callee, image, None) != Some(None))?;
    events.insert(index, orphan.with_kind(EventKind::Exit).with_address(callee));
    Some(())
}

/// Turns the returns that were tail calls into jumps. Under `-pg` and XRay, a tail call logs a return before its jump.
/// The instruction at the logged address tells the two apart, and the next event tells whether the jump went to a
/// traced function.
fn find_tail_calls(events: &mut [Event], image: &Image, memory: Option<&dyn Memory>) {
    let mut jumps = FxHashMap::default();
    for index in 0..events.len() {
        let event = events[index];
        if !matches!(event.kind(), EventKind::Exit | EventKind::ExitToCaller) {
            continue;
        }
        if let Some(target) = jumps.entry(event.address()).or_insert_with(|| jump_after_hook(&event, image, memory)) {
            let enters_target = |next: &Event| next.kind() == EventKind::Enter && target.contains(&next.address());
            let kind =
                if events.get(index + 1).is_some_and(enters_target) { EventKind::JumpToNext } else { EventKind::Jump };
            events[index] = event.with_kind(kind);
        }
    }
}

/// If a logged return is followed by a jump: the addresses that the target's entry hook would log, or an empty range if
/// the target is unknown.
fn jump_after_hook(event: &Event, image: &Image, memory: Option<&dyn Memory>) -> Option<Range<u64>> {
    const CALL: u64 = 5;
    let address = event.address();
    let follows_hook = match event.kind() {
        EventKind::ExitToCaller => image.code_at(address.wrapping_sub(XRAY_SLED_SIZE))?.starts_with(XRAY_SLED_START),
        _ => image.code_at(address.wrapping_sub(CALL))?.starts_with(&[0xe8]),
    };
    if !follows_hook {
        return None;
    }
    match jump_target(address, image, memory)? {
        Some(target) if image.symbols_at(target).contains(&"__x86_return_thunk") => None,
        Some(target) => Some(target..target.saturating_add(16)),
        None => Some(0..0),
    }
}
