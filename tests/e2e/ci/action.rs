//! The script of the GitHub Action, with the variables and files that a runner would give it.

use std::fs;

use nix::sys::signal::Signal;
use tracer_tests::Sudoer;

use super::*;

/// As on GitHub's runners, the user is not root but may use sudo.
fn start(user: &Sudoer, line: &str, args: &str) -> Process {
    let mut command = user.shell(&fs::read_to_string(repository("action/run.sh")).unwrap());
    command.envs([
        ("TRACER_ACTION_RUN", line),
        ("TRACER_ACTION_STALL", "1min"),
        ("TRACER_ACTION_TIMEOUT", ""),
        ("TRACER_ACTION_ARGS", args),
        ("TRACER_ACTION_BINARY", crate::TRACER),
        ("RUNNER_TEMP", text(user.home())),
        ("GITHUB_OUTPUT", text(&user.path("output"))),
        ("GITHUB_STEP_SUMMARY", text(&user.path("summary"))),
    ]);
    Process::spawn(&mut command)
}

#[test]
fn the_action_passes_on_the_status_the_summary_and_the_annotations() {
    for (args, status, verdict) in [("", 0, "passed"), ("--fail-on stall\n--require gpu\n", 122, "failed")] {
        let Some(user) = Sudoer::new("use_pty") else { return };
        let step = start(&user, r#"printf unfinished; echo own >>"$GITHUB_STEP_SUMMARY""#, args).wait();
        let annotated =
            step.assert_status(status).stdout.contains("\n::error title=tracer%3A --require gpu::");
        assert_eq!(annotated, status != 0, "{step}");
        let read = |name| fs::read_to_string(user.path(name)).unwrap();
        assert_says(&read("summary"), &[&format!("own ## tracer: {verdict}")]);
        assert_says(&read("output"), &["folder=", &format!("status={status}")]);
    }
}

#[test]
fn a_cancelled_step_still_has_its_summary() {
    let Some(user) = Sudoer::new("use_pty") else { return };
    let step = start(&user, "echo READY; exec sleep 170", "");
    step.wait_for_line("READY");
    step.signal(Signal::SIGTERM);
    step.wait().assert_status(143);
    assert_says(&fs::read_to_string(user.path("summary")).unwrap(), &["the job was sent SIGTERM"]);
}
