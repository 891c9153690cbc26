//! `tracer merge`, and the stored formats that it and `tracer report` must keep reading.

use std::process::Command;

use tracer_tests::{
    Process, Scratch, Tracer, assert_no_faults, queries, query_value, repository, root, torch_python,
};

use crate::TRACER;

/// A recording of `tests/programs/trace/fixture.py`. A new format gets a new file, and this one stays.
const FIXTURE: &str = "tests/fixtures/format-1.pftrace";

#[test]
fn torch_profiler_lines_up_with_our_waits() {
    let (Some(()), Some(python)) = (root(), torch_python()) else { return };
    let (scratch, tracer) = (Scratch::new(), Tracer::new(TRACER));
    let (profile, merged) = (scratch.path("profile.json.gz"), scratch.path("merged.pftrace"));
    let mut target = Process::ready(
        Command::new(python).arg(repository("tests/programs/trace/profiled.py")).arg(&profile),
    );
    let running = tracer.attach(target.pid(), &[]);
    running.process.wait_for_line("recording");
    target.write_stdin("go\n");
    let job = target.wait();
    job.assert_status(0);
    let recording = running.finish();
    recording.assert_status(0);

    let args = ["merge".as_ref(), recording.trace.as_path(), &profile, "-o".as_ref(), &merged];
    let finished = tracer.call(args);
    finished.assert_status(0);
    assert_eq!(finished.stderr.lines().count(), 1, "no warning: {}", finished.stderr);
    assert_no_faults(&merged);
    assert_eq!(tracer.report(&merged, &[]).report()["locks"], recording.report()["locks"]);

    let [markers, sleeps] = queries(
        &merged,
        [
            "select ts from slice where name = 'marker' order by ts",
            "with s as (select slice.*, utid from slice join thread_track t on t.id = track_id)
            select count(*) from s m join s w using (utid) where m.name = 'marker' and w.name = 'sleep'
            and w.ts > m.ts - 100000 and w.ts < m.ts + m.dur",
        ],
    );
    assert_eq!(sleeps, [["30"]]);
    // Each marker truly began between the job's two readings of the clock. Load only moves those apart.
    let readings = job.stdout.lines().filter_map(|line| line.strip_prefix("MARKER ")?.split_once(' '));
    let (mut least, mut most) = (i64::MIN, i64::MAX);
    for ((before, after), marker) in readings.zip(&markers) {
        let [before, after, marker] = [before, after, &marker[0]].map(|time| time.parse::<i64>().unwrap());
        (least, most) = (least.max(marker - after), most.min(marker - before));
    }
    println!("the profile is late by between {least} and {most} ns");
    assert!(markers.len() == 30 && most < i64::MAX && least < 100_000 && most > -100_000, "{least}..{most}");
}

#[test]
fn a_trace_in_format_1_is_read_whole_and_opens() {
    let (fixture, tracer) = (repository(FIXTURE), Tracer::new(TRACER));
    let recording = tracer.report(&fixture, &[]);
    let report = recording.assert_status(123).assert_no_faults().report();
    assert_eq!((&report["complete"], &report["verdict"]), (&true.into(), &"deadlock".into()));
    let threads = report["findings"][0]["threads"].as_array().unwrap();
    let mut names: Vec<_> = threads.iter().map(|thread| thread["name"].as_str().unwrap()).collect();
    names.sort();
    assert_eq!(names, ["MainThread", "auditor"]);

    // The timeline that was drawn then, the one that is drawn now and the report agree on every wait.
    let scratch = Scratch::new();
    let redrawn = scratch.path("redrawn.pftrace");
    tracer.call(["merge".as_ref(), fixture.as_path(), "-o".as_ref(), &redrawn]).assert_status(0);
    let locks = report["locks"].as_array().unwrap().iter();
    let wait_ns: u64 = locks.map(|lock| lock["wait_ns"].as_u64().unwrap()).sum();
    let sql =
        "select sum(dur) from slice join thread_track t on t.id = track_id where category in ('lock', 'gil')";
    assert!(wait_ns > 0);
    assert_eq!([&fixture, &redrawn].map(|trace| query_value::<u64>(trace, sql)), [wait_ns; 2]);
    assert_eq!(tracer.report(&redrawn, &[]).report(), report);
}

#[test]
fn a_merge_that_fails_loses_no_file() {
    let (scratch, tracer) = (Scratch::new(), Tracer::new(TRACER));
    let contents = std::fs::read(repository(FIXTURE)).unwrap();
    let (trace, text) = (scratch.write("trace", &contents), scratch.write("text", "precious"));
    let (link, new) = (scratch.path("link"), scratch.path("new"));
    std::os::unix::fs::symlink(&trace, &link).unwrap();
    for (input, output, reason) in [
        (&trace, &link, "link would destroy"),
        (&text, &trace, "text is not a trace"),
        (&text, &new, "text is not a trace"),
        (&trace, &scratch.path("no/folder"), "create its folder"),
        (&trace, &"/dev/full".into(), "No space left"),
    ] {
        let finished = tracer.call(["merge".as_ref(), input.as_path(), "-o".as_ref(), output]);
        assert!(finished.assert_status(125).stderr.contains(reason), "{finished}");
    }
    assert_eq!(std::fs::read(trace).unwrap(), contents);
    assert!(!new.exists());
}
