//! `--probe`: timing any native function.

use std::process::Command;

use tracer_tests::*;

use crate::TRACER;

#[test]
fn times_functions_however_they_end_and_lets_exceptions_pass() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    let program = scratch.program("tests/programs/probe/timed.cpp", &[]);
    let patterns = ["timed:work::*", "timed:first_name*", "*med:work::returns(int)", "libc:no_such_function"];
    let flags = patterns.map(|pattern| ["--probe", pattern]).concat();
    let mut running = Tracer::new(TRACER).run(&flags, &Command::new(program));
    running.process.wait_for_line("READY");
    running.catch_up();
    running.process.write_stdin("\n");
    let recording = running.finish();
    let report = recording.assert_status(0).assert_no_faults().report();
    assert_eq!(recording.stdout, "READY\ncaught 5\n");

    let probes = report["probes"].as_array().unwrap();
    let figure = |name: &str, field: &str| {
        let probe = probes.iter().find(|probe| probe["name"] == name);
        probe.unwrap_or_else(|| panic!("no {name}: {}", *recording))[field].as_u64().unwrap()
    };
    let expected = [
        ("work::returns", 10, 5_000_000),
        ("work::ends_in_a_jump", 10, 30_000_000),
        ("work::recurses", 30, 1_000_000),
        ("work::lets_it_pass", 5, 1),
        ("work::waits_for_lock", 10, 1),
        ("first_name", 10, 100_000),
    ];
    for (name, calls, least_ns) in expected {
        assert_eq!(figure(name, "calls"), calls, "{name}");
        assert!(figure(name, "p90_ns") >= least_ns, "{name}: {}", *recording);
    }
    assert_eq!(probes.len(), expected.len() + 1, "only `throws` is left, or else an alias was probed twice");
    assert!(
        figure("work::waits_for_lock", "lock_wait_ns") > 0 && figure("work::returns", "lock_wait_ns") == 0
    );
    let slices: u64 = query_value(&recording.trace, "select count(*) from slice where category = 'probe'");
    assert_eq!(slices, 75 + figure("work::throws", "calls"));
    for note in [
        "5 of the calls of work::lets_it_pass ended by an exception",
        "libc:no_such_function matched no function",
    ] {
        assert!(recording.stderr.contains(note), "{}", *recording);
    }
}

#[test]
fn a_pattern_without_a_library_is_wrong_usage() {
    let refused = Tracer::new(TRACER).call(["run", "--probe", "at::add", "--", "true"]);
    assert!(refused.assert_status(2).stderr.contains("give LIBRARY:SYMBOL"), "{refused}");
}
