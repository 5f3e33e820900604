//! Chooses the functions that are too hot to trace, from the exact counts that the recorder keeps for `tune`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::error::{Error, Result};
use crate::base::text::printable;
use crate::read::image::demangle;
use crate::read::image::{Image, Locator};
use crate::read::ring::read_counts;
use crate::read::target::live::clocks::ticks_now;

pub struct Function {
    /// The mangled name without a clone's suffix, which is how the recorder matches it.
    pub symbol: String,
    pub calls: u64,
}

impl Function {
    pub fn name(&self) -> String {
        printable(&demangle(&self.symbol)).into()
    }
}

pub struct Counts {
    /// The hottest first.
    pub functions: Vec<Function>,
    /// The calls of functions that have no name, and so cannot be skipped.
    pub nameless: u64,
    /// The traced executables and libraries.
    pub modules: Vec<PathBuf>,
}

pub fn counts(folder: &Path, locator: &Arc<Locator>) -> Result<Counts> {
    let (mut by_symbol, mut nameless, mut modules) = (BTreeMap::<String, u64>::new(), 0, Vec::new());
    for entry in folder.read_dir().map_err(|error| Error::reading(folder, &error))?.flatten() {
        let bytes = std::fs::read(entry.path()).map_err(|error| Error::reading(&entry.path(), &error))?;
        let Some((identity, counts)) = read_counts(&bytes) else { continue };
        modules.push(identity.path.clone());
        let image = Image::of_identities(vec![identity], locator.clone())?;
        for (address, calls) in counts {
            let symbol = image.modules()[0]
                .function_at(address)
                .and_then(|function| str::from_utf8(function.names.first()?).ok());
            match symbol.and_then(|symbol| symbol.split('.').next()).filter(|symbol| is_listable(symbol)) {
                Some(symbol) => *by_symbol.entry(symbol.into()).or_default() += calls,
                None => nameless += calls,
            }
        }
    }
    let mut functions: Vec<_> = by_symbol.into_iter().map(|(symbol, calls)| Function { symbol, calls }).collect();
    functions.sort_by_key(|function| std::cmp::Reverse(function.calls));
    Ok(Counts { functions, nameless, modules })
}

fn is_listable(symbol: &str) -> bool {
    !symbol.is_empty()
        && !symbol.contains(|each: char| each <= ' ' || each == '#' || crate::base::text::is_active(each))
}

/// What tracing a call costs on this machine. In real code that is two to three readings of the counter, by CPU.
/// The higher figure keeps to the budget on all of them.
pub fn call_cost() -> Duration {
    const READINGS: u32 = 20_000;
    let round = |_| {
        let start = Instant::now();
        (0..READINGS).for_each(|_| _ = std::hint::black_box(ticks_now()));
        start.elapsed()
    };
    ((0..20).map(round).min().unwrap_or_default() * 3 / READINGS).max(Duration::from_nanos(5))
}

/// A program's own time, from what it took while its calls were counted, which costs about twice what tracing does.
/// The error can be as large as the result, so the result is at least a tenth of the whole.
pub fn time_without_counting(time: Duration, calls: u64) -> Duration {
    time.saturating_sub(call_cost().mul_f64(2.0 * calls as f64)).max(time / 10)
}

/// How many of the hottest functions must go for at most `allowed` calls to be left.
pub fn fewest_to_skip(functions: &[Function], nameless: u64, allowed: u64) -> usize {
    let mut left = nameless + functions.iter().map(|function| function.calls).sum::<u64>();
    let mut skipped = 0;
    while let Some(function) = functions.get(skipped).filter(|_| left > allowed) {
        (left, skipped) = (left - function.calls, skipped + 1);
    }
    skipped
}

/// The text of a skip file. It is sorted by name and has no counts, so that tuning again changes few lines.
pub fn skip_file(functions: &[Function]) -> String {
    let line = |function: &Function| match function.name() {
        name if name == function.symbol => name + "\n",
        name => format!("{}  # {name}\n", function.symbol),
    };
    let mut lines: Vec<String> = functions.iter().map(line).collect();
    lines.sort();
    format!("# Functions that CORETRACE_SKIP leaves untraced: one symbol on each line.\n{}", lines.concat())
}
