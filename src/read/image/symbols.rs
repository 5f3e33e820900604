//! ELF symbol tables.

use std::ops::Range;
use std::sync::Arc;

use object::read::elf::SectionHeader as _;
use object::{LittleEndian as Le, Object, ObjectSection, ObjectSymbol, SymbolKind, elf};

use super::Binary;
use super::machine_code::PLT_SECTIONS;

pub struct FunctionSymbol<'a> {
    pub range: Range<u64>,
    /// The names at this address, the most public first.
    pub names: Vec<&'a [u8]>,
}

#[derive(Default)]
pub struct Symbols {
    /// Sorted by address, and then by how public the name is.
    functions: Vec<Entry>,
    /// The symbols in code that have no size, sorted alike. Each has the range up to the end of its section.
    labels: Vec<Entry>,
    names: Vec<u8>,
    /// False if only exported functions are listed.
    pub is_complete: bool,
}

struct Entry {
    range: Range<u64>,
    name: Range<usize>,
    is_local: bool,
    /// The number of the source file that the symbol is listed under, which tells local functions of one name apart.
    file: u32,
}

impl Symbols {
    pub fn of<'a>(binary: Option<&Arc<Binary>>, debug_file: impl FnOnce() -> Option<&'a Arc<Binary>>) -> Self {
        let mut symbols = Self::default();
        if let Some(binary) = binary {
            symbols.add(binary);
        }
        if !symbols.is_complete
            && let Some(file) = debug_file()
        {
            symbols.add(file);
        }
        if !symbols.is_complete
            && let Some(mini) = binary.and_then(|binary| binary.mini_debug_info())
        {
            symbols.add(&mini);
        }
        let names = &symbols.names;
        let order = |a: &Entry, b: &Entry| {
            let rank = |entry: &Entry| {
                let name = &names[entry.name.clone()];
                (entry.is_local, name.iter().take_while(|&&byte| byte == b'_').count(), name.len(), name)
            };
            a.range.start.cmp(&b.range.start).then_with(|| rank(a).cmp(&rank(b)))
        };
        symbols.functions.sort_unstable_by(order);
        symbols.labels.sort_unstable_by(order);
        symbols
    }

    fn add(&mut self, binary: &Binary) {
        let Some(elf) = binary.elf() else { return };
        self.is_complete |= binary.has_section(".symtab");
        // mold names each PLT entry, as in `free$plt`. An entry only leads to a function, and is none itself.
        let tables = PLT_SECTIONS.iter().filter_map(|name| Some(elf.section_by_name(name)?.index()));
        let tables: Vec<_> = tables.collect();
        let mut file = 0;
        for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
            file += u32::from(symbol.kind() == SymbolKind::File);
            let Ok(name) = symbol.name_bytes() else { continue };
            let end_of_code_section = || {
                let section = elf.section_by_index(symbol.section_index()?).ok()?;
                let is_code = section.elf_section_header().sh_flags(Le).contains(elf::SHF_EXECINSTR);
                is_code.then(|| section.address().saturating_add(section.size()))
            };
            let (list, end) = match symbol.kind() {
                _ if symbol.is_undefined() => continue,
                _ if symbol.section_index().is_some_and(|section| tables.contains(&section)) => continue,
                SymbolKind::Text if symbol.size() > 0 => {
                    (&mut self.functions, Some(symbol.address().saturating_add(symbol.size())))
                }
                // A name that starts with `$` or `.` is a tool's marker, such as aarch64's `$x`.
                _ if matches!(name.first(), None | Some(b'$' | b'.')) => continue,
                SymbolKind::Text | SymbolKind::Label | SymbolKind::Unknown => (&mut self.labels, end_of_code_section()),
                _ => continue,
            };
            if let Some(end) = end {
                let start = self.names.len();
                self.names.extend(name.iter().take_while(|&&byte| byte != b'@'));
                list.push(Entry {
                    range: symbol.address()..end,
                    name: start..self.names.len(),
                    is_local: symbol.is_local(),
                    file,
                });
            }
        }
    }

    fn name(&self, entry: &Entry) -> &[u8] {
        &self.names[entry.name.clone()]
    }

    fn starting_at(&self, start: u64) -> impl Iterator<Item = &Entry> {
        let first = self.functions.partition_point(|entry| entry.range.start < start);
        self.functions[first..].iter().take_while(move |entry| entry.range.start == start)
    }

    pub fn function_at(&self, address: u64) -> Option<FunctionSymbol<'_>> {
        let nearest = self.functions[..self.functions.partition_point(|entry| entry.range.start <= address)].last()?;
        let entry = self.starting_at(nearest.range.start).find(|entry| entry.range.contains(&address))?;
        let entry = self.hot_part_of(entry).unwrap_or(entry);
        let names = self.starting_at(entry.range.start).map(|alias| self.name(alias)).collect();
        Some(FunctionSymbol { range: entry.range.clone(), names })
    }

    /// For assembly that declares no sizes: the nearest label before an address that no function holds. `described`
    /// gives the range of the unwind entry at an address. Such an entry is one function, whatever its labels.
    pub fn label_at(&self, address: u64, described: impl Fn(u64) -> Option<Range<u64>>) -> Option<FunctionSymbol<'_>> {
        let last_start = |entries: &[Entry], at: u64| {
            entries[..entries.partition_point(|entry| entry.range.start <= at)].last().map(|entry| entry.range.start)
        };
        let next_start = |entries: &[Entry]| {
            entries.get(entries.partition_point(|entry| entry.range.start <= address)).map(|entry| entry.range.start)
        };
        let range = match described(address) {
            // A signal's trampoline has an unwind entry that starts one byte early.
            Some(entry) => {
                let mut starts = [entry.start, entry.start.saturating_add(1)].into_iter();
                starts.find(|&start| last_start(&self.labels, start) == Some(start))?..entry.end
            }
            // Without a whole table, the code after an exported label may be any number of hidden functions.
            None => {
                let start = last_start(&self.labels, address)?;
                let has_function_since = last_start(&self.functions, address) >= Some(start);
                if !self.is_complete || described(start).is_some() || has_function_since {
                    return None;
                }
                start..next_start(&self.labels).into_iter().chain(next_start(&self.functions)).min().unwrap_or(u64::MAX)
            }
        };
        let label = &self.labels[self.labels.partition_point(|entry| entry.range.start < range.start)];
        let range = range.start..range.end.min(label.range.end);
        range.contains(&address).then(|| FunctionSymbol { range, names: vec![self.name(label)] })
    }

    /// Where the functions with this symbol start.
    pub fn functions_named(&self, symbol: &str) -> impl Iterator<Item = u64> {
        self.functions.iter().filter(move |entry| self.name(entry) == symbol.as_bytes()).map(|entry| entry.range.start)
    }

    fn hot_part_of(&self, cold: &Entry) -> Option<&Entry> {
        let name = self.name(cold);
        let hot = &name[..memchr::memmem::find(name, b".cold")?];
        let namesakes = self.functions.iter().filter(|entry| entry.name.len() == hot.len() && self.name(entry) == hot);
        namesakes.min_by_key(|entry| (!(entry.is_local && entry.file == cold.file), entry.is_local))
    }
}

/// The file addresses of the variables with this name.
pub fn variables(binary: &Binary, name: &str) -> Vec<u64> {
    let Some(elf) = binary.elf() else { return Vec::new() };
    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    let named = symbols.filter(|symbol| {
        symbol.kind() == SymbolKind::Data && !symbol.is_undefined() && symbol.name_bytes() == Ok(name.as_bytes())
    });
    let mut addresses: Vec<u64> = named.map(|symbol| symbol.address()).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Variable {
    /// The variable's file address, or for a thread-local variable its offset in the module's block.
    pub address: u64,
    pub is_thread_local: bool,
}

/// The variables that source code could call `wanted`, each with its full name.
pub fn variables_called(binary: &Binary, wanted: &str) -> Vec<(String, Variable)> {
    let Some(elf) = binary.elf() else { return Vec::new() };
    let last_word = wanted.rsplit([':', '.']).next().unwrap_or_default();
    let found = elf.symbols().chain(elf.dynamic_symbols()).filter_map(|symbol| {
        let is_variable = matches!(symbol.kind(), SymbolKind::Data | SymbolKind::Tls) && !symbol.is_undefined();
        if !is_variable {
            return None;
        }
        // _ZG starts the names of guards and of temporaries.
        let stored = symbol.name().ok().filter(|name| name.contains(last_word) && !name.starts_with("_ZG"))?;
        let (name, is_thread_local) = (super::demangle(stored), symbol.kind() == SymbolKind::Tls);
        let name = source_name(&name);
        let is_wanted = stored == wanted
            || name.strip_suffix(wanted).is_some_and(|scope| scope.is_empty() || scope.ends_with([':', '.']));
        is_wanted.then(|| (name.to_owned(), Variable { address: symbol.address(), is_thread_local }))
    });
    let mut found: Vec<_> = found.collect();
    found.sort_unstable();
    found.dedup();
    found
}

/// A symbol's name without what compilers add: `.0` to a static local, `.llvm.1` under LTO, `::{{constant}}…` in
/// `thread_local!`.
pub fn source_name(name: &str) -> &str {
    let added = [".llvm.", ".lto_priv.", ".__uniq.", "::{{constant}}", "::{constant", "::{K#", "[abi:", " [clone"];
    let name = &name[..added.iter().filter_map(|start| name.find(start)).min().unwrap_or(name.len())];
    name.rsplit_once('.').filter(|(_, number)| number.parse::<u64>().is_ok()).map_or(name, |(name, _)| name)
}
