//! Namespaces and seccomp. Reports give the pids that the tracer's user sees.

use super::*;

/// Runs a shell script as the first process of a new PID namespace, with `steady.c` and its library as arguments.
fn contained(flags: &[&str], script: &str) -> Command {
    let mut command = Command::new("unshare");
    command
        .args(["--pid", "--kill-child"])
        .args(flags)
        .args(["sh", "-c", script, TRACER])
        .args(steady_files());
    command.env_remove("SUDO_UID");
    command
}

fn only_child(pid: u32) -> u32 {
    fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap().trim().parse().unwrap()
}

fn read_report(scratch: &Scratch, name: &str) -> Value {
    serde_json::from_slice(&fs::read(scratch.path(name)).unwrap()).unwrap()
}

#[test]
fn a_confined_target_in_its_own_pid_mount_and_user_namespaces() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    // Its files exist only in its own mount namespace.
    let script = "mount -t tmpfs none . && cd \"$PWD\" && cp \"$@\" . && exec ./steady ./libcuda.so.1";
    let mut command = contained(&["--map-root-user", "--mount-proc"], script);
    let mut job = Process::ready(command.current_dir(scratch.folder()));
    let pid = only_child(job.pid());
    assert_eq!(announced_pid(&job), 1);
    order(&mut job, &["confine"]);
    let running = recording(pid, &EVERY_PROBE);
    order(&mut job, &["work", "count 3", "deadlock"]);
    let ended = running.finish();
    let report = ended.assert_status(DEADLOCK).assert_no_faults().report();
    order(&mut job, &["work"]);
    assert_ledger(&report, pid);
    assert_eq!(named(&report, "probes", "counted")["calls"], 3);
    assert_syncs(&ended);
    let ids = assert_deadlock(&report);
    assert_eq!(fs::read_to_string(format!("/proc/{pid}/task/{}/comm", ids[1])).unwrap(), "forward\n");
    assert_eq!(assert_deadlock(&tracer().dump(pid, &[]).report()), ids);
}

#[test]
fn a_tracer_in_a_pid_namespace_gives_the_pids_of_that_namespace() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    let script = "\"$0\" run -o trace --json report.json --probe steady:counted -- \"$@\"";
    let mut job = Process::ready(contained(&["--mount-proc"], script).current_dir(scratch.folder()));
    let pid = announced_pid(&job);
    order(&mut job, &["work", "count 3"]);
    job.write_stdin("deadlock\n");
    job.wait().assert_status(DEADLOCK);
    let report = read_report(&scratch, "report.json");
    assert_ledger(&report, pid);
    assert_eq!(named(&report, "probes", "counted")["calls"], 3);
    assert!(assert_deadlock(&report).iter().all(|id| *id < 100));
}

#[test]
fn a_proc_of_another_pid_namespace_is_refused() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    for command in ["run -o trace -- touch ran", "dump $!", "attach $! -o trace"] {
        let script = format!("sleep 600 & \"$0\" {command}");
        let refused = Process::run(contained(&[], &script).current_dir(scratch.folder()));
        assert!(refused.assert_status(FAILED).stderr.contains("another PID namespace"), "{refused}");
    }
    assert!(!scratch.path("ran").exists());
}

#[test]
fn a_pid_that_is_used_again_is_another_process() {
    let (Some(()), Some(python)) = (root(), debian_python()) else { return };
    let scratch = Scratch::new();
    let script = format!(
        "{} -B {} \"$0\" \"$@\"",
        python.display(),
        repository("tests/programs/faults/same_pid.py").display()
    );
    Process::run(contained(&["--mount-proc"], &script).current_dir(scratch.folder())).assert_status(0);
    let report = read_report(&scratch, "report.json");
    assert_eq!(assert_deadlock(&report)[0], 500);
    assert_ledger(&report, 500);
    assert_no_faults(scratch.path("trace"));
    // Between the two jobs, a process that was not to be traced had their pid.
    let names =
        query(scratch.path("trace"), "select name from process union select name from thread").concat();
    assert!(names.contains(&"steady".into()) && !names.contains(&"stranger".into()), "{names:?}");
    assert_eq!(named(&report, "probes", "counted")["calls"], 2 + 3);
}
