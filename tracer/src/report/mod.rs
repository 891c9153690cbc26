//! Prints what the analyses found.

mod finding;
mod stack;
mod terminal;

pub use finding::finding;
pub use terminal::escape;
