//! The functions that a file's parts show to one another.

use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind};

use super::Binary;

impl Binary {
    /// The file addresses and the symbol of each function that is not `static`, in order.
    pub fn global_functions(&self) -> Vec<(Range<u64>, &str)> {
        let Some(elf) = self.elf() else { return Vec::new() };
        let globals = (elf.symbols().chain(elf.dynamic_symbols()))
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_global() && !symbol.is_undefined());
        let mut functions: Vec<_> = globals
            .filter_map(|symbol| {
                Some((symbol.address()..symbol.address().checked_add(symbol.size())?, symbol.name().ok()?))
            })
            .collect();
        functions.sort_by_key(|(range, _)| range.start);
        functions
    }
}
