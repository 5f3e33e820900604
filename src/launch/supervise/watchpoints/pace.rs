//! Keeps a hot word from making a run endless. Each hit holds a thread for some tens of microseconds, and only the last
//! writes before the crash matter. So after many hits the watchpoints rest until the crash is nearer. Between rests they
//! are set for a few hits, and stay set if the word has cooled.

use std::time::{Duration, Instant};

const HITS_IN_ROUND: u32 = 30_000;
const HITS_IN_PROBE: u32 = 50;
/// How much of its lifetime the process should have had when each later round begins.
const LATER_ROUNDS: [f64; 4] = [0.6, 0.85, 0.95, 1.0];
const RESTS_IN_LIFETIME: u32 = 100;
const SHORTEST_REST: Duration = Duration::from_millis(10);
/// Between hits that are closer than this, a process spends most of its time stopped.
const BUSY_GAP: Duration = Duration::from_micros(100);

pub struct Pace {
    lifetime: Duration,
    /// How long the process has run, without the time that its stops took.
    progress: Duration,
    last_seen: Instant,
    hits_left: u32,
    later_rounds_begun: usize,
    resting_until: Option<Instant>,
}

impl Pace {
    pub fn new(lifetime: Duration) -> Self {
        let (progress, last_seen) = (Duration::ZERO, Instant::now());
        Self { lifetime, progress, last_seen, hits_left: HITS_IN_ROUND, later_rounds_begun: 0, resting_until: None }
    }

    pub fn is_watching(&self) -> bool {
        self.resting_until.is_none()
    }

    pub fn resting_until(&self) -> Option<Instant> {
        self.resting_until
    }

    fn until_next_round(&self) -> Option<Duration> {
        LATER_ROUNDS
            .get(self.later_rounds_begun)
            .map(|&share| self.lifetime.mul_f64(share).saturating_sub(self.progress))
    }

    /// Returns whether a rest begins.
    pub fn count_hit(&mut self, now: Instant) -> bool {
        if !self.is_watching() {
            return false;
        }
        let gap = now - std::mem::replace(&mut self.last_seen, now);
        self.progress += gap.saturating_sub(BUSY_GAP);
        self.hits_left = if gap > SHORTEST_REST { self.hits_left.max(HITS_IN_PROBE) } else { self.hits_left - 1 };
        if self.hits_left > 0 {
            return false;
        }
        let rest = (self.lifetime / RESTS_IN_LIFETIME).max(SHORTEST_REST);
        self.resting_until = Some(now + self.until_next_round().map_or(rest, |left| left.min(rest)));
        true
    }

    /// Returns whether a rest ends.
    pub fn wake(&mut self, now: Instant) -> bool {
        if self.resting_until.is_none_or(|moment| now < moment) {
            return false;
        }
        self.resting_until = None;
        self.progress += now - std::mem::replace(&mut self.last_seen, now);
        self.hits_left = HITS_IN_PROBE;
        if self.until_next_round() == Some(Duration::ZERO) {
            self.hits_left = HITS_IN_ROUND;
            self.later_rounds_begun += 1;
        }
        true
    }
}

#[test]
fn a_hot_word_costs_a_bounded_number_of_hits_most_of_them_late() {
    let mut pace = Pace::new(Duration::from_secs(100));
    let (began, mut hits, mut rounds_begin) = (pace.last_seen, 0, Vec::new());
    let mut now = began;
    while now - began < Duration::from_secs(110) {
        hits += 1;
        if let (true, Some(moment)) = (pace.count_hit(now), pace.resting_until()) {
            assert!(!pace.wake(now));
            now = moment;
            assert!(pace.wake(now));
            rounds_begin.extend((pace.hits_left == HITS_IN_ROUND).then(|| (now - began).as_secs_f64().round() as u32));
        }
    }
    assert_eq!(rounds_begin, [60, 85, 95, 100]);
    assert!((150_000..160_000).contains(&hits), "{hits}");
}

#[test]
fn a_word_that_has_cooled_stays_watched() {
    let mut pace = Pace::new(Duration::from_secs(100));
    let began = pace.last_seen;
    while !pace.count_hit(began) {}
    assert!(pace.wake(began + Duration::from_secs(1)));
    assert!((2..1000).all(|second| !pace.count_hit(began + Duration::from_secs(second))));
}
