//! From an address to the global or static variable that holds it.

use std::ops::Range;
use std::sync::Arc;

use object::{Object, ObjectSymbol, SymbolKind};

use super::symbols::source_name;
use super::{Binary, Image, Module, Type, TypeQuery, Variable, demangle};
use crate::read::target::find_range;

#[derive(Clone)]
pub struct Global {
    /// The variable's name as source code spells it, with its namespaces.
    pub name: String,
    /// The variable's runtime address.
    pub address: u64,
    pub size: u64,
    /// `None` without debug information.
    pub of_type: Option<Type>,
}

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
}

impl Image {
    /// The variable that holds an address of the process.
    pub fn global_at(&self, address: u64) -> Option<Global> {
        let module = self.module_at(address)?;
        let symbols = module.data_symbols.get_or_init(|| {
            let is_stripped = !module.binary().is_some_and(|binary| binary.has_section(".symtab"));
            DataSymbols::of(module.binary().into_iter().chain(is_stripped.then(|| module.debug_file()).flatten()))
        });
        let (range, symbol) = find_range(&symbols.0, module.file_address(address), |(range, _)| range)?;
        let size = range.end - range.start;
        let type_at = |module: &Module, address| {
            module.find_type(TypeQuery::Variable(Variable { address, is_thread_local: false }))
        };
        // The loader copies a library's variable into the program that uses it, and only the library has its type.
        let in_library = || {
            let libraries = self.modules().iter().filter(|other| {
                module.identity.is_program && !other.identity.is_program && !other.is_language_runtime()
            });
            libraries
                .filter_map(|library| type_at(library, *library.variables(symbol).first()?))
                .find(|of_type| of_type.size() == Some(size))
        };
        Some(Global {
            name: source_name(&demangle(symbol)).into(),
            address: range.start.wrapping_add(module.identity.bias),
            size,
            of_type: type_at(module, range.start).or_else(in_library),
        })
    }
}

impl Global {
    /// What source code calls the part at an address of the process, such as `ledger` or `table[3].lock`.
    /// Where no type tells, a part after the start is given by its offset, as in `table+0x78`.
    pub fn expression_at(&self, address: u64) -> String {
        let offset = address.wrapping_sub(self.address);
        match self.of_type.as_ref().and_then(|of_type| of_type.field_at(offset)) {
            Some((path, _)) => format!("{}{path}", self.name),
            None if offset == 0 => self.name.clone(),
            None => format!("{}+{offset:#x}", self.name),
        }
    }
}
