//! The conclusions that analyses reach.

use serde::{Deserialize, Serialize};

use super::{Frame, Holder, PendingWait, ThreadId, Timestamp, WaitKind};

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

impl FindingKind {
    pub const ALL: [Self; 9] = [
        Self::Deadlock,
        Self::Stall,
        Self::LockContention,
        Self::GilContention,
        Self::BlockingUnderGil,
        Self::LockOrder,
        Self::Profiler,
        Self::GpuIdle,
        Self::Straggler,
    ];

    /// As the JSON report and the command line spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Deadlock => "deadlock",
            Self::Stall => "stall",
            Self::LockContention => "lock_contention",
            Self::GilContention => "gil_contention",
            Self::BlockingUnderGil => "blocking_under_gil",
            Self::LockOrder => "lock_order",
            Self::Profiler => "profiler",
            Self::GpuIdle => "gpu_idle",
            Self::Straggler => "straggler",
        }
    }

    pub fn is_hang(self) -> bool {
        matches!(self, Self::Deadlock | Self::Stall)
    }
}

impl std::str::FromStr for FindingKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.to_lowercase().replace('-', "_");
        let unknown = || {
            format!("{text:?} is no kind of finding: choose from {}", Self::ALL.map(Self::name).join(", "))
        };
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(unknown)
    }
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
    /// The pytest test in which it arose.
    #[serde(default)]
    pub test: Option<String>,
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

impl From<&PendingWait> for Awaited {
    fn from(wait: &PendingWait) -> Self {
        let waited_ns = (wait.waited_ns > 0).then_some(wait.waited_ns);
        Self { kind: wait.kind, name: wait.name.clone(), holders: wait.holders.clone(), waited_ns }
    }
}

/// The verdict on a job at one moment, with its deadlocks and stalls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub time: Timestamp,
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
}
