//! Hooks through which profilers and debuggers watch Python code.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum HookKind {
    /// `sys.setprofile`.
    Profile,
    /// `sys.settrace`.
    Trace,
    /// A tool of `sys.monitoring`.
    Monitoring,
}
