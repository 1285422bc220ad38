//! The cache's policy: lookups, leases, eviction and accounting. It knows neither gRPC nor RocksDB.
//!
//! `get.rs` and `put.rs` have the two flows, over the types that `parts.rs` puts together. Each type
//! keeps its own lock. Only `Space`, `Upkeep` and `Recency::save` hold theirs over disk work, and
//! they run on threads that may block.

mod bans;
mod catalog;
mod cause;
mod cluster;
mod downloader;
mod error;
mod eviction;
mod explain;
mod get;
mod lease;
mod ledger;
mod limits;
mod parts;
mod policy;
mod problems;
mod put;
mod query;
mod queue;
mod recency;
mod revoker;
mod scrub;
mod search;
mod session;
mod space;
mod upkeep;
mod uploader;
mod usage;
mod writer;

pub use catalog::{Catalog, Cursor};
pub use cluster::Connector;
pub use error::{Error, Result, blocking};
pub use get::Answer;
pub use lease::Lease;
pub use limits::Limits;
pub use parts::Cache;
pub use scrub::scrub;
pub use session::{Configured, Session};

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
