//! One unit's header and root, and a quick walk over its entries.

use std::sync::Arc;

use gimli::{
    Abbreviation, Abbreviations, Attribute, AttributeValue, DebugAbbrevOffset, DebugAddrBase, DebugLineOffset,
    DebugLocListsBase, DebugRngListsBase, DebugStrOffsetsBase, DebuggingInformationEntry, DwAt, DwTag, Dwarf, Encoding,
    EntriesRaw, LittleEndian, Reader as _, UnitHeader, UnitOffset, UnitType, constants as dw,
};

use super::sections::SectionReader;
use crate::read::image::Reader;

pub struct ParsedUnit {
    /// Has no line program, which is read only if a line is asked for.
    pub raw: gimli::Unit<SectionReader>,
    pub root: DebuggingInformationEntry<SectionReader>,
    /// The bytes of the root and all that it holds.
    entries: SectionReader,
    shapes: Arc<Shapes>,
}

/// A table of abbreviations, with what a walk needs to know of each.
struct Shapes {
    key: (DebugAbbrevOffset, Encoding),
    abbreviations: Arc<Abbreviations>,
    /// By the abbreviation's code less one, as far as the codes count up without a gap.
    by_code: Vec<Shape>,
}

#[derive(Clone, Copy)]
struct Shape {
    tag: DwTag,
    has_children: bool,
    /// The size of the entry's attributes, if their forms fix it.
    size: Option<u16>,
}

/// Parses units. It keeps the last table of abbreviations, which many units in a row may share.
#[derive(Default)]
pub struct UnitParser(Option<Arc<Shapes>>);

/// An entry that a walk has come to. Its attributes have not been read.
pub struct Stop<'a> {
    pub depth: isize,
    pub offset: UnitOffset,
    pub abbreviation: &'a Abbreviation,
    unit: &'a ParsedUnit,
    /// From its attributes to the end of the unit.
    rest: &'a [u8],
}

impl Shape {
    fn of(abbreviation: &Abbreviation, header: &UnitHeader<SectionReader>) -> Self {
        let size: Option<usize> = abbreviation.attributes().iter().map(|attribute| attribute.size(header)).sum();
        let size = size.and_then(|size| size.try_into().ok());
        Self { tag: abbreviation.tag(), has_children: abbreviation.has_children(), size }
    }
}

impl UnitParser {
    fn shapes(&mut self, dwarf: &Dwarf<SectionReader>, header: &UnitHeader<SectionReader>) -> Option<Arc<Shapes>> {
        let key = (header.debug_abbrev_offset(), header.encoding());
        if self.0.as_ref().is_none_or(|last| last.key != key) {
            let section = gimli::DebugAbbrev::new(gimli::Section::reader(&dwarf.debug_abbrev).bytes(), LittleEndian);
            let abbreviations = Arc::new(section.abbreviations(key.0).ok()?);
            let by_code = (1..).map_while(|code| Some(Shape::of(abbreviations.get(code)?, header))).collect();
            self.0 = Some(Arc::new(Shapes { key, abbreviations, by_code }));
        }
        self.0.clone()
    }

    /// `gimli::Unit::new` would also need the unit's line program, and read its list of files.
    pub fn parse(&mut self, dwarf: &Dwarf<SectionReader>, header: UnitHeader<SectionReader>) -> Option<ParsedUnit> {
        let shapes = self.shapes(dwarf, &header)?;
        let root = header.entry(&shapes.abbreviations, header.root_offset()).ok()?;
        let entries = header.range_from(header.root_offset()..).ok()?;
        let (encoding, file_type) = (header.encoding(), dwarf.file_type);
        let mut raw = gimli::Unit {
            abbreviations: shapes.abbreviations.clone(),
            name: None,
            comp_dir: None,
            low_pc: 0,
            str_offsets_base: DebugStrOffsetsBase::default_for_encoding_and_file(encoding, file_type),
            addr_base: DebugAddrBase(0),
            loclists_base: DebugLocListsBase::default_for_encoding_and_file(encoding, file_type),
            rnglists_base: DebugRngListsBase::default_for_encoding_and_file(encoding, file_type),
            line_program: None,
            dwo_id: match header.type_() {
                UnitType::Skeleton(id) | UnitType::SplitCompilation(id) => Some(id),
                _ => None,
            },
            header,
        };
        for attribute in root.attrs() {
            match attribute.value() {
                AttributeValue::DebugStrOffsetsBase(base) => raw.str_offsets_base = base,
                AttributeValue::DebugAddrBase(base) => raw.addr_base = base,
                AttributeValue::DebugLocListsBase(base) => raw.loclists_base = base,
                AttributeValue::DebugRngListsBase(base) => raw.rnglists_base = base,
                AttributeValue::DwoId(id) => raw.dwo_id = raw.dwo_id.or(Some(id)),
                _ => {}
            }
        }
        // These may be indexes into the tables whose bases have just been set.
        let string = |name| dwarf.attr_string(&raw, root.attr_value(name)?).ok();
        (raw.name, raw.comp_dir) = (string(dw::DW_AT_name), string(dw::DW_AT_comp_dir));
        if let Some(low_pc) = root.attr_value(dw::DW_AT_low_pc) {
            raw.low_pc = dwarf.attr_address(&raw, low_pc).ok()?.unwrap_or(0);
        }
        Some(ParsedUnit { raw, root, entries, shapes })
    }
}

impl ParsedUnit {
    pub fn line_program(&self) -> Option<DebugLineOffset> {
        match self.root.attr_value(dw::DW_AT_stmt_list)? {
            AttributeValue::DebugLineRef(offset) => Some(offset),
            _ => None,
        }
    }

    /// The entries whose tags are wanted, in order: those of the whole unit, or `top` and what it holds. The others are
    /// passed over unread, most of them in one step.
    pub fn walk(&self, top: Option<UnitOffset>, is_wanted: impl Fn(DwTag) -> bool) -> impl Iterator<Item = Stop<'_>> {
        let (first, all) = (self.raw.header.root_offset().0, self.entries.bytes());
        let skipped = top.map_or(Some(0), |top| top.0.checked_sub(first));
        let mut rest = skipped.and_then(|skipped| all.get(skipped..)).unwrap_or_default();
        let mut next_depth = 0;
        std::iter::from_fn(move || {
            loop {
                let (offset, depth) = (UnitOffset(first + all.len() - rest.len()), next_depth);
                if depth <= 0 && top.is_some_and(|top| offset != top) {
                    return None;
                }
                let (code, attributes) = match rest {
                    [code @ ..0x80, after @ ..] => (u64::from(*code), after),
                    _ => {
                        let mut reader = Reader::new(rest, LittleEndian);
                        (reader.read_uleb128().ok()?, reader.slice())
                    }
                };
                if code == 0 {
                    (rest, next_depth) = (attributes, depth - 1);
                    continue;
                }
                let abbreviation = || self.shapes.abbreviations.get(code);
                let shape = match self.shapes.by_code.get(code as usize - 1) {
                    Some(&shape) => shape,
                    None => Shape::of(abbreviation()?, &self.raw.header),
                };
                let size = match shape.size {
                    Some(size) => size.into(),
                    None => self.measure(abbreviation()?, attributes)?,
                };
                (rest, next_depth) = (attributes.get(size..)?, depth + isize::from(shape.has_children));
                if is_wanted(shape.tag) {
                    return Some(Stop { depth, offset, abbreviation: abbreviation()?, unit: self, rest: attributes });
                }
            }
        })
    }

    fn reader<'a>(&'a self, bytes: &'a [u8]) -> EntriesRaw<'a, Reader<'a>> {
        EntriesRaw::new(
            Reader::new(bytes, LittleEndian),
            self.raw.encoding(),
            &self.shapes.abbreviations,
            UnitOffset(0),
        )
    }

    fn measure(&self, abbreviation: &Abbreviation, attributes: &[u8]) -> Option<usize> {
        let mut reader = self.reader(attributes);
        reader.skip_attributes(abbreviation.attributes()).ok()?;
        Some(reader.next_offset().0)
    }
}

impl<'a> Stop<'a> {
    pub fn tag(&self) -> DwTag {
        self.abbreviation.tag()
    }

    pub fn has(&self, name: DwAt) -> bool {
        self.abbreviation.attributes().iter().any(|attribute| attribute.name() == name)
    }

    /// Reads one attribute, which is several times quicker than reading the entry.
    pub fn attribute(&self, name: DwAt) -> Option<Attribute<Reader<'a>>> {
        let attributes = self.abbreviation.attributes();
        let index = attributes.iter().position(|attribute| attribute.name() == name)?;
        let mut reader = self.unit.reader(self.rest);
        reader.skip_attributes(&attributes[..index]).ok()?;
        reader.read_attribute(attributes[index]).ok()
    }

    /// The entry's own `DW_AT_name`.
    pub fn name(&self, dwarf: &'a Dwarf<SectionReader>) -> Option<&'a [u8]> {
        use gimli::Section;
        let (section, offset) = match self.attribute(dw::DW_AT_name)?.raw_value() {
            AttributeValue::String(name) => return Some(name.slice()),
            AttributeValue::DebugStrRef(offset) => (dwarf.debug_str.reader(), offset.0),
            AttributeValue::DebugStrRefSup(offset) => (dwarf.sup()?.debug_str.reader(), offset.0),
            AttributeValue::DebugLineStrRef(offset) => (dwarf.debug_line_str.reader(), offset.0),
            AttributeValue::DebugStrOffsetsIndex(index) => {
                (dwarf.debug_str.reader(), dwarf.string_offset(&self.unit.raw, index).ok()?.0)
            }
            _ => return None,
        };
        let rest = section.bytes().get(offset..)?;
        Some(&rest[..memchr::memchr(0, rest)?])
    }
}
