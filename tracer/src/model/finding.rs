//! The conclusions that analyses reach.

use serde::{Deserialize, Serialize};

use super::{Frame, Holder, ThreadId, Timestamp, WaitKind};

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    #[default]
    Ok,
    Stalled,
    Deadlock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Deadlock,
    Stall,
    LockContention,
    GilContention,
    BlockingUnderGil,
    LockOrder,
    Profiler,
    GpuIdle,
    Straggler,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// Where and what, in one sentence: `in python (pid 4121): 2 threads wait for each other`.
    pub summary: String,
    pub advice: String,
    /// Both sides, waiters and holders. A thread appears once for each stack that matters.
    pub threads: Vec<Participant>,
    /// The time that it cost, by which findings are ranked.
    pub lost_ns: Option<u64>,
}

/// A thread's part in a finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Participant {
    pub thread: ThreadId,
    pub name: String,
    /// What it does, to follow its name: `holds the GIL and waits for mutex future_mutex`.
    pub role: String,
    pub waits_for: Option<Awaited>,
    /// Innermost first.
    pub stack: Vec<Frame>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Awaited {
    pub kind: WaitKind,
    pub name: Option<String>,
    pub holders: Vec<Holder>,
    /// How long the wait has lasted at least.
    pub waited_ns: Option<u64>,
}

/// The verdict on a job at one moment, with its deadlocks and stalls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub time: Timestamp,
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
}
