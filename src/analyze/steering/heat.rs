//! Which of the functions that the budget switched off are too hot to trace at all.

use crate::model::capture::{Recording, Switch};

/// A function that is still hot is off again well within this part of a second after it went on.
const PARTS_OF_SECOND_TO_COOL: u64 = 10;

/// The address of each function that was switched off, and whether it stayed hot.
pub fn switched_functions(recording: &Recording) -> impl Iterator<Item = (u64, bool)> {
    let end = recording.newest_ticks().unwrap_or_default();
    let time_to_cool = recording.clock.ticks_per_second.unwrap_or(u64::MAX) / PARTS_OF_SECOND_TO_COOL;
    recording.switches.iter().map(move |switch| (switch.address, has_stayed_hot(switch, end, time_to_cool)))
}

/// The budget switches every function on again from time to time. One has cooled if it was off only once, and then
/// stayed on until `end`, for longer than `time_to_cool`.
fn has_stayed_hot(switch: &Switch, end: u64, time_to_cool: u64) -> bool {
    let was_hot_again = switch.last_off_ticks > switch.first_off_ticks;
    let has_stayed_on = switch.last_on_ticks.is_some_and(|on| end.saturating_sub(on) > time_to_cool);
    was_hot_again || !has_stayed_on
}

#[test]
fn a_function_has_cooled_only_after_one_burst_and_a_quiet_time() {
    let stayed = |last_off_ticks, last_on_ticks| {
        has_stayed_hot(&Switch { address: 1, first_off_ticks: 100, last_off_ticks, last_on_ticks }, 1000, 100)
    };
    assert!(stayed(100, None), "it was never tried again");
    assert!(stayed(100, Some(990)), "its library was unloaded at the exit");
    assert!(stayed(360, Some(350)) && stayed(360, Some(610)), "it was hot again");
    assert!(!stayed(100, Some(350)));
}
