//! Streamed replies, with keep-alives while there is nothing to say.

use std::{fs::File, os::unix::fs::FileExt, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use jitcache_proto::limits::{CHUNK, KEEP_ALIVE};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

use crate::{cache::Error, lifecycle::Lifecycle};

/// How long a client may leave a reply unread before its request is dropped.
const MAX_UNREAD: Duration = Duration::from_secs(60);

pub type Replies<T> = BoxStream<'static, Result<T, Status>>;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let status = match &error {
            _ if error.is_too_large() => Self::resource_exhausted,
            Error::Store(error) if error.is_disk_full() => Self::resource_exhausted,
            Error::Crowded | Error::TooManyBans => Self::resource_exhausted,
            Error::Banned | Error::Revoked | Error::Untrusted | Error::NoRemote => {
                Self::failed_precondition
            }
            Error::Store(_) | Error::Remote(_) | Error::Stuck | Error::Interrupted(_) => {
                Self::unavailable
            }
            Error::Denied(_) => Self::permission_denied,
            Error::NoLease | Error::NoEntry => Self::not_found,
            _ => Self::invalid_argument,
        };
        status(error.to_string())
    }
}

pub struct Replier<T>(mpsc::Sender<Result<T, Status>>);

/// Answers a request from a task of its own. The daemon is not idle while that runs.
pub fn stream<T: Send + 'static, F: Future<Output = Result<(), Status>> + Send + 'static>(
    lifecycle: &Lifecycle,
    answer: impl FnOnce(Replier<T>) -> F,
) -> Response<Replies<T>> {
    let (sender, receiver) = mpsc::channel(1);
    let answer = answer(Replier(sender.clone()));
    lifecycle.spawn(async move {
        if let Err(status) = answer.await {
            // The client may be gone.
            let _ = timeout(MAX_UNREAD, sender.send(Err(status))).await;
        }
    });
    Response::new(ReceiverStream::new(receiver).boxed())
}

impl<T> Replier<T> {
    pub async fn send(&self, reply: T) -> Result<(), Status> {
        self.0.send_timeout(Ok(reply), MAX_UNREAD).await.map_err(|_| gone())
    }

    /// Awaits `work`, sending `keep_alive` now and then.
    pub async fn busy<R>(&self, keep_alive: impl Fn() -> T, work: impl Future<Output = R>) -> R {
        let mut work = pin!(work);
        loop {
            match timeout(KEEP_ALIVE, &mut work).await {
                Ok(result) => return result,
                // A client that has not read the last reply needs no other.
                Err(_) => drop(self.0.try_send(Ok(keep_alive()))),
            }
        }
    }

    /// Awaits `work`, or drops it when the client goes.
    pub async fn while_wanted<R>(&self, work: impl Future<Output = R>) -> Result<R, Status> {
        tokio::select! {
            result = work => Ok(result),
            () = self.0.closed() => Err(gone()),
        }
    }

    /// Sends the `size` bytes of `file`.
    pub async fn send_file(
        &self,
        file: File,
        size: u64,
        wrap: impl Fn(Bytes) -> T,
    ) -> Result<(), Status> {
        let file = Arc::new(file);
        for offset in (0..size).step_by(CHUNK) {
            let file = file.clone();
            let read = tokio::task::spawn_blocking(move || {
                let mut chunk = vec![0; CHUNK.min((size - offset) as usize)];
                file.read_exact_at(&mut chunk, offset).map(|()| chunk)
            });
            let chunk = read.await.map_err(Error::from)?.map_err(|error| {
                Status::unavailable(format!("the entry's file cannot be read: {error}"))
            })?;
            self.send(wrap(chunk.into())).await?;
        }
        Ok(())
    }
}

fn gone() -> Status {
    Status::cancelled("the client has gone, or does not read")
}
