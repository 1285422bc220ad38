//! The C and Rust APIs, as the author of a runtime uses them.

mod ahead;
mod client;
mod installed;
mod observing;
mod programs;
mod tickets;
