//! The client of the jitcache daemon.
//!
//! - [`Client`] is what a runtime uses around its builds. It is safe in somebody else's process.
//! - [`Connection`] is one blocking connection, for tools that make any call of the contract.

mod artifact;
mod calls;
mod channel;
mod client;
mod connection;
mod credentials;
mod dial;
pub mod discovery;
mod endpoint;
mod error;
mod lease;
mod pool;
mod socket;
mod threads;

pub use artifact::Artifact;
pub use calls::Hit;
pub use channel::Channel;
pub use client::{Client, Reply};
pub use connection::Connection;
pub use endpoint::{Endpoint, NoEndpoint, SYSTEM_ONLY, SYSTEM_SOCKET, is_system_only};
pub use error::Error;
pub use lease::Lease;
pub use threads::without_signals;
