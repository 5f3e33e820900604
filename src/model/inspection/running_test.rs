//! The test that a process was running, by its harness's own account.

use serde::{Deserialize, Serialize};

use crate::model::ids::Tid;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunningTest {
    /// As the harness prints it.
    pub name: String,
    /// `None` if the harness is another process, which started this one.
    pub tid: Option<Tid>,
}
