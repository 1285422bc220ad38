//! What all the parts of one remote store work with.

use tokio::sync::Semaphore;

use super::{breaker::CircuitBreaker, bucket::Bucket, marks::Marks, pool::Pool, trust::Trust};

/// Requests at once for what no application has asked for yet.
const MAX_FETCHES: usize = 64;

pub struct Link {
    pub bucket: Bucket,
    pub breaker: CircuitBreaker,
    pub trust: Trust,
    pub pool: Pool,
    pub marks: Marks,
    pub fetches: Semaphore,
}

impl Link {
    pub fn new(bucket: Bucket, breaker: CircuitBreaker, trust: Trust) -> Self {
        let (pool, marks) = Default::default();
        Self { bucket, breaker, trust, pool, marks, fetches: Semaphore::new(MAX_FETCHES) }
    }
}
