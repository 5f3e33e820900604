//! The symbols of a module's variables, by address.

use std::ops::Range;
use std::sync::Arc;

use object::{Object, ObjectSymbol, SymbolKind};

use super::Binary;
use crate::read::target::find_range;

/// A module's data symbols, sorted by address. Of several names for one address, the most public comes last.
pub struct DataSymbols(Vec<(Range<u64>, Box<str>)>);

impl DataSymbols {
    pub fn of<'a>(files: impl Iterator<Item = &'a Arc<Binary>>) -> Self {
        let mut symbols = Vec::new();
        for elf in files.filter_map(|file| file.elf()) {
            let variables = (elf.symbols().chain(elf.dynamic_symbols()))
                .filter(|symbol| symbol.kind() == SymbolKind::Data && !symbol.is_undefined() && symbol.size() > 0);
            symbols.extend(variables.filter_map(|symbol| {
                let name: Box<str> = symbol.name().ok()?.split('@').next()?.into();
                Some((symbol.address()..symbol.address().checked_add(symbol.size())?, name))
            }));
        }
        symbols.sort_by_key(|(range, name)| (range.start, range.end, !name.starts_with('_')));
        Self(symbols)
    }

    /// The file addresses and the symbol of the variable that holds a file address.
    pub fn at(&self, address: u64) -> Option<&(Range<u64>, Box<str>)> {
        find_range(&self.0, address, |(range, _)| range)
    }
}
