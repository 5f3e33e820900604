//! The names by which a module calls the functions of other modules.

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use super::Binary;

impl Binary {
    /// The symbol whose address the loader puts in each slot, by the slot's file address. What a slot holds in the end
    /// may have no name, as the C library's variants of `memcpy` have none once it is stripped.
    pub fn imports(&self) -> FxHashMap<u64, String> {
        let Some(elf) = self.elf() else { return FxHashMap::default() };
        let symbols = elf.dynamic_symbol_table();
        let named = |(slot, relocation): (u64, object::Relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else { return None };
            Some((slot, symbols.as_ref()?.symbol_by_index(index).ok()?.name().ok()?.into()))
        };
        elf.dynamic_relocations().into_iter().flatten().filter_map(named).collect()
    }
}
