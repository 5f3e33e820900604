//! What one module's files say about its addresses.

use crate::base::diagnostic::{Diagnostic, NO_LINES, NO_SYMBOLS};
use crate::model::capture::RecordedSample;
use crate::model::timeline::{CodeProperties, Function};
use crate::read::image::{Module, SourceFrame, demangle};

/// The addresses in one module, or in none.
#[derive(Default)]
pub struct Batch<'a> {
    pub module: Option<&'a Module>,
    /// The addresses in events, each with whether it lies in a function that logs its calls.
    pub recorded: Vec<(u64, bool)>,
    pub on_stacks: Vec<u64>,
    pub reads_lines: bool,
    /// Whether it is an interpreter whose frames no report shows, so that their names and lines do not matter.
    pub is_folded: bool,
    /// Whether the crash is in its code, or in a function of the C library that it called.
    pub has_crash: bool,
}

/// What the files say about an address.
pub struct Lookup {
    pub address: u64,
    pub function: Function,
    /// The mangled names of the function and of its aliases.
    pub symbols: Vec<String>,
    pub frames: Vec<SourceFrame>,
}

pub fn offset_name(module: Option<&Module>, address: u64) -> String {
    module.map_or(format!("{address:#x}"), |module| format!("{}+{:#x}", module.name(), module.file_address(address)))
}

impl Batch<'_> {
    pub fn is_traced(&self) -> bool {
        self.recorded.iter().any(|&(_, logs)| logs)
    }

    pub fn is_central(&self) -> bool {
        self.is_traced() || self.module.is_some_and(|module| module.identity.is_program)
    }

    /// Looks up the recorded addresses and then those on stacks, and returns the results in that order.
    pub fn look_up(&self) -> Vec<Lookup> {
        let addresses = self.recorded.iter().map(|&(address, _)| address).chain(self.on_stacks.iter().copied());
        let mut lookups: Vec<Lookup> = addresses.map(|address| self.function_at(address)).collect();
        let Some(module) = self.module else { return lookups };
        if !self.reads_lines {
            return lookups;
        }
        let entries = lookups.iter().map(|lookup| lookup.function.code.start);
        let queries: Vec<u64> =
            entries.chain(self.on_stacks.iter().copied()).map(|at| module.file_address(at)).collect();
        let mut answers = module.source_frames(&queries).into_iter();
        for (lookup, mut at_entry) in lookups.iter_mut().zip(&mut answers) {
            let entry = at_entry.pop().unwrap_or_default();
            (lookup.function.file, lookup.function.line) = (entry.file, entry.line);
            if !lookup.function.properties.has_symbol
                && let Some(name) = entry.function
            {
                (lookup.function.name, lookup.function.properties.has_symbol) = (demangle(&name), true);
                lookup.function.is_nameless = false;
            }
        }
        for (lookup, frames) in lookups[self.recorded.len()..].iter_mut().zip(answers) {
            lookup.frames = frames;
        }
        lookups
    }

    fn function_at(&self, address: u64) -> Lookup {
        let found = self.module.and_then(|module| Some((module, module.function_at(module.file_address(address))?)));
        let code =
            found.as_ref().map_or(address..address, |(module, symbol)| module.identity.at_runtime(&symbol.range));
        let symbols: Vec<String> = found
            .iter()
            .flat_map(|(_, symbol)| &symbol.names)
            .map(|name| String::from_utf8_lossy(name).into())
            .collect();
        let (name, is_nameless) = match symbols.first() {
            Some(symbol) => (demangle(symbol), false),
            None if address == RecordedSample::IN_KERNEL => ("[kernel]".into(), false),
            None if address == RecordedSample::BEFORE_EXEC => ("[before exec]".into(), false),
            None => (offset_name(self.module, code.start), true),
        };
        let properties = CodeProperties {
            has_symbol: !symbols.is_empty(),
            has_extent: found.is_some(),
            is_thunk: symbols
                .first()
                .is_some_and(|name| ["_ZTh", "_ZTv", "_ZTc"].iter().any(|mark| name.starts_with(mark))),
            is_runtime: name.starts_with("__cxa_"),
            is_throw: name == "__cxa_throw",
            ..CodeProperties::default()
        };
        Lookup {
            address,
            function: Function { name, is_nameless, code, properties, ..Function::default() },
            symbols,
            frames: Vec::new(),
        }
    }

    /// A diagnostic on the module's file, symbols or lines. Missing symbols and lines are reported only for the program,
    /// for traced modules and for the one that crashed, since system libraries usually lack them.
    pub fn trouble(&self, lookups: &[Lookup]) -> Option<Diagnostic> {
        let module = self.module?;
        let matters = (self.is_central() || self.has_crash && self.reads_lines) && !self.is_folded;
        if module.binary().is_none() || matters && module.trouble().is_some() {
            module.trouble()
        } else if matters
            && !module.has_symbol_table()
            && lookups.iter().any(|lookup| !lookup.function.properties.has_symbol)
        {
            Some(NO_SYMBOLS.because(format!("{} is stripped, so its functions show as offsets.", module.name())))
        } else if matters && lookups.iter().all(|lookup| lookup.function.line.is_none()) {
            let note = NO_LINES.because(format!("{} has no usable line information.", module.name()));
            let has_link = module.binary().is_some_and(|binary| binary.has_section(".gnu_debuglink"));
            Some(if has_link {
                note.with_remedy("Its lines are in a debug file. Point --search-dir at that.")
            } else {
                note
            })
        } else {
            None
        }
    }
}
