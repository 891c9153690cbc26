//! Root's rights do not reach the calling user, and nonsense in the target does not reach the tracer.

use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use super::*;

#[test]
fn an_output_that_links_to_a_file_of_roots_is_refused() {
    let Some(user) = Sudoer::new("!use_pty") else { return };
    let roots = Scratch::new();
    let (file, absent) = (roots.write("file", "root's"), roots.path("absent"));
    symlink(&file, user.path("link")).unwrap();
    symlink(&absent, user.path("dangling")).unwrap();
    for command in [
        "run -o link -- true",
        "run -o dangling -- true",
        "attach $$ -o trace --json link",
        "dump $$ --json link",
    ] {
        let refused = Process::run(user.shell(&format!("sudo \"$0\" {command}; exit $?")).arg(TRACER));
        assert!(refused.assert_status(FAILED).stderr.contains("cannot"), "{command}: {refused}");
        assert_eq!(fs::read_to_string(&file).unwrap(), "root's");
        assert!(!absent.exists());
    }
}

#[test]
fn the_collector_lies_where_only_root_can_change_it() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    let print_path = |folder: &str| {
        let mut command = tracer().command();
        Process::run(command.arg("env").env("TRACER_COLLECTOR_DIR", scratch.path(folder)))
    };
    print_path("new").assert_status(0);
    let library = fs::read_dir(scratch.path("new")).unwrap().next().unwrap().unwrap().path();
    for path in [&library, &scratch.path("new")] {
        let file = fs::metadata(path).unwrap();
        assert_eq!((file.uid(), file.mode() & 0o022), (0, 0));
    }
    for folder in ["open", "foreign"] {
        fs::create_dir(scratch.path(folder)).unwrap();
    }
    fs::set_permissions(scratch.path("open"), PermissionsExt::from_mode(0o777)).unwrap();
    std::os::unix::fs::chown(scratch.path("foreign"), Some(54321), None).unwrap();
    std::os::unix::fs::chown(&library, Some(54321), None).unwrap();
    for folder in ["open", "open/below", "foreign", "new"] {
        let refused = print_path(folder);
        assert!(refused.assert_status(FAILED).stderr.contains("cannot install the collector"), "{refused}");
    }
}

#[test]
fn nonsense_locks_stacks_and_names_are_survived() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    let mut job = Process::ready(&mut Command::new(scratch.program("tests/programs/faults/nonsense.c", &[])));
    let running = recording(job.pid(), &[]);
    job.write_stdin("\n");
    job.wait_for_line("DONE");
    let dump = tracer().dump(job.pid(), &[]);
    let ended = running.interrupt();
    for output in [&dump, &ended] {
        assert_ne!(output.assert_status(0).report()["verdict"], "deadlock");
        assert!(!output.stdout.contains('\x1b'), "{}", **output);
    }
    let report = ended.assert_no_faults().report();
    let waits =
        list(&report, "threads").iter().flat_map(|thread| thread["waits"].as_object().unwrap().values());
    assert!(waits.filter_map(Value::as_u64).sum::<u64>() > 1000);
    assert!(job.is_alive());
}
