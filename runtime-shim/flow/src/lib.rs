//! The one get-or-build flow, for the hooks in `libjitcache.so` and for runtimes that embed it.
//!
//! A backend implements [`Build`]: how to describe a build, run it, take its binary and load one.
//! [`Cache::get_or_build`] does the rest, and ends in an ordinary build whatever goes wrong.

mod bypass;
mod cache;
mod compile;
mod description;
pub mod drivers;
mod environment;
pub mod events;
pub mod files;
mod flow;
mod hashes;
pub mod identity;
pub mod opencl;
pub mod recipe;
mod settings;

pub use bypass::Bypass;
pub use cache::{Cache, Receipt};
pub use compile::Compiled;
pub use description::{Description, Facts};
pub use environment::Environment;
pub use flow::{Build, Built};
pub use jitcache_client::{Artifact, Endpoint};
pub use jitcache_proto::Digest;
pub use settings::{Mode, Settings};
