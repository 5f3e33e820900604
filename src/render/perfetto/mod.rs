//! `.pftrace`: Perfetto's protobuf format.

mod proto;

use std::io::{self, Write};
use std::ops::Range;

use prost::Message;
use prost::encoding::{encode_varint, encoded_len_varint, message};

use super::pipe::{self, Pipe, Snippet};
use super::words;
use crate::model::facts::{NamedValue, Value};
use crate::model::timeline::{Call, Lane, Nanos, Timeline};
use proto::{Annotation, Packet, TrackDescriptor, TrackEvent};

const SEQUENCE: u32 = 1;
const PROCESS_TRACK: u64 = 1;
const PACKET_KEY: u8 = 1 << 3 | 2;
const TIMESTAMP_KEY: u8 = 8 << 3;
/// The annotations of a call that is plain but for its estimated times. In some timelines most calls are, so these
/// words are interned.
const WORDS_OF_ESTIMATE: [&str; 5] = ["start", "end", "time", "observed", "estimated"];

struct Writer<'a> {
    timeline: &'a Timeline,
    pipe: &'a mut Pipe,
    pid: u32,
    tracks: u64,
}

pub fn write(timeline: &Timeline, out: &mut (dyn Write + Send)) -> io::Result<()> {
    pipe::through(out, |pipe| {
        let mut writer = Writer { timeline, pipe, pid: timeline.pid.map_or(1, |pid| pid.0), tracks: 0 };
        writer.preamble();
        timeline.lanes.iter().try_for_each(|thread| writer.thread(thread))
    })
}

fn text(name: &str, value: &str) -> Annotation {
    Annotation { name: name.into(), text: Some(value.into()), ..Annotation::default() }
}

/// The values that the program logged, in a dictionary of their own so that their names cannot clash with coretrace's.
fn values(values: &[NamedValue]) -> Option<Annotation> {
    let entries = values.iter().map(annotation).collect();
    (!values.is_empty()).then(|| Annotation { name: "values".into(), entries, ..Annotation::default() })
}

fn annotation(NamedValue { name, value }: &NamedValue) -> Annotation {
    let blank = Annotation { name: name.to_string(), ..Annotation::default() };
    match *value {
        // Perfetto keeps integers signed.
        Value::Unsigned(number) if i64::try_from(number).is_ok() => Annotation { number: Some(number), ..blank },
        Value::Signed(number) => Annotation { signed: Some(number), ..blank },
        Value::Float(number) => Annotation { float: Some(number), ..blank },
        _ => text(&blank.name, &value.to_string()),
    }
}

/// A function's id among the interned names and locations, where 0 means none.
fn iid_of(call: &Call) -> u64 {
    u64::from(call.function.0) + 1
}

/// A packet without its timestamp. Millions of packets are one of a few of these and a time.
fn untimed(event: TrackEvent) -> Snippet {
    let packet = Packet {
        sequence_id: SEQUENCE,
        sequence_flags: proto::NEEDS_STATE,
        track_event: Some(event),
        ..Packet::default()
    };
    Snippet::new(packet.encode_to_vec())
}

/// A number's varint as a little-endian word, and how many of its bytes count. `None` if it takes more than eight.
#[inline]
fn short_varint(number: u64) -> Option<(u64, usize)> {
    if number >= 1 << 56 {
        return None;
    }
    // Each step halves the groups of bits, until each byte has seven.
    let halves = number & 0x0fff_ffff | (number & 0x00ff_ffff_f000_0000) << 4;
    let quarters = halves & 0x0000_3fff_0000_3fff | (halves & 0x0fff_c000_0fff_c000) << 2;
    let groups = quarters & 0x007f_007f_007f_007f | (quarters & 0x3f80_3f80_3f80_3f80) << 1;
    let last = (groups | 1).ilog2() / 8;
    Some((groups | 0x8080_8080_8080_8080 & ((1 << (8 * last)) - 1), last as usize + 1))
}

impl Writer<'_> {
    fn packet(&mut self, packet: Packet) {
        message::encode(1, &Packet { sequence_id: SEQUENCE, ..packet }, &mut self.pipe.buffer);
    }

    fn event(&mut self, offset_ns: u64, untimed: &Snippet) {
        let buffer = &mut self.pipe.buffer;
        buffer.push(PACKET_KEY);
        encode_varint((1 + encoded_len_varint(offset_ns) + untimed.size()) as u64, buffer);
        buffer.push(TIMESTAMP_KEY);
        encode_varint(offset_ns, buffer);
        self.pipe.append(untimed);
    }

    /// As `event`, for those of which there are millions. It puts the packet's head together in registers.
    #[inline(always)]
    fn common_event(&mut self, offset_ns: u64, untimed: &Snippet) {
        match short_varint(offset_ns) {
            Some((time, time_size)) if 1 + time_size + untimed.size() < 0x80 => {
                self.pipe.append_first(3, &[PACKET_KEY, (1 + time_size + untimed.size()) as u8, TIMESTAMP_KEY, 0]);
                self.pipe.append_first(time_size, &time.to_le_bytes());
                self.pipe.append(untimed);
            }
            _ => self.event(offset_ns, untimed),
        }
    }

    fn track(&mut self, descriptor: TrackDescriptor) -> u64 {
        self.tracks += 1;
        self.packet(Packet {
            track_descriptor: Some(TrackDescriptor { uuid: self.tracks, ..descriptor }),
            ..Packet::default()
        });
        self.tracks
    }

    fn named_track(&mut self, name: &str, parent: u64) -> u64 {
        self.track(TrackDescriptor { name: Some(name.into()), parent_uuid: Some(parent), ..TrackDescriptor::default() })
    }

    fn slice(
        &mut self,
        track_uuid: u64,
        category: &str,
        name: String,
        offsets: Range<u64>,
        annotations: Vec<Annotation>,
    ) {
        let (name, categories) = (Some(name), vec![category.into()]);
        let begin =
            TrackEvent { kind: proto::SLICE_BEGIN, track_uuid, name, categories, annotations, ..TrackEvent::default() };
        self.event(offsets.start, &untimed(begin));
        self.event(offsets.end, &untimed(TrackEvent { kind: proto::SLICE_END, track_uuid, ..TrackEvent::default() }));
    }

    /// Writes spans on a track beside their thread's. They cross calls, and so cannot share the calls' track.
    fn side_track(&mut self, parent: u64, category: &str, spans: impl Iterator<Item = (&'static str, Range<Nanos>)>) {
        let mut track = None;
        for (label, span) in spans {
            let track = *track.get_or_insert_with(|| self.named_track(&format!("{category}s"), parent));
            let offsets = self.timeline.offset_of(span.start)..self.timeline.offset_of(span.end);
            self.slice(track, category, label.into(), offsets, Vec::new());
        }
    }

    fn marks(&mut self, thread: &Lane, parent: u64) -> io::Result<()> {
        let (timeline, mut track) = (self.timeline, None);
        for mark in timeline.marks_in_window(thread).iter().filter(|mark| mark.level().is_none()) {
            let event = TrackEvent {
                kind: proto::INSTANT,
                track_uuid: *track.get_or_insert_with(|| self.named_track("marks", parent)),
                name_iid: u64::from(mark.name.0) + 1,
                categories: vec!["mark".into()],
                annotations: values(&mark.values).into_iter().collect(),
                ..TrackEvent::default()
            };
            self.event(timeline.offset_of(mark.time), &untimed(event));
            self.pipe.send_if_full()?;
        }
        for (name, samples) in timeline.counters_in_window(thread) {
            let (name, counter) = (Some(name.into()), Some(proto::CounterDescriptor {}));
            let track_uuid =
                self.track(TrackDescriptor { name, counter, parent_uuid: Some(parent), ..TrackDescriptor::default() });
            for (time, value) in samples {
                let event = TrackEvent {
                    kind: proto::COUNTER,
                    track_uuid,
                    counter_value: value.number(),
                    ..TrackEvent::default()
                };
                self.event(timeline.offset_of(time), &untimed(event));
            }
        }
        Ok(())
    }

    fn clues(&mut self, thread: &Lane, parent: u64) {
        let (timeline, mut track) = (self.timeline, None);
        for (time, clue, finding) in timeline.clues_in_window(thread) {
            let event = TrackEvent {
                kind: proto::INSTANT,
                track_uuid: *track.get_or_insert_with(|| self.named_track("findings", parent)),
                name: Some(format!("{}: {}", finding.title, clue.role)),
                categories: vec!["finding".into()],
                annotations: vec![text("certainty", finding.certainty.key()), text("message", &finding.message)],
                ..TrackEvent::default()
            };
            self.event(timeline.offset_of(time), &untimed(event));
        }
    }

    fn preamble(&mut self) {
        let timeline = self.timeline;
        let functions = || (1..).zip(&timeline.functions);
        let words =
            || (1..).zip(WORDS_OF_ESTIMATE).map(|(iid, word)| proto::EventName { iid, name: word.into() }).collect();
        let interned = proto::InternedData {
            categories: words(),
            annotation_names: words(),
            annotation_texts: words(),
            event_names: functions()
                .map(|(iid, function)| proto::EventName { iid, name: function.name.clone() })
                .collect(),
            source_locations: functions()
                .map(|(iid, function)| proto::SourceLocation {
                    iid,
                    file_name: function.file.clone(),
                    line_number: function.line,
                })
                .collect(),
        };
        self.packet(Packet {
            interned_data: Some(interned),
            sequence_flags: proto::STATE_CLEARED,
            ..Packet::default()
        });
        let process = proto::ProcessDescriptor { pid: self.pid, process_name: words::program_name(timeline) };
        self.track(TrackDescriptor { process: Some(process), ..TrackDescriptor::default() });

        for other in &timeline.other_processes {
            let process = proto::ProcessDescriptor {
                pid: other.pid.0,
                process_name: words::name_of_program(other.program.as_ref()),
            };
            self.track(TrackDescriptor { process: Some(process), ..TrackDescriptor::default() });
        }

        let mut notes: Vec<_> = words::wall_time(timeline).iter().map(|time| text("time", time)).collect();
        let signals = [("signal", timeline.signal), ("fault", timeline.fault)];
        notes.extend(
            signals.iter().filter_map(|&(name, signal)| Some(text(name, &words::signal_sentence(timeline, signal?)))),
        );
        notes.extend(
            (1..).zip(&timeline.diagnostics).map(|(number, each)| text(&format!("note {number}"), &each.message)),
        );
        let switches = (1..).zip(words::switch_sentences(timeline));
        notes.extend(switches.map(|(number, sentence)| text(&format!("switched {number}"), &sentence)));
        let findings = timeline.findings.iter().enumerate();
        notes.extend(findings.map(|(rank, each)| {
            text(&format!("finding {}", rank + 1), &format!("{}. {}", words::finding_heading(each, rank), each.message))
        }));
        let (track, end) = (self.named_track("end", PROCESS_TRACK), timeline.window_ns());
        self.slice(track, "end", words::end_label(timeline), end..end + words::end_marker_ns(timeline), notes);
    }

    fn thread(&mut self, thread: &Lane) -> io::Result<()> {
        let timeline = self.timeline;
        let descriptor = proto::ThreadDescriptor {
            pid: words::pid_of(timeline, thread),
            tid: thread.track_id,
            thread_name: words::thread_name(thread),
        };
        let track_uuid = self.track(TrackDescriptor { thread: Some(descriptor), ..TrackDescriptor::default() });
        self.side_track(track_uuid, "gap", words::missing_spans(timeline, thread).into_iter());
        self.side_track(
            track_uuid,
            "state",
            timeline.states_in_window(thread).map(|each| (each.state.label(), each.span.clone())),
        );
        self.marks(thread, track_uuid)?;
        self.clues(thread, track_uuid);

        let end = untimed(TrackEvent { kind: proto::SLICE_END, track_uuid, ..TrackEvent::default() });
        let functions = if thread.calls.is_empty() { 0 } else { timeline.functions.len() };
        let mut common_begins = vec![[None, None]; functions];
        let mut open_ends = Vec::new();
        for call in timeline.calls_in_window(thread) {
            while open_ends.len() > call.depth as usize {
                self.common_event(open_ends.pop().unwrap_or_default(), &end);
            }
            let start = timeline.offset_of(call.start);
            if call.is_observed() && call.start >= timeline.start && call.values.is_none() {
                let begin = &mut common_begins[call.function.index()][usize::from(call.is_estimated)];
                let begin = begin.get_or_insert_with(|| {
                    let event = begin_of(call, track_uuid);
                    Box::new(untimed(if call.is_estimated { as_estimate(event) } else { event }))
                });
                self.common_event(start, begin);
            } else {
                let (annotations, categories) = (details(timeline, thread, call), vec![call.ended.key().into()]);
                self.event(start, &untimed(TrackEvent { annotations, categories, ..begin_of(call, track_uuid) }));
            }
            open_ends.push(timeline.offset_of(call.end));
            self.pipe.send_if_full()?;
        }
        open_ends.into_iter().rev().for_each(|offset| self.event(offset, &end));
        Ok(())
    }
}

fn begin_of(call: &Call, track_uuid: u64) -> TrackEvent {
    let iid = iid_of(call);
    TrackEvent {
        kind: proto::SLICE_BEGIN,
        track_uuid,
        name_iid: iid,
        source_location_iid: iid,
        ..TrackEvent::default()
    }
}

fn as_estimate(begin: TrackEvent) -> TrackEvent {
    let [start, end, time, observed, estimated] = std::array::from_fn(|index| index as u64 + 1);
    let annotation = |(name_iid, text_iid)| Annotation { name_iid, text_iid, ..Annotation::default() };
    let annotations = [(start, observed), (end, observed), (time, estimated)].map(annotation).into();
    TrackEvent { annotations, category_iids: vec![observed], ..begin }
}

fn details(timeline: &Timeline, thread: &Lane, call: &Call) -> Vec<Annotation> {
    let mut details = vec![text("start", call.started.key()), text("end", call.ended.key())];
    details.extend(values(thread.values_of(call)));
    details.extend(call.caller_is_uncertain.then(|| text("caller", "uncertain")));
    details.extend(call.is_estimated.then(|| text("time", "estimated")));
    if call.start < timeline.start {
        details.push(Annotation {
            name: "whole_duration_ns".into(),
            number: Some(call.duration()),
            ..Annotation::default()
        });
    }
    details
}

#[cfg(test)]
mod tests {
    #[test]
    fn short_varints_are_those_of_prost() {
        for number in (0..64).flat_map(|bits| [(1 << bits) - 1, 1 << bits, 0x9e37_79b9_7f4a_7c15 >> bits]) {
            let mut expected = Vec::new();
            super::encode_varint(number, &mut expected);
            let short = super::short_varint(number).map(|(word, size)| word.to_le_bytes()[..size].to_vec());
            assert_eq!(short, (expected.len() <= 8).then_some(expected), "{number:#x}");
        }
    }
}
