//! What is wrong now, for the log and for reports. Each problem clears by itself.

use std::{sync::Mutex, time::Duration};

use jitcache_proto::v1::Problem;
use tokio::time::Instant;

use crate::{advice, store, sync::lock};

/// A shortage of descriptors comes and goes quickly. It is reported for this long, so that a
/// report, which needs a descriptor itself, can still learn of it.
const SHORTAGE_MEMORY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Problems {
    /// With the size of the write that failed.
    store: Mutex<Option<(Problem, u64)>>,
    descriptors: Mutex<Option<Instant>>,
}

impl Problems {
    /// Notes that the store failed while `size` bytes were to be written.
    pub fn note(&self, error: &store::Error, size: u64) {
        if error.is_out_of_descriptors() {
            return self.out_of_descriptors();
        }
        let (cause, remedy) = if error.is_disk_full() {
            ("the disk is full", "free some space, or lower --max-size")
        } else {
            ("the store cannot be written", "make the store's folder writable, and check its disk")
        };
        let remedy = advice::reworded(remedy);
        let problem = Problem { cause: format!("{cause}: {error}"), remedy: remedy.clone() };
        let mut current = lock(&self.store);
        if current.is_none() {
            tracing::error!("{}; {remedy}", problem.cause);
            *current = Some((problem, size));
        }
    }

    /// The size of the write that failed, while the store has a problem.
    pub fn failed_size(&self) -> Option<u64> {
        lock(&self.store).as_ref().map(|(_, size)| *size)
    }

    /// Notes that `size` bytes can be written.
    pub fn stored(&self, size: u64) {
        if lock(&self.store).take_if(|(_, failed)| *failed <= size).is_some() {
            tracing::info!("the store can be written again");
        }
    }

    pub fn out_of_descriptors(&self) {
        let last = lock(&self.descriptors).replace(Instant::now());
        if last.is_none_or(|last| last.elapsed() > SHORTAGE_MEMORY) {
            let Problem { cause, remedy } = shortage();
            tracing::error!("{cause}; {remedy}");
        }
    }

    pub fn current(&self) -> Vec<Problem> {
        let store = lock(&self.store).clone().map(|(problem, _)| problem);
        store.into_iter().chain(self.lacks_descriptors().then(shortage)).collect()
    }

    pub fn lacks_descriptors(&self) -> bool {
        lock(&self.descriptors).is_some_and(|last| last.elapsed() <= SHORTAGE_MEMORY)
    }
}

fn shortage() -> Problem {
    Problem {
        cause: "the daemon ran out of file descriptors".into(),
        remedy: "raise its limit (LimitNOFILE= in the unit, or ulimit -n)".into(),
    }
}
