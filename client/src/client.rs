//! The cache as a runtime sees it: calls from any thread, on connections that are kept.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use jitcache_proto::{
    job::Job,
    v1::{Candidates, Entry, GetRequest, PutHeader, ReportAuditRequest, ReportBypassRequest},
};

use crate::{
    Artifact, Endpoint, Error, Hit, Lease,
    calls::{self, Answer, NO_DESCRIPTOR},
    pool::Pool,
};

/// The answer to a lookup.
pub enum Reply {
    Hit(Hit),
    /// Entries that hold only if their files do.
    Candidates(Candidates),
    /// The caller builds, and others wait for it.
    Lease(Lease),
    /// The caller builds, and nobody waits for it.
    Miss,
    /// Somebody else is building it, and the request has `no_wait`.
    Busy,
}

/// A client for use inside an application. Clones share their connections.
///
/// It connects when first used. Once the daemon has been silent for `MAX_SILENCE`, every call on
/// every thread fails at once, until a thread of ours finds that it answers again. So a frozen
/// daemon costs a process that time and no more.
#[derive(Clone)]
pub struct Client(Arc<Pool>);

impl Client {
    /// With the remote store and the keys that this process's variables name.
    pub fn new(endpoint: Endpoint) -> Self {
        Self::for_job(endpoint, Job::from_env())
    }

    pub fn for_job(endpoint: Endpoint, job: Job) -> Self {
        Self(Pool::new(endpoint, job))
    }

    /// Connects, unless a connection is kept from an earlier call.
    pub fn connect(&self) -> Result<(), Error> {
        self.0.connect()
    }

    /// Closes the connections that are kept. A later call connects again.
    pub fn disconnect(&self) {
        self.0.disconnect();
    }

    /// Looks a build up. This waits while somebody else is building it.
    pub fn get(&self, request: &GetRequest) -> Result<Reply, Error> {
        let mut reply = self.get_without_thread(request)?;
        if let Reply::Lease(lease) = &mut reply {
            lease.start_renewing()?;
        }
        Ok(reply)
    }

    /// A lease then lapses unless [`Lease::start_renewing`] is called soon.
    pub fn get_without_thread(&self, request: &GetRequest) -> Result<Reply, Error> {
        self.try_get(request).inspect_err(|_| self.0.watch_if_silent())
    }

    fn try_get(&self, request: &GetRequest) -> Result<Reply, Error> {
        let accept_descriptor = self.0.descriptors_arrive.load(Relaxed);
        let mut connection = self.0.take()?;
        let answer =
            calls::get(&mut connection, GetRequest { accept_descriptor, ..request.clone() });
        let reply = match answer {
            Ok(Answer::Hit(hit)) => Reply::Hit(hit),
            Ok(Answer::Candidates(candidates)) => Reply::Candidates(candidates),
            Ok(Answer::Miss(miss)) if miss.busy => Reply::Busy,
            Ok(Answer::Miss(_)) => Reply::Miss,
            Ok(Answer::Lease(terms, stream)) => {
                return Ok(Reply::Lease(Lease::hold(self.0.clone(), connection, terms, stream)));
            }
            Err(Error::Protocol(NO_DESCRIPTOR)) if accept_descriptor => {
                self.0.descriptors_arrive.store(false, Relaxed);
                return self.try_get(request);
            }
            Err(error) => return Err(error),
        };
        self.0.keep(connection);
        Ok(reply)
    }

    /// Stores `artifact` without a lease. `entry`'s parts and digest are filled in from it.
    pub fn put(&self, entry: Entry, artifact: &Artifact) -> Result<(), Error> {
        let header = PutHeader { entry: Some(entry), ..PutHeader::default() };
        self.0.with_connection(|connection| calls::put(connection, header, artifact))
    }

    /// Replaces the entry of the same build with a better `artifact`, if that entry is still there.
    pub fn extend(&self, entry: Entry, artifact: &Artifact) -> Result<(), Error> {
        let header = PutHeader { entry: Some(entry), extends: true, ..PutHeader::default() };
        self.0.with_connection(|connection| calls::put(connection, header, artifact))
    }

    pub fn report_bypass(&self, request: ReportBypassRequest) -> Result<(), Error> {
        self.0.with_connection(|connection| {
            connection.call(connection.cache().report_bypass(request)).map(drop)
        })
    }

    pub fn report_audit(&self, request: ReportAuditRequest) -> Result<(), Error> {
        self.0.with_connection(|connection| {
            connection.call(connection.cache().report_audit(request)).map(drop)
        })
    }
}
