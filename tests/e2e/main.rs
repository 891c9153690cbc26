//! End-to-end tests: real processes, the real kernel and Perfetto's real processor.

mod bad_input;
mod ci;
mod deep;
mod doctor;
mod everyday;
mod faults;
mod findings;
mod gpu;
mod hangs;
mod host;
mod install;
mod merge;
mod open;
mod probe;
mod python;
mod run;
mod unprivileged;
