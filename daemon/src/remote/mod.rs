//! An object store that a cluster shares. It knows nothing of the local store.

mod breaker;
mod bucket;
mod cost;
mod error;
mod folder;
mod guesses;
mod job;
mod layout;
mod lease;
mod link;
mod listing;
mod marks;
mod packs;
mod pool;
mod prefetch;
pub mod prune;
mod reader;
mod store;
mod trust;
mod writer;

pub use breaker::{DEFAULT_PATIENCE, jittered};
pub use cost::Presence;
pub use error::{Error, Result};
pub use lease::{Claim, Turn, Verdict};
pub use store::{Options, Remote};
pub use trust::Held;
