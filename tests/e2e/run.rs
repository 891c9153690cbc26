//! `run` leaves its command as it would be without the tracer, and both it and `attach` stop when told to.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tracer_tests::{Process, Scratch, Sudoer, debian_python, query, repository, root, wait_until};

use crate::{TRACER, tracer};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
/// What the tracer says last.
const WROTE: &str = "tracer: wrote";

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

/// A job that prints each signal that it gets, and exits with 42 on `last`.
fn listener(scratch: &Scratch, last: Signal) -> Command {
    let mut command = Command::new(scratch.program("tests/programs/run/signals.c", &[]));
    command.arg((last as i32).to_string());
    command
}

fn heard(signal: Signal) -> String {
    format!("got signal {}.", signal as i32)
}

fn run_on_terminal(scratch: &Scratch, job: &Command) -> Process {
    let mut command = tracer().command();
    command.args(["run", "-o"]).arg(scratch.path("trace")).arg("--").arg(job.get_program());
    let process = Process::on_terminal(command.args(job.get_args()));
    process.wait_for_line("READY");
    process
}

#[track_caller]
fn assert_complete(trace: &Path) {
    assert_eq!(tracer().report(trace, &[]).assert_status(0).report()["complete"], true);
}

#[test]
fn streams_and_status_pass_through() {
    let Some(()) = root() else { return };
    let mut running = tracer().run(&[], &shell("cat; echo complaint >&2; exit 7"));
    running.process.write_stdin("one\ntwo\n");
    running.process.close_stdin();
    let recording = running.finish();
    assert_eq!(recording.assert_status(7).stdout, "one\ntwo\n");
    assert!(recording.stderr.contains("complaint\n"), "{}", *recording);
    assert!(!recording.stderr.contains('\x1b'), "there is no terminal: {}", *recording);
    assert_eq!(recording.report()["verdict"], "ok");
}

#[test]
fn failures_have_a_shells_status() {
    let Some(()) = root() else { return };
    tracer().run(&[], &shell("kill -SEGV $$")).finish().assert_status(139);
    for (program, status, reason) in
        [("no-such-program", 127, "command not found"), ("/etc/passwd", 126, "Permission denied")]
    {
        let recording = tracer().run(&[], &Command::new(program)).finish();
        assert_eq!(recording.assert_status(status).stderr, format!("tracer: {program}: {reason}\n"));
        assert!(!recording.trace.exists());
    }
}

#[test]
fn the_job_inherits_nothing_of_the_tracers() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    let state = "ls /proc/$$/fd; ulimit -Sn; umask; exec grep -E '^Sig(Blk|Ign)' /proc/self/status";
    let state_under = |prefix: &str| {
        let mut command = shell(&format!("ulimit -Sn 777; exec nohup {prefix} sh -c \"$STATE\""));
        command
            .env("STATE", state)
            .env("TRACER", TRACER)
            .env_remove("SUDO_UID")
            .current_dir(scratch.folder());
        Process::run(&mut command).assert_status(0).stdout.clone()
    };
    assert_eq!(state_under("\"$TRACER\" run --"), state_under(""));
}

#[test]
fn signals_reach_the_job_and_sigterm_ends_the_recording() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    let running = tracer().run(&[], &listener(&scratch, Signal::SIGINT));
    let process = &running.process;
    process.wait_for_line("READY");
    for signal in [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGTERM] {
        assert!(!process.stderr().contains(WROTE), "{process}");
        process.signal(signal);
        process.wait_for_line(&heard(signal));
    }
    process.wait_for_line(WROTE);
    assert_complete(&running.trace);
    running.interrupt().assert_status(42);
}

#[test]
fn the_job_goes_on_after_the_duration() {
    let Some(()) = root() else { return };
    let mut running = tracer().run(&["--duration", "100ms"], &shell("read status; exit $status"));
    running.process.wait_for_line(WROTE);
    assert_complete(&running.trace);
    running.process.write_stdin("5\n");
    running.finish().assert_status(5);
}

#[test]
fn the_job_survives_a_killed_tracer() {
    let Some(()) = root() else { return };
    let mut running = tracer().run(&[], &shell("echo READY; read word; echo still $word"));
    running.process.wait_for_line("READY");
    running.process.signal(Signal::SIGKILL);
    running.process.wait().assert_status(137);
    running.process.write_stdin("here\n");
    wait_until("the job's answer", || running.process.stdout().contains("still here"));
}

#[test]
fn what_the_job_leaves_running_is_left_alone() {
    let Some(()) = root() else { return };
    let recording = tracer().run(&[], &shell("sleep 600 & echo $!")).finish();
    let daemon = recording.assert_status(0).stdout.trim();
    let stat = fs::read_to_string(format!("/proc/{daemon}/stat")).unwrap();
    assert!(!stat.contains(") Z "), "{stat}");
}

#[test]
fn ctrl_c_reaches_the_job_once_and_clears_the_status_line() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    let mut process = run_on_terminal(&scratch, &listener(&scratch, Signal::SIGTERM));
    wait_until("the status line", || process.stdout().contains("processes 1 | threads 1"));
    process.write_stdin(CTRL_C);
    process.wait_for_line(WROTE);
    process.signal(Signal::SIGTERM);
    let screen = process.wait().assert_status(42).stdout.clone();
    assert_eq!(screen.matches(&heard(Signal::SIGINT)).count(), 1, "{screen:?}");
    let after_last_status = screen.rsplit("Ctrl-C stops").next().unwrap();
    assert!(after_last_status.contains("\x1b[r"), "the scrolling region was not restored: {screen:?}");
    assert_complete(&scratch.path("trace"));
}

#[test]
fn a_lost_terminal_reaches_the_job_and_keeps_the_trace() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    let mut process = run_on_terminal(&scratch, &listener(&scratch, Signal::SIGHUP));
    process.hang_up();
    // The tracer waits for the job, which only SIGHUP ends.
    process.wait();
    assert_complete(&scratch.path("trace"));
}

#[test]
fn ctrl_z_and_fg_work() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    let mut bash = Command::new("bash");
    bash.args(["--norc", "--noediting", "-i"]).env("TRACER", TRACER).env("HISTFILE", "");
    let mut terminal = Process::on_terminal(bash.env_remove("SUDO_UID").current_dir(scratch.folder()));
    // What is typed is echoed, so the awaited words are spelt otherwise here.
    terminal.write_stdin("\"$TRACER\" run -o trace -- sh -c 'echo REA\"\"DY; read status; exit $status'\n");
    terminal.wait_for_line("READY");
    terminal.write_stdin(CTRL_Z);
    terminal.wait_for_line("Stopped");
    terminal.write_stdin("fg; exit $?\n9\n");
    terminal.wait().assert_status(9);
    assert_complete(&scratch.path("trace"));
}

#[test]
fn attach_stops_on_ctrl_c_sigterm_duration_and_exit() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    let mut target = Process::ready(&mut shell("echo READY; read word"));
    let pid = target.pid();
    let attach = |flags| {
        let running = tracer().attach(pid, flags);
        running.process.wait_for_line("recording to");
        running
    };

    let mut command = tracer().command();
    let mut terminal =
        Process::on_terminal(command.args(["attach", &pid.to_string()]).current_dir(scratch.folder()));
    wait_until("the status line", || terminal.stdout().contains("processes 1 | threads 1"));
    terminal.write_stdin(CTRL_C);
    terminal.wait().assert_status(0);
    assert_complete(&scratch.path(format!("tracer-{pid}.pftrace")));

    let terminated = attach(&[]);
    terminated.process.signal(Signal::SIGTERM);
    assert_complete(&terminated.finish().assert_status(0).trace);
    assert_complete(&attach(&["--duration", "100ms"]).finish().assert_status(0).trace);
    assert!(target.is_alive());

    let outlived = attach(&[]);
    target.write_stdin("bye\n");
    assert_complete(&outlived.finish().assert_status(0).trace);
}

#[test]
fn descendants_are_followed_through_fork_and_exec() {
    let Some(()) = root() else { return };
    let recording = tracer().run(&[], &shell("echo $$; sh -c 'echo $$; exec sleep 0.2'; true")).finish();
    let pids: Vec<_> = recording.assert_status(0).assert_no_faults().stdout.lines().collect();
    let sql = "select pid, name from process where pid > 0 order by name glob '*sleep*'";
    let traced = query(&recording.trace, sql);
    assert_eq!(traced.iter().map(|row| &row[0]).collect::<Vec<_>>(), pids);
    assert!(traced[1][1].contains("sleep"), "{traced:?}");
}

/// Runs `whoami.py` as `sudo tracer run -- python` from a venv, and checks all that it reports.
fn check_sudo_from_a_venv(setting: &str, start: fn(&mut Command) -> Process) {
    let (Some(user), Some(python)) = (Sudoer::new(setting), debian_python()) else { return };
    fs::copy(repository("tests/programs/run/whoami.py"), user.path("whoami.py")).unwrap();
    let script = r#"set -e
        "$PYTHON" -m venv --without-pip venv
        . venv/bin/activate
        export LD_LIBRARY_PATH=/my/lib TMPDIR=/my/tmp RANK=3 AWKWARD=$'a=b\nc d'
        sudo EXTRA=given "$TRACER" run -o 'rank{rank}.pftrace' --json report.json -- python whoami.py
        exit 0"#;
    let finished = start(user.shell(script).env("PYTHON", python).env("TRACER", TRACER)).wait();
    let facts =
        finished.assert_status(0).stdout.lines().find_map(|line| line.split_once("FACTS ")).unwrap().1;
    let facts: Value = serde_json::Deserializer::from_str(facts).into_iter().next().unwrap().unwrap();

    assert_eq!(facts["uids"], json!([Sudoer::ID, Sudoer::ID, Sudoer::ID]));
    assert_eq!(facts["gids"], facts["uids"]);
    assert_eq!(facts["groups"], json!([Sudoer::ID, Sudoer::GROUP]));
    assert_eq!(facts["prefix"], json!(user.path("venv")));
    for (name, value) in [
        ("PATH", json!(format!("{}:/usr/bin:/bin", user.path("venv/bin").display()))),
        ("HOME", json!(user.home())),
        ("USER", json!(Sudoer::NAME)),
        ("LD_LIBRARY_PATH", json!("/my/lib")),
        ("TMPDIR", json!("/my/tmp")),
        ("RANK", json!("3")),
        ("AWKWARD", json!("a=b\nc d")),
        ("EXTRA", json!("given")),
        ("SUDO_UID", Value::Null),
    ] {
        assert_eq!(facts["environment"][name], value, "{name}");
    }
    for file in ["rank3.pftrace", "report.json"] {
        let metadata = fs::metadata(user.path(file)).unwrap();
        assert_eq!((metadata.uid(), metadata.gid()), (Sudoer::ID, Sudoer::ID), "{file}");
    }
    assert_complete(&user.path("rank3.pftrace"));
}

#[test]
fn sudo_from_a_venv() {
    check_sudo_from_a_venv("!use_pty", Process::spawn);
}

#[test]
fn sudo_from_a_venv_on_sudos_own_terminal() {
    check_sudo_from_a_venv("use_pty", Process::on_terminal);
}

#[test]
fn signals_pass_through_sudo_once() {
    let scratch = Scratch::new();
    let job = listener(&scratch, Signal::SIGTERM);
    for setting in ["use_pty", "!use_pty"] {
        let Some(user) = Sudoer::new(setting) else { return };
        let mut command = user.shell("exec sudo \"$0\" run -o trace -- \"$@\"");
        let mut sudo = Process::on_terminal(command.arg(TRACER).arg(job.get_program()).args(job.get_args()));
        sudo.wait_for_line("READY");
        sudo.write_stdin(CTRL_C);
        sudo.wait_for_line(WROTE);
        sudo.signal(Signal::SIGTERM);
        let screen = sudo.wait().assert_status(42).stdout.clone();
        assert_eq!(screen.matches(&heard(Signal::SIGINT)).count(), 1, "{setting}: {screen:?}");
    }
}

#[test]
fn attach_under_sudo_writes_the_users_files() {
    let Some(user) = Sudoer::new("!use_pty") else { return };
    let script = "sudo \"$0\" attach $$ --duration 100ms -o trace --json - | cat";
    let finished = Process::run(user.shell(script).arg(TRACER));
    let report: Value = serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished}"));
    assert_eq!(report["verdict"], "ok");
    assert_eq!(fs::metadata(user.path("trace")).unwrap().uid(), Sudoer::ID);
}
