//! Whether a capture is of a death at all.

use crate::model::capture::Capture;
use crate::model::facts::Ending;

/// Whether the process lived on, as after a snapshot or `attach`.
pub fn has_lived_on(capture: &Capture) -> bool {
    capture.signal.is_none() && capture.crashed_tid.is_none() && capture.ending == Ending::Evident
}
