//! Numbers that must not be mixed up.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty), $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    };
}

number!(
    /// A process id, as the tracer's PID namespace sees it.
    Pid(u32), "{}"
);
number!(
    /// A thread id, as the tracer's PID namespace sees it.
    Tid(u32), "{}"
);
number!(
    /// An address in a traced process.
    Address(u64), "{:#x}"
);
number!(
    /// Nanoseconds on the boot clock.
    Timestamp(u64), "{}"
);
number!(
    /// A frame in the [`Catalog`](super::Catalog). Ids count up from zero, as do those of stacks and locks.
    FrameId(u32), "{}"
);
number!(
    /// A stack in the [`Catalog`](super::Catalog).
    StackId(u32), "{}"
);
number!(
    /// A lock in the [`Catalog`](super::Catalog).
    LockId(u32), "{}"
);

/// A thread and the process that it belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ThreadId {
    pub pid: Pid,
    pub tid: Tid,
}

impl ThreadId {
    pub const fn new(pid: u32, tid: u32) -> Self {
        Self { pid: Pid(pid), tid: Tid(tid) }
    }
}

impl Address {
    /// The address `bytes` further on. It wraps, because the base comes from untrusted memory.
    pub fn offset(self, bytes: i64) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }
}

impl Timestamp {
    /// Nanoseconds from `earlier` to this time, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}
