//! One executable or library: its files, and what is read from them at first use.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::data_symbols::DataSymbols;
use super::dwarf::{Cutting, DebugInfo};
use super::headers::Shape;
use super::lines::{self, SourceFrame};
use super::locals::{LocalVariable, Scope};
use super::locate::{self, Found, Locator};
use super::symbols::{self, FunctionSymbol, Symbols, Variable};
use super::types::{Type, TypeQuery, Types};
use super::{Binary, Identity, debug_files};
use crate::base::diagnostic::{Diagnostic, MODULE_MISMATCHED, MODULE_MISSING, MODULE_UNVERIFIED};
use crate::base::files::name_of;
use crate::base::lock::{cached, lock};
use crate::base::runtime_code::is_runtime_library;
use crate::model::facts::{CodeSegment, ModuleFacts, ModuleStatus};

pub struct Module {
    pub identity: Identity,
    found: Found,
    locator: Arc<Locator>,
    debug_file: OnceLock<Option<Arc<Binary>>>,
    symbols: OnceLock<Symbols>,
    data_symbols: OnceLock<DataSymbols>,
    types: OnceLock<Option<Arc<Types>>>,
    scopes: Mutex<FxHashMap<u64, Option<Arc<Scope>>>>,
}

impl Module {
    pub(super) fn locate(identity: Identity, shape: Option<&Shape>, locator: &Arc<Locator>) -> Self {
        let found = locator.find(&identity, shape);
        Self::new(identity, found, locator)
    }

    pub(super) fn new(identity: Identity, found: Found, locator: &Arc<Locator>) -> Self {
        Self {
            identity,
            found,
            locator: locator.clone(),
            debug_file: OnceLock::new(),
            symbols: OnceLock::new(),
            data_symbols: OnceLock::new(),
            types: OnceLock::new(),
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

    /// The runtime addresses of the dynamic section, by which the loader's list knows the module.
    pub(super) fn dynamic_section(&self) -> Option<Range<u64>> {
        Some(self.identity.at_runtime(self.binary()?.shape.dynamic.as_ref()?))
    }

    /// The file with this module's DWARF, which may be its binary.
    pub fn debug_file(&self) -> Option<&Arc<Binary>> {
        self.debug_file.get_or_init(|| debug_files::find(&self.locator, &self.identity, self.binary())).as_ref()
    }

    /// The module's DWARF, with what has been read of its types.
    fn types(&self) -> Option<&Arc<Types>> {
        self.types
            .get_or_init(|| DebugInfo::load(self.debug_file()?, &self.locator, Cutting::USUAL).map(Types::new))
            .as_ref()
    }

    fn debug_info(&self) -> Option<&DebugInfo> {
        Some(&self.types()?.info)
    }

    pub(super) fn has_loaded_dwarf(&self) -> bool {
        self.types.get().is_some_and(Option::is_some)
    }

    pub(super) fn is_verified(&self) -> bool {
        matches!(self.found, Found::Verified(_))
    }

    pub(super) fn data_symbols(&self) -> &DataSymbols {
        self.data_symbols.get_or_init(|| {
            let is_stripped = !self.binary().is_some_and(|binary| binary.has_section(".symtab"));
            let debug_file = if is_stripped { self.debug_file() } else { None };
            DataSymbols::of(self.binary().into_iter().chain(debug_file))
        })
    }

    /// Whether tail calls might lead from the scope's function back to itself. Its frame may then have been entered
    /// with other arguments than those that its caller passed.
    pub fn may_reenter(&self, scope: &Scope) -> bool {
        self.debug_info().is_none_or(|info| scope.may_be_reentered(info, self.symbols()))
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
        if own.is_empty() && self.identity.is_program && !binary.has_section(".symtab") {
            return self.debug_file().map(|file| search(file)).unwrap_or_default();
        }
        own
    }

    pub fn defines_function(&self, symbol: &str) -> bool {
        self.symbols().functions_named(symbol).next().is_some()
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
        let Some(info) = self.debug_info() else { return vec![Vec::new(); addresses.len()] };
        // Neighbours share a unit, so in this order each core mostly opens units of its own.
        let mut distinct = addresses.to_vec();
        distinct.sort_unstable();
        distinct.dedup();
        let frames: Vec<_> = distinct.par_iter().map(|&address| lines::source_frames(info, address)).collect();
        addresses.iter().map(|address| frames[distinct.partition_point(|other| other < address)].clone()).collect()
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

    /// The root of the file system in which this build lies at its original path: `/`, a sysroot or a container's.
    pub(super) fn root(&self) -> Option<PathBuf> {
        let path = self.identity.path.strip_prefix("/").ok()?;
        let mut copies = locate::open_all(self.locator.places_of(&self.identity.path));
        let copy = copies.find(|copy| copy.path.ends_with(path) && copy.build_id == self.identity.build_id)?;
        copy.path.ancestors().nth(path.components().count()).map(PathBuf::from)
    }

    pub fn built_at(&self) -> Option<SystemTime> {
        self.binary()?.path.metadata().ok()?.modified().ok()
    }

    pub fn find_type(&self, query: TypeQuery) -> Option<Type> {
        Type::find(self.types()?, query)
    }

    /// The arguments and locals in scope at a file address, innermost inlined function and innermost block first.
    pub fn variables_at(&self, address: u64) -> Vec<LocalVariable> {
        self.scope_at(address).map(|scope| scope.variables.clone()).unwrap_or_default()
    }

    pub fn scope_at(&self, address: u64) -> Option<Arc<Scope>> {
        cached(&self.scopes, address, |&address| Scope::at(self.types()?, address).map(Arc::new))
    }

    /// What `scope_at` has already given for a file address. This reads no DWARF.
    pub fn known_scope_at(&self, address: u64) -> Option<Arc<Scope>> {
        lock(&self.scopes).get(&address)?.clone()
    }

    pub fn facts(&self) -> ModuleFacts {
        let segments = self.binary().into_iter().flat_map(|binary| &binary.shape.segments);
        let code = segments
            .filter(|segment| segment.executable)
            .map(|segment| CodeSegment { range: self.identity.at_runtime(&segment.range), offset: segment.offset });
        ModuleFacts {
            code: code.collect(),
            path: self.identity.path.display().to_string(),
            file: self.binary().map(|binary| binary.path.display().to_string()),
            build_id: self.identity.build_id.as_ref().map(hex::encode),
            start: self.identity.range.start,
            end: self.identity.range.end,
            bias: self.identity.bias,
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
