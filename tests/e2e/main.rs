//! End-to-end tests: real processes, the real kernel and Perfetto's real processor.

mod bad_input;
mod ci;
mod deep;
mod findings;
mod gpu;
mod hangs;
mod host;
mod merge;
mod probe;
mod python;
mod run;
