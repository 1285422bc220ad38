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
mod facts;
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
mod program;
mod question;
mod reason;
pub mod recipe;
mod settings;
mod stamp;
mod ticket;
mod variables;

pub use audit::Verdict;
pub use bypass::Bypass;
pub use cache::{Cache, Receipt};
pub use compile::Compiled;
pub use compiler::Compiler;
pub use description::Description;
pub use environment::Environment;
pub use facts::Facts;
pub use files::Observations;
pub use flow::{Build, Built};
pub use jitcache_client::{Artifact, Endpoint};
pub use jitcache_proto::{Digest, KeyFormat};
pub use lookup::{Hit, Lookup};
pub use question::Request;
pub use reason::Reason;
pub use settings::{Mode, Settings};
pub use ticket::Ticket;
