//! `--stall`, `--timeout` and the runner's signal.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tracer_tests::{Scratch, wait_until};

use super::*;

const STALL: [&str; 2] = ["--stall", "1500ms"];

#[test]
fn a_job_that_only_wakes_on_timers_is_ended_with_its_stacks() {
    let Some(job) = script("ci/pace.py", "await_reply") else { return };
    let run = tracer().run(&STALL, &job).finish();
    run.assert_status(124).assert_no_faults();
    assert_says(
        &run.stderr,
        &["STALL in python", "await_reply pace.py", "no thread made progress for 1.50 s"],
    );
    let report = run.report();
    assert_eq!([&report["verdict"], &report["interruption"]["cause"]], ["stalled", "stall"]);
    let main = &report["findings"][0]["threads"][0];
    assert_eq!(main["name"], "MainThread");
    assert!(!Path::new(&format!("/proc/{}", main["pid"])).exists());

    assert_eq!(tracer().report(&run.trace, &[]).assert_status(0).report(), report);
    tracer().report(&run.trace, &["--fail-on", "stall"]).assert_status(122);
}

#[test]
fn a_job_that_computes_hands_over_work_or_gets_input_is_no_stall() {
    let start = |mode| Some(tracer().run(&STALL, &script("ci/pace.py", mode)?));
    let [Some(computing), Some(handing), Some(mut reading)] =
        ["compute", "hand_over", "read_input"].map(start)
    else {
        return;
    };
    reading.process.wait_for_line("READY");
    for _ in 0..30 {
        reading.process.write_stdin("more\n");
        std::thread::sleep(Duration::from_millis(100));
    }
    reading.process.close_stdin();
    for run in [computing, handing, reading] {
        assert!(run.finish().assert_status(0).report()["interruption"].is_null());
    }
}

#[test]
fn attach_reports_a_stall_and_ends_nothing() {
    let Some(mut job) = script("ci/pace.py", "await_reply") else { return };
    let target = Process::ready(&mut job);
    // A failed gate gives way to the limit.
    tracer().attach(target.pid(), &["--stall", "500ms", "--require", "gpu"]).finish().assert_status(124);
    assert!(target.is_alive());
}

#[test]
fn a_timeout_shows_where_a_healthy_job_was() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    let junit = scratch.path("junit.xml");
    let run = tracer().run(&["--timeout", "1s", "--junit", text(&junit)], Command::new("sleep").arg("170"));
    let run = run.finish();
    assert_says(&run.assert_status(124).stderr, &["still ran after 1.00 s", "Threads of sleep", "sleeps"]);
    assert_eq!(run.report()["verdict"], "ok");
    assert_eq!(tagged(&parse(&junit), "failure")[0]["type"], "timeout");

    tracer().run(&["--timeout", "170s"], Command::new("sh").args(["-c", "exit 7"])).finish().assert_status(7);
}

#[test]
fn a_hung_job_is_ended_even_if_its_report_cannot_be_written() {
    let Some(()) = root() else { return };
    let flags = ["--timeout", "200ms", "--junit", "/dev/full"];
    tracer().run(&flags, Command::new("sleep").arg("1000")).finish().assert_status(125);
}

#[test]
fn the_runners_sigterm_leaves_a_diagnosis_and_a_whole_trace() {
    for to_group in [false, true] {
        let Some(job) = script("ci/pace.py", "await_reply") else { return };
        let run = tracer().run(&[], &job);
        run.process.wait_for_line("READY");
        // With the job dead at once, only the watchdog's snapshots remain. Each flush of the trace shows that time passes.
        let (started, mut sizes) = (Instant::now(), Vec::new());
        wait_until("a few snapshots", || {
            sizes.push(run.trace.metadata().unwrap().len());
            sizes.dedup();
            sizes.len() > 4 && started.elapsed() > Duration::from_secs(2)
        });
        if to_group {
            killpg(Pid::from_raw(run.process.pid().cast_signed()), Signal::SIGTERM).unwrap();
        } else {
            run.process.signal(Signal::SIGTERM);
        }
        let run = run.finish();
        run.assert_status(143).assert_no_faults();
        let replay = tracer().report(&run.trace, &[]);
        assert_eq!(replay.report()["complete"], true);
        assert_says(&replay.stdout, &["the job was sent SIGTERM", "await_reply pace.py"]);
    }
}
