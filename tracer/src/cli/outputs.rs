//! Where a report goes.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::analysis::Report;
use crate::launch::{Caller, Output};
use crate::report;

/// The JSON report's file or another, opened before any work is done.
pub struct Json(Option<(PathBuf, Output)>);

impl Json {
    pub fn open(caller: &Caller, path: Option<&Path>) -> Result<Self> {
        path.map(|path| Ok((path.to_owned(), caller.create_output(path)?))).transpose().map(Self)
    }

    /// Whether it takes the text's place on stdout.
    pub fn is_stdout(&self) -> bool {
        self.0.as_ref().is_some_and(|(path, _)| Output::means_stdout(path))
    }

    pub fn write(self, report: &Report) -> Result<()> {
        self.write_with(|out| report::json(report, out))
    }

    pub fn write_with(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let Some((path, output)) = self.0 else { return Ok(()) };
        let mut file = BufWriter::new(output.begin()?);
        unless_closed(write(&mut file).and_then(|()| file.flush()))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn unless_closed(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// Prints on stdout, or on stderr where something else has stdout.
pub fn print(text: &str, stdout_is_taken: bool) -> Result<()> {
    let written = if stdout_is_taken {
        io::stderr().write_all(text.as_bytes())
    } else {
        io::stdout().write_all(text.as_bytes())
    };
    unless_closed(written).context("cannot print the report")
}
