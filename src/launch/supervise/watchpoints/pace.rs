//! Keeps a hot word from making a run endless. Each hit holds a thread for some tens of microseconds, and only the last
//! writes before the crash matter. So after many hits the watchpoints rest until the crash is nearer.

use std::time::{Duration, Instant};

const HITS_IN_ROUND: u32 = 30_000;
/// How much of its lifetime the process should have had when each later round begins.
const LATER_ROUNDS: [f64; 4] = [0.6, 0.85, 0.95, 1.0];
/// Between hits that are closer than this, a process spends most of its time stopped.
const BUSY_GAP: Duration = Duration::from_micros(100);

pub struct Pace {
    lifetime: Duration,
    /// How long the process has run, without the time that its stops took.
    progress: Duration,
    last_seen: Instant,
    hits: u32,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Watching,
    RestingUntil(Instant),
    Spent,
}

impl Pace {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, progress: Duration::ZERO, last_seen: Instant::now(), hits: 0, state: State::Watching }
    }

    pub fn is_watching(&self) -> bool {
        self.state == State::Watching
    }

    pub fn resting_until(&self) -> Option<Instant> {
        if let State::RestingUntil(moment) = self.state { Some(moment) } else { None }
    }

    /// Returns whether a rest begins.
    pub fn count_hit(&mut self, now: Instant) -> bool {
        if !self.is_watching() {
            return false;
        }
        self.progress += (now - std::mem::replace(&mut self.last_seen, now)).saturating_sub(BUSY_GAP);
        self.hits += 1;
        if !self.hits.is_multiple_of(HITS_IN_ROUND) {
            return false;
        }
        self.state = match LATER_ROUNDS.get((self.hits / HITS_IN_ROUND - 1) as usize) {
            Some(&share) => State::RestingUntil(now + self.lifetime.mul_f64(share).saturating_sub(self.progress)),
            None => State::Spent,
        };
        true
    }

    /// Returns whether a rest ends.
    pub fn wake(&mut self, now: Instant) -> bool {
        let is_due = self.resting_until().is_some_and(|moment| moment <= now);
        if is_due {
            self.progress += now - std::mem::replace(&mut self.last_seen, now);
            self.state = State::Watching;
        }
        is_due
    }
}

#[test]
fn a_hot_word_costs_a_bounded_number_of_hits_most_of_them_late() {
    let mut pace = Pace::new(Duration::from_secs(100));
    let (began, mut rests_end) = (pace.last_seen, Vec::new());
    let mut now = began;
    while pace.state != State::Spent {
        if let (true, Some(moment)) = (pace.count_hit(now), pace.resting_until()) {
            assert!(!pace.wake(now));
            now = moment;
            assert!(pace.wake(now));
            rests_end.push((now - began).as_secs_f64().round() as u32);
        }
    }
    assert_eq!((pace.hits, rests_end), (150_000, vec![60, 85, 95, 100]));
}
