//! musl, static and Go programs get correct waits and no invented holders.

use super::*;

/// Records `steady.c` at work and in its deadlock. A holder may be unknown, but not wrong.
fn check_steady(compiler: &str, flags: &[&str]) -> Value {
    let scratch = Scratch::new();
    let mut compile = Command::new(compiler);
    compile.args(["-g", "-O2", "-pthread"]).arg(repository(STEADY)).arg("-o").arg(scratch.path("steady"));
    Process::run(compile.args(flags)).assert_status(0);
    let mut job = Process::ready(&mut Command::new(scratch.path("steady")));
    let running = recording(job.pid(), &["--deep", "--on-deadlock", "continue"]);
    order(&mut job, &["work", "work", "deadlock", "work"]);
    running.catch_up();
    let ended = running.interrupt();
    let report = ended.assert_no_faults().report();
    let ledger = named(&report, "locks", "ledger_mutex");
    assert!(
        ledger["kind"] == "mutex" && ledger["waits"].as_u64() > Some(5),
        "{compiler} {flags:?}: {ledger}"
    );
    assert!(has_notice(&report, "--deep saw no locks"));
    let pairs = query(
        &ended.trace,
        "select distinct t.name, s.name, ifnull(extract_arg(s.arg_set_id, 'debug.holder'), '')
         from slice s join thread_track k on s.track_id = k.id join thread t using (utid) where category = 'lock'",
    );
    for [waiter, lock, holder] in pairs.iter().map(|row| [0, 1, 2].map(|cell| row[cell].as_str())) {
        let right = match (waiter, lock) {
            ("keeper", "mutex ledger_mutex") => "keeper",
            ("forward", "mutex second_mutex") => "backward",
            ("backward", "mutex first_mutex") => "forward",
            _ => panic!("{compiler} {flags:?}: a wait that never was, in {pairs:?}"),
        };
        assert!(holder.is_empty() || holder.starts_with(right), "{compiler} {flags:?}: {pairs:?}");
    }
    assert!(["forward", "backward"].iter().all(|name| pairs.iter().any(|row| row[0] == *name)), "{pairs:?}");
    report
}

#[test]
fn musl() {
    let (Some(()), Some(_)) = (root(), program("musl-gcc")) else { return };
    for flags in [&[][..], &["-static"]] {
        let report = check_steady("musl-gcc", flags);
        // A plain mutex of musl's does not record its holder.
        assert!(!report["findings"].to_string().contains("\"recorded\"") || report["verdict"] != "deadlock");
    }
}

#[test]
fn static_glibc() {
    let Some(()) = root() else { return };
    assert_deadlock(&check_steady("gcc", &["-static"]));
}

#[test]
fn go() {
    let (Some(()), Some(go)) = (root(), cached("go/bin/go")) else { return };
    let scratch = Scratch::new();
    let mut build = Command::new(go);
    build
        .args(["build", "-o"])
        .arg(scratch.path("workers"))
        .arg(repository("tests/programs/faults/workers.go"));
    build.env("CGO_ENABLED", "0").env("GOTOOLCHAIN", "local");
    Process::run(build.env("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go"))).assert_status(0);
    let mut job = Process::ready(&mut Command::new(scratch.path("workers")));
    // Go's runtime aborts on a return address that it does not know, so its functions must get no return probe.
    let running = recording(job.pid(), &["--probe", "workers:time.Sleep"]);
    job.write_stdin("\n");
    job.wait_for_line("DONE");
    let dump = tracer().dump(job.pid(), &[]);
    let ended = running.interrupt();
    for output in [&dump, &ended] {
        let report = output.assert_status(0).report();
        assert_eq!((&report["verdict"], list(&report, "findings")), (&"ok".into(), &[][..]));
    }
    let [waits, holders] = queries(
        &ended.assert_no_faults().trace,
        [
            "select count(*) > 0 from slice where category = 'wait' and extract_arg(arg_set_id, 'debug.stack') glob '*runtime.*'",
            "select name from slice where extract_arg(arg_set_id, 'debug.holder') is not null",
        ],
    );
    assert_eq!((waits.concat(), holders.len()), (vec!["1".to_owned()], 0));
    job.write_stdin("\n");
    job.wait().assert_status(0);
}
