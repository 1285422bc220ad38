//! The lookup: a hit, candidates to check, a wait, a lease or a miss.

use std::{sync::Arc, time::Duration};

use jitcache_proto::{
    PROBE_PROGRAM,
    v1::{Candidate, Entry, Explanation, GetRequest},
};

use super::{
    cause::Cause,
    cluster::Cluster,
    error::{Result, blocking},
    explain::explain_miss,
    lease::{Ending, Lease, Turn},
    parts::Cache,
    query::{Found, Obstacles, Query},
    session::Session,
};
use crate::{namespace::Caller, remote::Waiter, store::Payload};

pub enum Answer {
    Hit {
        entry: Box<Entry>,
        payload: Payload,
        waited: bool,
        download_time: Duration,
    },
    Candidates {
        candidates: Vec<Candidate>,
        waited: bool,
    },
    Lease(Lease),
    Miss,
    /// Somebody else is building it, and the request will not wait.
    Busy,
}

impl Cache {
    pub fn query(
        &self,
        caller: &Caller,
        session: &Session,
        request: GetRequest,
    ) -> Result<Arc<Query>> {
        Query::new(caller, session.policy.clone(), request, || self.store.tick()).map(Arc::new)
    }

    pub async fn get(
        &self,
        caller: &Caller,
        session: &Session,
        query: Arc<Query>,
    ) -> Result<Answer> {
        let mut obstacles = Obstacles::default();
        let mut last_wait = None;
        loop {
            let mut found = self.find(caller, session, &query, &mut obstacles).await?;
            let mut lease = None;
            // A build that gave the refused binary again would be repeated by each waiter in turn.
            let futile = last_wait == Some(Ending::Failed)
                || (last_wait == Some(Ending::Stored) && query.rejected.is_some());
            if let (Found::Nothing, Some(target)) = (&found, caller.target())
                && !(query.read_only || futile || self.store.fault().is_some())
            {
                match self.leases.join((target, query.key), &caller.namespace) {
                    Turn::Wait(_) if query.no_wait => return Ok(Answer::Busy),
                    Turn::Wait(mut wait) => {
                        last_wait = Some(wait.ending().await);
                        continue;
                    }
                    Turn::Build(granted) => {
                        // The previous holder may have finished since the search.
                        found = self.find(caller, session, &query, &mut obstacles).await?;
                        lease = Some(granted);
                    }
                    Turn::Refused => {}
                }
            }
            if let (Found::Nothing, Some(cluster)) = (&found, &session.cluster)
                && !(futile || query.newer_than.is_some() || self.store.fault().is_some())
                && query.program != PROBE_PROGRAM
            {
                found = cluster
                    .downloader
                    .consult(caller, &query, lease.as_ref(), &mut obstacles)
                    .await?;
                // Another job may have stored it meanwhile, with no look at this one's revocations.
                if matches!(found, Found::Hit(..)) {
                    found = self.find(caller, session, &query, &mut obstacles).await?;
                }
            }
            let waited = last_wait.is_some() || obstacles.waited;
            if let Some(answer) = self.deliver(caller, session, &query, found, &obstacles, waited) {
                return Ok(answer);
            }
            if obstacles.busy {
                return Ok(Answer::Busy);
            }
            lease.iter().for_each(|lease| lease.set_upload_mode(query.upload_mode(&obstacles)));
            self.count_miss(caller, query, obstacles).await?;
            return Ok(lease.map_or(Answer::Miss, Answer::Lease));
        }
    }

    /// Searches the local store, without what the job's remote store has taken back.
    async fn find(
        &self,
        caller: &Caller,
        session: &Session,
        query: &Arc<Query>,
        obstacles: &mut Obstacles,
    ) -> Result<Found> {
        let Some(Cluster { revoker, .. }) = session.cluster.as_deref() else {
            return self.search.find(caller, query, obstacles).await;
        };
        // Asked first, since the search knows nothing of a listing that ends meanwhile.
        let is_settled = revoker.is_settled(caller, query.policy.refresh);
        let found = self.search.find(caller, query, obstacles).await?;
        // An entry that is only suspected may yet be a hit.
        if (matches!(found, Found::Hit(..)) || obstacles.revoked) && !is_settled {
            revoker.settle(caller, query.policy.refresh).await;
        } else if !obstacles.revoked {
            return Ok(found);
        }
        for source in caller.sources() {
            // An entry whose revocation cannot be read stays suspect, and so is not found.
            let _ = revoker.apply(&source, query.key, Waiter::Application).await;
        }
        obstacles.revoked = false;
        self.search.find(caller, query, obstacles).await
    }

    fn deliver(
        &self,
        caller: &Caller,
        session: &Session,
        query: &Query,
        found: Found,
        obstacles: &Obstacles,
        waited: bool,
    ) -> Option<Answer> {
        match found {
            Found::Hit(id, entry, payload) => {
                self.count_rejection(caller, query, obstacles);
                if query.program != PROBE_PROGRAM {
                    if let Some(cluster) = &session.cluster {
                        cluster.remote.count_use(&id);
                        if !query.read_only && caller.may_write(&id.namespace) {
                            cluster.uploader.note_use(id.clone(), &entry.digest);
                        }
                    }
                    self.recency.note_use(id);
                }
                let build = (&*query.program, query.backend());
                let waited = waited || query.has_waited;
                self.ledger.count_hit(&caller.namespace, build, entry.build_micros, waited);
                let download_time = obstacles.download_time;
                Some(Answer::Hit { entry, payload, waited, download_time })
            }
            Found::Candidates(candidates) => Some(Answer::Candidates { candidates, waited }),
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
                run: query.run.clone(),
                name: query.name.clone(),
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
