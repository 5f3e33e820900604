//! Which file is loaded where, and what its symbols and debug information say.

mod binary;
mod debug_files;
pub mod debuginfod;
mod demangle;
mod discover;
mod dwarf;
mod globals;
mod headers;
mod landing_pads;
mod lines;
mod link_map;
mod locals;
mod locate;
pub mod machine_code;
mod mapped;
mod recorded;
mod symbols;
#[cfg(test)]
mod tests;
mod tls;
mod types;

use std::borrow::Cow;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use rustc_hash::FxHashMap;

pub use binary::{Binary, Reader};
pub use demangle::demangle;
pub use dwarf::SectionReader;
pub use globals::Global;
pub use lines::SourceFrame;
pub use locals::{Callee, Definition, Expression, LocalVariable, Location, Parameter, Scope};
pub use locate::{FolderIndex, Locator, Search, Servers};
pub use recorded::RecordedMapping;
pub use symbols::{FunctionSymbol, Variable};
pub use tls::ThreadLocals;
pub use types::{Member, Type, TypeKind, TypeQuery};

use crate::base::diagnostic::{Diagnostic, MODULE_MISMATCHED, MODULE_MISSING, MODULE_UNVERIFIED};
use crate::base::error::Result;
use crate::base::files::name_of;
use crate::base::runtime_code::is_runtime_library;
use crate::model::facts::{CodeSegment, ModuleFacts, ModuleStatus};
use crate::read::target::{Fault, FileMapping, Memory, Target, find_range};
use dwarf::{DebugInfo, lock};
use locate::Found;
use symbols::Symbols;

/// Linux maps nothing from this address up unless asked. An unloaded library is given a made-up place here, since
/// another library may have been loaded at its real one.
pub const UNUSED_ADDRESSES: u64 = 0x8000_0000_0000;

pub struct Image {
    /// Sorted by address.
    modules: Vec<Module>,
    pub locator: Arc<Locator>,
}

/// What the process says about one of its executables and libraries.
#[derive(Debug, Clone, Default)]
pub struct Identity {
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
    pub range: Range<u64>,
    pub bias: u64,
    pub is_program: bool,
}

pub struct Module {
    pub identity: Identity,
    found: Found,
    locator: Arc<Locator>,
    debug_file: OnceLock<Option<Arc<Binary>>>,
    symbols: OnceLock<Symbols>,
    data_symbols: OnceLock<globals::DataSymbols>,
    debug_info: OnceLock<Option<Arc<DebugInfo>>>,
    scopes: Mutex<FxHashMap<u64, Option<Arc<Scope>>>>,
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
        let at = self.modules.partition_point(|module| module.identity.range.start <= identity.range.start);
        self.modules.insert(at, Module::locate(identity, None, &self.locator));
    }

    /// Ends `Search::defers_downloads`, and looks again for the files that were not found. Returns whether any download
    /// may have been put off.
    pub fn catch_up(&mut self) -> bool {
        let has_deferred = self.locator.stop_deferring();
        for module in self.modules.iter_mut().filter(|module| has_deferred && module.identity.build_id.is_some()) {
            let identity = module.identity.clone();
            match module.binary().cloned() {
                None => *module = Module::locate(identity, None, &self.locator),
                Some(binary) if module.debug_info.get().is_none_or(Option::is_none) => {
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

    pub fn program(&self) -> Option<&Module> {
        self.modules.iter().find(|module| module.identity.is_program)
    }

    pub fn module_at(&self, address: u64) -> Option<&Module> {
        find_range(&self.modules, address, |module| &module.identity.range)
    }

    /// The runtime addresses of the function that holds an address.
    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let module = self.module_at(address)?;
        let (range, bias) = (module.function_at(module.file_address(address))?.range, module.identity.bias);
        Some(range.start.wrapping_add(bias)..range.end.wrapping_add(bias))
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

impl Module {
    fn locate(identity: Identity, shape: Option<&headers::Shape>, locator: &Arc<Locator>) -> Self {
        let found = locator.find(&identity, shape);
        Self::new(identity, found, locator)
    }

    fn new(identity: Identity, found: Found, locator: &Arc<Locator>) -> Self {
        Self {
            identity,
            found,
            locator: locator.clone(),
            debug_file: OnceLock::new(),
            symbols: OnceLock::new(),
            data_symbols: OnceLock::new(),
            debug_info: OnceLock::new(),
            scopes: Mutex::default(),
        }
    }

    pub fn name(&self) -> String {
        name_of(&self.identity.path)
    }

    /// Whether it is a library of a language, a sanitizer or the recorder. Its DWARF says nothing about the program.
    pub fn is_language_runtime(&self) -> bool {
        !self.identity.is_program && is_runtime_library(&self.name())
    }

    pub fn binary(&self) -> Option<&Arc<Binary>> {
        match &self.found {
            Found::Verified(binary) | Found::Unverified(binary) => Some(binary),
            Found::Mismatched(_) | Found::Missing => None,
        }
    }

    pub fn file_address(&self, address: u64) -> u64 {
        address.wrapping_sub(self.identity.bias)
    }

    /// The file with this module's DWARF, which may be its binary.
    pub fn debug_file(&self) -> Option<&Arc<Binary>> {
        self.debug_file.get_or_init(|| debug_files::find(&self.locator, &self.identity, self.binary())).as_ref()
    }

    fn debug_info(&self) -> Option<&Arc<DebugInfo>> {
        self.debug_info.get_or_init(|| DebugInfo::load(self.debug_file()?, &self.locator)).as_ref()
    }

    fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| Symbols::of(self.binary(), || self.debug_file()))
    }

    pub fn has_symbol_table(&self) -> bool {
        self.symbols().is_complete
    }

    /// The function that holds a file address. A `.cold` part counts as the function that it was split from.
    pub fn function_at(&self, address: u64) -> Option<FunctionSymbol<'_>> {
        let described = |address| self.binary()?.function_range(address);
        let unnamed = || Some(FunctionSymbol { range: described(address)?, names: Vec::new() });
        let symbols = self.symbols();
        symbols.function_at(address).or_else(|| symbols.label_at(address, described)).or_else(unnamed)
    }

    /// Runs `search` on the module's binary, and then on its debug file if it is a stripped program. A library's debug
    /// file is not looked up, because every module is searched and each might cost a download.
    fn search_symbols<T>(&self, search: impl Fn(&Binary) -> Vec<T>) -> Vec<T> {
        let Some(binary) = self.binary() else { return Vec::new() };
        let own = search(binary);
        match own.is_empty() && self.identity.is_program && !binary.has_section(".symtab") {
            true => self.debug_file().map(|file| search(file)).unwrap_or_default(),
            false => own,
        }
    }

    /// The file addresses of the variables with this symbol.
    pub fn variables(&self, symbol: &str) -> Vec<u64> {
        self.search_symbols(|file| symbols::variables(file, symbol))
    }

    /// The variables that source code could call `name`, each with its full name.
    pub fn variables_called(&self, name: &str) -> Vec<(String, Variable)> {
        self.search_symbols(|file| symbols::variables_called(file, name))
    }

    /// Like `variables_called`, but in the debug file, which has a stripped library's symbols and may have to be
    /// fetched.
    pub fn hidden_variables_called(&self, name: &str) -> Vec<(String, Variable)> {
        self.debug_file().map(|file| symbols::variables_called(file, name)).unwrap_or_default()
    }

    /// For each file address, its inlined frames and then the function itself.
    pub fn source_frames(&self, addresses: &[u64]) -> Vec<Vec<SourceFrame>> {
        let frames = self.debug_info().and_then(|info| lines::source_frames(info, addresses));
        frames.unwrap_or_else(|| vec![Vec::new(); addresses.len()])
    }

    /// The size of the block that its thread-local variables take in each thread.
    pub fn thread_local_size(&self) -> u64 {
        let template = self.binary().and_then(|binary| binary.shape.tls.as_ref());
        template.map_or(0, |(range, _)| range.end.saturating_sub(range.start))
    }

    /// Whether the module has a build id to ask debuginfod for, but no server is configured.
    pub fn could_use_debuginfod(&self) -> bool {
        self.identity.build_id.is_some() && !self.locator.has_servers()
    }

    pub fn built_at(&self) -> Option<SystemTime> {
        self.binary()?.path.metadata().ok()?.modified().ok()
    }

    pub fn find_type(&self, query: TypeQuery) -> Option<Type> {
        Type::find(self.debug_info()?, query)
    }

    /// The arguments and locals in scope at a file address, innermost inlined function and innermost block first.
    pub fn variables_at(&self, address: u64) -> Vec<LocalVariable> {
        self.scope_at(address).map(|scope| scope.variables.clone()).unwrap_or_default()
    }

    pub fn scope_at(&self, address: u64) -> Option<Arc<Scope>> {
        let known = lock(&self.scopes).get(&address).cloned();
        known.unwrap_or_else(|| {
            let scope = self.debug_info().and_then(|info| Scope::at(info, address)).map(Arc::new);
            lock(&self.scopes).insert(address, scope.clone());
            scope
        })
    }

    /// What `scope_at` has already given for a file address. This reads no DWARF.
    pub fn known_scope_at(&self, address: u64) -> Option<Arc<Scope>> {
        lock(&self.scopes).get(&address)?.clone()
    }

    pub fn facts(&self) -> ModuleFacts {
        let bias = self.identity.bias;
        let segments = self.binary().into_iter().flat_map(|binary| &binary.shape.segments);
        let code = segments.filter(|segment| segment.executable).map(|segment| CodeSegment {
            range: segment.range.start.wrapping_add(bias)..segment.range.end.wrapping_add(bias),
            offset: segment.offset,
        });
        ModuleFacts {
            code: code.collect(),
            path: self.identity.path.display().to_string(),
            file: self.binary().map(|binary| binary.path.display().to_string()),
            build_id: self.identity.build_id.as_ref().map(hex::encode),
            start: self.identity.range.start,
            end: self.identity.range.end,
            bias,
            status: match self.found {
                Found::Verified(_) => ModuleStatus::Verified,
                Found::Unverified(_) => ModuleStatus::Unverified,
                Found::Mismatched(_) => ModuleStatus::Mismatched,
                Found::Missing => ModuleStatus::Missing,
            },
        }
    }

    /// Why names from this module are absent or doubtful.
    pub fn trouble(&self) -> Option<Diagnostic> {
        let path = self.identity.path.display();
        let id = locate::describe_build(self.identity.build_id.as_deref());
        match &self.found {
            Found::Verified(_) => None,
            Found::Unverified(file) => {
                let because =
                    |why| MODULE_UNVERIFIED.because(format!("{} is used unverified: {why}.", file.path.display()));
                Some(match file.build_id {
                    Some(_) => because("the input has no build id to compare it with"),
                    None => because("it has no build id")
                        .with_remedy("Make sure that this is the file that ran. Link it with --build-id from now on."),
                })
            }
            Found::Mismatched(file) => Some(MODULE_MISMATCHED.because(format!(
                "{} is another build ({}) than the one that ran ({id}), so it is not used.",
                file.path.display(),
                locate::describe_build(file.build_id.as_deref()),
            ))),
            Found::Missing => Some(MODULE_MISSING.because(format!("{path} ({id}) was not found."))),
        }
    }
}

struct Filled<'a> {
    image: &'a Image,
    memory: &'a dyn Memory,
}

impl Memory for Filled<'_> {
    fn read_some(&self, address: u64, length: usize) -> std::result::Result<Cow<'_, [u8]>, Fault> {
        self.memory.read_some(address, length).or_else(|fault| {
            let verified =
                self.image.module_at(address).is_some_and(|module| matches!(module.found, Found::Verified(_)));
            let bytes = self.image.code_at(address).filter(|_| verified).ok_or(fault)?;
            Ok(bytes[..length.min(bytes.len())].into())
        })
    }
}
