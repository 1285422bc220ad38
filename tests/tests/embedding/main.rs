//! The C and Rust APIs, as the author of a runtime uses them.

mod client;
mod installed;
mod observing;
mod programs;
mod tickets;
