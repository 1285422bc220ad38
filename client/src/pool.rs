//! The connections that a client and its leases share, and the wait for a silent daemon to come back.

use std::{
    process,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use jitcache_proto::{job::Job, limits::MAX_SILENCE, v1::RenewRequest};

use crate::{
    Connection, Endpoint, Error,
    discovery::{await_start, is_absent},
    without_signals,
};

/// Connections that are kept open between calls.
const MAX_IDLE: usize = 2;
/// The time between two tries of a daemon that has fallen silent.
const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Pool {
    endpoint: Endpoint,
    job: Job,
    /// Only ever tried, never waited for: a `fork` can leave it locked for ever.
    idle: Mutex<Vec<Connection>>,
    given_up: Arc<AtomicBool>,
    /// The process in which a thread is waiting for the daemon to come back, or 0.
    watcher: AtomicU32,
    /// False after a descriptor was lost on the way, as through a proxy.
    pub descriptors_arrive: AtomicBool,
}

impl Pool {
    pub fn new(endpoint: Endpoint, job: Job) -> Arc<Self> {
        Arc::new(Self {
            descriptors_arrive: matches!(endpoint, Endpoint::Unix(_)).into(),
            endpoint,
            job,
            idle: Mutex::default(),
            given_up: Arc::default(),
            watcher: AtomicU32::new(0),
        })
    }

    pub fn connect(self: &Arc<Self>) -> Result<(), Error> {
        let is_kept = self.idle.try_lock().is_ok_and(|idle| !idle.is_empty());
        if is_kept && !self.given_up.load(Relaxed) {
            Ok(())
        } else {
            self.with_connection(|_| Ok(()))
        }
    }

    pub fn disconnect(&self) {
        _ = self.idle.try_lock().map(|mut idle| idle.clear());
    }

    pub fn with_connection(
        self: &Arc<Self>,
        call: impl FnOnce(&mut Connection) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let called = self.take().and_then(|mut it| call(&mut it).map(|()| self.keep(it)));
        called.inspect_err(|_| self.watch_if_silent())
    }

    /// Starts the thread that waits for a silent daemon, unless this process has it.
    pub fn watch_if_silent(self: &Arc<Self>) {
        let Self { given_up, watcher, .. } = &**self;
        if given_up.load(Relaxed) && watcher.swap(process::id(), Relaxed) != process::id() {
            let pool = Arc::downgrade(self);
            if without_signals(|thread| thread.spawn(move || watch(&pool))).is_err() {
                watcher.store(0, Relaxed);
            }
        }
    }

    pub fn take(&self) -> Result<Connection, Error> {
        let Self { endpoint, idle, given_up, .. } = self;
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
        connection.hello(&self.job)?;
        Ok(connection)
    }

    /// Takes back a connection whose last call ended well.
    pub fn keep(&self, connection: Connection) {
        if let Ok(mut idle) = self.idle.try_lock()
            && idle.len() < MAX_IDLE
        {
            idle.push(connection);
        }
    }
}

fn watch(pool: &Weak<Pool>) {
    while let Some(pool) = pool.upgrade() {
        // Any answer will do, and so will a daemon that is gone: asking that one costs nothing.
        let answer = Connection::open(&pool.endpoint, MAX_SILENCE)
            .and_then(|mut it| it.call(it.cache().renew(RenewRequest::default())));
        if !matches!(answer, Err(Error::Silent(_))) {
            pool.given_up.store(false, Relaxed);
            pool.watcher.store(0, Relaxed);
            return;
        }
        thread::sleep(RETRY);
    }
}
