//! Which units a file has, and what can be learned of all of them without keeping any.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use gimli::{DebugLineOffset, DebugTypeSignature, Dwarf, Section, UnitHeader, UnitOffset, UnitType, constants as dw};
use rustc_hash::FxHashMap;

use super::pieces::Pieces;
use super::sections::{SectionReader, text_of};
use super::structs::{self, Definitions, Nesting};
use super::unit::{ParsedUnit, Stop, UnitParser};
use super::workers;

/// How much of a mapped section is read before its pages are given back.
const BATCH_SIZE: usize = 2 << 20;
/// About this many searches of a section's bytes take as long as one walk over its entries.
const SEARCHES_WORTH_A_SURVEY: usize = 8;

/// A unit's section, and its offset there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum UnitStart {
    Info(usize),
    Types(usize),
}

/// What a unit's first entry says.
#[derive(Clone)]
pub struct Root {
    pub start: UnitStart,
    pub name: String,
    /// False for a unit that only holds what others refer to.
    pub is_compilation: bool,
    pub is_skeleton: bool,
    /// Where the unit's part of `.debug_addr` begins.
    pub addr_base: usize,
    pub code: Vec<Range<u64>>,
    pub line_program: Option<DebugLineOffset>,
}

/// What a walk over all entries of all units finds.
#[derive(Default)]
pub struct Survey {
    pub roots: Vec<Root>,
    pub definitions: Definitions<(UnitStart, UnitOffset)>,
    /// The file address of each variable that has one in its own entry. Sorted.
    variables: Vec<(u64, UnitStart)>,
}

pub struct Catalogue {
    dwarf: Arc<Dwarf<SectionReader>>,
    info: Arc<Pieces>,
    list: UnitList,
    /// Made at its first use. A streamed section could only be walked by inflating it again, so there it is made at
    /// once, on the cores that would otherwise wait for the inflater.
    survey: OnceLock<Survey>,
    searches: AtomicUsize,
}

#[derive(Default)]
struct UnitList {
    starts: Vec<UnitStart>,
    signatures: FxHashMap<DebugTypeSignature, (UnitStart, UnitOffset)>,
}

/// Units that lie one after another.
struct Batch {
    first: UnitStart,
    bytes: SectionReader,
}

impl UnitStart {
    fn plus(self, bytes: usize) -> Self {
        match self {
            Self::Info(offset) => Self::Info(offset + bytes),
            Self::Types(offset) => Self::Types(offset + bytes),
        }
    }
}

impl Batch {
    fn headers(&self) -> impl Iterator<Item = (UnitStart, UnitHeader<SectionReader>)> + use<> {
        let first = self.first;
        let mut info = gimli::DebugInfo::from(self.bytes.clone()).units();
        let mut types = gimli::DebugTypes::from(self.bytes.clone()).units();
        std::iter::from_fn(move || {
            let header = if matches!(first, UnitStart::Info(_)) { info.next() } else { types.next() }.ok()??;
            Some((first.plus(header.offset().0), header))
        })
    }
}

impl UnitList {
    fn add(&mut self, start: UnitStart, header: &UnitHeader<SectionReader>) {
        self.starts.push(start);
        if let UnitType::Type { type_signature, type_offset } | UnitType::SplitType { type_signature, type_offset } =
            header.type_()
        {
            self.signatures.insert(type_signature, (start, type_offset));
        }
    }

    fn add_all(&mut self, batch: &Batch) {
        batch.headers().for_each(|(start, header)| self.add(start, &header));
    }
}

impl Catalogue {
    /// `info` stands in for the `.debug_info` of `dwarf`.
    pub fn of(dwarf: Arc<Dwarf<SectionReader>>, info: Arc<Pieces>) -> Self {
        let (mut list, survey) = (UnitList::default(), OnceLock::new());
        let types = Batch { first: UnitStart::Types(0), bytes: dwarf.debug_types.reader().clone() };
        if let Some(bytes) = info.whole() {
            let mut released = 0;
            for (start, header) in (Batch { first: UnitStart::Info(0), bytes: bytes.clone() }).headers() {
                list.add(start, &header);
                if header.offset().0 >= released + BATCH_SIZE {
                    info.release(&bytes.bytes()[released..header.offset().0]);
                    released = header.offset().0;
                }
            }
            list.add_all(&types);
        } else {
            let surveyed = info.watch_pass(|pass| {
                let batches = pass.map(|(offset, bytes)| Batch { first: UnitStart::Info(offset), bytes });
                let batches = batches.chain([types]).inspect(|batch| list.add_all(batch));
                Survey::of(&dwarf, batches, |_| {})
            });
            if surveyed.is_none() {
                list = UnitList::default();
            }
            survey.get_or_init(|| surveyed.unwrap_or_default());
        }
        Self { dwarf, info, list, survey, searches: AtomicUsize::new(0) }
    }

    /// The units of `.debug_info` in their order, then those of `.debug_types`.
    pub fn starts(&self) -> &[UnitStart] {
        &self.list.starts
    }

    pub fn type_with(&self, signature: DebugTypeSignature) -> Option<(UnitStart, UnitOffset)> {
        self.list.signatures.get(&signature).copied()
    }

    /// The offset of the unit that holds an offset of `.debug_info`.
    pub fn unit_holding(&self, offset: usize) -> Option<usize> {
        match self.starts()[..self.starts().partition_point(|&start| start <= UnitStart::Info(offset))].last()? {
            UnitStart::Info(start) => Some(*start),
            UnitStart::Types(_) => None,
        }
    }

    fn batch_from(&self, first: UnitStart) -> Option<Batch> {
        let bytes = match first {
            UnitStart::Info(offset) => self.info.starting_at(offset)?,
            UnitStart::Types(offset) => self.dwarf.debug_types.reader().range_from(offset..),
        };
        Some(Batch { first, bytes })
    }

    pub fn header(&self, start: UnitStart) -> Option<UnitHeader<SectionReader>> {
        Some(self.batch_from(start)?.headers().next()?.1)
    }

    /// The units of a file whose `.debug_info` is not streamed, in batches.
    fn batches(&self) -> Vec<Batch> {
        let stretch = |start: &UnitStart| match start {
            UnitStart::Info(offset) => Some(offset / BATCH_SIZE),
            UnitStart::Types(_) => None,
        };
        let batch = |starts: &[UnitStart]| {
            let Batch { first, bytes } = self.batch_from(starts[0])?;
            let length = match (first, starts[starts.len() - 1]) {
                (UnitStart::Info(first), last @ UnitStart::Info(offset)) => {
                    offset - first + self.header(last)?.length_including_self()
                }
                _ => bytes.bytes().len(),
            };
            Some(Batch { first, bytes: bytes.range_to(..length) })
        };
        self.starts().chunk_by(|a, b| stretch(a) == stretch(b)).filter_map(batch).collect()
    }

    pub fn survey(&self) -> &Survey {
        let release = |batch: &Batch| self.info.release(batch.bytes.bytes());
        self.survey.get_or_init(|| Survey::of(&self.dwarf, self.batches().into_iter(), release))
    }

    /// The roots of the wanted units, in order.
    pub fn roots(&self, is_wanted: impl Fn(UnitStart) -> bool) -> Vec<Root> {
        if let Some(survey) = self.survey.get() {
            return survey.roots.iter().filter(|root| is_wanted(root.start)).cloned().collect();
        }
        /// A root takes a few microseconds to read, or some tens with its table of abbreviations.
        const ROOTS_OF_JOB: usize = 64;
        let wanted: Vec<UnitStart> = self.starts().iter().copied().filter(|&start| is_wanted(start)).collect();
        let found =
            workers::fold(wanted.chunks(ROOTS_OF_JOB), |(parser, roots): &mut (UnitParser, Vec<Root>), starts| {
                let read =
                    |&start| Some(Root::of(&self.dwarf, start, &parser.parse(&self.dwarf, self.header(start)?)?));
                roots.extend(starts.iter().filter_map(read));
                if let (Some(bytes), [UnitStart::Info(first), .., UnitStart::Info(last)]) = (self.info.whole(), starts)
                {
                    self.info.release(&bytes.bytes()[*first..*last]);
                }
            });
        let mut roots: Vec<Root> = found.into_iter().flat_map(|(_, roots)| roots).collect();
        roots.sort_unstable_by_key(|root| root.start);
        roots
    }

    /// The units that may describe a variable at this file address. An entry holds the address as eight plain bytes, so
    /// the first few look-ups search for those bytes. Later ones use the survey, which takes longer to make.
    pub fn units_mentioning(&self, address: u64) -> Vec<UnitStart> {
        if self.survey.get().is_some() || self.searches.fetch_add(1, Ordering::Relaxed) >= SEARCHES_WORTH_A_SURVEY {
            let variables = &self.survey().variables;
            let later = &variables[variables.partition_point(|&(own, _)| own < address)..];
            return later.iter().take_while(|&&(own, _)| own == address).map(|&(_, start)| start).collect();
        }
        let section = self.info.whole().map_or(&[][..], SectionReader::bytes);
        let (wanted, mut units) = (address.to_le_bytes(), Vec::new());
        for start in (0..section.len()).step_by(BATCH_SIZE) {
            let part = &section[start..section.len().min(start + BATCH_SIZE + wanted.len() - 1)];
            let found = memchr::memmem::find_iter(part, &wanted).filter_map(|offset| self.unit_holding(start + offset));
            units.extend(found.map(UnitStart::Info));
            if section.len() > BATCH_SIZE {
                self.info.release(part);
            }
        }
        units
    }
}

impl Root {
    fn of(dwarf: &Dwarf<SectionReader>, start: UnitStart, unit: &ParsedUnit) -> Self {
        let mut ranges = dwarf.die_ranges(&unit.raw, &unit.root).ok();
        let ranges = std::iter::from_fn(|| ranges.as_mut()?.next().ok()?);
        Self {
            start,
            name: unit.raw.name.as_ref().map(text_of).unwrap_or_default(),
            is_compilation: [dw::DW_TAG_compile_unit, dw::DW_TAG_skeleton_unit].contains(&unit.root.tag()),
            is_skeleton: unit.raw.dwo_id.is_some(),
            line_program: unit.line_program(),
            addr_base: unit.raw.addr_base.0,
            code: ranges.filter(|range| range.begin < range.end).map(|range| range.begin..range.end).collect(),
        }
    }
}

impl Survey {
    fn of(dwarf: &Dwarf<SectionReader>, batches: impl Iterator<Item = Batch>, after: impl Fn(&Batch) + Sync) -> Self {
        let parts = workers::fold(batches, |(parser, survey): &mut (UnitParser, Self), batch| {
            for (start, header) in batch.headers() {
                parser.parse(dwarf, header).inspect(|unit| survey.add(dwarf, start, unit));
            }
            after(&batch);
        });
        let mut all = parts.into_iter().map(|(_, part)| part).reduce(Self::and).unwrap_or_default();
        all.roots.sort_unstable_by_key(|root| root.start);
        all.variables.sort_unstable();
        all
    }

    fn add(&mut self, dwarf: &Dwarf<SectionReader>, start: UnitStart, unit: &ParsedUnit) {
        self.roots.push(Root::of(dwarf, start, unit));
        let mut nesting = Nesting::default();
        for stop in unit.walk(None, |tag| structs::is_scope(tag) || tag == dw::DW_TAG_variable) {
            if stop.tag() == dw::DW_TAG_variable {
                self.variables.extend(address_of(&stop).map(|address| (address, start)));
            } else {
                self.definitions.add(&mut nesting, &stop, dwarf, (start, stop.offset));
            }
        }
    }

    fn and(mut self, other: Self) -> Self {
        self.roots.extend(other.roots);
        self.definitions.merge(other.definitions);
        self.variables.extend(other.variables);
        self
    }
}

fn address_of(variable: &Stop) -> Option<u64> {
    let expression = variable.attribute(dw::DW_AT_location)?.exprloc_value()?.0.slice();
    let address = expression.strip_prefix(&[dw::DW_OP_addr.0])?;
    Some(u64::from_le_bytes(address.try_into().ok()?))
}
