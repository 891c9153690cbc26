//! Tests of the trace as a whole, on events that the tests make up.

mod files;
mod scene;
mod schema;
mod timeline;
