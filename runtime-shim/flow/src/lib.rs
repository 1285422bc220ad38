//! The one get-or-build flow, for the hooks in `libjitcache.so` and for runtimes that embed it.
//!
//! A backend implements [`Build`]: how to describe a build, run it, take its binary and load one.
//! [`Cache::get_or_build`] does the rest, and ends in an ordinary build whatever goes wrong.
//! A build that does not fit into one call takes the two steps itself: [`Cache::look_up`], and
//! [`Ticket::store`].

mod audit;
mod bypass;
mod cache;
mod compile;
mod compiler;
mod description;
pub mod drivers;
mod environment;
pub mod events;
pub mod files;
mod flow;
mod hashes;
pub mod identity;
pub mod loaded;
mod lookup;
mod observe;
pub mod opencl;
pub mod parts;
pub mod process;
mod reason;
pub mod recipe;
mod settings;
mod ticket;

pub use audit::Verdict;
pub use bypass::Bypass;
pub use cache::{Cache, Receipt};
pub use compile::Compiled;
pub use compiler::Compiler;
pub use description::{Description, Facts};
pub use environment::Environment;
pub use files::Observations;
pub use flow::{Build, Built};
pub use jitcache_client::{Artifact, Endpoint};
pub use jitcache_proto::Digest;
pub use lookup::{Hit, Lookup, Request};
pub use reason::Reason;
pub use settings::{Mode, Settings};
pub use ticket::Ticket;
