//! `tracer merge`, and the stored formats that it and `tracer report` must keep reading.

use std::process::Command;

use tracer_tests::{Process, Scratch, Tracer, assert_no_faults, query, repository, root, torch_python};

const TRACER: &str = env!("CARGO_BIN_EXE_tracer");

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
    target.wait().assert_status(0);
    let recording = running.finish();
    recording.assert_status(0);

    let args = ["merge".as_ref(), recording.trace.as_path(), &profile, "-o".as_ref(), &merged];
    let finished = tracer.call(args);
    finished.assert_status(0);
    assert_eq!(finished.stderr.lines().count(), 1, "no warning: {}", finished.stderr);
    assert_no_faults(&merged);
    assert_eq!(tracer.report(&merged, &[]).report()["locks"], recording.report()["locks"]);

    // Each sleep truly lies inside its marker, so the least room on each side bounds the error that way.
    // Load only adds room, which is why the test asserts that none is missing and not how much there is.
    let sql = "with s as (select slice.*, utid from slice join thread_track t on t.id = track_id)
        select count(*), min(w.ts - m.ts), min(m.ts + m.dur - w.ts - w.dur) from s m join s w using (utid)
        where m.name = 'marker' and w.name = 'sleep' and w.ts + w.dur / 2 between m.ts and m.ts + m.dur";
    let row: Vec<i64> = query(&merged, sql)[0].iter().map(|cell| cell.parse().unwrap()).collect();
    println!("markers, and least room before and after in ns: {row:?}");
    assert!(row[0] == 30 && row[1] > -100_000 && row[2] > -100_000, "{row:?}");
}
