//! Writes each site's trampoline: its moved instructions with their hooks, and then the same without hooks.

use std::mem::offset_of;

use iced_x86::{FlowControl, Instruction};
use zerocopy::{FromZeros, IntoBytes};

use super::code::{Code, direct_target, falls_through, is_call};
use super::linking::Linked;
use super::placement::{Patch, Site};
use super::sites::{Hook, NEAR_JUMP_SIZE, Passage};
use crate::format::patch_plan::{self as format, HookData, NO_SITE, Origin, PLACE_OFFSET_BITS, Plan};

const NEAR_JUMP: u8 = 0xe9;
const SHORT_JUMP: u8 = 0xeb;
const RETURN: u8 = 0xc3;
const REPEAT_PREFIX: u8 = 0xf3;
const TRAP: u8 = 0xcc;

pub struct Trampolines<'a> {
    patches: &'a [Patch],
    code: &'a Code<'a>,
    /// The plan so far: room for its header, and then the trampolines.
    pub plan: Linked,
    pub functions: Vec<format::Function>,
    pub sites: Vec<format::Site>,
    pub places: Vec<Origin>,
}

impl<'a> Trampolines<'a> {
    /// Writes the trampolines and the tables for `patches`, which must be sorted by their entries.
    pub fn of(patches: &'a [Patch], code: &'a Code<'a>) -> Self {
        let plan = Linked { bytes: vec![0; size_of::<Plan>()], ..Linked::default() };
        let mut all = Self { patches, code, plan, functions: Vec::new(), sites: Vec::new(), places: Vec::new() };
        for patch in patches {
            patch.sites.iter().for_each(|site| all.add_site(site, patch));
        }
        all.sites.sort_unstable_by_key(|site| site.address);
        for patch in patches {
            let mut next = NO_SITE;
            for site in patch.sites.iter().rev() {
                let index = all.sites.partition_point(|each| u64::from(each.address) < site.span.start);
                all.sites[index].next = std::mem::replace(&mut next, index as u32);
            }
            all.functions.push(format::Function { address: patch.event_address() as u32, first_site: next });
        }
        all
    }

    fn add_site(&mut self, site: &Site, patch: &Patch) {
        let (span, jump_address) = (&site.span, site.jump_address);
        let (mut start, place_count) = (self.plan.len(), self.places.len());
        let mut plain = self.write_copies(site, patch);
        // One byte of the jump's distance chooses between the copies, so adding to that byte must not carry.
        // A module and its plan both lie at whole pages, so the byte is the same wherever they are.
        let lowest_byte = (start as u64).wrapping_sub(jump_address + NEAR_JUMP_SIZE) as usize % 256;
        if lowest_byte + (plain - start) > 255 {
            self.plan.truncate(start);
            self.places.truncate(place_count);
            start += 256 - lowest_byte;
            self.plan.bytes.resize(start, TRAP);
            plain = self.write_copies(site, patch);
        }
        let bytes = self.code.bytes_from(span.start);
        let checksum = format::checksum(&bytes[..(span.end - span.start) as usize]);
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

    /// Writes a site's two copies, and returns where the one without hooks starts.
    fn write_copies(&mut self, site: &Site, patch: &Patch) -> usize {
        let (before, after): (Vec<&Hook>, Vec<&Hook>) =
            site.hooks.iter().partition(|hook| hook.address == site.span.start);
        before.into_iter().for_each(|hook| self.write_hook(hook, patch));
        // Where every hook comes before the instructions, those serve as both copies.
        if !after.is_empty() {
            self.write_moved(site, &after, patch);
        }
        let plain = self.plan.len();
        self.write_moved(site, &[], patch);
        plain
    }

    fn write_moved(&mut self, site: &Site, later_hooks: &[&Hook], patch: &Patch) {
        let mut runs_on = true;
        let hooks_at = |address: u64| later_hooks.iter().filter(move |hook| hook.address == address);
        for instruction in self.code.decoder(&site.span) {
            hooks_at(instruction.ip()).for_each(|hook| self.write_hook(hook, patch));
            self.write_instruction(&instruction);
            runs_on = falls_through(&instruction) && !is_call(&instruction);
        }
        hooks_at(site.span.end).for_each(|hook| self.write_hook(hook, patch));
        if runs_on {
            self.mark_place(site.span.end, 0);
            self.write_with_distance(&[NEAR_JUMP], site.span.end, &[]);
        }
    }

    /// Says that what comes next stands for the instruction at `address`, with the stack lowered by this many words.
    fn mark_place(&mut self, address: u64, lowered: u32) {
        let place = Origin { offset: self.plan.len() as u32 | lowered << PLACE_OFFSET_BITS, address: address as u32 };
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
        self.plan.put(before);
        self.plan.put_distance(target, self.plan.len() + 4 + after.len());
        self.plan.put(after);
    }

    fn data_for(&self, hook: &Hook, patch: &Patch) -> HookData {
        let distance_to = |address: u64| address.wrapping_sub(hook.address) as i32;
        let mut data = HookData {
            place: hook.address,
            function: distance_to(patch.event_address()),
            return_slot: hook.point.return_slot,
            is_from_frame_pointer: hook.point.is_from_frame_pointer.into(),
            may_end_unseen: (!patch.has_every_exit).into(),
            ..HookData::new_zeroed()
        };
        match hook.passage {
            Passage::Entry { may_loop } => data.may_loop = may_loop.into(),
            Passage::Return => {}
            Passage::TailCall { target } => {
                data.is_tail_call = true.into();
                if let Ok(index) = self.patches.binary_search_by_key(&target, |patch| patch.entry)
                    && self.patches[index].enters_late()
                {
                    data.late_target = distance_to(self.patches[index].event_address());
                }
            }
        }
        data
    }

    /// Writes the call of a hook. recorder/preload/patch_hooks_x86_64.S shows these instructions.
    fn write_hook(&mut self, hook: &Hook, patch: &Patch) {
        self.mark_place(hook.address, 0);
        self.plan.put(&[0x48, 0x8d, 0x64, 0x24, 0x80]);
        self.mark_place(hook.address, 16);
        self.plan.put(&[0xff, 0x15]);
        let is_entry = matches!(hook.passage, Passage::Entry { .. });
        let cell = if is_entry { offset_of!(Plan, entry_hook) } else { offset_of!(Plan, exit_hook) };
        self.plan.put(&(cell as u32).wrapping_sub(self.plan.len() as u32 + 4).to_le_bytes());
        self.mark_place(hook.address, 0);
        self.plan.put(&[SHORT_JUMP, size_of::<HookData>() as u8]);
        let data = self.data_for(hook, patch);
        self.plan.put_module_address(data.place);
        self.plan.put(&data.as_bytes()[offset_of!(HookData, function)..]);
    }

    fn write_instruction(&mut self, instruction: &Instruction) {
        let range = instruction.ip()..instruction.next_ip();
        let mut bytes = self.code.bytes_in(&range).unwrap_or_default().to_vec();
        self.mark_place(range.start, 0);
        if is_call(instruction) {
            self.write_return_address(instruction);
        }
        let mut decoder = self.code.decoder(&range);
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
            // gdb takes a plain `ret` for the end of a function, whatever the unwind rules say, and would stop there.
            None if bytes == [RETURN] => self.plan.put(&[REPEAT_PREFIX, RETURN]),
            None => self.plan.put(&bytes),
        }
    }

    /// A moved call becomes a jump after a push of its true return address, which unwinders and exceptions need.
    fn write_return_address(&mut self, call: &Instruction) {
        const PUSH_RAX: u8 = 0x50;
        self.plan.put(&[PUSH_RAX]);
        self.mark_place(call.ip(), 1);
        self.plan.put(&[PUSH_RAX]);
        self.mark_place(call.ip(), 2);
        self.write_with_distance(&[0x48, 0x8d, 0x05], call.next_ip(), &[]); // lea DISTANCE(%rip), %rax
        self.plan.put(&[0x48, 0x89, 0x44, 0x24, 0x08, 0x58]); // mov %rax, 8(%rsp); pop %rax
        self.mark_place(call.ip(), 1);
    }
}
