//! Which file is loaded where, and what its symbols and debug information say.

mod binary;
mod data_symbols;
mod debug_files;
pub mod debuginfod;
mod demangle;
mod discover;
mod dwarf;
mod global_functions;
mod globals;
mod headers;
mod identity;
mod imports;
mod landing_pads;
mod lines;
mod link_map;
mod locals;
mod locate;
pub mod machine_code;
mod mapped;
mod module;
mod packages;
mod recorded;
mod reverted;
mod symbols;
#[cfg(test)]
mod tests;
mod tls;
mod types;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

pub use binary::{Binary, Reader};
pub use demangle::demangle;
pub use dwarf::SectionReader;
pub use globals::Global;
pub use identity::Identity;
pub use lines::SourceFrame;
pub use locals::{Callee, Definition, Expression, LocalVariable, Location, Parameter, Scope};
pub use locate::{FolderIndex, Locator, Search, Servers};
pub use module::Module;
pub use packages::{Package, packages_of};
pub use recorded::RecordedMapping;
pub use symbols::Variable;
pub use tls::ThreadLocals;
pub use types::{Member, Type, TypeKind, TypeQuery};

use crate::base::error::Result;
use crate::read::target::{Fault, FileMapping, Memory, Target, find_range};
use locate::Found;

/// Linux maps nothing from this address up unless asked. An unloaded library is given a made-up place here, since
/// another library may have been loaded at its real one.
pub const UNUSED_ADDRESSES: u64 = 0x8000_0000_0000;

pub struct Image {
    /// Sorted by address.
    modules: Vec<Module>,
    pub locator: Arc<Locator>,
}

impl Image {
    /// Fails if the file that the user named is not one that the process ran.
    pub fn of_target(target: &Target, locator: Arc<Locator>) -> Result<Self> {
        let modules = discover::modules(&target.process, &*target.memory, &locator);
        Self::checked(modules, locator)
    }

    /// For an input that lists mappings and holds no memory. The first mapping is the program's.
    pub fn of_mappings(mappings: &[FileMapping], locator: Arc<Locator>) -> Result<Self> {
        Self::checked(mapped::modules(mappings, &locator), locator)
    }

    /// For an input that names its modules and holds none of their memory.
    pub fn of_identities(identities: Vec<Identity>, locator: Arc<Locator>) -> Result<Self> {
        Self::checked(
            identities.into_iter().map(|identity| Module::locate(identity, None, &locator)).collect(),
            locator,
        )
    }

    fn checked(mut modules: Vec<Module>, locator: Arc<Locator>) -> Result<Self> {
        modules.sort_by_key(|module| module.identity.range.start);
        let image = Self { modules, locator };
        image.check_named_binary()?;
        Ok(image)
    }

    /// Fails if the file that the user named is not one that the process ran.
    pub fn check_named_binary(&self) -> Result<()> {
        let used = self.modules.iter().filter_map(Module::binary);
        self.locator.check_named_binary(used, self.program().map(|program| &program.identity))
    }

    pub fn add(&mut self, identity: Identity) {
        self.modules.retain(|module| module.identity.range != identity.range);
        self.insert(Module::locate(identity, None, &self.locator));
    }

    fn insert(&mut self, new: Module) {
        let at = self.modules.partition_point(|module| module.identity.range.start <= new.identity.range.start);
        self.modules.insert(at, new);
    }

    /// Ends `Search::defers_downloads`, and looks again for the files that were not found. Returns whether any download
    /// may have been put off.
    pub fn catch_up(&mut self) -> bool {
        let has_deferred = self.locator.stop_deferring();
        for module in self.modules.iter_mut().filter(|module| has_deferred && module.identity.build_id.is_some()) {
            let identity = module.identity.clone();
            match module.binary().cloned() {
                None => *module = Module::locate(identity, None, &self.locator),
                Some(binary) if !module.has_loaded_dwarf() => {
                    *module = Module::new(identity, Found::Verified(binary), &self.locator);
                }
                Some(_) => {}
            }
        }
        has_deferred
    }

    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    /// The modules that are not a language's, a sanitizer's or the recorder's.
    pub fn own_modules(&self) -> impl Iterator<Item = &Module> + Clone {
        self.modules.iter().filter(|module| !module.is_language_runtime())
    }

    pub fn program(&self) -> Option<&Module> {
        self.modules.iter().find(|module| module.identity.is_program)
    }

    pub fn module_at(&self, address: u64) -> Option<&Module> {
        find_range(&self.modules, address, |module| &module.identity.range)
    }

    /// The runtime addresses of the function that holds an address.
    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let module = self.module_at(address)?;
        Some(module.identity.at_runtime(&module.function_at(module.file_address(address))?.range))
    }

    /// The mangled names of the function that holds an address, the most public first.
    pub fn symbols_at(&self, address: u64) -> Vec<&str> {
        let function = self.module_at(address).and_then(|module| module.function_at(module.file_address(address)));
        function.into_iter().flat_map(|function| function.names).filter_map(|name| str::from_utf8(name).ok()).collect()
    }

    /// The runtime address of every variable with this name, the program's first.
    pub fn variables<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a Module, u64)> {
        let libraries = self.modules.iter().filter(|module| !module.identity.is_program);
        self.program().into_iter().chain(libraries).flat_map(move |module| {
            module.variables(name).into_iter().map(move |address| (module, address.wrapping_add(module.identity.bias)))
        })
    }

    /// Machine code from the module's file, up to the end of its segment.
    pub fn code_at(&self, address: u64) -> Option<&[u8]> {
        let module = self.module_at(address)?;
        module.binary()?.constant_bytes(module.file_address(address))
    }

    /// `memory`, with holes filled from the read-only segments of verified files.
    pub fn fill<'a>(&'a self, memory: &'a dyn Memory) -> impl Memory + 'a {
        Filled { image: self, memory }
    }
}

struct Filled<'a> {
    image: &'a Image,
    memory: &'a dyn Memory,
}

impl Memory for Filled<'_> {
    fn read_some(&self, address: u64, length: usize) -> std::result::Result<Cow<'_, [u8]>, Fault> {
        self.memory.read_some(address, length).or_else(|fault| {
            if !self.image.module_at(address).is_some_and(Module::is_verified) {
                return Err(fault);
            }
            let bytes = self.image.code_at(address).ok_or(fault)?;
            Ok(bytes[..length.min(bytes.len())].into())
        })
    }
}
