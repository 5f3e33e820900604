//! Puts other processes on a timeline. Their rings end at the same moment as its own, so their times need no change.

use std::ops::Range;

use super::{FunctionId, Lane, Timeline};
use crate::model::facts::Ending;
use crate::model::ids::Pid;

/// Another process that bears on the hang or the crash.
#[derive(Debug, Clone)]
pub struct OtherProcess {
    pub pid: Pid,
    pub program: Option<String>,
    pub command: Option<String>,
    /// Whether it sent the signal that ended the timeline's own process.
    pub is_sender: bool,
}

fn shift(id: &mut FunctionId, by: u32) {
    id.0 += by;
}

impl Timeline {
    pub fn process_of(&self, lane: &Lane) -> Option<&OtherProcess> {
        self.other_processes.iter().find(|process| Some(process.pid) == lane.other_process)
    }

    /// Takes in the lanes, functions and sources of `other`. The findings here may already speak of its threads.
    pub fn absorb(&mut self, mut other: Self) {
        let (pid, first_function) = (other.pid.unwrap_or_default(), self.functions.len() as u32);
        for lane in &mut other.lanes {
            lane.other_process = Some(pid);
            lane.renumber(first_function, self.places.len() as u32);
        }
        other.places.iter_mut().flat_map(|place| &mut place.function_id).for_each(|id| shift(id, first_function));
        other.switched.iter_mut().for_each(|each| shift(&mut each.function, first_function));
        self.functions.append(&mut other.functions);
        self.point_clues_at(&other.lanes, first_function..self.functions.len() as u32);
        self.places.append(&mut other.places);
        self.switched.append(&mut other.switched);
        self.lanes.append(&mut other.lanes);
        self.sources.append(&mut other.sources);
        other.diagnostics.retain(|each| !self.diagnostics.contains(each));
        self.diagnostics.append(&mut other.diagnostics);
        self.start = self.start.min(other.start);
        self.end_is_stamped |= other.end_is_stamped && self.scales.is_empty();
        self.end_wall_ns = self.end_wall_ns.or(other.end_wall_ns);
        let is_sender = self.signal.is_some() && other.ending == Ending::Evident;
        self.other_processes.push(OtherProcess { pid, program: other.program, command: other.command, is_sender });
    }

    /// Gives the clues about `lanes` the ids that their functions have among `functions`.
    fn point_clues_at(&mut self, lanes: &[Lane], functions: Range<u32>) {
        let of_findings = self.findings.iter_mut().flat_map(|finding| &mut finding.evidence);
        let clues = of_findings.chain(self.leads.iter_mut().flat_map(|lead| &mut lead.evidence));
        for clue in clues.filter(|clue| lanes.iter().any(|lane| Some(lane.tid) == clue.tid)) {
            for place in &mut clue.places {
                let is_it = |&index: &u32| self.functions[index as usize].name == place.function;
                let shifted =
                    place.function_id.map(|id| functions.start + id.0).filter(|index| functions.contains(index));
                place.function_id = shifted.filter(is_it).or_else(|| functions.clone().find(is_it)).map(FunctionId);
            }
        }
    }
}

impl Lane {
    fn renumber(&mut self, first_function: u32, first_place: u32) {
        let of_folds =
            self.folds.iter_mut().flat_map(|fold| fold.calls.iter_mut().map(|(id, _)| id).chain([&mut fold.stand_in]));
        (self.calls.iter_mut().map(|call| &mut call.function))
            .chain(self.marks.iter_mut().map(|mark| &mut mark.name))
            .chain(self.samples.iter_mut().map(|sample| &mut sample.function))
            .chain(of_folds)
            .for_each(|id| shift(id, first_function));
        self.stack.iter_mut().flat_map(|stack| &mut stack.frames).for_each(|frame| frame.place += first_place);
    }
}
