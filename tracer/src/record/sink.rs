//! Where a recording's events go: into a file and the analyses as they come, or into a flight recorder.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::analysis::{Analysis, Report};
use crate::model::{Catalog, Event};
use crate::trace::{Flight, Writer};

const WRITE_FAILED: &str = "cannot write the trace. Free some space, or choose another place with -o";
/// What a flight recorder may use for its events and their definitions.
const FLIGHT_BYTES: usize = 128 << 20;

pub enum Sink {
    Stream(Box<(Writer<File>, Analysis)>),
    /// The analyses' tables grow with the job, so they see nothing until the end.
    Flight(Box<Flight>),
}

/// What a flight recorder held when it stopped.
pub struct Tape(Box<Flight>, Catalog);

impl Sink {
    pub fn stream(trace: File) -> Self {
        Self::Stream(Box::new((Writer::new(trace), Analysis::default())))
    }

    pub fn flight(window: Duration) -> Self {
        Self::Flight(Box::new(Flight::new(window, FLIGHT_BYTES)))
    }

    pub(super) fn push(&mut self, event: &Event, catalog: &Catalog) -> Result<()> {
        match self {
            Self::Stream(stream) => {
                stream.1.observe(event, catalog);
                stream.0.write(event, catalog).context(WRITE_FAILED)
            }
            Self::Flight(flight) => flight.push(event).context("cannot keep an event"),
        }
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        match self {
            Self::Stream(stream) => stream.0.flush().context(WRITE_FAILED),
            Self::Flight(_) => Ok(()),
        }
    }

    pub(super) fn finish(self, catalog: Catalog) -> Result<(Report, Option<Tape>)> {
        match self {
            Self::Stream(stream) => {
                let (writer, analysis) = *stream;
                writer.finish().context(WRITE_FAILED)?;
                Ok((analysis.report(&catalog), None))
            }
            Self::Flight(mut flight) => {
                let mut analysis = Analysis::default();
                let kept = flight.replay(&catalog, |event, catalog| {
                    analysis.observe(event, catalog);
                    Ok(())
                })?;
                Ok((analysis.report(&kept), Some(Tape(flight, catalog))))
            }
        }
    }
}

impl Tape {
    pub fn save(mut self, trace: File) -> Result<()> {
        let mut writer = Writer::new(trace);
        self.0.replay(&self.1, |event, catalog| writer.write(event, catalog)).context(WRITE_FAILED)?;
        writer.finish().context(WRITE_FAILED)
    }
}
