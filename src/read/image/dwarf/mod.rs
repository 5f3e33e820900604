//! A module's DWARF. It is loaded once, and each part of it is parsed when something first asks for it.

mod entry;
mod sections;

use std::collections::hash_map;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{DebugInfoOffset, Dwarf, DwarfPackage, DwoId, Section, UnitOffset, constants as dw};
use rustc_hash::FxHashMap;

use entry::{DwarfFile, Package};
pub use entry::{Entry, EntryRef, Unit, Value, text_of};
pub use sections::{SectionReader, reader_of};

use super::{Binary, Locator, debug_files};
use crate::base::bytes::Fields;
use crate::base::lock::lock;

/// A value that is loaded at its first use, and is `None` if loading failed.
type OnDemand<T> = OnceLock<Option<Arc<T>>>;

pub struct DebugInfo {
    file: Arc<Binary>,
    locator: Arc<Locator>,
    main: Arc<DwarfFile>,
    locations: OnceLock<Option<Dwarf<SectionReader>>>,
    /// The index of addresses, which also keeps the line tables that it has read.
    context: OnceLock<Option<Mutex<Context<SectionReader>>>>,
    package: OnDemand<Package>,
    /// For each compilation with split DWARF, its unit in the main file, and the file with the rest.
    split: OnceLock<FxHashMap<DwoId, (Unit, OnDemand<DwarfFile>)>>,
    functions: Mutex<FxHashMap<Unit, FunctionRanges>>,
}

type FunctionRanges = Vec<(Range<u64>, UnitOffset)>;

impl DebugInfo {
    pub fn load(file: &Arc<Binary>, locator: &Arc<Locator>) -> Option<Self> {
        let mut dwarf = Dwarf::load(sections::loader(file, sections::COMMON)).ok()?;
        if let Some(supplement) = debug_files::supplement(locator, file) {
            dwarf.load_sup(sections::loader(&supplement, sections::COMMON)).ok()?;
        }
        Some(Self {
            file: file.clone(),
            locator: locator.clone(),
            main: DwarfFile::new(Arc::new(dwarf), None, Weak::new()),
            locations: OnceLock::new(),
            context: OnceLock::new(),
            package: OnceLock::new(),
            split: OnceLock::new(),
            functions: Mutex::default(),
        })
    }

    pub fn context(&self) -> Option<MutexGuard<'_, Context<SectionReader>>> {
        let index = || Context::from_arc_dwarf(self.main.dwarf.clone()).ok().map(Mutex::new);
        self.context.get_or_init(index).as_ref().map(lock)
    }

    /// Runs a lookup in the context to its end, giving it the split DWARF that it asks for.
    pub fn complete<L: LookupContinuation<Buf = SectionReader>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_file(load.dwo_id).map(|file| file.dwarf.clone()));
                }
            }
        }
    }

    fn split_file(&self, id: DwoId) -> Option<&Arc<DwarfFile>> {
        let with_id = |unit: Unit| Some((unit.get().dwo_id?, (unit, OnceLock::new())));
        let (skeleton, file) =
            self.split.get_or_init(|| self.main.clone().units().filter_map(with_id).collect()).get(&id)?;
        let load = || {
            let packed = self.package().and_then(|package| package.contents.find_cu(id, &self.main.dwarf).ok()?);
            let package = self.package().map(Arc::downgrade).unwrap_or_default();
            let as_file = |dwarf| DwarfFile::new(Arc::new(dwarf), Some(skeleton.clone()), package.clone());
            // Only a file with the unit's id is taken, so a stale `.dwo` gives no names.
            let has_id = |file: &Arc<DwarfFile>| file.clone().units().any(|unit| unit.get().dwo_id == Some(id));
            packed.map(as_file).or_else(|| self.loose_files(skeleton)?.map(as_file).find(has_id))
        };
        file.get_or_init(load).as_ref()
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
        let split = unit.get().dwo_id.and_then(|id| self.split_file(id)).cloned();
        [unit].into_iter().chain(split.into_iter().flat_map(DwarfFile::units))
    }

    pub fn units(&self) -> impl Iterator<Item = Unit> {
        let shared = self.main.supplement.clone().into_iter().flat_map(DwarfFile::units);
        self.main.clone().units().flat_map(|unit| self.with_split_units(unit)).chain(shared)
    }

    /// The units that may describe something at a file address. A unit holds such an address as eight plain bytes,
    /// in itself or in its part of `.debug_addr`, and searching for those is far quicker than parsing every unit.
    pub fn units_mentioning(&self, address: u64) -> impl Iterator<Item = Unit> {
        let find = move |section| memchr::memmem::find_iter(section, &address.to_le_bytes()).collect::<Vec<_>>();
        let (main, dwarf) = (&self.main, &self.main.dwarf);
        let direct = find(dwarf.debug_info.reader().bytes()).into_iter();
        let mut units: Vec<Unit> = direct.filter_map(|offset| main.unit_holding(DebugInfoOffset(offset))).collect();
        units.extend(find(dwarf.debug_addr.reader().bytes()).into_iter().filter_map(|offset| {
            let base = |unit: &Unit| unit.get().addr_base.0;
            let has_table = |unit: &Unit| base(unit) > 0 || unit.get().dwo_id.is_some();
            main.clone().units().filter(|unit| has_table(unit) && base(unit) <= offset).max_by_key(base)
        }));
        units.dedup();
        units.into_iter().flat_map(|unit| self.with_split_units(unit))
    }

    fn unit_at(&self, address: u64) -> Option<Unit> {
        let context = self.context()?;
        let found = self.complete(context.find_dwarf_and_unit(address))?;
        let file = found.dwo_id.map_or(Some(&self.main), |id| self.split_file(id))?;
        file.unit_holding(found.header.debug_info_offset()?)
    }

    /// The function whose machine code holds a file address.
    pub fn function_at(&self, address: u64) -> Option<Entry> {
        let unit = self.unit_at(address)?;
        let mut functions = lock(&self.functions);
        let ranges = match functions.entry(unit.clone()) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(new) => {
                let entries = unit.entries_tagged(&[dw::DW_TAG_subprogram]);
                let ranges =
                    entries.flat_map(|(_, entry)| entry.ranges().map(move |range| (range, entry.reference().offset)));
                new.insert(ranges.collect())
            }
        };
        unit.entry(ranges.iter().find(|(range, _)| range.contains(&address))?.1)
    }

    /// The expression that an attribute such as `DW_AT_location` gives for the instruction at a file address.
    pub fn expression_at(&self, unit: &Unit, value: Value, address: u64) -> Option<gimli::Expression<SectionReader>> {
        if let Some(expression) = value.exprloc_value() {
            return Some(expression);
        }
        let load = || Dwarf::load(sections::loader(&self.file, sections::LOCATIONS)).ok();
        let unit_ref = unit.get();
        let dwarf = if unit.is_split() { unit_ref.dwarf } else { self.locations.get_or_init(load).as_ref()? };
        let mut list = dwarf.attr_locations(&unit_ref, value).ok()??;
        let mut entries = std::iter::from_fn(|| list.next().ok()?);
        Some(entries.find(|entry| (entry.range.begin..entry.range.end).contains(&address))?.data)
    }
}
