//! Holds a remote store's revocations against the local store.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use jitcache_proto::Key;
use tokio::time::timeout;

use super::{
    bans::Bans,
    catalog::Catalog,
    cause::Cause,
    error::{Result, blocking},
};
use crate::{
    namespace::{Caller, Namespace},
    remote::{self, Revocations, Waiter},
};

/// The longest that a local hit waits for a listing. A store with the default patience is paused first.
const MAX_WAIT: Duration = Duration::from_millis(1500);

#[derive(Clone)]
pub(super) struct Revoker {
    pub revocations: Arc<Revocations>,
    pub catalog: Arc<Catalog>,
    pub bans: Arc<Bans>,
}

impl Revoker {
    /// Whether `caller` can be served without `settle`.
    pub fn is_settled(&self, caller: &Caller, max_age: Duration) -> bool {
        caller.sources().map(|source| self.revocations.is_settled(&source, max_age)) == [true; 2]
    }

    /// Gives the store a short while to show its revocations.
    pub async fn settle(&self, caller: &Caller, max_age: Duration) {
        let settle = async |source: Namespace| {
            let refresh = self.revocations.refresh(&source, max_age, Waiter::Application);
            if !matches!(timeout(MAX_WAIT, refresh).await, Ok(Ok(()))) {
                self.revocations.give_up(&source);
            }
        };
        join_all(caller.sources().map(settle)).await;
    }

    /// Drops the local entries of `key` that `namespace` has taken back, and adopts its bans.
    pub async fn apply(&self, namespace: &Namespace, key: Key, waiter: Waiter) -> Result<()> {
        if !self.revocations.mention(namespace, key) {
            return Ok(());
        }
        let (catalog, name) = (self.catalog.clone(), namespace.clone());
        let (own, published) = blocking(move || {
            Ok((catalog.binaries(&name, key)?, catalog.binaries(&Namespace::published(), key)?))
        })
        .await?;
        // Only a ban reaches from one namespace to another's entries.
        let times = own.iter().map(|(_, entry)| entry.built_at_micros);
        let Some(oldest) = times.chain(published.first().map(|_| u64::MAX)).min() else {
            return Ok(());
        };
        self.revocations.read(namespace, key, oldest, waiter).await?;
        let (revoker, name) = (self.clone(), namespace.clone());
        blocking(move || {
            for revocation in revoker.revocations.known(&name, key) {
                if let Some(banned) =
                    revocation.banned.clone().filter(|it| !revoker.bans.forbid(&name, key, it))
                {
                    revoker.bans.add(&name, key, banned, None, Bytes::new())?;
                }
                for (stored, _) in
                    own.iter().filter(|(_, entry)| remote::covers(&revocation, entry))
                {
                    revoker.catalog.store.remove(stored, &Cause::revoked())?;
                }
            }
            Ok(())
        })
        .await
    }

    /// The same for each key that listings have newly shown, so that other jobs and exports lose it too.
    pub async fn apply_new(self, keys: Vec<(Namespace, Key)>) {
        for (namespace, key) in keys {
            // A lookup of the key tries again.
            let _ = self.apply(&namespace, key, Waiter::Nobody).await;
        }
    }
}
