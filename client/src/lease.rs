//! The right to be a key's one builder.

use std::{
    io,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread::JoinHandle,
    time::Duration,
};

use jitcache_proto::v1::{
    self, Bypass, Entry, GetResponse, PutHeader, ReleaseRequest, RenewRequest,
};
use tonic::Streaming;

use crate::{Artifact, Client, Connection, Error, calls, without_signals};

/// A lease, which a thread renews while its holder builds. Dropping it hands it to a waiter.
pub struct Lease {
    id: u64,
    client: Client,
    stop: Stop,
    renewer: JoinHandle<Connection>,
    /// The daemon ends the lease when this closes.
    stream: Box<Streaming<GetResponse>>,
}

type Signal = Arc<(Mutex<bool>, Condvar)>;

/// Stops the renewals when dropped.
struct Stop(Signal);

impl Drop for Stop {
    fn drop(&mut self) {
        *self.0.0.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.0.1.notify_one();
    }
}

/// Sleeps for `time` at most. Returns whether the signal came.
fn is_stopped(signal: &Signal, time: Duration) -> bool {
    let stopped = signal.0.lock().unwrap_or_else(PoisonError::into_inner);
    signal.1.wait_timeout_while(stopped, time, |stopped| !*stopped).map_or(true, |woken| *woken.0)
}

impl Lease {
    pub(crate) fn hold(
        client: Client,
        mut connection: Connection,
        terms: v1::Lease,
        stream: Box<Streaming<GetResponse>>,
    ) -> Result<Self, Error> {
        let signal = Signal::default();
        let stop = Stop(Arc::clone(&signal));
        let interval = Duration::from_millis(terms.renew_millis.max(10).into());
        let renew = move || {
            while !is_stopped(&signal, interval) {
                let renewal = RenewRequest { lease: terms.id };
                if connection.call(connection.cache().renew(renewal)).is_err() {
                    break;
                }
            }
            connection
        };
        let renewer = without_signals(|thread| thread.spawn(renew))?;
        Ok(Self { id: terms.id, client, stop, renewer, stream })
    }

    /// Stores the result, as [`Client::put`] does, and wakes the waiters.
    pub fn put(self, entry: Entry, artifact: &Artifact) -> Result<(), Error> {
        let client = self.client.clone();
        match self.end() {
            Ok(ending) => ending.with(|connection, lease| {
                let header = PutHeader { entry: Some(entry), lease, ..PutHeader::default() };
                calls::put(connection, header, artifact)
            }),
            // The daemon was restarted, or the host closed our socket. The result is still good.
            Err(_) => client.put(entry, artifact),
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
        let Self { id, client, stop, renewer, stream } = self;
        drop(stop);
        let connection = renewer.join().ok().filter(Connection::is_usable);
        let connection = connection.ok_or(io::Error::from(io::ErrorKind::NotConnected))?;
        Ok(Ending { id, client, connection, stream })
    }
}

/// A lease that is no longer renewed, before its last call.
struct Ending {
    id: u64,
    client: Client,
    connection: Connection,
    stream: Box<Streaming<GetResponse>>,
}

impl Ending {
    fn with(
        mut self,
        call: impl FnOnce(&mut Connection, u64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        call(&mut self.connection, self.id)?;
        drop(self.stream);
        self.client.keep(self.connection);
        Ok(())
    }
}
