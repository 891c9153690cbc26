//! The ring overflows, the disk fills up, and two tracers share one target.

use super::*;

/// More records than the ring holds.
const FLOOD: &str = "flood 300000";

#[test]
fn an_overflow_is_counted_and_what_it_hid_is_found_again() {
    let Some(()) = root() else { return };
    let mut job = Process::ready(&mut steady());
    let running = recording(job.pid(), &[]);
    running.process.signal(Signal::SIGSTOP);
    order(&mut job, &[FLOOD, "exec", "work", "deadlock"]);
    running.process.signal(Signal::SIGCONT);
    let ended = running.finish();
    let report = ended.assert_status(DEADLOCK).report();
    assert_deadlock(&report);
    assert!(report["lost_events"].as_u64() > Some(50_000), "{}", report["lost_events"]);
    assert!(ended.stdout.contains("lost"), "{}", *ended);
    assert_eq!(tracer().report(&ended.trace, &[]).report()["lost_events"], report["lost_events"]);
}

#[test]
fn a_full_ring_costs_detail_and_keeps_the_totals() {
    let Some(()) = root() else { return };
    let mut job = Process::ready(&mut steady());
    let running = recording(job.pid(), &[]);
    order(&mut job, &["count 5"]);
    running.process.signal(Signal::SIGSTOP);
    order(&mut job, &[FLOOD, "count 200"]);
    running.process.signal(Signal::SIGCONT);
    running.catch_up();
    let report = running.interrupt().assert_status(0).report();
    // A thread that is preempted until its timer has run out never goes to sleep.
    let sleeps = named(&report, "threads", "listener")["waits"]["sleep"].as_u64().unwrap();
    assert!((200..=205).contains(&sleeps), "{sleeps}");
    assert!(has_notice(&report, "fell behind"), "{}", report["notices"]);
}

#[test]
fn an_exit_that_an_overflow_hid_still_ends_the_recording() {
    let Some(()) = root() else { return };
    let mut job = Process::ready(&mut steady());
    let running = recording(job.pid(), &[]);
    running.process.signal(Signal::SIGSTOP);
    job.write_stdin(&format!("{FLOOD}\nexit\n"));
    job.wait().assert_status(0);
    running.process.signal(Signal::SIGCONT);
    assert!(running.finish().assert_status(0).report()["lost_events"].as_u64() > Some(0));
}

#[test]
fn a_disk_that_fills_up_keeps_the_start_of_the_trace() {
    let Some(()) = root() else { return };
    let (scratch, mut job) = (Scratch::new(), Process::ready(&mut steady()));
    let script = "mkdir disk && mount -t tmpfs -o size=32k none disk &&
        \"$0\" attach \"$@\" -o disk/trace; status=$?; cp disk/trace .; exit $status";
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, TRACER, &job.pid().to_string()]).args(EVERY_PROBE);
    let failed = Process::run(command.env_remove("SUDO_UID").current_dir(scratch.folder()));
    assert!(failed.assert_status(FAILED).stderr.contains("No space left"), "{failed}");
    assert_eq!(patched_bytes(job.pid()), 0);
    order(&mut job, &["work"]);
    let report = tracer().report(scratch.path("trace"), &[]).assert_status(0).report();
    assert_eq!(report["complete"], false);
    assert_ledger(&report, job.pid());
}

#[test]
fn run_still_diagnoses_a_hang_when_it_cannot_write() {
    let Some(()) = root() else { return };
    let mut command = tracer().command();
    let mut job = Process::ready(command.args(["run", "-o", "/dev/full", "--"]).args(steady_files()));
    wait_until("a write to fail", || job.stderr().contains("the trace ends here"));
    job.write_stdin("deadlock\n");
    crate::assert_says(
        &job.wait().assert_status(FAILED).stderr,
        &["DEADLOCK", "second_mutex", "No space left"],
    );
}

#[test]
fn two_tracers_each_count_every_call_once() {
    let Some(()) = root() else { return };
    let mut job = Process::ready(&mut steady());
    let [first, second, killed] = [(); 3].map(|()| recording(job.pid(), &EVERY_PROBE));
    order(&mut job, &["work", "count 2"]);
    drop(killed);
    order(&mut job, &["count 3"]);
    let first = first.interrupt();
    order(&mut job, &["work", "count 4", "deadlock"]);
    let second = second.finish();
    for (ended, status, calls) in [(first, 0, 5), (second, DEADLOCK, 9)] {
        let report = ended.assert_status(status).assert_no_faults().report();
        assert_eq!(named(&report, "probes", "counted")["calls"], calls);
        assert_syncs(&ended);
        assert_ledger(&report, job.pid());
    }
    assert_eq!(patched_bytes(job.pid()), 0);
    order(&mut job, &["work"]);
}
