//! `tracer doctor` on this machine, and with one thing at a time taken away.

use std::process::Command;

use tracer_tests::{Finished, Process, Scratch, Sudoer, Toolkit, Tracer, python, root};

use crate::TRACER;

#[track_caller]
fn assert_line(finished: &Finished, grade: &str, subject: &str, text: &str) {
    let is_wanted = |line: &str| {
        line.strip_prefix(grade)
            .is_some_and(|rest| rest.trim_start().starts_with(subject) && rest.contains(text))
    };
    assert!(finished.stdout.lines().any(is_wanted), "no `{grade} {subject}` with {text:?} in {finished}");
}

/// Runs the doctor in new namespaces, after `setup`.
fn unshared(flags: &str, setup: &str) -> Finished {
    let mut command = Command::new("unshare");
    command.args(flags.split(' ')).args(["sh", "-ec", &format!("{setup}; exec \"$0\" doctor"), TRACER]);
    Process::run(command.env_remove("SUDO_UID"))
}

#[test]
fn a_machine_that_can_record() {
    let (Some(()), Some(python), Some(toolkit)) = (root(), python("3.12"), Toolkit::new(12)) else { return };
    let venv = Scratch::new();
    let folder = venv.path("lib/python3.12/site-packages/nvidia/cuda_cupti/lib");
    std::fs::create_dir_all(&folder).unwrap();
    std::os::unix::fs::symlink(toolkit.cupti, folder.join("libcupti.so.12")).unwrap();
    let mut command = Tracer::new(TRACER).command();
    let finished = Process::run(
        command.arg("doctor").env("PATH", python.parent().unwrap()).env("VIRTUAL_ENV", venv.folder()),
    );
    finished.assert_status(0);
    for subject in ["BTF", "privileges", "lockdown", "BPF"] {
        assert_line(&finished, "ok", subject, "");
    }
    assert_line(&finished, "ok", "Python", "is 3.12.");
    assert!(finished.stdout.contains(&format!("{}/libcupti.so.12", folder.display())), "{finished}");
}

#[test]
fn an_ordinary_user_is_told_a_command_that_sudo_can_find() {
    let Some(user) = Sudoer::new("!use_pty") else { return };
    Process::run(Command::new("cp").arg(TRACER).arg(user.home())).assert_status(0);
    let finished = Process::run(&mut user.shell("PATH=$HOME:$PATH; tracer doctor"));
    let fix = format!("sudo {}", user.path("tracer").display());
    assert_line(finished.assert_status(125), "FAILED", "privileges", &fix);
    assert_line(&finished, "note", "without BPF", "/proc");
    Process::run(&mut user.shell(&format!("{fix} doctor"))).assert_status(0);
}

#[test]
fn each_obstacle_is_named_with_its_fix() {
    let Some(()) = root() else { return };
    const MOUNTS: &str = "--mount --propagation=private";
    let lockdown = "mount -t tmpfs none /sys/kernel; mkdir /sys/kernel/security
                    echo 'none integrity [confidentiality]' > /sys/kernel/security/lockdown";
    let obstacles = [
        (MOUNTS, "mount -t tmpfs none /sys/kernel/btf", "BTF", "CONFIG_DEBUG_INFO_BTF"),
        (MOUNTS, lockdown, "lockdown", "lockdown=integrity"),
        ("--user --map-root-user", ":", "container", "on the host"),
    ];
    for (flags, setup, subject, fix) in obstacles {
        assert_line(unshared(flags, setup).assert_status(125), "FAILED", subject, fix);
    }
    let contained = unshared("--pid --fork --mount-proc", "PATH=/nonexistent");
    assert_line(contained.assert_status(0), "note", "container", "--pid=host");
    assert_line(&contained, "note", "Python", "command not found");
}
