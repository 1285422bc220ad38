//! The lookup: a hit, candidates to check, a wait, a lease or a miss.

use std::sync::Arc;

use jitcache_proto::{
    PROBE_PROGRAM,
    v1::{Candidate, Entry, Explanation, GetRequest},
};

use super::{
    cause::Cause,
    error::{Result, blocking},
    explain::explain_miss,
    lease::{Ending, Lease, Turn},
    parts::Cache,
    query::{Found, Obstacles, Query},
};
use crate::{namespace::Caller, store::Payload};

pub enum Answer {
    Hit { entry: Entry, payload: Payload, waited: bool },
    Candidates { candidates: Vec<Candidate>, waited: bool },
    Lease(Lease),
    Miss,
}

impl Cache {
    pub fn query(&self, caller: &Caller, request: GetRequest) -> Result<Arc<Query>> {
        Query::new(caller, request, || self.store.tick()).map(Arc::new)
    }

    /// The answer, if it takes no wait, no write and no hash of a file.
    pub async fn get_at_once(&self, caller: &Caller, query: &Arc<Query>) -> Option<Answer> {
        let (found, obstacles) = self.search.quick(caller, query).await?;
        self.deliver(caller, query, found, &obstacles, false)
    }

    pub async fn get(&self, caller: &Caller, query: Arc<Query>) -> Result<Answer> {
        let mut obstacles = Obstacles::default();
        let mut last_wait = None;
        loop {
            let mut found = self.search.thorough(caller, &query, &mut obstacles).await?;
            let mut lease = None;
            // A build that gave the refused binary again would be repeated by each waiter in turn.
            let futile = last_wait == Some(Ending::Failed)
                || (last_wait == Some(Ending::Stored) && query.rejected.is_some());
            if let (Found::Nothing, Some(target)) = (&found, caller.target())
                && !(query.read_only || futile || self.store.fault().is_some())
            {
                match self.leases.join((target, query.key), &caller.namespace) {
                    Turn::Wait(mut wait) => {
                        last_wait = Some(wait.ending().await);
                        continue;
                    }
                    Turn::Build(granted) => {
                        // The previous holder may have finished since the search.
                        found = self.search.thorough(caller, &query, &mut obstacles).await?;
                        lease = Some(granted);
                    }
                    Turn::Refused => {}
                }
            }
            if let (Found::Nothing, Some(cluster)) = (&found, &self.cluster)
                && !(futile || query.newer_than.is_some() || self.store.fault().is_some())
                && query.program != PROBE_PROGRAM
            {
                found = cluster
                    .downloader
                    .consult(caller, &query, lease.as_ref(), &mut obstacles)
                    .await?;
            }
            if let (Some(cluster), Some(_)) = (&self.cluster, query.newer_than) {
                cluster.remote.will_replace(caller, query.key);
            }
            let waited = last_wait.is_some() || obstacles.waited;
            if let Some(answer) = self.deliver(caller, &query, found, &obstacles, waited) {
                return Ok(answer);
            }
            self.count_miss(caller, query, obstacles).await?;
            return Ok(lease.map_or(Answer::Miss, Answer::Lease));
        }
    }

    fn deliver(
        &self,
        caller: &Caller,
        query: &Query,
        found: Found,
        obstacles: &Obstacles,
        waited: bool,
    ) -> Option<Answer> {
        match found {
            Found::Hit(id, entry, payload) => {
                self.count_rejection(caller, query, obstacles);
                if query.program != PROBE_PROGRAM {
                    self.cluster.iter().for_each(|cluster| cluster.remote.count_use(&id));
                    self.recency.note_use(id);
                }
                let build = (&*query.program, query.backend());
                self.ledger.count_hit(
                    &caller.namespace,
                    build,
                    query.key,
                    entry.build_micros,
                    waited,
                );
                Some(Answer::Hit { entry: *entry, payload, waited })
            }
            Found::Candidates(candidates) => {
                if waited {
                    self.ledger.note_wait(&caller.namespace, query.key);
                }
                Some(Answer::Candidates { candidates, waited })
            }
            Found::Nothing | Found::Undecided => None,
        }
    }

    async fn count_miss(
        &self,
        caller: &Caller,
        query: Arc<Query>,
        obstacles: Obstacles,
    ) -> Result<()> {
        self.count_rejection(caller, &query, &obstacles);
        let (store, ledger, caller) = (self.store.clone(), self.ledger.clone(), caller.clone());
        blocking(move || {
            let cause = explain_miss(&store, &caller, &query, &obstacles);
            let explanation = Explanation {
                program: query.program.clone(),
                backend: query.backend().into(),
                key: query.key.0.to_bytes(),
                ..cause.unwrap_or_else(|error| Cause::Damaged.explanation("", &error.to_string()))
            };
            tracing::debug!(key = %query.key, cause = explanation.cause, "miss");
            ledger.count_miss(&caller.namespace, explanation);
            Ok(())
        })
        .await
    }

    /// Takes back the hit that delivered a refused binary.
    fn count_rejection(&self, caller: &Caller, query: &Query, obstacles: &Obstacles) {
        if query.rejected.is_some() {
            let build = (&*query.program, query.backend());
            self.ledger.take_hit_back(&caller.namespace, build, obstacles.rejected_micros);
            self.ledger.count(&caller.namespace, |counters| counters.rejected += 1);
        }
    }
}
