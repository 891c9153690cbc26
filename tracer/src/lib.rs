//! `tracer` tells why a live Python, PyTorch or CUDA job is stuck or slow.
//!
//! The product is the command line. Data moves through the modules in one direction:
//! `capture` to `resolve` to the events of `model`, and from there to `trace` and to `analysis`,
//! whose results `report` prints.

mod analysis;
mod launch;
mod model;
mod report;
mod resolve;
mod target;
mod trace;
