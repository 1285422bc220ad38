//! The cache as a runtime sees it: calls from any thread, on connections that are kept.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use jitcache_proto::{
    limits::MAX_SILENCE,
    v1::{Candidates, Entry, GetRequest, PutHeader, ReportBypassRequest},
};

use crate::{
    Artifact, Connection, Endpoint, Error, Hit, Lease,
    calls::{self, Answer, NO_DESCRIPTOR},
};

/// Connections that are kept open between calls.
const MAX_IDLE: usize = 2;

/// The answer to a lookup.
pub enum Reply {
    Hit(Hit),
    /// Entries that hold only if their files do.
    Candidates(Candidates),
    /// The caller builds, and others wait for it.
    Lease(Lease),
    /// The caller builds, and nobody waits for it.
    Miss,
}

/// A client for use inside an application. Clones share their connections.
///
/// It connects when first used. Once the daemon has been silent for [`MAX_SILENCE`], every call on
/// every thread fails at once, for good: a frozen daemon costs a process that time and no more.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    endpoint: Endpoint,
    /// Only ever tried, never waited for: a `fork` can leave it locked for ever.
    idle: Mutex<Vec<Connection>>,
    given_up: Arc<AtomicBool>,
    /// False after a descriptor was lost on the way, as through a proxy.
    descriptors_arrive: AtomicBool,
}

impl Client {
    pub fn new(endpoint: Endpoint) -> Self {
        Self(Arc::new(Shared {
            descriptors_arrive: matches!(endpoint, Endpoint::Unix(_)).into(),
            endpoint,
            idle: Mutex::default(),
            given_up: Arc::default(),
        }))
    }

    /// Connects, unless a connection is kept from an earlier call.
    pub fn connect(&self) -> Result<(), Error> {
        let is_kept = self.0.idle.try_lock().is_ok_and(|idle| !idle.is_empty());
        if is_kept && !self.0.given_up.load(Relaxed) {
            Ok(())
        } else {
            self.with_connection(|_| Ok(()))
        }
    }

    /// Looks a build up. This waits while somebody else is building it.
    pub fn get(&self, request: &GetRequest) -> Result<Reply, Error> {
        let accept_descriptor = self.0.descriptors_arrive.load(Relaxed);
        let mut connection = self.take()?;
        let answer =
            calls::get(&mut connection, GetRequest { accept_descriptor, ..request.clone() });
        let reply = match answer {
            Ok(Answer::Hit(hit)) => Reply::Hit(hit),
            Ok(Answer::Candidates(candidates)) => Reply::Candidates(candidates),
            Ok(Answer::Miss) => Reply::Miss,
            Ok(Answer::Lease(terms, stream)) => {
                return Lease::hold(self.clone(), connection, terms, stream).map(Reply::Lease);
            }
            Err(Error::Protocol(NO_DESCRIPTOR)) if accept_descriptor => {
                self.0.descriptors_arrive.store(false, Relaxed);
                return self.get(request);
            }
            Err(error) => return Err(error),
        };
        self.keep(connection);
        Ok(reply)
    }

    /// Stores `artifact` without a lease. `entry`'s parts and digest are filled in from it.
    pub fn put(&self, entry: Entry, artifact: &Artifact) -> Result<(), Error> {
        let header = PutHeader { entry: Some(entry), ..PutHeader::default() };
        self.with_connection(|connection| calls::put(connection, header, artifact))
    }

    pub fn report_bypass(&self, request: ReportBypassRequest) -> Result<(), Error> {
        self.with_connection(|connection| {
            connection.call(connection.cache().report_bypass(request)).map(drop)
        })
    }

    fn with_connection(
        &self,
        call: impl FnOnce(&mut Connection) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut connection = self.take()?;
        call(&mut connection)?;
        self.keep(connection);
        Ok(())
    }

    fn take(&self) -> Result<Connection, Error> {
        let Shared { endpoint, idle, given_up, .. } = &*self.0;
        if given_up.load(Relaxed) {
            return Err(Error::Silent(MAX_SILENCE));
        }
        while let Some(connection) = idle.try_lock().ok().and_then(|mut idle| idle.pop()) {
            if connection.is_usable() {
                return Ok(connection);
            }
        }
        Connection::open_sharing(endpoint, MAX_SILENCE, Arc::clone(given_up))
    }

    /// Takes back a connection whose last call ended well.
    pub(crate) fn keep(&self, connection: Connection) {
        if let Ok(mut idle) = self.0.idle.try_lock()
            && idle.len() < MAX_IDLE
        {
            idle.push(connection);
        }
    }
}
