//! What every traced thread was doing at one moment.

use serde::{Deserialize, Serialize};

use super::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub time: Timestamp,
}
