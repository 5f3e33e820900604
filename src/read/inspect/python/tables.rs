//! Decodes a code object's tables of lines and of exception handlers. An instruction is known by its index, which
//! counts units of two bytes.

/// The line of an instruction in 3.10. Each pair of bytes has a stretch's size in bytes and the change of line.
pub fn line_in_pairs(table: &[u8], first_line: i32, instruction: u64) -> Option<u32> {
    const NO_LINE: i8 = -128;
    let (mut line, mut end) = (i64::from(first_line), 0);
    for &[size, change] in table.as_chunks().0 {
        let has_line = change as i8 != NO_LINE;
        line += if has_line { i64::from(change as i8) } else { 0 };
        end += u64::from(size);
        if instruction < end / 2 {
            return if has_line { line.try_into().ok() } else { None };
        }
    }
    None
}

/// The line of an instruction from 3.11 on. Only an entry's first byte has the top bit. That byte gives the entry's
/// form and the number of its instructions, and the form says how the line changes.
pub fn line_in_locations(table: &[u8], first_line: i32, instruction: u64) -> Option<u32> {
    let (mut line, mut end) = (i64::from(first_line), 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_number(&entry[1..])?,
            _ => 0,
        };
        end += u64::from(entry[0] & 7) + 1;
        if instruction < end {
            return if form == 15 { None } else { line.try_into().ok() };
        }
    }
    None
}

/// Six bits in each byte, the lowest first, and the sign in the lowest bit of all.
fn signed_number(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 64 == 0)?;
    let number = bytes[..=last].iter().rev().fold(0, |number, byte| number << 6 | i64::from(byte & 63));
    Some(if number & 1 == 1 { -(number >> 1) } else { number >> 1 })
}

/// From 3.11 on: how many operands an exception at the instruction would leave on the frame's stack. Those belong to the
/// enclosing `with` and `for` statements.
pub fn depth_at_handler(table: &[u8], instruction: u64) -> usize {
    // Each number has six bits in each byte, the highest first. An entry is a start, a length, a handler and a depth.
    let number = |bytes: &[u8]| bytes.iter().take(6).fold(0, |number, byte| number << 6 | u64::from(byte & 63));
    let numbers: Vec<u64> = table.split_inclusive(|byte| byte & 64 == 0).map(number).collect();
    let entry =
        numbers.as_chunks().0.iter().find(|&&[start, length, _, _]| (start..start + length).contains(&instruction));
    entry.map_or(0, |[.., depth]| (depth >> 1) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_skip_stretches_without_a_line_and_add_up_large_jumps() {
        let table = [4, 1, 2, 0x80, 0, 127, 2, 73, 2, 0xff];
        let lines = [0, 1, 2, 3, 4, 5].map(|instruction| line_in_pairs(&table, 10, instruction));
        assert_eq!(lines, [Some(11), Some(11), None, Some(211), Some(210), None]);
    }

    #[test]
    fn locations_have_every_form() {
        // The same line, two lines on, no line, 100 lines on without columns, and one line back with them.
        let table = [0x80, 0, 0xe1, 4, 9, 0xf8, 0xe8, 0x48, 3, 0xf0, 3, 0, 1, 1];
        let lines = [0, 1, 2, 3, 4, 5, 6].map(|instruction| line_in_locations(&table, 10, instruction));
        assert_eq!(lines, [Some(10), Some(12), Some(12), None, Some(112), Some(111), None]);
    }

    #[test]
    fn only_an_instruction_under_a_handler_has_a_depth() {
        let table = [0x84, 2, 20, 3, 0xc1, 0, 5, 30, 4];
        assert_eq!([3, 4, 5, 6, 64, 69].map(|instruction| depth_at_handler(&table, instruction)), [0, 1, 1, 0, 2, 0]);
    }
}
