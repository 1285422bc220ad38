//! The waits that ended in an offer of candidates. Their hits come with a later request.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use jitcache_proto::Key;

use crate::namespace::Namespace;

/// For a client to check a candidate's files.
const MEMORY: Duration = Duration::from_secs(10);
const MAX_WAITS: usize = 4096;

#[derive(Default)]
pub(super) struct Waits(VecDeque<(Key, Namespace, Instant)>);

impl Waits {
    pub fn note(&mut self, namespace: &Namespace, key: Key) {
        self.0.push_back((key, namespace.clone(), Instant::now()));
        self.forget_old();
    }

    pub fn take(&mut self, namespace: &Namespace, key: Key) -> bool {
        self.forget_old();
        let place = self.0.iter().position(|wait| wait.0 == key && wait.1 == *namespace);
        place.and_then(|place| self.0.remove(place)).is_some()
    }

    fn forget_old(&mut self) {
        while self.0.len() > MAX_WAITS || self.0.front().is_some_and(|it| it.2.elapsed() > MEMORY) {
            self.0.pop_front();
        }
    }
}
