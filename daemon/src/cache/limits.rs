//! What the daemon's settings allow the cache.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub max_bytes: u64,
    pub max_lease: Duration,
    pub renewal: Duration,
    pub leases_per_user: usize,
}
