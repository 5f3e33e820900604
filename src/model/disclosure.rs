//! What of a process's private data an output may hold, and how a capture is cut down to that. docs/findings.md has
//! the rules, under "Private data".

use rustc_hash::FxHashMap;

use crate::base::secrets::{Secrets, is_really_text};
use crate::model::capture::{Capture, CapturedThread, Label, RecordedMark};
use crate::model::facts::{Signal, StackEnd, Value};
use crate::model::inspection::{Disclosure, FaultingInstruction, Pattern, ThreadValues};
use crate::model::names::Names;

/// The lengths at which a core and a ring file cut the command line, and the kernel a thread's name.
const CUT_COMMANDS: [usize; 3] = [79, 80, 255];
const CUT_THREAD_NAME: usize = 15;

/// Withholds the address at which unwinding stopped, which is whatever overwrote the stack.
fn forget_last_address(end: &mut StackEnd, is_private: &dyn Fn(u64) -> bool) {
    match end {
        StackEnd::BadReturnAddress(address) => _ = address.take_if(|address| is_private(*address)),
        StackEnd::Unreadable(fault) => {
            let mut addresses =
                fault.split(' ').filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
            if addresses.any(is_private) {
                *fault = "text has overwritten an address on the stack".into();
            }
        }
        _ => {}
    }
}

impl Capture {
    /// Drops all that was copied from the heap and the stacks, and for `Disclosure::Nothing` the constant messages and
    /// the values of marks too.
    pub fn forget_memory(&mut self, disclosure: Disclosure) {
        let harmless = self.signals_without_data();
        let faults = self.threads.iter_mut().map(|thread| &mut thread.stack.handled_fault);
        [&mut self.signal].into_iter().chain(faults).zip(harmless).for_each(|(signal, harmless)| *signal = harmless);
        self.forget_words(&is_really_text);
        self.inspection.limit_to(disclosure);
        if disclosure == Disclosure::Nothing {
            self.marks().for_each(|mark| mark.values.clear());
        }
    }

    /// Cuts all but the marks down to `Disclosure::NoStrings`. `outlines` are its values, with a length for each string.
    pub fn forget_strings(&mut self, outlines: Vec<ThreadValues>) {
        self.inspection.limit_to(Disclosure::NoStrings);
        self.inspection.values = outlines;
        // A bad pointer of six letters looks like an address, as does the field that it led to.
        const REACH_OF_FIELDS: u64 = 1 << 16;
        let operand = self.inspection.instruction.as_ref().and_then(|instruction| instruction.operand.as_ref());
        let text = operand.filter(|operand| operand.pattern == Pattern::Text).and_then(|operand| operand.value);
        self.forget_words(&|word| {
            is_really_text(word) || text.is_some_and(|text| word.abs_diff(text) < REACH_OF_FIELDS)
        });
    }

    /// Whether a mark has a string from the process's memory. A bundle keeps those, since the program logged them.
    pub fn has_copied_marks(&mut self) -> bool {
        self.marks().any(|mark| {
            matches!(mark.label, Some(Label::Copied(_)))
                || mark.values.iter().any(|named| matches!(named.value, Value::Copied(_)))
        })
    }

    /// Gives each string of a mark to `edit`, with whether it was copied from memory. `names` has the labels too.
    pub fn edit_marks(&mut self, names: &mut Names, mut edit: impl FnMut(&mut String, bool)) {
        let mut new_labels = FxHashMap::default();
        for (mut label, function) in std::mem::take(&mut names.labels) {
            let (old, is_copied) = (label.clone(), matches!(label, Label::Copied(_)));
            if let Label::Text(text) | Label::Copied(text) = &mut label {
                edit(text, is_copied);
                names.functions[function.index()].name.clone_from(text);
                new_labels.insert(old, label.clone());
            }
            names.labels.insert(label, function);
        }
        for mark in self.marks() {
            if let Some(new) = mark.label.as_ref().and_then(|label| new_labels.get(label)) {
                mark.label = Some(new.clone());
            }
            for named in &mut mark.values {
                let is_copied = matches!(named.value, Value::Copied(_));
                if let Value::Text(text) | Value::Copied(text) = &mut named.value {
                    edit(text, is_copied);
                }
            }
        }
    }

    /// Puts each variable's name in place of its value, and drops the words that were loaded from one.
    pub fn mask(&mut self, names: &mut Names, secrets: &Secrets) {
        self.forget_words(&|word| secrets.source_of(word).is_some());
        self.inspection.texts().into_iter().for_each(|text| secrets.mask(text, false));
        if let Some(command) = &mut self.command {
            secrets.mask(command, CUT_COMMANDS.contains(&command.len()));
        }
        let histories = self.recordings.iter_mut().flat_map(|recording| &mut recording.histories);
        let thread_names =
            self.threads.iter_mut().map(|thread| &mut thread.name).chain(histories.map(|each| &mut each.name));
        thread_names.flatten().for_each(|name| secrets.mask(name, name.len() == CUT_THREAD_NAME));
        self.edit_marks(names, |text, _| secrets.mask(text, false));
        for named in self.marks().flat_map(|mark| &mut mark.values) {
            if let Value::Unsigned(number) = named.value
                && let Some(name) = secrets.source_of(number)
            {
                named.value = Value::Text(format!("<part of ${name}>"));
            }
        }
    }

    /// The fatal signal and then each thread's handled fault, without the addresses that may spell out bytes of the
    /// process's memory. Only the crashed thread's instruction has been examined for that.
    fn signals_without_data(&self) -> Vec<Option<Signal>> {
        let is_data = self.inspection.instruction.as_ref().is_some_and(FaultingInstruction::address_is_data);
        let of_crash = |signal: Signal| Signal { address: signal.address.filter(|_| !is_data), ..signal };
        let of_thread = |thread: &CapturedThread| match Some(thread.tid) == self.crashed_tid {
            true => thread.stack.handled_fault.map(of_crash),
            false => thread.stack.handled_fault.map(Signal::without_wild_address),
        };
        [self.signal.map(of_crash)].into_iter().chain(self.threads.iter().map(of_thread)).collect()
    }

    fn marks(&mut self) -> impl Iterator<Item = &mut RecordedMark> {
        let histories = self.recordings.iter_mut().flat_map(|recording| &mut recording.histories);
        histories.flat_map(|history| history.marks.in_events.iter_mut().chain(&mut history.marks.older))
    }

    /// Drops the registers and addresses that spell out private text.
    fn forget_words(&mut self, is_private: &dyn Fn(u64) -> bool) {
        self.inspection.forget_words(is_private);
        self.signal.iter_mut().for_each(|signal| _ = signal.address.take_if(|address| is_private(*address)));
        for stack in self.threads.iter_mut().map(|thread| &mut thread.stack) {
            stack.handled_fault.iter_mut().for_each(|fault| _ = fault.address.take_if(|address| is_private(*address)));
            forget_last_address(&mut stack.end, is_private);
        }
    }
}
