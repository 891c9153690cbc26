//! What a CI job sees: time limits, gates, suppressions and the files that it uploads.

mod action;
mod flight;
mod formats;
mod gates;
mod limits;

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tracer_tests::{Process, cached, python, repository, root};

use crate::{assert_says, tracer};

/// A Python that has pytest and a Markdown parser.
fn interpreter() -> Option<Command> {
    let mut command = Command::new(root().and(python("3.12"))?);
    command.arg("-B").env("PYTHONPATH", cached("pytest")?);
    Some(command)
}

fn script(name: &str, argument: &str) -> Option<Command> {
    let mut command = interpreter()?;
    command.arg(repository("tests/programs").join(name)).arg(argument);
    Some(command)
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// The elements of an XML or Markdown file, each with its `tag`, `text` and attributes.
fn parse(file: &Path) -> Vec<Value> {
    let parsed = Process::run(&mut script("ci/parse.py", text(file)).unwrap());
    serde_json::from_str(&parsed.assert_status(0).stdout).unwrap()
}

fn tagged<'a>(elements: &'a [Value], tag: &str) -> Vec<&'a Value> {
    elements.iter().filter(|element| element["tag"] == tag).collect()
}

#[track_caller]
fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}
