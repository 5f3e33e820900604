//! What can only be learned while the process's memory is at hand. It knows nothing of calls or of wording.

mod wait;

use crate::read::image::Image;
use crate::read::target::{Memory, Process};

/// A stopped process, as the earlier stages have read it.
pub struct Scene<'a> {
    pub process: &'a Process,
    pub memory: &'a dyn Memory,
    pub image: &'a Image,
}
