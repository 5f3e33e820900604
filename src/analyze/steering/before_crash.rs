//! What the runs of `why` try while nothing has crashed. They count from 1.

use crate::model::inspection::runs::{Guarding, Question, Reach};

/// The run that looks for latent errors. It is the last unless the user asks for more.
pub const GUARDED_RUN: u32 = 2;

pub fn question(number: u32) -> Question {
    if number == GUARDED_RUN {
        Question::WhichAccess(Guarding { reach: Reach::Many, ..Guarding::default() })
    } else {
        Question::DoesItCrash
    }
}

/// After the guarded run, every other one has random addresses, which a crash may need.
pub fn has_random_addresses(number: u32) -> bool {
    number > GUARDED_RUN && number % 2 == 1
}
