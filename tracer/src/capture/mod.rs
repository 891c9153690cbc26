//! Gets raw records out of the kernel and out of the collector in the target.

mod btf;
pub mod clock;
mod files;
pub mod gpu;
mod kernel;
pub mod probes;
mod record;
mod settings;

pub use kernel::Kernel;
pub use record::{RawStack, Record};
