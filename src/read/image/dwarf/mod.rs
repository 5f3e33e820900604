//! A module's DWARF. It is loaded once, and each part of it is parsed when something first asks for it.

mod catalogue;
mod entry;
mod inflater;
mod line_table;
mod pieces;
mod range_index;
mod sections;
mod structs;
#[cfg(test)]
mod tests;
mod unit;
mod workers;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use gimli::{
    AttributeValue, DebugLocListsBase, Dwarf, DwarfPackage, DwoId, LocListIter, LocationLists, LocationListsOffset,
    Section, SectionId,
};
use rustc_hash::{FxHashMap, FxHashSet};

use catalogue::UnitStart;
use entry::{DwarfFile, OnDemand, Package};
pub use entry::{Entry, EntryRef, Unit, Value};
pub use pieces::Cutting;
use pieces::Pieces;
use range_index::RangeIndex;
pub use sections::{SectionReader, reader_of, text_of};
pub use structs::is_struct;
use structs::{Definition, NameKey};

use super::{Binary, Locator, debug_files};
use crate::base::bytes::Fields;
use crate::base::lock::lock;

pub struct DebugInfo {
    file: Arc<Binary>,
    locator: Arc<Locator>,
    main: Arc<DwarfFile>,
    /// `.debug_loc` and `.debug_loclists`, which are needed only to show values.
    old_locations: Pieces,
    locations: Pieces,
    /// The code of the units that `.debug_aranges` lists, and those units.
    listed_code: OnceLock<(RangeIndex<UnitStart>, FxHashSet<UnitStart>)>,
    /// The code of the other units. clang lists none unless it is asked to.
    unlisted_code: OnceLock<RangeIndex<UnitStart>>,
    /// Where each unit's part of `.debug_addr` begins. Sorted.
    address_tables: OnceLock<Vec<(usize, UnitStart)>>,
    package: OnDemand<Package>,
    /// For each compilation with split DWARF, the file with the rest.
    split: Mutex<FxHashMap<DwoId, Arc<OnDemand<DwarfFile>>>>,
}

/// The compilation that describes an instruction.
pub struct Compilation {
    /// Its unit in the main file, which has the line table.
    pub main: Unit,
    /// The unit with its functions: that of its split DWARF if that was found, and otherwise the same.
    pub described: Unit,
}

/// Starts inflating a section that is likely to be needed. Without a thread, its first lookup does that.
fn prepare_aside<'scope>(scope: &'scope thread::Scope<'scope, '_>, section: &'scope Pieces) {
    if section.is_compressed() {
        thread::Builder::new().spawn_scoped(scope, || section.prepare()).ok();
    }
}

fn load_file(
    file: &Arc<Binary>,
    cutting: Cutting,
    supplement: Option<Arc<DwarfFile>>,
    locations: Option<&Pieces>,
) -> Option<Arc<DwarfFile>> {
    let [info, lines] = [SectionId::DebugInfo, SectionId::DebugLine].map(|id| Arc::new(Pieces::of(file, id, cutting)));
    thread::scope(|scope| {
        prepare_aside(scope, &lines);
        if !info.is_streamed() {
            prepare_aside(scope, &info);
        } else if let Some(locations) = locations {
            // Streaming the units keeps one core busy for long, so another can inflate the locations meanwhile.
            prepare_aside(scope, locations);
        }
        let mut dwarf = Dwarf::load(sections::loader(file)).ok()?;
        dwarf.sup = supplement.as_ref().map(|supplement| supplement.dwarf.clone());
        Some(Arc::new(DwarfFile::new(Arc::new(dwarf), info.clone(), lines.clone(), supplement)))
    })
}

impl DebugInfo {
    pub fn load(file: &Arc<Binary>, locator: &Arc<Locator>, cutting: Cutting) -> Option<Self> {
        let supplement = debug_files::supplement(locator, file).and_then(|file| load_file(&file, cutting, None, None));
        let locations = Pieces::of(file, SectionId::DebugLocLists, cutting);
        Some(Self {
            file: file.clone(),
            locator: locator.clone(),
            main: load_file(file, cutting, supplement, Some(&locations))?,
            old_locations: Pieces::uncut(file, SectionId::DebugLoc),
            locations,
            listed_code: OnceLock::new(),
            unlisted_code: OnceLock::new(),
            address_tables: OnceLock::new(),
            package: OnceLock::new(),
            split: Mutex::default(),
        })
    }

    fn split_file(&self, skeleton: &Unit) -> Option<Arc<DwarfFile>> {
        let id = skeleton.get().dwo_id?;
        let load = || {
            let packed = self.package().and_then(|package| package.contents.find_cu(id, &self.main.dwarf).ok()?);
            let package = self.package().map(Arc::downgrade).unwrap_or_default();
            let as_file = |dwarf| DwarfFile::split(dwarf, Some(skeleton.clone()), package.clone());
            // Only a file with the unit's id is taken, so a stale `.dwo` gives no names.
            let has_id = |file: &Arc<DwarfFile>| file.clone().units().any(|unit| unit.get().dwo_id == Some(id));
            packed.map(as_file).or_else(|| self.loose_files(skeleton)?.map(as_file).find(has_id))
        };
        let file = lock(&self.split).entry(id).or_default().clone();
        file.get_or_init(load).clone()
    }

    fn package(&self) -> Option<&Arc<Package>> {
        let load = || {
            let file = debug_files::package(&self.locator, &self.file)?;
            let contents = DwarfPackage::load(sections::split_loader(&file), sections::empty()).ok()?;
            Some(Package::new(contents, self.main.dwarf.clone()))
        };
        self.package.get_or_init(load).as_ref()
    }

    /// The `.dwo` files with the name that a skeleton unit gives.
    fn loose_files(&self, skeleton: &Unit) -> Option<impl Iterator<Item = Dwarf<SectionReader>>> {
        let unit = skeleton.get();
        let folder = unit.comp_dir.as_ref().map_or_else(PathBuf::new, |folder| folder.bytes().c_path());
        let path = folder.join(unit.attr_string(unit.dwo_name().ok()??).ok()?.bytes().c_path());
        Some(debug_files::split_files(&self.locator, &self.file, &path).filter_map(|file| {
            let mut dwarf = Dwarf::load(sections::loose_loader(&file)).ok()?;
            dwarf.make_dwo(&self.main.dwarf);
            Some(dwarf)
        }))
    }

    /// A unit of the main file, and the units of its split DWARF if it has any.
    fn with_split_units(&self, unit: Unit) -> impl Iterator<Item = Unit> + use<> {
        let split = self.split_file(&unit);
        [unit].into_iter().chain(split.into_iter().flat_map(DwarfFile::units))
    }

    pub fn units(&self) -> impl Iterator<Item = Unit> {
        let shared = self.main.supplement.clone().into_iter().flat_map(DwarfFile::units);
        self.main.clone().units().flat_map(|unit| self.with_split_units(unit)).chain(shared)
    }

    /// The units of the compilations whose source file's name contains `part`.
    pub fn units_named(&self, part: &str) -> impl Iterator<Item = Unit> {
        // A skeleton may leave the name to its split unit.
        let roots = self.main.catalogue.roots(|_| true).into_iter();
        let candidates = roots.filter(move |root| root.is_skeleton || root.name.contains(part));
        let units = candidates.filter_map(|root| self.main.unit(root.start)).flat_map(|it| self.with_split_units(it));
        units.filter(move |unit| unit.get().name.as_ref().is_some_and(|name| text_of(name).contains(part)))
    }

    /// The units that may describe a variable at a file address, in its own entry or in their part of `.debug_addr`.
    pub fn units_mentioning(&self, address: u64) -> impl Iterator<Item = Unit> {
        let mut starts = self.main.catalogue.units_mentioning(address);
        for offset in memchr::memmem::find_iter(self.main.dwarf.debug_addr.reader().bytes(), &address.to_le_bytes()) {
            let tables = self.address_tables.get_or_init(|| {
                let roots = self.main.catalogue.roots(|_| true).into_iter();
                let with_table = roots.filter(|root| root.addr_base > 0 || root.is_skeleton);
                let mut tables: Vec<_> = with_table.map(|root| (root.addr_base, root.start)).collect();
                tables.sort_unstable();
                tables
            });
            starts.extend(tables[..tables.partition_point(|&(base, _)| base <= offset)].last().map(|table| table.1));
        }
        starts.dedup();
        starts.into_iter().filter_map(|start| self.main.unit(start)).flat_map(|unit| self.with_split_units(unit))
    }

    fn listed_code(&self) -> &(RangeIndex<UnitStart>, FxHashSet<UnitStart>) {
        self.listed_code.get_or_init(|| {
            let (mut ranges, mut headers) = (Vec::new(), self.main.dwarf.debug_aranges.headers());
            while let Ok(Some(header)) = headers.next() {
                let (start, mut entries) = (UnitStart::Info(header.debug_info_offset().0), header.entries());
                // One range that overflows does not spoil those after it.
                let entries = std::iter::from_fn(|| entries.next().transpose()).flatten();
                let ranges_of_unit = entries.filter(|entry| entry.length() > 0).map(|entry| entry.range());
                ranges.extend(ranges_of_unit.map(|range| (range.begin..range.end, start)));
            }
            let listed = ranges.iter().map(|&(_, start)| start).collect();
            (ranges.into_iter().collect(), listed)
        })
    }

    fn unlisted_code(&self) -> &RangeIndex<UnitStart> {
        self.unlisted_code.get_or_init(|| {
            let (listed, mut ranges) = (&self.listed_code().1, Vec::new());
            let roots = self.main.catalogue.roots(|start| !listed.contains(&start));
            for mut root in roots.into_iter().filter(|root| root.is_compilation) {
                // Some assemblers say only in the line table where a unit's code is.
                if root.code.is_empty() {
                    root.code = root.line_program.map(|offset| self.main.code_with_lines(offset)).unwrap_or_default();
                }
                ranges.extend(root.code.into_iter().map(|range| (range, root.start)));
            }
            ranges.into_iter().collect()
        })
    }

    /// The first compilation that has a function or a line for a file address. Several may claim it, as when each has
    /// a copy of an inline function and the linker kept one.
    pub fn compilation_at(&self, address: u64) -> Option<Compilation> {
        let unlisted = std::iter::once_with(|| self.unlisted_code().holding(address)).flatten();
        self.listed_code().0.holding(address).chain(unlisted).find_map(|&start| {
            let main = self.main.unit(start)?;
            let described = self.split_file(&main).and_then(|file| file.units().next()).unwrap_or_else(|| main.clone());
            let has_line = || main.lines().is_some_and(|lines| lines.row_at(address).is_some());
            let knows_address = described.functions_at(address).next().is_some() || has_line();
            knows_address.then_some(Compilation { main, described })
        })
    }

    /// The function whose machine code holds a file address, with its variables.
    pub fn function_at(&self, address: u64) -> Option<Entry> {
        let unit = self.compilation_at(address)?.described;
        let lacks_split_file = unit.get().dwo_id.is_some() && !unit.is_split();
        if lacks_split_file {
            return None;
        }
        unit.entry(unit.functions_at(address).next()?)
    }

    /// The definition of a struct that is only declared here. There is none if namesakes differ in size.
    pub fn definition_of(&self, declaration: &EntryRef) -> Option<EntryRef> {
        let name = declaration.qualified_name()?;
        let key = name.iter().fold(NameKey::default(), |key, part| key.inner(part));
        let skeletons = self.main.catalogue.survey().roots.iter().filter(|root| root.is_skeleton);
        let split = skeletons.filter_map(|root| self.split_file(&self.main.unit(root.start)?));
        let files: Vec<_> = [self.main.clone()].into_iter().chain(split).chain(self.main.supplement.clone()).collect();
        let in_file = |(index, file): (usize, &Arc<DwarfFile>)| {
            let Definition { place, size } = file.catalogue.survey().definitions.get(key)?;
            Some(Definition { place: (index, place), size })
        };
        let first = files.iter().enumerate().filter_map(in_file).reduce(Definition::and)?;
        let (index, (start, offset)) = first.size.map(|_| first.place)?;
        let found = EntryRef { unit: files[index].unit(start)?, offset };
        (found.qualified_name()? == name).then_some(found)
    }

    /// The expression that an attribute such as `DW_AT_location` gives for the instruction at a file address.
    pub fn expression_at(&self, unit: &Unit, value: Value, address: u64) -> Option<gimli::Expression<SectionReader>> {
        if let Some(expression) = value.exprloc_value() {
            return Some(expression);
        }
        let mut list = self.location_list(unit, value)?;
        let mut entries = std::iter::from_fn(|| list.next().ok()?);
        Some(entries.find(|entry| (entry.range.begin..entry.range.end).contains(&address))?.data)
    }

    fn location_list(&self, unit: &Unit, value: Value) -> Option<LocListIter<SectionReader>> {
        let (raw, encoding) = (unit.get(), unit.get().encoding());
        if unit.is_split() {
            return raw.attr_locations(value).ok()?;
        }
        let section = if encoding.version < 5 { &self.old_locations } else { &self.locations };
        let lists_at = |offset| section.starting_at(offset).map(|it| LocationLists::new(it.clone().into(), it.into()));
        let offset = match value {
            AttributeValue::LocationListsRef(offset) => offset.0,
            AttributeValue::DebugLocListsIndex(index) => {
                let base = raw.loclists_base.0;
                base.checked_add(lists_at(base)?.get_offset(encoding, DebugLocListsBase(0), index).ok()?.0)?
            }
            _ => return None,
        };
        let addresses = &self.main.dwarf.debug_addr;
        lists_at(offset)?.locations(LocationListsOffset(0), encoding, raw.low_pc, addresses, raw.addr_base).ok()
    }
}
