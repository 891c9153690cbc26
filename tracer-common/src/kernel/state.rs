//! The values of the kernel programs' tables.

use bytemuck::{Pod, Zeroable};

use super::{HeldLocks, Pause};
use crate::python::Runtime;

/// A traced process, by pid.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessState {
    pub python: Runtime,
    /// The last `code_pages` that was reported.
    pub code_pages: u64,
}

/// How many sites a thread sums waits for at a time.
pub const SITES: usize = 8;

/// The slot of a site.
#[inline(always)]
pub fn site_slot(site: u64) -> usize {
    (site >> 32) as usize % SITES
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SiteSum {
    pub site: u64,
    pub first_start: u64,
    pub last_end: u64,
    pub wait_ns: u64,
    pub count: u32,
    /// Whether the latest wait here was too long to be summed.
    pub was_long: u32,
}

/// A traced thread, by the address of its `task_struct`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadState {
    /// The current or latest pause. Its header holds the thread's ids.
    pub pause: Pause,
    /// Whether that pause must be reported however short it is, because its stack was.
    pub has_stack: u64,
    /// The CPU time that it had used when the pause began.
    pub cpu_ns: u64,
    /// Limits the rate of stacks: each one pushes this time further ahead of the clock.
    pub budget_time: u64,
    /// The thread's Python state, valid while the interpreter's newest one has the serial below.
    pub python_state: u64,
    pub newest_python_serial: u64,
    pub sites: [SiteSum; SITES],
    pub held: HeldLocks,
}
