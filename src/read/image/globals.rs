//! From an address to the global or static variable that holds it.

use super::symbols::source_name;
use super::{Image, Module, Type, TypeQuery, Variable, demangle};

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

impl Image {
    /// The variable that holds an address of the process.
    pub fn global_at(&self, address: u64) -> Option<Global> {
        let module = self.module_at(address)?;
        let (range, symbol) = module.data_symbols().at(module.file_address(address))?;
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
