//! From events to conclusions.
//!
//! Every analysis is a deterministic function of the event stream. It needs no privileges, and its
//! memory follows the number of distinct locks, threads and stacks rather than the number of events.

pub mod deadlock;
pub mod frames;
pub mod words;
