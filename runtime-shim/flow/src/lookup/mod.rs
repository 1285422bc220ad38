//! Asks the daemon for a build's result, and stores what was built. Start with `cache.rs`.

mod build;
mod cache;
mod compile;
mod daemon;
pub mod events;
mod hit;
mod program;
mod query;
mod request;
mod settings;
mod ticket;
mod verdict;
mod wait;

pub use self::{
    build::{Build, Built},
    cache::Cache,
    compile::Compiled,
    daemon::Receipt,
    hit::{Hit, Lookup},
    request::Request,
    settings::{Mode, Settings},
    ticket::Ticket,
    verdict::Verdict,
};
