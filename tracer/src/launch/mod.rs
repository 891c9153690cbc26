//! Acting for the user who called the tracer: their files, their command and their signals.
//!
//! `run` uses these in this order: [`Caller::detect`], [`Caller::create_output`], [`Signals::block`] before any
//! thread starts, [`Job::spawn`] before any resource limit is raised, and [`Job::release`] once the kernel
//! side knows the job's pid.

mod caller;
mod exec;
mod identity;
mod job;
mod output;
mod signals;
mod sudo;

pub use caller::{Caller, Environment};
pub use exec::NotStarted;
pub use job::Job;
pub use output::Output;
pub use signals::{Received, Signals};
