//! Native code: unwinding a copied stack, and naming addresses.

mod symbols;
mod unwind;

pub use symbols::{Symbols, demangle, is_glibc};
pub use unwind::{AddressSpace, PhysicalFrame, StackCopy, UnwindCache};
