//! Structs by their qualified names, since a unit may declare a struct that only another defines.
//!
//! A definition is used only if all its namesakes agree in size. `.gdb_index` and `.debug_names` do not tell that, so
//! they are not read, and all units are walked once instead.

use std::hash::BuildHasher;

use gimli::{DwTag, Dwarf, UnitOffset, constants as dw};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::sections::SectionReader;
use super::unit::{ParsedUnit, Stop};

#[inline]
pub fn is_struct(tag: DwTag) -> bool {
    matches!(tag, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}

/// The hash of a qualified name. Whoever finds a struct by it compares the names themselves afterwards.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct NameKey(u64);

impl NameKey {
    pub fn inner(self, name: &[u8]) -> Self {
        Self(FxBuildHasher.hash_one((self.0.wrapping_add(1), name)))
    }
}

/// Whether the entry's tag bears on the names of the structs within it. A function does, so that a type inside one is
/// not taken for a member of a namespace or struct.
#[inline]
pub fn is_scope(tag: DwTag) -> bool {
    is_struct(tag) || matches!(tag, dw::DW_TAG_namespace | dw::DW_TAG_subprogram)
}

/// The scopes that are open during a walk, each with a value that stands for its name.
#[derive(Default)]
pub struct Nesting<Name>(Vec<(isize, Name)>);

impl<Name: Copy + Default> Nesting<Name> {
    /// Takes the walk's next scope. For a struct or a namespace, `name_in` makes its name from that of the scope around
    /// it, and that name is returned.
    pub fn enter(&mut self, scope: &Stop, name_in: impl FnOnce(Name) -> Name) -> Option<Name> {
        while self.0.pop_if(|(depth, _)| *depth >= scope.depth).is_some() {}
        let outer = self.0.last().map(|&(_, name)| name).unwrap_or_default();
        let name = (scope.tag() != dw::DW_TAG_subprogram).then(|| name_in(outer));
        self.0.push((scope.depth, name.unwrap_or_default()));
        name
    }
}

/// The first definition of a name. `Place` orders definitions as the DWARF does.
#[derive(Clone, Copy)]
pub struct Definition<Place> {
    pub place: Place,
    /// `None` where namesakes differ in size, so that none of them is safe to use.
    pub size: Option<u64>,
}

impl<Place: Ord> Definition<Place> {
    pub fn and(self, other: Self) -> Self {
        Self { place: self.place.min(other.place), size: if self.size == other.size { self.size } else { None } }
    }
}

pub struct Definitions<Place>(FxHashMap<NameKey, Definition<Place>>);

impl<Place> Default for Definitions<Place> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<Place: Ord + Copy> Definitions<Place> {
    fn insert(&mut self, key: NameKey, new: Definition<Place>) {
        self.0.entry(key).and_modify(|known| *known = known.and(new)).or_insert(new);
    }

    /// Takes a walk's next scope, and notes it if it defines a struct.
    pub fn add(&mut self, nesting: &mut Nesting<NameKey>, scope: &Stop, dwarf: &Dwarf<SectionReader>, place: Place) {
        let is_declaration = || scope.has(dw::DW_AT_declaration);
        if !scope.abbreviation.has_children() && (scope.tag() == dw::DW_TAG_subprogram || is_declaration()) {
            // This entry defines no struct and holds none. It only closes earlier scopes, so its name is not read.
            nesting.enter(scope, |outer| outer);
            return;
        }
        if let Some(key) = nesting.enter(scope, |outer| outer.inner(scope.name(dwarf).unwrap_or_default()))
            && !is_declaration()
            && let Some(size) = scope.attribute(dw::DW_AT_byte_size).and_then(|size| size.udata_value())
        {
            self.insert(key, Definition { place, size: Some(size) });
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, definition)| self.insert(key, definition));
    }

    pub fn get(&self, key: NameKey) -> Option<Definition<Place>> {
        self.0.get(&key).copied()
    }
}

/// A unit's structs and namespaces in order, each with the index of the one around it.
pub struct Outline(Vec<(UnitOffset, Option<usize>)>);

impl Outline {
    pub fn of(unit: &ParsedUnit) -> Self {
        let (mut scopes, mut nesting) = (Vec::new(), Nesting::default());
        for scope in unit.walk(None, is_scope) {
            nesting.enter(&scope, |outer| {
                scopes.push((scope.offset, outer));
                Some(scopes.len() - 1)
            });
        }
        Self(scopes)
    }

    /// The struct at an offset and the scopes around it, innermost first.
    pub fn path_from(&self, offset: UnitOffset) -> impl Iterator<Item = UnitOffset> {
        let innermost = self.0.binary_search_by_key(&offset, |&(offset, _)| offset).ok();
        std::iter::successors(innermost, |&index| self.0[index].1).map(|index| self.0[index].0)
    }
}
