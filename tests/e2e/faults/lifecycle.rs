//! The target exits, execs, is killed, forks in a storm or loses its main thread.

use std::thread::sleep;
use std::time::Instant;

use proptest::prelude::Rng;

use super::*;

#[test]
fn the_recording_ends_whole_with_its_target() {
    let Some(()) = root() else { return };
    for (commands, status) in
        [("exit\n", 0), ("kill\n", 137), ("exec /bin/true\n", 0), ("behead\nwork\nexit\n", 0)]
    {
        let mut job = Process::ready(&mut steady());
        let running = recording(job.pid(), &EVERY_PROBE);
        order(&mut job, &["work", "count 2"]);
        running.catch_up();
        job.write_stdin(commands);
        job.wait().assert_status(status);
        let report = running.finish().assert_status(0).assert_no_faults().report();
        assert_eq!(report["complete"], true, "{commands}");
        assert_eq!(named(&report, "probes", "counted")["calls"], 2, "{commands}");
        assert_ledger(&report, job.pid());
    }
}

#[test]
fn an_exec_from_another_thread_is_followed() {
    let Some(()) = root() else { return };
    let mut job = Process::ready(&mut steady());
    let running = recording(job.pid(), &EVERY_PROBE);
    order(&mut job, &["count 2", "exec", "work"]);
    running.catch_up();
    order(&mut job, &["count 3", "deadlock"]);
    let report = running.finish().assert_status(DEADLOCK).assert_no_faults().report();
    assert_eq!(assert_deadlock(&report)[0], u64::from(job.pid()));
    assert_eq!(named(&report, "probes", "counted")["calls"], 5);
}

#[test]
fn a_process_without_its_main_thread_is_traced_and_diagnosed() {
    let Some(()) = root() else { return };
    let mut job = Process::ready(&mut steady());
    let before = recording(job.pid(), &[]);
    order(&mut job, &["behead", "work"]);
    let after = recording(job.pid(), &[]);
    order(&mut job, &["work", "deadlock"]);
    for running in [before, after] {
        let report = running.finish().assert_status(DEADLOCK).report();
        assert_deadlock(&report);
        assert_ledger(&report, job.pid());
    }
    assert_deadlock(&tracer().dump(job.pid(), &[]).report());
}

#[test]
fn every_child_of_a_fork_storm_is_seen_and_unharmed() {
    let Some(()) = root() else { return };
    for (flags, children) in [(&[][..], 600), (&EVERY_PROBE, 60)] {
        let mut job = Process::ready(&mut steady());
        let running = recording(job.pid(), flags);
        order(&mut job, &[&format!("storm {children}"), "work"]);
        job.write_stdin("exit\n");
        let report = running.finish().assert_status(0).assert_no_faults().report();
        assert_eq!(report["lost_events"], 0);
        let processes = list(&report, "processes");
        let count = |name| processes.iter().filter(|process| process["name"] == name).count();
        assert_eq!((count("true"), count(""), processes.len()), (children / 3, 0, children + 1));
    }
}

#[test]
fn any_of_these_may_happen_while_the_tracer_starts() {
    let Some(()) = root() else { return };
    let mut random = seeded();
    let start_up = {
        let (job, start) = (Process::ready(&mut steady()), Instant::now());
        let _running = recording(job.pid(), &EVERY_PROBE);
        start.elapsed()
    };
    for command in ["exec", "storm 100", "behead", "exit", "kill"].into_iter().cycle().take(rounds(5)) {
        let mut job = Process::ready(&mut steady());
        let running = tracer().attach(job.pid(), &EVERY_PROBE);
        let dump = Process::spawn(tracer().command().args(["dump", &job.pid().to_string()]));
        sleep(start_up.mul_f64(f64::from(random.next_u32()) / f64::from(u32::MAX)));
        if ["exit", "kill"].contains(&command) {
            job.write_stdin(&format!("{command}\n"));
            for ended in [(*running.finish()).clone(), dump.wait()] {
                let says_why = ended.stderr.contains("exited") || ended.stderr.contains("no process");
                assert!(ended.status == 0 || ended.status == FAILED && says_why, "{command}: {ended}");
            }
            continue;
        }
        order(&mut job, &[command]);
        dump.wait().assert_status(0);
        running.process.wait_for_line("recording to");
        order(&mut job, &["work", "deadlock"]);
        assert_deadlock(&running.finish().assert_status(DEADLOCK).report());
        order(&mut job, &["work"]);
    }
}
