//! The units of one DWARF file, and entries that know where they are and so can follow their references.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use gimli::{
    AttributeValue, DebugInfoOffset, DebugTypeSignature, DebuggingInformationEntry, DwAt, DwTag, Dwarf, DwarfPackage,
    Reader as _, UnitHeader, UnitOffset, UnitRef, UnitType, constants as dw,
};
use rustc_hash::FxHashMap;

use super::sections::SectionReader;
use crate::base::lock::lock;

pub type Value = AttributeValue<SectionReader>;
type ParsedUnit = gimli::Unit<SectionReader>;

/// A module's main debug file, the supplement that dwz made, or one compilation's split DWARF.
pub struct DwarfFile {
    pub dwarf: Arc<Dwarf<SectionReader>>,
    pub supplement: Option<Arc<DwarfFile>>,
    /// For split DWARF, the unit in the main file that holds its addresses.
    skeleton: Option<Unit>,
    /// The units of `.debug_info` in their order, then those of `.debug_types`. Each is parsed at its first use.
    units: Vec<(UnitHeader<SectionReader>, super::OnDemand<ParsedUnit>)>,
    signatures: FxHashMap<DebugTypeSignature, (usize, UnitOffset)>,
    /// For split DWARF, the package that may hold its type units.
    package: Weak<Package>,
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
            Some(DwarfFile::new(Arc::new(dwarf), None, Arc::downgrade(self)))
        };
        lock(&self.type_files).entry(signature).or_insert_with(load).clone()
    }
}

#[derive(Clone)]
pub struct Unit {
    file: Arc<DwarfFile>,
    parsed: Arc<ParsedUnit>,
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
    pub fn new(dwarf: Arc<Dwarf<SectionReader>>, skeleton: Option<Unit>, package: Weak<Package>) -> Arc<Self> {
        let (mut headers, mut type_headers) = (dwarf.units(), dwarf.type_units());
        let headers =
            std::iter::from_fn(|| headers.next().ok().flatten().or_else(|| type_headers.next().ok().flatten()));
        let units: Vec<_> = headers.map(|header| (header, OnceLock::new())).collect();
        let signatures = units.iter().enumerate().filter_map(|(index, (header, _))| match header.type_() {
            UnitType::Type { type_signature, type_offset } | UnitType::SplitType { type_signature, type_offset } => {
                Some((type_signature, (index, type_offset)))
            }
            _ => None,
        });
        let supplement = if skeleton.is_some() {
            None
        } else {
            dwarf.sup.clone().map(|shared| Self::new(shared, None, Weak::new()))
        };
        Arc::new(Self { signatures: signatures.collect(), dwarf, supplement, skeleton, units, package })
    }

    fn unit(self: &Arc<Self>, index: usize) -> Option<Unit> {
        let (header, parsed) = self.units.get(index)?;
        let parsed = parsed.get_or_init(|| {
            let mut unit = self.dwarf.unit(header.clone()).ok()?;
            self.skeleton.iter().for_each(|skeleton| unit.copy_relocated_attributes(&skeleton.parsed));
            Some(Arc::new(unit))
        });
        Some(Unit { file: self.clone(), parsed: parsed.clone()? })
    }

    pub fn units(self: Arc<Self>) -> impl Iterator<Item = Unit> {
        (0..self.units.len()).filter_map(move |index| self.unit(index))
    }

    pub fn unit_holding(self: &Arc<Self>, offset: DebugInfoOffset) -> Option<Unit> {
        let starts_before = |header: &UnitHeader<_>| header.debug_info_offset().is_some_and(|start| start <= offset);
        self.unit(self.units.partition_point(|(header, _)| starts_before(header)).checked_sub(1)?)
    }

    fn type_with(self: &Arc<Self>, signature: DebugTypeSignature) -> Option<EntryRef> {
        let &(index, offset) = self.signatures.get(&signature)?;
        Some(EntryRef { unit: self.unit(index)?, offset })
    }

    fn reference_at(self: &Arc<Self>, offset: DebugInfoOffset) -> Option<EntryRef> {
        let unit = self.unit_holding(offset)?;
        Some(EntryRef { offset: offset.to_unit_offset(&unit.parsed.header)?, unit })
    }
}

impl PartialEq for Unit {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.parsed, &other.parsed)
    }
}

impl Eq for Unit {}

impl Hash for Unit {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.parsed).hash(state);
    }
}

impl Unit {
    pub fn get(&self) -> UnitRef<'_, SectionReader> {
        self.parsed.unit_ref(&self.file.dwarf)
    }

    pub fn is_split(&self) -> bool {
        self.file.skeleton.is_some()
    }

    pub fn entry(&self, offset: UnitOffset) -> Option<Entry> {
        Some(Entry { unit: self.clone(), raw: self.parsed.entry(offset).ok()? })
    }

    /// The entries with one of these tags, each with its depth. The others are skipped unread, which is quick.
    pub fn entries_tagged<'a>(&'a self, tags: &'a [DwTag]) -> impl Iterator<Item = (isize, Entry)> + 'a {
        self.scan(None, tags)
    }

    /// Like `entries_tagged`, but if there is a `root`, only among that entry and what it holds.
    fn scan<'a>(&'a self, root: Option<UnitOffset>, tags: &'a [DwTag]) -> impl Iterator<Item = (isize, Entry)> + 'a {
        let mut entries = self.parsed.entries_raw(root).ok();
        std::iter::from_fn(move || {
            let entries = entries.as_mut()?;
            loop {
                let (offset, depth) = (entries.next_offset(), entries.next_depth());
                if entries.is_empty() || root.is_some_and(|root| depth <= 0 && offset != root) {
                    return None;
                }
                let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
                entries.skip_attributes(abbreviation.attributes()).ok()?;
                if tags.contains(&abbreviation.tag()) {
                    return Some((depth, self.entry(offset)?));
                }
            }
        })
    }
}

impl EntryRef {
    pub fn entry(&self) -> Option<Entry> {
        self.unit.entry(self.offset)
    }
}

pub fn text_of(string: &SectionReader) -> String {
    string.to_string_lossy().unwrap_or_default().into_owned()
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
            let mut tree = self.unit.parsed.entries_tree(Some(self.raw.offset())).ok()?;
            let mut children = tree.root().ok()?.children();
            let next = || Some(Self { unit: self.unit.clone(), raw: children.next().ok()??.entry().clone() });
            Some(std::iter::from_fn(next).collect())
        };
        read().unwrap_or_default()
    }

    pub fn descendants_tagged<'a>(&'a self, tags: &'a [DwTag]) -> impl Iterator<Item = Self> + 'a {
        self.unit.scan(Some(self.raw.offset()), tags).map(|(_, entry)| entry)
    }

    /// The file addresses of the entry's code. Code that the linker discarded is left at address zero, and does not
    /// count.
    pub fn ranges(&self) -> impl Iterator<Item = std::ops::Range<u64>> + use<> {
        let mut ranges = self.unit.get().die_ranges(&self.raw).ok();
        let ranges = std::iter::from_fn(move || ranges.as_mut()?.next().ok()?);
        ranges.filter(|range| range.begin != 0).map(|range| range.begin..range.end)
    }
}
