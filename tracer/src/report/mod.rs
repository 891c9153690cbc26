//! Prints what the analyses found.

pub mod ci;
mod diagnosis;
pub mod diff;
pub mod export;
mod finding;
mod gates;
mod json;
mod stack;
mod table;
mod terminal;
mod text;

pub use diagnosis::diagnosis;
pub use finding::finding;
pub use gates::judgement;
pub use json::json;
pub use terminal::escape;
pub use text::text;
