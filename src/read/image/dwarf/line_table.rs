//! One unit's table from addresses to files and lines.

use std::ops::Range;

use gimli::{DebugLine, DebugLineOffset, LineProgramHeader, UnitRef};

use super::pieces::Pieces;
use super::range_index::RangeIndex;
use super::sections::{SectionReader, text_of};

#[derive(Clone, Copy)]
pub struct Row {
    address: u64,
    pub file: u32,
    /// 0 if the code belongs to no line.
    pub line: u32,
}

pub struct LineTable {
    header: LineProgramHeader<SectionReader>,
    rows: Vec<Row>,
    /// For each unbroken run of code, where its rows begin and end.
    sequences: RangeIndex<(usize, usize)>,
}

impl LineTable {
    /// `source` is the unit's own file, which before DWARF 5 is not in the table and has the number 0.
    pub fn read(section: &Pieces, offset: DebugLineOffset, source: Option<SectionReader>) -> Option<Self> {
        const ADDRESS_SIZE: u8 = 8;
        let section = DebugLine::from(section.starting_at(offset.0)?);
        let mut program = section.program(DebugLineOffset(0), ADDRESS_SIZE, None, source).ok()?.rows();
        let (mut rows, mut sequences, mut first) = (Vec::<Row>::new(), Vec::new(), 0);
        while let Some((_, row)) = program.next_row().ok()? {
            let address = row.address();
            if row.end_sequence() {
                sequences.extend(rows.get(first).map(|start| (start.address..address, (first, rows.len()))));
                first = rows.len();
                continue;
            }
            // Of several rows for one address, the last describes the instruction there.
            if rows.len() > first {
                rows.pop_if(|last| last.address == address);
            }
            let file = row.file_index().try_into().unwrap_or(u32::MAX);
            rows.push(Row { address, file, line: row.line().map_or(0, |line| line.get() as u32) });
        }
        Some(Self { header: program.header().clone(), rows, sequences: sequences.into_iter().collect() })
    }

    pub fn row_at(&self, address: u64) -> Option<Row> {
        let &(first, end) = self.sequences.holding(address).last()?;
        let rows = &self.rows[first..end];
        rows[..rows.partition_point(|row| row.address <= address)].last().copied()
    }

    pub fn code(&self) -> impl Iterator<Item = Range<u64>> {
        self.sequences.ranges()
    }

    /// The path of the file with this number. `unit` is the one whose table this is.
    pub fn path(&self, unit: UnitRef<SectionReader>, number: u64) -> Option<String> {
        let file = self.header.file(number)?;
        // Folder 0 is the one in which the compiler ran.
        let folder = if file.directory_index() == 0 { None } else { file.directory(&self.header) };
        let mut path = unit.comp_dir.as_ref().map(text_of).unwrap_or_default();
        for part in folder.into_iter().chain([file.path_name()]) {
            path = joined(path, &text_of(&unit.attr_string(part).ok()?));
        }
        Some(path)
    }
}

/// Joins by the rules of the machine that compiled the code, which may have run Windows.
fn joined(folder: String, part: &str) -> String {
    let is_rooted = |path: &str, separator: char| {
        path.starts_with(separator) || path.get(1..).is_some_and(|rest| rest.starts_with(&format!(":{separator}")))
    };
    if folder.is_empty() || is_rooted(part, '/') || is_rooted(part, '\\') {
        return part.into();
    }
    let separator = if is_rooted(&folder, '\\') { '\\' } else { '/' };
    format!("{}{separator}{part}", folder.strip_suffix(separator).unwrap_or(&folder))
}

#[cfg(test)]
mod tests {
    #[test]
    fn paths_are_joined_as_on_the_machine_that_compiled_them() {
        let cases = [
            ("/src", "a.c", "/src/a.c"),
            ("/", "a.c", "/a.c"),
            ("", "a.c", "a.c"),
            ("./nptl", "/usr/include", "/usr/include"),
            ("C:\\src", "a.c", "C:\\src\\a.c"),
            ("/src", "D:/sdk", "D:/sdk"),
        ];
        for (folder, part, expected) in cases {
            assert_eq!(super::joined(folder.into(), part), expected);
        }
    }
}
