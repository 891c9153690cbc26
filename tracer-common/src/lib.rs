//! Records that cross the kernel and shared-memory boundaries, defined once for both sides.

#![no_std]

pub mod kernel;
pub mod python;
