//! `tracer doctor`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::status;
use crate::capture::gpu::selftest;

/// Check that the tracer works on this machine
#[derive(Args)]
#[command(after_help = "Example:\n  tracer doctor --gpu")]
pub struct Doctor {
    /// Launch known kernels on GPU 0 and check their recorded counts, order and times. This needs no root
    #[arg(long, required = true)]
    gpu: bool,
    /// The CUPTI library to test, if it is not in the active environment or the CUDA toolkit
    #[arg(long, value_name = "FILE", requires = "gpu")]
    cupti: Option<PathBuf>,
    /// Be the job that --gpu records
    #[arg(long, hide = true)]
    as_workload: bool,
}

impl Doctor {
    pub fn execute(self) -> Result<u8> {
        if self.as_workload {
            return selftest::workload::serve().map(|()| status::OK);
        }
        let checks = selftest::run(&["doctor", "--gpu", "--as-workload"], self.cupti)?;
        for check in &checks {
            println!("{:<6} {}", if check.passed { "ok" } else { "FAILED" }, check.text);
        }
        Ok(if checks.iter().all(|check| check.passed) { status::OK } else { status::FAILED })
    }
}
