//! Where a `switch` or a computed goto may lead. Tables of whole addresses are found with the module's other pointers,
//! so this is about targets that the code works out from a distance.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::code::{Code, direct_target, is_call, is_computed_jump, is_filler};
use super::unwind_info::Piece;

const MAX_TABLE_SIZE: usize = 1 << 18;
/// How many instructions before a jump are searched for the one that gives it its target.
const LOOK_BACK: usize = 16;

/// If the instruction jumps to a retpoline, the register in which that takes its target. A retpoline calls its own
/// middle, and there stores the register over the return address.
pub fn thunk_register(code: &Code, jump: &Instruction) -> Option<Register> {
    let first_at = |address: u64| {
        let bytes = address..address + code.bytes_from(address).len().min(32) as u64;
        code.decoder(&bytes).into_iter().find(|each| each.mnemonic() != Mnemonic::Endbr64)
    };
    if jump.flow_control() != FlowControl::UnconditionalBranch {
        return None;
    }
    let thunk = direct_target(jump)?;
    let store = first_at(direct_target(&first_at(thunk).filter(is_call)?)?)?;
    let is_over_return_address = store.op0_kind() == OpKind::Memory && store.memory_base() == Register::RSP;
    (store.mnemonic() == Mnemonic::Mov && is_over_return_address).then(|| store.op1_register())
}

/// Whether `register` holds a sum after the instructions `before`, and not an address that was loaded whole.
fn is_sum(before: &[Instruction], mut register: Register) -> bool {
    for each in before.iter().rev().take(LOOK_BACK) {
        match each.mnemonic() {
            _ if each.op0_register() != register => {}
            Mnemonic::Mov if each.op1_kind() == OpKind::Register => register = each.op1_register(),
            Mnemonic::Mov | Mnemonic::Pop => return false,
            Mnemonic::Lea => return !each.is_ip_rel_memory_operand(),
            Mnemonic::Add | Mnemonic::Sub => return true,
            _ => {}
        }
    }
    false
}

/// A `switch` in position-independent code has a table of distances from the table itself. Its length is not known,
/// so it is read for as long as its entries lead to code. Without such a table, a sum may lead to any instruction.
pub fn computed_targets(code: &Code, piece: &Piece, instructions: &[Instruction]) -> Vec<u64> {
    let address_in = |each: &Instruction| match each.mnemonic() {
        Mnemonic::Lea if each.is_ip_rel_memory_operand() => Some(each.ip_rel_memory_address()),
        _ if !code.is_at_fixed_address => None,
        Mnemonic::Lea => Some(each.memory_displacement64()),
        _ => each.try_immediate(1).ok(),
    };
    let mut tables: Vec<u64> = instructions.iter().filter_map(address_in).collect();
    tables.sort_unstable();
    tables.dedup();
    let mut targets = Vec::new();
    for (index, &table) in tables.iter().enumerate() {
        // Stop at the next table, whose entries would also seem to lead to code.
        let room = tables.get(index + 1).map_or(MAX_TABLE_SIZE, |next| (next - table) as usize).min(MAX_TABLE_SIZE);
        let bytes = code.bytes_from(table);
        let bytes = &bytes[..room.min(bytes.len())];
        let reach =
            |distance: i64| Some(table.wrapping_add_signed(distance)).filter(|&to| to != table && code.is_code(to));
        targets.extend(bytes.as_chunks().0.iter().map_while(|&entry| reach(i32::from_le_bytes(entry).into())));
        // The large code model has distances of eight bytes.
        targets.extend(bytes.as_chunks().0.iter().map_while(|&entry| reach(i64::from_le_bytes(entry))));
    }
    let jumps_by_sum = instructions.iter().enumerate().any(|(index, each)| {
        let register = if is_computed_jump(each) { Some(each.op0_register()) } else { thunk_register(code, each) };
        register.is_some_and(|register| register != Register::None && is_sum(&instructions[..index], register))
    });
    let is_inside = |address: &u64| piece.range.contains(address) && *address != piece.range.start;
    // Labels that count from another label can be anywhere in the function too.
    if tables.iter().any(is_inside) || jumps_by_sum && !targets.iter().any(is_inside) {
        targets.extend(instructions.iter().filter(|each| !is_filler(each)).map(Instruction::ip));
    }
    targets
}
