//! Waiting for a condition, since no fixed time is right on a loaded machine.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long any one wait may take before its test fails.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Waits until `condition` holds. `what` completes "gave up waiting for ...".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits until `probe` gives a value. `what` completes "gave up waiting for ...".
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(probe) else { panic!("gave up waiting for {what} after {PATIENCE:?}") };
    value
}

/// Returns `None` when [`PATIENCE`] runs out.
pub(crate) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        match probe() {
            None if waited < PATIENCE => {
                sleep((waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)));
            }
            result => return result,
        }
    }
}
