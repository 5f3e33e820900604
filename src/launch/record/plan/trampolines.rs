//! Writes each site's trampoline: its moved instructions with hooks among them, and then the same without hooks.

use std::mem::offset_of;

use iced_x86::{FlowControl, Instruction};
use zerocopy::FromZeros;

use super::code::{Code, direct_target, falls_through, is_call};
use super::sites::{Draft, NEAR_JUMP_SIZE, Site};
use crate::format::patch_plan::{self as format, Hook, NO_SITE, Origin, PLACE_OFFSET_BITS, Plan};

const NEAR_JUMP: u8 = 0xe9;
const TRAP: u8 = 0xcc;
/// `nopl DISTANCE(%rax)`, which carries an address for the hook.
const LONG_NOP: [u8; 3] = [0x0f, 0x1f, 0x80];

#[derive(Default)]
pub struct Trampolines {
    /// The plan's bytes so far: room for its header, and then the trampolines.
    pub bytes: Vec<u8>,
    pub functions: Vec<format::Function>,
    pub sites: Vec<format::Site>,
    pub places: Vec<Origin>,
    pub fixups: Vec<u32>,
}

impl Trampolines {
    /// Writes the trampolines and the tables for `drafts`, which must be sorted by their entries.
    pub fn of(drafts: &[Draft], code: &Code) -> Self {
        let mut all = Self { bytes: vec![0; size_of::<Plan>()], ..Self::default() };
        let event_address = |draft: &Draft| draft.entry + u64::from(!draft.has_every_exit);
        for draft in drafts {
            draft.sites.iter().for_each(|site| all.add_site(site, event_address(draft), code));
        }
        all.sites.sort_unstable_by_key(|site| site.address);
        for draft in drafts {
            let mut next = NO_SITE;
            for site in draft.sites.iter().rev() {
                let index = all.sites.partition_point(|each| u64::from(each.address) < site.span().start);
                all.sites[index].next = std::mem::replace(&mut next, index as u32);
            }
            all.functions.push(format::Function { address: event_address(draft) as u32, first_site: next });
        }
        all
    }

    fn add_site(&mut self, site: &Site, function: u64, code: &Code) {
        let (span, jump_address) = (site.span(), site.jump_address.unwrap_or_default());
        let before = (self.bytes.len(), self.places.len(), self.fixups.len());
        let (mut start, mut plain) = self.write_copies(site, function, code);
        // One byte of the jump's distance chooses between the copies, so adding to that byte must not carry.
        // A module and its plan both lie at whole pages, so the byte is the same wherever they are.
        let lowest_byte = (start as u64).wrapping_sub(jump_address + NEAR_JUMP_SIZE) as usize % 256;
        if lowest_byte + (plain - start) > 255 {
            self.bytes.truncate(before.0);
            self.places.truncate(before.1);
            self.fixups.truncate(before.2);
            self.bytes.resize(before.0 + 256 - lowest_byte, TRAP);
            (start, plain) = self.write_copies(site, function, code);
        }
        let bytes = code.bytes_from(span.start);
        let checksum = bytes[..(span.end - span.start) as usize]
            .iter()
            .fold(0x811c_9dc5, |sum: u32, &byte| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        self.sites.push(format::Site {
            address: span.start as u32,
            jump_address: jump_address as u32,
            trampoline: start as u32,
            next: NO_SITE,
            checksum,
            span: (span.end - span.start) as u8,
            skip: (plain - start) as u8,
            original: std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(TRAP)),
            reserved: 0,
        });
        if jump_address != span.start {
            self.sites.push(format::Site {
                address: jump_address as u32,
                jump_address: span.start as u32,
                ..format::Site::new_zeroed()
            });
        }
    }

    /// Writes a site's two copies. Returns where the copy with hooks starts, and where the one without does.
    fn write_copies(&mut self, site: &Site, function: u64, code: &Code) -> (usize, usize) {
        let start = self.bytes.len();
        let (first, first_hooks) = &site.moved[0];
        first_hooks.iter().for_each(|&hook| self.write_hook(hook, first.ip(), function));
        // Where every hook comes before the first instruction, the rest serves as both copies.
        if site.moved[1..].iter().any(|(_, hooks)| !hooks.is_empty()) {
            self.write_moved(site, Some(function), code);
        }
        let plain = self.bytes.len();
        self.write_moved(site, None, code);
        (start, plain)
    }

    fn write_moved(&mut self, site: &Site, with_hooks_of: Option<u64>, code: &Code) {
        for (index, (instruction, hooks)) in site.moved.iter().enumerate() {
            if let Some(function) = with_hooks_of.filter(|_| index > 0) {
                hooks.iter().for_each(|&hook| self.write_hook(hook, instruction.ip(), function));
            }
            self.write_instruction(instruction, code);
        }
        let (last, _) = &site.moved[site.moved.len() - 1];
        if falls_through(last) && !is_call(last) {
            self.mark_place(last.next_ip(), 0);
            self.write_with_distance(&[NEAR_JUMP], last.next_ip(), &[]);
        }
    }

    /// Says that what comes next stands for the instruction at `address`, with the stack lowered by this many words.
    fn mark_place(&mut self, address: u64, lowered: u32) {
        let place = Origin { offset: self.bytes.len() as u32 | lowered << PLACE_OFFSET_BITS, address: address as u32 };
        if self
            .places
            .last()
            .is_none_or(|last| (last.address, last.offset >> PLACE_OFFSET_BITS) != (place.address, lowered))
        {
            self.places.push(place);
        }
    }

    /// Writes an instruction that holds the distance from its own end to `target` in the module.
    fn write_with_distance(&mut self, before: &[u8], target: u64, after: &[u8]) {
        self.bytes.extend_from_slice(before);
        self.fixups.push(self.bytes.len() as u32);
        let end = self.bytes.len() + 4 + after.len();
        self.bytes.extend_from_slice(&(target as u32).wrapping_sub(end as u32).to_le_bytes());
        self.bytes.extend_from_slice(after);
    }

    /// Writes the call of a hook. recorder/preload/patch_hooks_x86_64.S shows these instructions.
    fn write_hook(&mut self, hook: Hook, place: u64, function: u64) {
        self.mark_place(place, 0);
        self.bytes.extend_from_slice(&[0x48, 0x8d, 0x64, 0x24, 0x80]);
        self.mark_place(place, 16);
        self.bytes.extend_from_slice(&[0xff, 0x15]);
        let cell = offset_of!(Plan, hooks) + 8 * hook as usize;
        self.bytes.extend_from_slice(&(cell as u32).wrapping_sub(self.bytes.len() as u32 + 4).to_le_bytes());
        self.mark_place(place, 0);
        self.write_with_distance(&LONG_NOP, place, &[]);
        self.write_with_distance(&LONG_NOP, function, &[]);
    }

    fn write_instruction(&mut self, instruction: &Instruction, code: &Code) {
        let range = instruction.ip()..instruction.next_ip();
        let mut bytes = code.bytes_in(&range).unwrap_or_default().to_vec();
        self.mark_place(range.start, 0);
        if is_call(instruction) {
            self.write_return_address(instruction);
        }
        let mut decoder = code.decoder(&range);
        let decoded = decoder.decode();
        let offsets = decoder.get_constant_offsets(&decoded);
        if instruction.flow_control() == FlowControl::IndirectCall {
            // Turn the call into a jump with the same operand: ModRM's middle field is 2 for a call and 4 for a jump.
            let opcode = bytes.iter().position(|&byte| byte == 0xff).unwrap_or_default();
            bytes[opcode + 1] += (4 - 2) << 3;
        }
        match direct_target(instruction) {
            // iced numbers the conditions as the CPU does, but from 1.
            Some(target) if instruction.is_jcc_short_or_near() => {
                self.write_with_distance(&[0x0f, 0x80 + instruction.condition_code() as u8 - 1], target, &[])
            }
            Some(target) => self.write_with_distance(&[NEAR_JUMP], target, &[]),
            None if instruction.is_ip_rel_memory_operand() => {
                let at = offsets.displacement_offset();
                self.write_with_distance(&bytes[..at], instruction.ip_rel_memory_address(), &bytes[at + 4..]);
            }
            None => self.bytes.extend_from_slice(&bytes),
        }
    }

    /// A moved call becomes a jump after a push of its true return address, which unwinders and exceptions need.
    fn write_return_address(&mut self, call: &Instruction) {
        const PUSH_RAX: u8 = 0x50;
        self.bytes.push(PUSH_RAX);
        self.mark_place(call.ip(), 1);
        self.bytes.push(PUSH_RAX);
        self.mark_place(call.ip(), 2);
        self.write_with_distance(&[0x48, 0x8d, 0x05], call.next_ip(), &[]); // lea DISTANCE(%rip), %rax
        self.bytes.extend_from_slice(&[0x48, 0x89, 0x44, 0x24, 0x08, 0x58]); // mov %rax, 8(%rsp); pop %rax
        self.mark_place(call.ip(), 1);
    }
}
