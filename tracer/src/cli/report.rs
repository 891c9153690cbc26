//! `tracer report`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::outputs::{self, Json};
use crate::analysis::Analysis;
use crate::launch::Caller;
use crate::model::Catalog;
use crate::trace::Reader;

/// Print the report of a recorded trace. It needs neither root nor the job's files
#[derive(Args)]
pub struct Report {
    /// A trace that `attach` or `run` wrote
    trace: PathBuf,
    /// Also write the report as JSON. - means stdout
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

impl Report {
    pub fn execute(self) -> Result<u8> {
        let events = Reader::open(&self.trace)?;
        let json = Json::open(&Caller::detect()?, self.json.as_deref())?;
        let (mut catalog, mut analysis) = (Catalog::default(), Analysis::default());
        for event in events {
            let event = event?;
            catalog.learn(&event);
            analysis.observe(&event, &catalog);
        }
        outputs::publish(&analysis.report(&catalog), json, false)
    }
}
