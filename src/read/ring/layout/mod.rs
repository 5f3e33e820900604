//! In-house rings, which a layout file describes.

mod entry;
mod field;
mod file;
mod owners;
mod ring;
mod rings;
mod shape;
mod times;

use std::collections::BTreeMap;

use super::slots::{self, Ring};
use super::{Rings, Source};
use crate::base::count::HumanCount;
use crate::base::diagnostic::{Diagnostic, LAYOUT_MISMATCHED, RING_DAMAGED, RINGS_TOO_LARGE};
use crate::base::limits::MAX_LAYOUT_ENTRIES;
use crate::model::capture::{Event, EventKind, History, Marks, Recording};
use crate::read::image::{Module, Variable};
use crate::read::target::StoppedThread;
use entry::EntryReader;
use field::{Global, Holder, Scope};
pub use file::LayoutFile;
use file::{Checked, mistake};
use ring::{RingReader, Trouble};
use rings::Finder;

pub fn read(source: &Source) -> Rings {
    let (mut recordings, mut diagnostics) = (Vec::new(), Vec::new());
    for layout in source.layouts {
        let mut recording = Recording { recorder: layout.name.clone(), ..Recording::default() };
        let mut entries = 0;
        let outcome = find_variables(source, layout).and_then(|variables| {
            variables.into_iter().try_for_each(|(module, variable)| {
                Reader::new(source, layout, module, variable)
                    .map(|reader| reader.read(&mut recording, &mut entries, &mut diagnostics))
            })
        });
        if entries > MAX_LAYOUT_ENTRIES {
            let message = format!(
                "Some rings of {} are left out: together they exceed {} entries.",
                layout.name,
                HumanCount(MAX_LAYOUT_ENTRIES)
            );
            diagnostics.push(RINGS_TOO_LARGE.because(message));
        }
        let has_failed =
            outcome.map_err(|mistake| diagnostics.push(LAYOUT_MISMATCHED.because(layout.describe(&mistake)))).is_err();
        if !recording.histories.is_empty() {
            recordings.push(recording);
        } else if !has_failed {
            diagnostics.push(LAYOUT_MISMATCHED.because(format!("No ring of {} has an entry.", layout.name)));
        }
    }
    Rings { recordings, diagnostics, ..Rings::default() }
}

/// Every copy of the variable that `[rings]` names, since a static variable in a header exists many times.
fn find_variables<'a>(source: &Source<'a>, layout: &LayoutFile) -> Checked<Vec<(&'a Module, Variable)>> {
    let symbol = &layout.spec.rings.symbol;
    let search = |called: fn(&Module, &str) -> Vec<(String, Variable)>| -> Vec<_> {
        let of_module = |module: &'a Module| {
            called(module, symbol.get_ref()).into_iter().map(move |(name, variable)| (name, (module, variable)))
        };
        source.image.modules().iter().flat_map(of_module).collect()
    };
    let found = Some(search(Module::variables_called)).filter(|found| !found.is_empty());
    let mut found = found.unwrap_or_else(|| search(Module::hidden_variables_called));
    if found.iter().any(|(name, _)| name == symbol.get_ref()) {
        found.retain(|(name, _)| name == symbol.get_ref());
    }
    let (mut names, variables): (Vec<String>, _) = found.into_iter().unzip();
    names.sort_unstable();
    names.dedup();
    match names.len() {
        0 => Err(mistake(
            symbol,
            format!("no variable `{}` is in the symbol tables of the files that were found", symbol.get_ref()),
        )),
        1 => Ok(variables),
        _ => Err(mistake(symbol, format!("this could mean {}", names.join(" or ")))),
    }
}

struct Reader<'a> {
    source: &'a Source<'a>,
    name: &'a str,
    variable: Global,
    is_thread_local: bool,
    finder: Finder,
    ring: RingReader,
    entry: EntryReader,
}

/// A ring, and the thread whose variable led to it.
type Found<'a> = (Holder<'a>, Option<&'a StoppedThread>, Ring);

impl<'a> Reader<'a> {
    fn new(source: &'a Source<'a>, layout: &'a LayoutFile, module: &'a Module, symbol: Variable) -> Checked<Self> {
        let (spec, is_thread_local) = (&layout.spec, symbol.is_thread_local);
        let variable = Global::new(source, module, symbol).map_err(|message| mistake(&spec.rings.symbol, message))?;
        if is_thread_local && source.process.threads.iter().all(|thread| thread.registers.thread_pointer.is_none()) {
            return Err(mistake(&spec.rings.symbol, "this is thread-local, and the input has no thread pointers"));
        }
        let scope = Scope { source, module, has_thread: is_thread_local };
        let finder = Finder::new(scope, spec, variable.of_type.as_ref())?;
        let ring = RingReader::new(scope, spec, &finder)?;
        let entry = EntryReader::new(scope, spec.entry.get_ref(), ring.entry_type(), ring.entry_size)?;
        Ok(Self { source, name: &layout.name, variable, is_thread_local, finder, ring, entry })
    }

    fn note(&self, trouble: Trouble, diagnostics: &mut Vec<Diagnostic>) {
        diagnostics.push(match trouble {
            Trouble::Unreadable(fault) => {
                super::not_saved(format!("A ring of {} cannot be read whole", self.name), fault)
            }
            Trouble::Impossible(how) => RING_DAMAGED
                .because(format!("A ring of {} is damaged, or not as the layout says: {how}.", self.name))
                .with_remedy(
                    "Compare the layout with the program's types. If they agree, the program wrote over the ring.",
                ),
        });
    }

    /// The rings that the variable leads to, within the limits. `entries` counts the entries of the whole layout so
    /// far.
    fn find(&self, entries: &mut u64, diagnostics: &mut Vec<Diagnostic>) -> Vec<Found<'a>> {
        let (memory, threads) = (self.source.memory, &self.source.process.threads);
        let threads: Vec<Option<&StoppedThread>> =
            if self.is_thread_local { threads.iter().map(Some).collect() } else { vec![None] };
        let mut found = Vec::new();
        for thread in threads {
            let (thread_pointer, mut addresses) =
                (thread.and_then(|thread| thread.registers.thread_pointer), Vec::new());
            let outcome = self.variable.address(memory, thread_pointer).and_then(|address| {
                address.map_or(Ok(()), |address| {
                    self.finder.find(Holder { memory, address, thread_pointer }, &mut addresses)
                })
            });
            outcome.unwrap_or_else(|fault| self.note(fault.into(), diagnostics));
            for holder in addresses.into_iter().map(|address| Holder { memory, address, thread_pointer }) {
                match self.ring.read(holder) {
                    Ok(ring) => found.extend(ring.map(|ring| (holder, thread, ring))),
                    Err(trouble) => self.note(trouble, diagnostics),
                }
            }
        }
        slots::keep_within_limits(&mut found, |(.., ring)| Some((ring.address, ring.used())), diagnostics);
        found.retain(|(.., ring)| {
            *entries += ring.used() / self.ring.entry_size;
            *entries <= MAX_LAYOUT_ENTRIES
        });
        found
    }

    fn read(&self, recording: &mut Recording, entries: &mut u64, diagnostics: &mut Vec<Diagnostic>) {
        recording.clock = self.entry.clock;
        let mut times = times::Widener::new(self.entry.time_width());
        let mut histories = Vec::new();
        for (number, found) in self.find(entries, diagnostics).into_iter().enumerate() {
            histories.extend(self.histories(number, &found, &mut times, diagnostics));
        }
        if !self.is_thread_local {
            owners::doubt_reused_ids(&mut histories);
        }
        recording.histories.append(&mut histories);
    }

    /// A ring's history, or one for each thread that wrote to it if its entries name their threads.
    fn histories(
        &self,
        number: usize,
        (holder, thread, ring): &Found,
        times: &mut times::Widener,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Vec<History> {
        let (mut marks, mut writers) = (Marks::default(), Vec::new());
        let size = self.ring.entry_size;
        let (mut events, fault) = ring.read_slots(holder.memory, size, |address, run, events| {
            let used = (0..).zip(run.chunks_exact(size as usize)).filter(|(_, slot)| !self.entry.is_empty(slot));
            for entry in used.map(|(index, _)| Holder { address: address.wrapping_add(index * size), ..*holder }) {
                let writer = self.entry.thread.as_ref().map(|field| field.whole_number(entry)).transpose();
                events.push(match (self.entry.read(entry, writers.len() as u64 + 1), writer) {
                    (Ok(mut mark), Ok(writer)) => {
                        mark.ticks = times.widen(mark.ticks, writers.is_empty());
                        writers.push(writer);
                        marks.add(mark)
                    }
                    _ => Event::GAP,
                });
            }
        });
        fault.into_iter().for_each(|fault| self.note(fault.into(), diagnostics));
        if ring.has_wrapped {
            times::hide_unfilled(&mut events);
        }
        times.align(&events, &mut marks);

        let owner = self.ring.thread.as_ref().and_then(|field| field.whole_number(*holder).ok());
        let name = self.ring.thread_name.as_ref().and_then(|field| Some(field.value(*holder).ok()??.to_string()));
        let empty = |writer: Option<i128>| {
            let name = name.clone().filter(|name| !name.is_empty() && writer.is_none());
            let mut history = History { name, is_whole: !ring.has_wrapped, ..History::default() };
            match (writer.or(owner), thread) {
                (_, Some(thread)) if writer.is_none() => {
                    (history.tid, history.thread_pointer) = (thread.own_tid(), holder.thread_pointer)
                }
                (Some(id @ 1..), _) => owners::identify(&mut history, id as u64, self.source.process),
                _ => _ = history.name.get_or_insert_with(|| format!("ring {number}")),
            }
            history
        };
        let (mut by_writer, mut gaps_seen) = (BTreeMap::new(), 0);
        let mut marks = marks.in_events.into_iter().enumerate();
        for event in events {
            gaps_seen += usize::from(event.kind() == EventKind::Gap);
            let Some((index, mark)) = event.mark_index().and_then(|wanted| marks.find(|&(index, _)| index == wanted))
            else {
                continue;
            };
            let (history, gaps) = by_writer.entry(writers[index]).or_insert_with(|| (empty(writers[index]), 0));
            if *gaps < gaps_seen {
                history.events.push(Event::GAP);
                *gaps = gaps_seen;
            }
            history.push_mark(mark);
        }
        let finish = |(mut history, gaps): (History, usize)| {
            if gaps < gaps_seen {
                history.events.push(Event::GAP);
            }
            history
        };
        by_writer.into_values().map(finish).collect()
    }
}
