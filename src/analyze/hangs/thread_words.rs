//! How the findings about hangs tell one thread's side: where it is, what it waits for, and who is in its way.

use super::wait_graph::{Edge, Thread, WaitGraph};
use crate::analyze::case::{MAX_PLACES, clue};
use crate::analyze::words::names::source_name;
use crate::base::short_name::{UNSCOPED_CALL, outline, short_name};
use crate::model::findings::{Clue, Role};
use crate::model::ids::Pid;
use crate::model::inspection::peers::{Opening, Peer, Want};
use crate::model::inspection::waits::{Holding, Wait};
use crate::model::timeline::{Frame, Place};
use crate::model::waiting::ResourceKind;

/// How many functions name a place in a message, at least and at most.
pub const FEW: usize = 2;
const MANY: usize = 8;
const MAX_FRAMES: usize = 256;
const MAX_PEERS_TOLD: usize = 3;
const MAX_OPENINGS_TOLD: usize = 2;

/// A function's short name. A closure goes by the function that it is written in.
pub fn spoken(place: &Place) -> String {
    let outline = outline(&place.function);
    let marks = [("::{lambda", "lambda"), ("::$_", "lambda"), ("::{{closure", "closure"), ("::{closure", "closure")];
    match marks.into_iter().filter_map(|(mark, kind)| Some((outline.find(mark)?, kind))).min() {
        Some((end, kind)) => format!("a {kind} of {}", short_name(&outline[..end])),
        // gcc gives an inlined lambda no scope.
        None if place.function == UNSCOPED_CALL => "a lambda".into(),
        None => source_name(&place.function),
    }
}

/// Such as `a (called by b, called by c)`. Each place comes with how it is related to the one before it.
pub fn chain<'a>(mut places: impl Iterator<Item = (&'a Place, &'static str)>) -> Option<String> {
    let first = spoken(places.next()?.0);
    let callers: Vec<String> = places.map(|(place, relation)| format!("{relation} {}", spoken(place))).collect();
    Some(if callers.is_empty() { first } else { format!("{first} ({})", callers.join(", ")) })
}

pub fn listed(mut parts: Vec<String>) -> String {
    match parts.pop() {
        Some(last) if !parts.is_empty() => format!("{} and {last}", parts.join(", ")),
        last => last.unwrap_or_default(),
    }
}

impl<'a> Thread<'a> {
    pub fn frames(self) -> &'a [Frame] {
        self.lane.stack.as_ref().map_or(&[], |stack| &stack.frames[..stack.frames.len().min(MAX_FRAMES)])
    }

    /// The program's own places from the frame with the index `first` outwards, each with its frame's index.
    pub fn own_places(self, first: usize) -> impl Iterator<Item = (usize, &'a Place)> + Clone {
        let places = self.frames().iter().map(move |frame| self.case.timeline.place(frame)).enumerate().skip(first);
        // Rust's compiler writes a `main` of its own, which starts the program's.
        let is_rusts = self
            .frames()
            .iter()
            .any(|frame| self.case.timeline.place(frame).function.starts_with("std::rt::lang_start"));
        // Where only an interpreter was running, the program is in its language. Else that code had no part in the call.
        let is_interpreted =
            self.lane.blamed_frame().is_some_and(|frame| self.case.timeline.place(frame).language.is_some());
        places.take_while(move |(_, place)| is_interpreted || !place.ends_native_calls()).filter(move |(_, place)| {
            if is_interpreted {
                place.language.is_some() && !place.is_of_runtime()
            } else {
                self.case.is_own(place) && !(is_rusts && place.function == "main")
            }
        })
    }

    pub fn awaited_kind(self) -> Option<ResourceKind> {
        Some(self.lane.wait.as_ref()?.awaited.as_ref()?.kind)
    }

    /// The index of the first frame at a pc.
    pub fn frame_at(self, pc: u64) -> Option<usize> {
        self.frames().iter().position(|frame| frame.pc == Some(pc))
    }

    /// Such as `thread 12 "reaper"`, and in a tree of processes `process 10 "server"` or `thread 12 of process 10`.
    pub fn title(self) -> String {
        let thread = clue("", self.lane, None, Vec::new()).thread();
        match self.pid() {
            Some(pid) if self.is_in_tree && pid.first_thread() == self.lane.tid => {
                thread.replacen("thread", "process", 1)
            }
            Some(pid) if self.is_in_tree => format!("{thread} of process {pid}"),
            _ => thread,
        }
    }

    /// The same places as `own_places`, each with how it is related to the one before it.
    pub fn related_places(self, first: usize) -> impl Iterator<Item = (&'a Place, &'static str)> {
        let mut previous = first;
        self.own_places(first).map(move |(index, place)| {
            let between = &self.frames()[std::mem::replace(&mut previous, index)..index];
            let relation = if between.iter().any(|frame| frame.is_signal) {
                "as a signal handler that interrupted"
            } else if between.iter().any(|frame| self.case.is_of_library(self.case.timeline.place(frame))) {
                "within"
            } else {
                "called by"
            };
            (place, relation)
        })
    }

    /// Up to `count` of the program's own functions from the frame with the index `first` outwards.
    pub fn functions(self, first: usize, count: usize) -> String {
        chain(self.related_places(first).take(count)).unwrap_or_else(|| self.case.final_clue("", self.lane).function())
    }

    /// Such as `pop (called by serve) in thread 12`.
    pub fn whereabouts(self, count: usize) -> String {
        match self.own_places(0).next() {
            Some((_, place)) if place.is_nameless => format!("The {}", self.title()),
            _ => format!("{} in {}", self.functions(0, count), self.title()),
        }
    }

    /// How many of its functions it takes to get from where the thread is to where it has a hold. Any of those may be
    /// the one that should not have been called.
    pub fn functions_up_to(self, holding: &Holding) -> usize {
        let by_stack = holding.frame.and_then(|pc| self.frame_at(pc));
        let takers = holding.taken.iter().flat_map(|call| self.case.places_of_recorded(call));
        let innermost = self.own_places(0).next().map_or(0, |(index, _)| index);
        let frame_of = |taker: Place| {
            let frames = self.own_places(innermost + 1).filter(|(_, place)| place.function_id == taker.function_id);
            frames.map(|(index, _)| index).last()
        };
        let shared: Vec<usize> = takers.filter_map(frame_of).collect();
        // A call that began after the taking is not the one that has the hold, but another of the same function.
        let taken = holding.taken.as_ref().and_then(|call| self.case.time_of(call.ticks));
        let may_hold = |&&index: &&usize| {
            let mut machine_frames =
                self.frames()[index..].iter().filter(|it| !self.case.timeline.place(it).is_inlined);
            let running = machine_frames.next().and_then(|frame| frame.running);
            running.zip(taken).is_none_or(|((start, _), taken)| start <= taken)
        };
        let Some(frame) = by_stack.or(shared.iter().find(may_hold).or(shared.last()).copied()) else { return FEW };
        (self.own_places(0).take_while(|&(index, _)| index < frame).count() + 1).clamp(FEW, MANY)
    }

    pub fn clue(self, role: impl Into<Role>, aim: String) -> Clue {
        Clue { aim: Some(aim), ..self.case.final_clue(role, self.lane) }
    }
}

impl<'a> WaitGraph<'a> {
    /// Sentences on a thread's wait, which name `count` of its functions. `edge` leads to the holder to speak of. Where
    /// the thread waits, and what else they rest on, is added to `evidence`.
    pub fn tell_wait(
        &self,
        waiter: Thread<'a>,
        wait: &Wait,
        edge: Option<&Edge<'a>>,
        count: usize,
        evidence: &mut Vec<Clue>,
    ) -> String {
        let other = |edge: &Edge| if edge.next == waiter { "that same thread".into() } else { edge.next.title() };
        let aim = match edge {
            Some(edge) if wait.resource.kind == ResourceKind::Exit => format!("{} of {}", wait.aim(), other(edge)),
            _ => wait.aim(),
        };
        let opening = format!("{} waits {aim}", waiter.whereabouts(count));
        evidence.push(waiter.clue(Role::Waits, aim));
        match edge.and_then(|edge| Some((edge, edge.holding?))) {
            Some(_) if wait.resource.kind == ResourceKind::Exit => format!("{opening}."),
            Some((edge, holding)) => format!("{opening}{}.", tell_hold(edge, holding, &other(edge), evidence)),
            None if wait.resource.kind.is_kernels() => {
                format!("{opening}{}.{}", self.tell_peers(waiter, wait), self.tell_openings(waiter, wait, evidence))
            }
            None => format!("{opening}."),
        }
    }

    /// Such as `, whose read end is open in process 12 "cat" (descriptor 0)`.
    fn tell_peers(&self, waiter: Thread, wait: &Wait) -> String {
        let relation = match (&wait.details.files[..], wait.peers()) {
            (_, []) | ([], _) => return String::new(),
            ([only], _) => match only.want {
                Want::Lock(_) => "which is held by",
                Want::Room => "whose reading end is open in",
                _ => "whose writing end is open in",
            },
            _ => "whose other ends are open in",
        };
        let tell = |Peer { pid, name, descriptor }: &Peer| {
            let process = if Some(*pid) == waiter.pid() {
                "that same process".into()
            } else {
                format!("process {pid} \"{name}\"")
            };
            descriptor.map_or(process.clone(), |number| format!("{process} (descriptor {number})"))
        };
        let mut peers: Vec<String> = wait.peers().iter().take(MAX_PEERS_TOLD).map(tell).collect();
        if wait.peers().len() > MAX_PEERS_TOLD {
            peers.push("others".into());
        }
        format!(", {relation} {}", listed(peers))
    }

    /// Who opened the descriptors at the other end, or else the waiter's own.
    fn tell_openings(&self, waiter: Thread<'a>, wait: &Wait, evidence: &mut Vec<Clue>) -> String {
        let of_peers = wait.peers().iter().filter_map(|peer| Some((peer.pid, peer.descriptor?)));
        let mut openings: Vec<_> = of_peers.filter_map(|(pid, descriptor)| self.opening(pid, descriptor)).collect();
        if let ([], [only], Some(pid)) = (&openings[..], &wait.details.files[..], waiter.pid()) {
            openings.extend(self.opening(pid, only.descriptor));
        }
        let (mut sentences, mut told) = (String::new(), Vec::new());
        for (owner, Opening { descriptor, call }) in openings {
            let opened = owner.case.clue_of("opened", call);
            let opener = opened.function_and_caller();
            if told.len() == MAX_OPENINGS_TOLD || told.contains(&opener) {
                continue;
            }
            let process = match owner.pid() {
                Some(pid) if owner.is_in_tree => format!(" of process {pid}"),
                _ => String::new(),
            };
            let fork = owner.case.inspection.waiting.fork.as_ref().filter(|fork| call.ticks < fork.ticks);
            let fork =
                fork.map(|fork| format!(", and inherited when {} forked", owner.case.clue_of("", fork).function()));
            sentences +=
                &format!(" Descriptor {descriptor}{process} was opened by {opener}{}.", fork.unwrap_or_default());
            told.push(opener);
            evidence.push(opened);
        }
        sentences
    }

    fn opening(&self, pid: Pid, descriptor: i32) -> Option<(Thread<'a>, &'a Opening)> {
        let process = self.process(pid)?;
        let opening = process.inspection.waiting.openings.iter().find(|opening| opening.descriptor == descriptor)?;
        Some((self.main_thread(process)?, opening))
    }
}

/// Such as `, which thread 12 took in audit`.
fn tell_hold(edge: &Edge, holding: &Holding, holder: &str, evidence: &mut Vec<Clue>) -> String {
    let (next, kind) = (edge.next, edge.wait.resource.kind);
    if holding.is_queued {
        return format!(", behind {holder}, which waits to write");
    }
    if let Some(call) = &holding.taken {
        let taken = next.case.clue_of(Role::Locked, call);
        let words = format!(", which {holder} took in {}", taken.function_and_caller());
        evidence.push(taken);
        return words;
    }
    let Some(frame) = holding.frame.and_then(|pc| next.frame_at(pc)) else { return format!(", which {holder} holds") };
    let places = next.own_places(frame).take(MAX_PLACES).map(|(_, place)| place.clone()).collect();
    evidence.push(clue(Role::Holds, next.lane, None, places));
    let functions = next.functions(frame, FEW);
    match kind {
        ResourceKind::Once | ResourceKind::Static => format!(", which {holder} began in {functions}"),
        ResourceKind::AllocatorLock | ResourceKind::LibraryLock => {
            format!(", and the signal came while {functions} was in that same part of the library")
        }
        _ if holding.is_confirmed => format!(", which {holder} holds in {functions}"),
        _ => format!(", of which {holder} may have a guard in {functions}"),
    }
}

#[test]
fn a_closure_goes_by_the_function_that_it_is_written_in() {
    for (function, name) in [
        ("Pool::start(int)::{lambda()#1}::operator()() const", "a lambda of Pool::start"),
        ("start()::$_0::operator()() const", "a lambda of start"),
        ("app::serve::{{closure}}::{{closure}}", "a closure of app::serve"),
        ("void run<main::{lambda()#1}>(main::{lambda()#1})", "run"),
    ] {
        assert_eq!(spoken(&Place { function: function.into(), ..Place::default() }), name);
    }
}
