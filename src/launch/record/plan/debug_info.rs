//! What a module's own debug information tells the planner: where a debugger would put breakpoints, and which code a
//! compiler made.

use std::borrow::Cow;
use std::ops::Range;

use gimli::{AttributeValue, DwLang, Dwarf, DwarfSections, EndianSlice, LittleEndian, SectionId, UnitHeader};
use object::{Object, ObjectSection};
use rayon::prelude::*;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// Each list is sorted.
#[derive(Default)]
pub struct DebugInfo {
    /// Whether the file has line tables. Without them, a debugger may still find some in a separate file.
    has_lines: bool,
    /// The addresses at which a line or a statement begins.
    statements: Vec<u32>,
    /// The address of every row of the line tables.
    rows: Vec<u32>,
    /// The address of every row of a unit whose language uses the C calling convention.
    compiled_rows: Vec<u32>,
}

impl DebugInfo {
    /// Debug information that is damaged counts as absent.
    pub fn of(bytes: &[u8]) -> Self {
        Self::read(bytes).unwrap_or_default()
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        use SectionId::{DebugAbbrev, DebugAddr, DebugInfo, DebugLine, DebugLineStr, DebugStr, DebugStrOffsets};
        let file = object::File::parse(bytes).ok()?;
        file.section_by_name(DebugLine.name())?;
        let sections = DwarfSections::load(|id| {
            let wanted = [DebugInfo, DebugAbbrev, DebugLine, DebugStr, DebugLineStr, DebugStrOffsets, DebugAddr];
            match file.section_by_name(id.name()) {
                Some(section) if wanted.contains(&id) => section.uncompressed_data(),
                _ => Ok(Cow::default()),
            }
        });
        let sections = sections.ok()?;
        let dwarf = sections.borrow(|section| Reader::new(section, LittleEndian));
        let (mut units, mut headers) = (dwarf.units(), Vec::new());
        while let Some(header) = units.next().ok()? {
            headers.push(header);
        }
        let parts: gimli::Result<Vec<Self>> = headers.into_par_iter().map(|unit| Self::of_unit(&dwarf, unit)).collect();
        let mut all = Self::default();
        for part in parts.ok()? {
            all.statements.extend(part.statements);
            all.rows.extend(part.rows);
            all.compiled_rows.extend(part.compiled_rows);
        }
        for addresses in [&mut all.statements, &mut all.rows, &mut all.compiled_rows] {
            addresses.par_sort_unstable();
        }
        all.has_lines = !all.rows.is_empty();
        Some(all)
    }

    fn of_unit(dwarf: &Dwarf<Reader>, header: UnitHeader<Reader>) -> gimli::Result<Self> {
        let (mut unit, mut found) = (dwarf.unit(header)?, Self::default());
        let Some(program) = unit.line_program.take() else { return Ok(found) };
        let mut rows = program.rows();
        while let Some((_, row)) = rows.next_row()? {
            let Ok(address) = u32::try_from(row.address()) else { continue };
            if row.end_sequence() {
                continue;
            }
            found.rows.push(address);
            if row.is_stmt() || row.prologue_end() {
                found.statements.push(address);
            }
        }
        found.rows.dedup();
        let language = unit.entries().next_dfs()?.and_then(|root| root.attr_value(gimli::DW_AT_language));
        if matches!(language, Some(AttributeValue::Language(language)) if uses_c_convention(language)) {
            found.compiled_rows = found.rows.clone();
        }
        Ok(found)
    }

    /// Whether a breakpoint on a line may land after the first byte of `range`.
    pub fn may_have_line_inside(&self, range: &Range<u64>) -> bool {
        !self.has_lines || first_after(&self.statements, range.start).is_some_and(|next| next < range.end)
    }

    /// Where gdb stops when it steps into a function, if it cannot tell the prologue by its instructions.
    pub fn second_row_of(&self, entry: u64) -> Option<u64> {
        first_after(&self.rows, entry)
    }

    pub fn is_compiled_function(&self, entry: u64) -> bool {
        self.compiled_rows.binary_search(&(entry as u32)).is_ok()
    }
}

fn first_after(addresses: &[u32], address: u64) -> Option<u64> {
    addresses.get(addresses.partition_point(|&each| u64::from(each) <= address)).map(|&next| next.into())
}

fn uses_c_convention(language: DwLang) -> bool {
    let families = ["DW_LANG_C_plus_plus", "DW_LANG_ObjC", "DW_LANG_Rust", "DW_LANG_Fortran"];
    let name = language.static_string().unwrap_or_default();
    let is_c = name.strip_prefix("DW_LANG_C").is_some_and(|year| year.bytes().all(|byte| byte.is_ascii_digit()));
    is_c || families.iter().any(|family| name.starts_with(family))
}
