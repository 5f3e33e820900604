//! What a thread waits on or polls.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Variable {
    pub address: u64,
    /// The variable's name as the source would spell it, such as `savings.lock`.
    pub name: Option<String>,
}
