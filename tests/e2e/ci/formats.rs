//! A real pytest suite, and hostile names in every format.

use std::collections::BTreeSet;
use std::fs;
use std::time::SystemTime;

use tracer_tests::{Scratch, full};

use super::*;

fn pytest(selection: &str) -> Option<Command> {
    let mut command = interpreter()?;
    command.args(["-m", "pytest", "-s", "-p", "no:cacheprovider", "--rootdir=.", "suite", "-k", selection]);
    command.current_dir(repository("tests/programs/ci")).env_remove("GITHUB_WORKSPACE");
    Some(command)
}

#[test]
fn a_deadlocking_test_is_named_with_its_cycle() {
    let Some(job) = pytest("not never") else { return };
    let scratch = Scratch::new();
    let (junit, markdown) = (scratch.path("junit.xml"), scratch.path("summary.md"));
    let flags = ["--junit", text(&junit), "--markdown", text(&markdown), "--annotations", "-"];
    let run = tracer().run(&flags, &job).finish();
    let ended = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let hang = run.assert_status(123).stderr.lines().find_map(|line| line.strip_prefix("HANGS AT "));
    let seconds = ended - hang.unwrap().parse::<f64>().unwrap();
    println!("the run ended {seconds:.2} s after the hang");
    // Only a full run has the machine to itself.
    assert!(seconds < if full() { 5.0 } else { 30.0 });

    let junit = parse(&junit);
    let (case, failures) = (tagged(&junit, "testcase")[0], tagged(&junit, "failure"));
    assert_eq!(
        [&case["classname"], &case["name"]],
        ["suite.test_bank.TestTransfer", "test_during_audit[EUR]"]
    );
    assert_eq!((failures.len(), string(&tagged(&junit, "testsuite")[0]["failures"])), (1, "1"));
    let cycle = [
        "holds Python lock audit_lock and waits for Python lock ledger_lock",
        "holds Python lock ledger_lock and waits for Python lock audit_lock",
        "in test suite/test_bank.py::TestTransfer::test_during_audit[EUR]",
    ];
    assert_says(string(&failures[0]["text"]), &cycle);
    assert_says(string(&tagged(&parse(&markdown), "fence")[0]["text"]), &cycle);
    assert_says(&run.stdout, &["::error file=suite/test_bank.py,line=17,title=tracer%3A deadlock in suite/"]);

    let report = run.report();
    let slow = report["findings"].as_array().unwrap().iter().find(|it| it["kind"] == "lock_contention");
    assert_eq!(slow.unwrap()["test"], "suite/test_bank.py::test_busy_ledger");
}

#[test]
fn a_test_that_waits_for_ever_is_named_and_a_healthy_one_passes() {
    let (Some(hung), Some(healthy)) = (pytest("never"), pytest("opening")) else { return };
    let scratch = Scratch::new();
    let junit = scratch.path("junit.xml");
    let flags = ["--stall", "2s", "--junit", text(&junit)];
    tracer().run(&flags, &hung).finish().assert_status(124);
    let cases = parse(&junit);
    assert_eq!(tagged(&cases, "testcase")[0]["name"], "test_reply_never_comes");
    assert_eq!(tagged(&cases, "failure").len(), 1);

    tracer().run(&flags, &healthy).finish().assert_status(0);
    let cases = parse(&junit);
    assert_eq!((tagged(&cases, "testcase").len(), tagged(&cases, "failure").len()), (1, 0));
}

/// It starts as a workflow command, and is short enough that no report clips it.
const NAME: &str = "::error::\x1b[2J\u{9b}\u{202e}\n<b>\"&]]>```|\\|[a](b)##[x]%0A;\u{ffff}";
const SHOWN: &str = r#"::error::\u{1b}[2J\u{9b}\u{202e}\n<b>"&]]>```"#;

#[test]
fn hostile_names_stay_text_in_every_format() {
    let Some(job) = script("ci/names.py", NAME) else { return };
    let run = tracer().run(&[], &job).finish();
    run.assert_status(123).assert_no_faults();
    let scratch = Scratch::new();
    let formats = ["json", "junit", "markdown", "annotations", "folded", "flamegraph"];
    let files = formats.map(|name| scratch.path(if name == "markdown" { "summary.md" } else { name }));
    let mut command = tracer().command();
    command.arg("report").arg(&run.trace).current_dir(scratch.folder()).env_remove("GITHUB_WORKSPACE");
    formats.iter().zip(&files).for_each(|(name, file)| _ = command.arg(format!("--{name}")).arg(file));
    let report = Process::run(&mut command).assert_status(123).stdout.clone();
    let contents = files.each_ref().map(|file| fs::read_to_string(file).unwrap());
    let diff = tracer().call(["diff", text(&run.trace), text(&run.trace)]).stdout;
    for output in contents.iter().chain([&report, &run.stderr, &diff]) {
        assert!(!output.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{output:?}");
    }
    let [json, _, _, annotations, folded, _] = &contents;
    let [_, junit, markdown, .., flamegraph] = &files;

    assert!(report.contains(SHOWN) && !report.contains("##["), "{report}");
    assert!(!report.lines().any(|line| line.trim_start().starts_with("::")), "{report}");

    let finding = &serde_json::from_str::<Value>(json).unwrap()["findings"][0];
    assert_eq!(finding["threads"][0]["name"], NAME);
    assert!(finding["threads"][0]["stack"].as_array().unwrap().iter().any(|frame| frame["function"] == NAME));
    assert_eq!(finding["test"], format!("t.py::test[{NAME}]"));

    for (file, allowed) in [
        (junit, "failure system-out testcase testsuite testsuites"),
        (flamegraph, "rect script svg text title"),
        (markdown, "code fence heading html_block strong table tbody td text th thead tr"),
    ] {
        let elements = parse(file);
        let kind = |element| string(element).trim_end_matches("_open").trim_end_matches("_close");
        let tags: BTreeSet<&str> =
            elements.iter().map(|it| kind(&it["tag"]).trim_end_matches("_inline")).collect();
        assert!(tags.is_subset(&allowed.split(' ').collect()), "{tags:?}");
        assert!(elements.iter().any(|element| string(&element["text"]).contains(SHOWN)), "{elements:?}");
    }
    assert!(string(&tagged(&parse(junit), "testcase")[0]["name"]).contains(SHOWN));
    let markdown = parse(markdown);
    assert_eq!((tagged(&markdown, "html_block").len(), tagged(&markdown, "html_inline").len()), (2, 0));
    let cells = tagged(&markdown, "code_inline");
    assert!(string(&cells[0]["text"]).ends_with("%0A;\u{ffff}]"), "{cells:?}");
    assert_says(string(&cells[1]["text"]), &["2 threads wait for each other"]);

    let (properties, message) = annotations.strip_prefix("::error ").unwrap().split_once("::").unwrap();
    let keys: Vec<_> = properties.split(',').map(|property| property.split_once('=').unwrap().0).collect();
    assert_eq!(keys, ["file", "line", "title"]);
    assert!(message.lines().next().unwrap().contains("%250A"), "{message}");
    assert!(annotations.lines().skip(1).all(|line| line.starts_with("::warning ")), "{annotations}");

    assert!(folded.contains(SHOWN) && !folded.contains("%0A;"), "{folded}");
    assert!(folded.lines().all(|line| line.rsplit(' ').next().unwrap().parse::<u64>().is_ok()), "{folded}");
}
