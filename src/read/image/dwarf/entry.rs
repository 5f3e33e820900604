//! The units of one DWARF file, and entries that know where they are and so can follow their references.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use gimli::{
    AttributeValue, DebugInfoOffset, DebugLineOffset, DebugTypeSignature, DebuggingInformationEntry, DwAt, DwTag,
    Dwarf, DwarfPackage, Section, UnitOffset, UnitRef, constants as dw,
};
use rustc_hash::FxHashMap;

use super::catalogue::{Catalogue, UnitStart};
use super::line_table::LineTable;
use super::pieces::Pieces;
use super::range_index::RangeIndex;
use super::sections::{SectionReader, text_of};
use super::structs::Outline;
use super::unit::{ParsedUnit, Stop, UnitParser};
use crate::base::lock::lock;

pub type Value = AttributeValue<SectionReader>;
/// A value that is loaded at its first use, and is `None` if loading failed.
pub type OnDemand<T> = OnceLock<Option<Arc<T>>>;

/// A module's main debug file, the supplement that dwz made, or one compilation's split DWARF.
pub struct DwarfFile {
    pub dwarf: Arc<Dwarf<SectionReader>>,
    pub supplement: Option<Arc<DwarfFile>>,
    pub catalogue: Catalogue,
    lines: Arc<Pieces>,
    /// For split DWARF, the unit in the main file that holds its addresses.
    skeleton: Option<Unit>,
    /// One for each unit of the catalogue.
    units: Vec<OnDemand<OpenUnit>>,
    parser: Mutex<UnitParser>,
    /// For split DWARF, the package that may hold its type units.
    package: Weak<Package>,
}

/// A unit that is in use, with the tables that have been made of it.
struct OpenUnit {
    parsed: ParsedUnit,
    functions: OnceLock<RangeIndex<UnitOffset>>,
    lines: OnceLock<Option<LineTable>>,
    outline: OnceLock<Outline>,
}

/// A `.dwp` file. Each of its type units is read as a file of its own, when something first refers to it.
pub struct Package {
    pub contents: DwarfPackage<SectionReader>,
    main: Arc<Dwarf<SectionReader>>,
    type_files: Mutex<FxHashMap<DebugTypeSignature, Option<Arc<DwarfFile>>>>,
}

impl Package {
    pub fn new(contents: DwarfPackage<SectionReader>, main: Arc<Dwarf<SectionReader>>) -> Arc<Self> {
        Arc::new(Self { contents, main, type_files: Mutex::default() })
    }

    fn type_file(self: &Arc<Self>, signature: DebugTypeSignature) -> Option<Arc<DwarfFile>> {
        let load = || {
            let dwarf = self.contents.find_tu(signature, &self.main).ok()??;
            Some(DwarfFile::split(dwarf, None, Arc::downgrade(self)))
        };
        lock(&self.type_files).entry(signature).or_insert_with(load).clone()
    }
}

#[derive(Clone)]
pub struct Unit {
    file: Arc<DwarfFile>,
    open: Arc<OpenUnit>,
}

/// A reference to a DWARF entry that has not been read: its unit, and its offset in that unit.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct EntryRef {
    pub unit: Unit,
    pub offset: UnitOffset,
}

#[derive(Clone)]
pub struct Entry {
    pub unit: Unit,
    raw: DebuggingInformationEntry<SectionReader>,
}

impl DwarfFile {
    /// `info` and `lines` stand in for those sections of `dwarf`.
    pub fn new(
        dwarf: Arc<Dwarf<SectionReader>>,
        info: Arc<Pieces>,
        lines: Arc<Pieces>,
        supplement: Option<Arc<Self>>,
    ) -> Self {
        let catalogue = Catalogue::of(dwarf.clone(), info);
        let units = catalogue.starts().iter().map(|_| OnceLock::new()).collect();
        let (skeleton, parser, package) = (None, Mutex::default(), Weak::new());
        Self { dwarf, supplement, catalogue, lines, skeleton, units, parser, package }
    }

    pub fn split(dwarf: Dwarf<SectionReader>, skeleton: Option<Unit>, package: Weak<Package>) -> Arc<Self> {
        let [info, lines] = [dwarf.debug_info.reader(), dwarf.debug_line.reader()].map(Pieces::in_memory).map(Arc::new);
        Arc::new(Self { skeleton, package, ..Self::new(Arc::new(dwarf), info, lines, None) })
    }

    pub fn unit(self: &Arc<Self>, start: UnitStart) -> Option<Unit> {
        let open = self.units[self.catalogue.starts().binary_search(&start).ok()?].get_or_init(|| {
            let header = self.catalogue.header(start)?;
            let mut parsed = lock(&self.parser).parse(&self.dwarf, header)?;
            self.skeleton.iter().for_each(|skeleton| parsed.raw.copy_relocated_attributes(skeleton.raw()));
            let (functions, lines, outline) = Default::default();
            Some(Arc::new(OpenUnit { parsed, functions, lines, outline }))
        });
        Some(Unit { file: self.clone(), open: open.clone()? })
    }

    pub fn units(self: Arc<Self>) -> impl Iterator<Item = Unit> {
        (0..self.units.len()).filter_map(move |index| self.unit(self.catalogue.starts()[index]))
    }

    /// The file addresses that a line program covers. Its unit is not opened for that.
    pub fn code_with_lines(&self, program: DebugLineOffset) -> Vec<Range<u64>> {
        LineTable::read(&self.lines, program, None).map(|table| table.code().collect()).unwrap_or_default()
    }

    #[cfg(test)]
    pub fn count_open_units(&self) -> usize {
        self.units.iter().filter(|unit| unit.get().is_some()).count()
    }

    fn type_with(self: &Arc<Self>, signature: DebugTypeSignature) -> Option<EntryRef> {
        let (start, offset) = self.catalogue.type_with(signature)?;
        Some(EntryRef { unit: self.unit(start)?, offset })
    }

    fn reference_at(self: &Arc<Self>, DebugInfoOffset(offset): DebugInfoOffset) -> Option<EntryRef> {
        let start = self.catalogue.unit_holding(offset)?;
        let (unit, offset) = (self.unit(UnitStart::Info(start))?, UnitOffset(offset - start));
        offset.is_in_bounds(&unit.raw().header).then_some(EntryRef { unit, offset })
    }
}

impl PartialEq for Unit {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.open, &other.open)
    }
}

impl Eq for Unit {}

impl Hash for Unit {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.open).hash(state);
    }
}

impl Unit {
    fn raw(&self) -> &gimli::Unit<SectionReader> {
        &self.open.parsed.raw
    }

    pub fn get(&self) -> UnitRef<'_, SectionReader> {
        self.raw().unit_ref(&self.file.dwarf)
    }

    pub fn is_split(&self) -> bool {
        self.file.skeleton.is_some()
    }

    pub fn entry(&self, offset: UnitOffset) -> Option<Entry> {
        Some(Entry { unit: self.clone(), raw: self.raw().entry(offset).ok()? })
    }

    /// The unread entries whose tags are wanted: those of the whole unit, or `top` and what it holds.
    pub fn walk(&self, top: Option<UnitOffset>, is_wanted: impl Fn(DwTag) -> bool) -> impl Iterator<Item = Stop<'_>> {
        self.open.parsed.walk(top, is_wanted)
    }

    pub fn entries_tagged<'a>(&'a self, tags: &'a [DwTag]) -> impl Iterator<Item = Entry> + 'a {
        self.walk(None, |tag| tags.contains(&tag)).map_while(|stop| self.entry(stop.offset))
    }

    /// The functions whose machine code holds a file address. There are several if a linker has merged them.
    pub fn functions_at(&self, address: u64) -> impl Iterator<Item = UnitOffset> {
        let index = self.open.functions.get_or_init(|| {
            let functions = self.walk(None, |tag| tag == dw::DW_TAG_subprogram);
            let with_code = functions.filter(|stop| stop.has(dw::DW_AT_low_pc) || stop.has(dw::DW_AT_ranges));
            let ranges_of = |offset| Some(self.entry(offset)?.ranges().map(move |range| (range, offset)));
            with_code.filter_map(|stop| ranges_of(stop.offset)).flatten().collect()
        });
        index.holding(address).copied()
    }

    pub fn lines(&self) -> Option<&LineTable> {
        let read = || LineTable::read(&self.file.lines, self.open.parsed.line_program()?, self.raw().name.clone());
        self.open.lines.get_or_init(read).as_ref()
    }
}

impl EntryRef {
    pub fn entry(&self) -> Option<Entry> {
        self.unit.entry(self.offset)
    }

    /// For a struct: the names of the namespaces and structs around it, outermost first, and then its own.
    pub fn qualified_name(&self) -> Option<Vec<&[u8]>> {
        let Unit { file, open } = &self.unit;
        let name_at = |offset| open.parsed.walk(Some(offset), |_| true).next()?.name(&file.dwarf);
        let path = open.outline.get_or_init(|| Outline::of(&open.parsed)).path_from(self.offset);
        let mut names: Vec<&[u8]> = path.map(|offset| name_at(offset).unwrap_or_default()).collect();
        names.reverse();
        (!names.is_empty()).then_some(names)
    }
}

impl Entry {
    pub fn reference(&self) -> EntryRef {
        EntryRef { unit: self.unit.clone(), offset: self.raw.offset() }
    }

    pub fn tag(&self) -> DwTag {
        self.raw.tag()
    }

    pub fn has_children(&self) -> bool {
        self.raw.has_children()
    }

    pub fn has(&self, name: DwAt) -> bool {
        self.raw.has_attr(name)
    }

    pub fn value(&self, name: DwAt) -> Option<Value> {
        self.raw.attr_value(name)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.value(name)?.udata_value()
    }

    pub fn address(&self, name: DwAt) -> Option<u64> {
        self.unit.get().attr_address(self.value(name)?).ok()?
    }

    pub fn string(&self, name: DwAt) -> Option<SectionReader> {
        self.unit.get().attr_string(self.value(name)?).ok()
    }

    /// The entry's own `DW_AT_name`, or an empty string. A name that it only inherits is not looked up.
    pub fn name(&self) -> String {
        self.string(dw::DW_AT_name).as_ref().map(text_of).unwrap_or_default()
    }

    pub fn is_named(&self, wanted: &str) -> bool {
        self.string(dw::DW_AT_name).is_some_and(|name| name.bytes() == wanted.as_bytes())
    }

    pub fn follow(&self, name: DwAt) -> Option<EntryRef> {
        let file = &self.unit.file;
        match self.value(name)? {
            AttributeValue::UnitRef(offset) => Some(EntryRef { unit: self.unit.clone(), offset }),
            AttributeValue::DebugInfoRef(offset) => file.reference_at(offset),
            AttributeValue::DebugInfoRefSup(offset) => file.supplement.as_ref()?.reference_at(offset),
            AttributeValue::DebugTypesRef(signature) => {
                file.type_with(signature).or_else(|| file.package.upgrade()?.type_file(signature)?.type_with(signature))
            }
            _ => None,
        }
    }

    /// This entry, and then those from which it inherits attributes: its abstract origin, and its declaration.
    pub fn with_origins(&self) -> impl Iterator<Item = Self> + use<> {
        let origin = |entry: &Self| {
            entry.follow(dw::DW_AT_abstract_origin).or_else(|| entry.follow(dw::DW_AT_specification))?.entry()
        };
        std::iter::successors(Some(self.clone()), origin).take(8)
    }

    /// The nearest of `with_origins` that has the attribute.
    pub fn holder_of(&self, name: DwAt) -> Option<Self> {
        self.with_origins().find(|entry| entry.has(name))
    }

    pub fn type_reference(&self) -> Option<EntryRef> {
        self.holder_of(dw::DW_AT_type)?.follow(dw::DW_AT_type)
    }

    pub fn children(&self) -> Vec<Self> {
        let read = || {
            let mut tree = self.unit.raw().entries_tree(Some(self.raw.offset())).ok()?;
            let mut children = tree.root().ok()?.children();
            let next = || Some(Self { unit: self.unit.clone(), raw: children.next().ok()??.entry().clone() });
            Some(std::iter::from_fn(next).collect())
        };
        read().unwrap_or_default()
    }

    pub fn descendants_tagged<'a>(&'a self, tags: &'a [DwTag]) -> impl Iterator<Item = Self> + 'a {
        self.unit
            .walk(Some(self.raw.offset()), |tag| tags.contains(&tag))
            .map_while(|stop| self.unit.entry(stop.offset))
    }

    /// The file addresses of the entry's code. Code that the linker discarded is left at address zero, and does not
    /// count.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let mut ranges = self.unit.get().die_ranges(&self.raw).ok();
        let ranges = std::iter::from_fn(move || ranges.as_mut()?.next().ok()?);
        ranges.filter(|range| range.begin != 0).map(|range| range.begin..range.end)
    }
}
