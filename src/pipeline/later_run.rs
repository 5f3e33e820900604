//! Adds what a later run of a command showed to the readout of its first crash.

use super::Readout;
use crate::analyze::{Relative, analyze, guarding_for};
use crate::base::diagnostic::{GUARD_FULL, GUARD_REFUSED};
use crate::model::capture::{Capture, Recording};
use crate::model::facts::ModuleFacts;
use crate::model::inspection::runs::{Guarding, Reach, Run, TrapFacts};
use crate::model::inspection::sighting::Sighting;
use crate::model::timeline::Timeline;
use crate::rebuild::rebuild;
use crate::resolve::{Lines, entryless, resolve};

/// The address that some code of one process has in another.
fn translate(address: u64, from: &[ModuleFacts], to: &[ModuleFacts]) -> Option<u64> {
    let module = from.iter().find(|module| (module.start..module.end).contains(&address))?;
    let same = to.iter().find(|other| other.path == module.path && other.build_id == module.build_id)?;
    Some(address.wrapping_sub(module.bias).wrapping_add(same.bias))
}

/// Gives a sighting the time and the thread's name that it had in its own run, and the addresses of the first run. The
/// stack ends before any code that the first run lacks.
fn carry_over(sighting: &mut Sighting, later: &Capture, timeline: &Timeline, first: &Capture) {
    let scale = later.recordings.iter().position(Recording::is_native).and_then(|own| timeline.scales.get(own));
    sighting.time = match (scale, sighting.ticks) {
        (Some(scale), ticks @ 1..) => Some(scale.time_of(ticks.min(scale.end_ticks)).min(0)),
        _ => None,
    };
    sighting.thread_name =
        timeline.lanes.iter().find(|lane| lane.inner_tid == sighting.tid).and_then(|lane| lane.name.clone());
    let translated = sighting.code.iter().map_while(|&address| translate(address, &later.modules, &first.modules));
    sighting.code = translated.collect();
}

impl Readout {
    /// The findings and the open question from the facts so far. Private data is still in it, so it is for no output.
    pub fn survey(&self) -> Timeline {
        let names_of = |Readout { capture, image, .. }: &Readout| {
            let mut names = resolve(capture, image, Lines::AroundCrash);
            entryless::identify(&mut names, capture);
            names
        };
        let names = names_of(self);
        let of_relatives: Vec<_> = self.relatives.iter().map(|each| (&each.capture, names_of(each))).collect();
        let relatives = of_relatives.iter().map(|(capture, names)| Relative {
            timeline: analyze(rebuild(capture, names), capture, names, Vec::new()),
            capture,
            names,
        });
        analyze(rebuild(&self.capture, &names), &self.capture, &names, relatives.collect())
    }

    /// How to guard a process so that its next crash of this kind is explained.
    pub fn guarding(&self) -> Guarding {
        guarding_for(&self.capture.inspection, Reach::Some)
    }

    /// Adds a run of `why`, and what its traps saw. `later` is that run's crash, if it had one, with its survey.
    pub fn add_run(&mut self, mut run: Run, later: Option<(&Readout, &Timeline)>) {
        if let Some((Readout { capture: later, .. }, timeline)) = later {
            let first = &mut self.capture;
            let mut traps: TrapFacts = later.inspection.traps.clone();
            traps.sightings().for_each(|sighting| carry_over(sighting, later, timeline, first));
            let moved = |address: u64| translate(address, &later.modules, &first.modules);
            traps.other_code().for_each(|address| *address = moved(*address).unwrap_or(0));
            run.traps = traps;
            for mut forwarder in later.inspection.forwarders.iter().copied() {
                let Some(address) = moved(forwarder.code_address) else { continue };
                forwarder.code_address = address;
                first.inspection.forwarders.push(forwarder);
            }
            for note in
                later.diagnostics.iter().filter(|note| GUARD_REFUSED.is_kind_of(note) || GUARD_FULL.is_kind_of(note))
            {
                if !first.diagnostics.contains(note) {
                    first.diagnostics.push(note.clone());
                }
            }
        }
        self.capture.inspection.runs.push(run);
    }
}
