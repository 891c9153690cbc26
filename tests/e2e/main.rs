//! End-to-end tests: real processes, the real kernel and Perfetto's real processor.

mod bad_input;
mod deep;
mod findings;
mod gpu;
mod host;
mod hangs;
mod merge;
mod probe;
mod python;
mod run;
