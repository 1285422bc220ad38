//! The cache as a runtime sees it: calls from any thread, on connections that are kept.

use std::{
    process,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use jitcache_proto::{
    job::Job,
    limits::MAX_SILENCE,
    v1::{
        Candidates, Entry, GetRequest, PutHeader, RenewRequest, ReportAuditRequest,
        ReportBypassRequest,
    },
};

use crate::{
    Artifact, Connection, Endpoint, Error, Hit, Lease,
    calls::{self, Answer, NO_DESCRIPTOR},
    discovery::{await_start, is_absent},
    without_signals,
};

/// Connections that are kept open between calls.
const MAX_IDLE: usize = 2;
/// The time between two tries of a daemon that has fallen silent.
const RETRY: Duration = Duration::from_secs(1);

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
/// It connects when first used. Once the daemon has been silent for [`MAX_SILENCE`], every call on
/// every thread fails at once, until a thread of ours finds that it answers again. So a frozen
/// daemon costs a process that time and no more.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    endpoint: Endpoint,
    job: Job,
    /// Only ever tried, never waited for: a `fork` can leave it locked for ever.
    idle: Mutex<Vec<Connection>>,
    given_up: Arc<AtomicBool>,
    /// The process in which a thread is waiting for the daemon to come back, or 0.
    watcher: AtomicU32,
    /// False after a descriptor was lost on the way, as through a proxy.
    descriptors_arrive: AtomicBool,
}

impl Client {
    /// With the remote store and the keys that this process's variables name.
    pub fn new(endpoint: Endpoint) -> Self {
        Self::for_job(endpoint, Job::from_env())
    }

    pub fn for_job(endpoint: Endpoint, job: Job) -> Self {
        Self(Arc::new(Shared {
            descriptors_arrive: matches!(endpoint, Endpoint::Unix(_)).into(),
            endpoint,
            job,
            idle: Mutex::default(),
            given_up: Arc::default(),
            watcher: AtomicU32::new(0),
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

    /// Closes the connections that are kept. A later call connects again.
    pub fn disconnect(&self) {
        _ = self.0.idle.try_lock().map(|mut idle| idle.clear());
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
        self.try_get(request).inspect_err(|_| self.watch_if_silent())
    }

    fn try_get(&self, request: &GetRequest) -> Result<Reply, Error> {
        let accept_descriptor = self.0.descriptors_arrive.load(Relaxed);
        let mut connection = self.take()?;
        let answer =
            calls::get(&mut connection, GetRequest { accept_descriptor, ..request.clone() });
        let reply = match answer {
            Ok(Answer::Hit(hit)) => Reply::Hit(hit),
            Ok(Answer::Candidates(candidates)) => Reply::Candidates(candidates),
            Ok(Answer::Miss(miss)) if miss.busy => Reply::Busy,
            Ok(Answer::Miss(_)) => Reply::Miss,
            Ok(Answer::Lease(terms, stream)) => {
                return Ok(Reply::Lease(Lease::hold(self.clone(), connection, terms, stream)));
            }
            Err(Error::Protocol(NO_DESCRIPTOR)) if accept_descriptor => {
                self.0.descriptors_arrive.store(false, Relaxed);
                return self.try_get(request);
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

    /// Replaces the entry of the same build with a better `artifact`, if that entry is still there.
    pub fn extend(&self, entry: Entry, artifact: &Artifact) -> Result<(), Error> {
        let header = PutHeader { entry: Some(entry), extends: true, ..PutHeader::default() };
        self.with_connection(|connection| calls::put(connection, header, artifact))
    }

    pub fn report_bypass(&self, request: ReportBypassRequest) -> Result<(), Error> {
        self.with_connection(|connection| {
            connection.call(connection.cache().report_bypass(request)).map(drop)
        })
    }

    pub fn report_audit(&self, request: ReportAuditRequest) -> Result<(), Error> {
        self.with_connection(|connection| {
            connection.call(connection.cache().report_audit(request)).map(drop)
        })
    }

    fn with_connection(
        &self,
        call: impl FnOnce(&mut Connection) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let called = self.take().and_then(|mut it| call(&mut it).map(|()| self.keep(it)));
        called.inspect_err(|_| self.watch_if_silent())
    }

    /// Starts the thread that waits for a silent daemon, unless this process has it.
    pub(crate) fn watch_if_silent(&self) {
        let Shared { given_up, watcher, .. } = &*self.0;
        if given_up.load(Relaxed) && watcher.swap(process::id(), Relaxed) != process::id() {
            let shared = Arc::downgrade(&self.0);
            if without_signals(|thread| thread.spawn(move || watch(&shared))).is_err() {
                watcher.store(0, Relaxed);
            }
        }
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
        let open = || Connection::open_sharing(endpoint, MAX_SILENCE, Arc::clone(given_up));
        let mut connection = open().or_else(|error| match (&error, endpoint) {
            (Error::Unreachable { cause, .. }, Endpoint::Unix(socket)) if is_absent(cause) => {
                await_start(socket);
                open()
            }
            _ => Err(error),
        })?;
        connection.hello(&self.0.job)?;
        Ok(connection)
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

fn watch(shared: &Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        // Any answer will do, and so will a daemon that is gone: asking that one costs nothing.
        let answer = Connection::open(&shared.endpoint, MAX_SILENCE)
            .and_then(|mut it| it.call(it.cache().renew(RenewRequest::default())));
        if !matches!(answer, Err(Error::Silent(_))) {
            shared.given_up.store(false, Relaxed);
            shared.watcher.store(0, Relaxed);
            return;
        }
        thread::sleep(RETRY);
    }
}
