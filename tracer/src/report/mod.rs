//! Prints what the analyses found.

mod diagnosis;
pub mod diff;
pub mod export;
mod finding;
mod json;
mod stack;
mod table;
mod terminal;
mod text;

pub use diagnosis::diagnosis;
pub use finding::finding;
pub use json::json;
pub use terminal::escape;
pub use text::text;
