use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use tracer_common::python::ABSENT;
use tracer_tests::Scratch;

use super::*;

const IDLE: &str = "import sys; print('READY', flush=True); sys.stdin.read()";

#[test]
fn tables_match_the_headers() {
    on_every_python(|python| {
        let script = format!("import sysconfig; print('INCLUDE', sysconfig.get_path('include')); {IDLE}");
        let process = Process::ready(Command::new(python).args(["-c", &script]));
        let include = printed(&process, "INCLUDE");
        let flags = ["", "/internal", "/internal/mimalloc"].map(|folder| format!("-I{include}{folder}"));
        let scratch = Scratch::new();
        let probe =
            scratch.program("tests/programs/python/layout.c", &["-O0", &flags[0], &flags[1], &flags[2]]);

        let numbers = |text: &str, separator| -> BTreeMap<String, u16> {
            let pairs =
                text.lines().filter_map(|line| line.trim().trim_end_matches(',').split_once(separator));
            pairs
                .filter_map(|(name, value)| Some((name.to_owned(), value.parse().ok()?)))
                .filter(|(_, value)| *value != ABSENT)
                .collect()
        };
        let headers = numbers(&Process::run(&mut Command::new(probe)).stdout, " ");
        let table = numbers(&format!("{:#?}", interpreter(process.pid()).1.layout), ": ");
        assert!(headers.len() > 40);
        assert_eq!(table, headers);
    });
}

#[test]
fn a_program_without_python_has_none() {
    let process = Process::ready(Command::new("sh").args(["-c", "echo READY; read line"]));
    assert!(matches!(discover(process.pid()).1, Discovery::NotPython));
}

#[test]
fn a_shared_libpython_is_found_once_it_has_started() {
    let Some(python) = python("3.14") else { return };
    let home = python.parent().unwrap().parent().unwrap();
    let scratch = Scratch::new();
    let mut command = Command::new(scratch.program("tests/programs/python/embed.c", &["-ldl"]));
    command.env("PYTHONHOME", home).arg(home.join("lib/libpython3.14.so")).args(["-c", IDLE]);
    let mut process = Process::spawn(&mut command);
    process.wait_for_line("LOADED");
    assert!(matches!(discover(process.pid()).1, Discovery::NotReady));

    process.write_stdin("\n");
    process.wait_for_line("READY");
    let interpreter = interpreter(process.pid()).1;
    assert!(interpreter.version().starts_with("3.14."));
    let modules = ModuleCache::default().modules(Pid(process.pid())).unwrap();
    let module = modules.iter().find(|module| module.range() == interpreter.module_range()).unwrap();
    assert!(module.file_name().starts_with("libpython3.14"));
}

#[test]
fn a_future_version_is_refused_by_name() {
    let Some(python) = debian_python() else { return };
    let binary = crate::target::Binary::open(fs::File::open(python).unwrap()).unwrap();
    let version = binary.file_offset(binary.export("Py_Version").unwrap().address).unwrap();
    let mut bytes = binary.bytes().to_vec();
    bytes[version as usize + 2] = 99;
    let scratch = Scratch::new();
    // A copy by another process, because a file that any of our threads has open for writing cannot run.
    let future = scratch.path("python");
    Process::run(Command::new("cp").arg(scratch.write("bytes", bytes)).arg(&future)).assert_status(0);
    fs::set_permissions(&future, fs::Permissions::from_mode(0o755)).unwrap();

    let process = Process::ready(Command::new(future).args(["-c", IDLE]));
    let Discovery::Unsupported(message) = discover(process.pid()).1 else { panic!("it was accepted") };
    assert!(
        message.starts_with("Python 3.99 is not supported") && message.contains("native tracing goes on")
    );
}
