//! A process of its own for a test that changes process-wide state.

use std::process::Command;
use std::{env, thread};

use crate::Process;

const INSIDE: &str = "TRACER_TEST_ISOLATED";

/// Runs the current test again in a new process, alone, and `body` only there.
#[track_caller]
pub fn in_own_process(body: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        return body();
    }
    let thread = thread::current();
    let test = thread.name().expect("the harness names a test's thread after it");
    let mut command = Command::new(env::current_exe().expect("the test binary is there"));
    let finished = Process::run(command.args(["--exact", test]).env(INSIDE, "1"));
    assert!(finished.assert_status(0).stdout.contains(" 1 passed"), "{test} did not run: {finished}");
}
