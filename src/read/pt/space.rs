//! Which code a process had at an address at a time.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use super::steps::{Role, Spot};
use crate::read::image::machine_code::{PLT_SECTIONS, SIGRETURN};
use crate::read::image::{Image, Module, RecordedMapping};
use crate::read::target::{Memory, PAGE};

pub struct Space<'a> {
    pub image: &'a Image,
    /// The memory of a core of the same run, which has the code that no file has.
    memory: Option<&'a dyn Memory>,
    /// The process's executable mappings, in the order of time.
    mappings: Vec<Placed>,
    /// The times at which a mapping took the place of another.
    changes: Vec<u64>,
}

struct Placed {
    range: Range<u64>,
    from: u64,
    /// How far the image has moved the mapping's module from its real addresses. `None` if no file fills the mapping.
    shift: Option<u64>,
}

/// What is at an address.
pub struct Code<'a> {
    /// Empty if the code is not at hand.
    pub bytes: Cow<'a, [u8]>,
    pub spot: Spot,
    /// An id that is the same for all addresses of one function. All of a mapping's code that no function holds shares
    /// one.
    pub owner: u64,
}

impl<'a> Space<'a> {
    /// `shifts` are what `Image::add_recorded` gave for the mappings.
    pub fn new(
        image: &'a Image,
        memory: Option<&'a dyn Memory>,
        mappings: &[RecordedMapping],
        shifts: &[Option<u64>],
        ticks_at: impl Fn(u64) -> u64,
    ) -> Self {
        let place = |(mapping, &shift): (&RecordedMapping, &Option<u64>)| Placed {
            range: mapping.file.range.clone(),
            from: ticks_at(mapping.time),
            shift,
        };
        let mappings: Vec<Placed> = mappings.iter().zip(shifts).map(place).collect();
        let mut ends_by_start = BTreeMap::new();
        let mut replaces_another = |Placed { range, .. }: &Placed| {
            let overlaps = ends_by_start.range(..range.end).next_back().is_some_and(|(_, &end)| end > range.start);
            ends_by_start.insert(range.start, range.end);
            overlaps
        };
        let changes = mappings.iter().filter(|mapping| replaces_another(mapping)).map(|mapping| mapping.from).collect();
        Self { image, memory, mappings, changes }
    }

    /// The time around `ticks` in which no code changed.
    pub fn epoch_at(&self, ticks: u64) -> Range<u64> {
        let next = self.changes.partition_point(|&change| change <= ticks);
        self.changes[..next].last().copied().unwrap_or(0)..self.changes.get(next).copied().unwrap_or(u64::MAX)
    }

    /// The mapping that held an address at a time. The trace's clock may lag behind perf's, so the first mapping of an
    /// address also counts before it was made.
    fn mapping_at(&self, address: u64, ticks: u64) -> Option<&Placed> {
        let mut holders = self.mappings.iter().filter(|mapping| mapping.range.contains(&address));
        holders.clone().rfind(|mapping| mapping.from <= ticks).or_else(|| holders.next())
    }

    /// The address in the image for one in the process.
    pub fn in_image(&self, address: u64, ticks: u64) -> u64 {
        if self.changes.is_empty() && self.memory.is_none() {
            return address;
        }
        address.wrapping_add(self.mapping_at(address, ticks).and_then(|mapping| mapping.shift).unwrap_or(0))
    }

    pub fn code_at(&self, address: u64, ticks: u64) -> Code<'a> {
        let mapping = self.mapping_at(address, ticks);
        let shift = mapping.map_or(Some(0), |mapping| mapping.shift);
        let moved = address.wrapping_add(shift.unwrap_or(0));
        let module = shift.and_then(|_| self.image.module_at(moved));
        let in_file = module.and_then(|_| self.image.code_at(moved)).map(Cow::from);
        // A core has only what was mapped last, so its bytes are of no use for a mapping that was replaced.
        let is_final = self.mapping_at(address, u64::MAX).map(|last| last.shift) == mapping.map(|own| own.shift);
        let in_core = || if is_final { self.memory?.read_some(address, 2 * PAGE as usize).ok() } else { None };
        let bytes = in_file.or_else(in_core).unwrap_or_default();
        let nameless = || {
            let role =
                if mapping.is_some() || module.is_some() || !bytes.is_empty() { Role::Plain } else { Role::Nowhere };
            let owner = mapping.map_or(0, |mapping| mapping.range.start);
            (Spot { function: moved, role, is_entry: false }, owner)
        };
        let named = module.and_then(|module| spot_in(module, moved)).map(|spot| (spot, spot.function));
        let (mut spot, owner) = named.unwrap_or_else(nameless);
        if bytes.starts_with(SIGRETURN) {
            spot.role = Role::Restores;
        }
        Code { bytes, spot, owner }
    }
}

fn spot_in(module: &Module, address: u64) -> Option<Spot> {
    let (in_file, bias, binary) = (module.file_address(address), module.identity.bias, module.binary()?);
    let mut stubs = PLT_SECTIONS.into_iter().filter_map(|name| binary.section(name));
    if let Some(stubs) = stubs.find(|stubs| in_file.wrapping_sub(stubs.address) < stubs.bytes.len() as u64) {
        return Some(Spot { function: stubs.address.wrapping_add(bias), role: Role::Stub, is_entry: false });
    }
    let function = module.function_at(in_file)?;
    let role = function.names.iter().filter_map(|name| str::from_utf8(name).ok()).find_map(Role::of_name);
    Some(Spot {
        function: function.range.start.wrapping_add(bias),
        role: role.unwrap_or(Role::Plain),
        is_entry: in_file == function.range.start,
    })
}
