//! The right to be a key's one builder.

use std::{
    io, mem,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread::JoinHandle,
    time::{Duration, Instant},
};

use jitcache_proto::v1::{
    self, Bypass, Entry, GetResponse, PutHeader, ReleaseRequest, RenewRequest,
};
use tonic::Streaming;

use crate::{Artifact, Connection, Error, calls, pool::Pool, without_signals};

/// A lease, which a thread renews while its holder builds. Dropping it hands it to a waiter.
pub struct Lease {
    id: u64,
    pool: Arc<Pool>,
    stop: Stop,
    renewer: Renewer,
    /// The daemon ends the lease when this closes.
    stream: Box<Streaming<GetResponse>>,
}

enum Renewer {
    Unstarted(Box<Connection>, v1::Lease),
    Running(JoinHandle<Option<Connection>>),
    Failed,
}

/// What the holder tells the renewing thread.
#[derive(Default)]
struct Orders {
    stop: bool,
    deadline: Option<Instant>,
}

type Signal = Arc<(Mutex<Orders>, Condvar)>;

/// Stops the renewals when dropped.
struct Stop(Signal);

impl Stop {
    fn order(&self, change: impl FnOnce(&mut Orders)) {
        change(&mut self.0.0.lock().unwrap_or_else(PoisonError::into_inner));
        self.0.1.notify_one();
    }
}

impl Drop for Stop {
    fn drop(&mut self) {
        self.order(|orders| orders.stop = true);
    }
}

/// Renews the lease until it is told to stop. At the deadline it closes the connection, which hands
/// the lease to a waiter.
fn renew(mut connection: Connection, terms: v1::Lease, signal: &Signal) -> Option<Connection> {
    let interval = Duration::from_millis(terms.renew_millis.max(10).into());
    let mut due = Instant::now() + interval;
    loop {
        let (orders, now) = (signal.0.lock().ok()?, Instant::now());
        if orders.stop {
            return Some(connection);
        } else if orders.deadline.is_some_and(|deadline| deadline <= now) {
            return None;
        } else if now < due {
            let until = orders.deadline.map_or(due, |deadline| deadline.min(due));
            drop(signal.1.wait_timeout(orders, until - now));
            continue;
        }
        drop(orders);
        if connection.call(connection.cache().renew(RenewRequest { lease: terms.id })).is_err() {
            return Some(connection);
        }
        due = Instant::now() + interval;
    }
}

impl Lease {
    pub(crate) fn hold(
        pool: Arc<Pool>,
        connection: Connection,
        terms: v1::Lease,
        stream: Box<Streaming<GetResponse>>,
    ) -> Self {
        let renewer = Renewer::Unstarted(connection.into(), terms);
        Self { id: terms.id, pool, stop: Stop(Signal::default()), renewer, stream }
    }

    /// Starts the thread, for a lease of [`crate::Client::get_without_thread`].
    pub fn start_renewing(&mut self) -> io::Result<()> {
        self.renewer = match mem::replace(&mut self.renewer, Renewer::Failed) {
            Renewer::Unstarted(connection, terms) => {
                let signal = Arc::clone(&self.stop.0);
                let work = move || renew(*connection, terms, &signal);
                Renewer::Running(without_signals(|thread| thread.spawn(work))?)
            }
            other => other,
        };
        Ok(())
    }

    /// Hands the lease to a waiter if it has not ended `time` from now. A result can still be put.
    pub fn end_after(&self, time: Duration) {
        self.stop.order(|orders| orders.deadline = Instant::now().checked_add(time));
    }

    /// Stores the result, as [`crate::Client::put`] does, and wakes the waiters.
    pub fn put(self, entry: Entry, artifact: &Artifact) -> Result<(), Error> {
        let pool = self.pool.clone();
        let put = |connection: &mut Connection, lease| {
            let header = PutHeader { entry: Some(entry), lease, ..PutHeader::default() };
            calls::put(connection, header, artifact)
        };
        match self.end() {
            Ok(ending) => ending.with(put),
            // The daemon was restarted, or the host closed our socket. The result is still good.
            Err(_) => pool.with_connection(|connection| put(connection, 0)),
        }
    }

    /// Tells the waiters that there is no result: the build failed, or `bypass` says why it cannot
    /// be cached.
    pub fn release(self, bypass: Option<Bypass>) -> Result<(), Error> {
        self.end()?.with(|connection, lease| {
            connection.call(connection.cache().release(ReleaseRequest { lease, bypass })).map(drop)
        })
    }

    fn end(self) -> Result<Ending, Error> {
        let Self { id, pool, stop, renewer, stream } = self;
        drop(stop);
        let connection = match renewer {
            Renewer::Unstarted(connection, _) => Some(*connection),
            Renewer::Running(thread) => thread.join().ok().flatten(),
            Renewer::Failed => None,
        };
        let connection = connection.filter(Connection::is_usable);
        let connection = connection.ok_or(io::Error::from(io::ErrorKind::NotConnected))?;
        Ok(Ending { id, pool, connection, stream })
    }
}

/// A lease that is no longer renewed, before its last call.
struct Ending {
    id: u64,
    pool: Arc<Pool>,
    connection: Connection,
    stream: Box<Streaming<GetResponse>>,
}

impl Ending {
    fn with(
        mut self,
        call: impl FnOnce(&mut Connection, u64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        call(&mut self.connection, self.id).inspect_err(|_| self.pool.watch_if_silent())?;
        drop(self.stream);
        self.pool.keep(self.connection);
        Ok(())
    }
}
