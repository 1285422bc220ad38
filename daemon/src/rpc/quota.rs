//! What one user may have open at once, so that the others are still served.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::{namespace::Namespace, sync::lock};

/// The memory for one user's large incoming messages.
const INTAKE_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Known(Namespace),
    /// Connections that have shown no credential yet, by their TCP address if they have one.
    Stranger(Option<IpAddr>),
}

pub struct Quota {
    connections: Arc<Semaphore>,
    pub requests: Arc<Semaphore>,
    pub intake: Arc<Semaphore>,
    /// Asks this holder's idle connections to close.
    pub crowded: Notify,
}

/// One connection's place in a quota.
pub struct Permit {
    pub quota: Arc<Quota>,
    _connection: OwnedSemaphorePermit,
}

pub struct Quotas {
    /// Of connections, and also of requests.
    pub limit: usize,
    holders: Mutex<HashMap<Holder, Weak<Quota>>>,
}

impl Quotas {
    pub fn new(limit: usize) -> Self {
        Self { limit, holders: Mutex::default() }
    }

    pub fn of(&self, holder: Holder) -> Arc<Quota> {
        let mut holders = lock(&self.holders);
        if let Some(quota) = holders.get(&holder).and_then(Weak::upgrade) {
            return quota;
        }
        if holders.len() == holders.capacity() {
            holders.retain(|_, quota| quota.strong_count() > 0);
        }
        let quota = Arc::new(Quota {
            connections: Semaphore::new(self.limit).into(),
            requests: Semaphore::new(self.limit).into(),
            intake: Semaphore::new(INTAKE_BYTES).into(),
            crowded: Notify::new(),
        });
        holders.insert(holder, Arc::downgrade(&quota));
        quota
    }

    /// A place for one more connection, unless `holder` has too many.
    pub fn permit(&self, holder: Holder) -> Option<Permit> {
        let quota = self.of(holder.clone());
        let Ok(connection) = quota.connections.clone().try_acquire_owned() else {
            tracing::debug!(?holder, "too many connections");
            quota.crowded.notify_waiters();
            return None;
        };
        Some(Permit { quota, _connection: connection })
    }
}
