//! Bounds the memory and the time that a request's messages take, before any of them is decoded.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream::try_unfold;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use jitcache_proto::limits::{MAX_ENTRY, MAX_MESSAGE};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tonic::{Status, body::Body};

/// A gRPC message starts with a flag byte and its length.
const PREFIX: usize = 5;
/// Messages up to this size need no share of the user's memory.
const SMALL: usize = 32 << 10;
/// Only a chunk, which never comes first, can be larger than an entry's header.
const MAX_FIRST: usize = MAX_ENTRY + 1024;
/// How long a request that is not complete may be silent.
const MAX_SILENCE: Duration = Duration::from_secs(10);
/// How long a large message waits for the user's other ones.
const MAX_QUEUEING: Duration = Duration::from_secs(60);

struct Intake {
    body: Incoming,
    unread: Bytes,
    /// What is left of the current message.
    left: usize,
    limit: usize,
    memory: Arc<Semaphore>,
    /// For the largest message so far, since the decoder keeps its buffer.
    share: Option<OwnedSemaphorePermit>,
}

pub fn guard(body: Incoming, memory: Arc<Semaphore>) -> Body {
    let intake =
        Intake { body, unread: Bytes::new(), left: 0, limit: MAX_FIRST, memory, share: None };
    Body::new(StreamBody::new(try_unfold(intake, |mut intake| async move {
        Ok::<_, Status>(intake.next().await?.map(|bytes| (Frame::data(bytes), intake)))
    })))
}

impl Intake {
    /// The next bytes, never of two messages, so that each is admitted only when it is asked for.
    async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        let needed = if self.left == 0 { PREFIX } else { 1 };
        while self.unread.len() < needed {
            let frame = timeout(MAX_SILENCE, self.body.frame()).await;
            let Some(frame) =
                frame.map_err(|_| Status::deadline_exceeded("the request stalled"))?
            else {
                // The decoder complains of a message that is cut short.
                return Ok(Some(std::mem::take(&mut self.unread)).filter(|rest| !rest.is_empty()));
            };
            let data =
                frame.map_err(|e| Status::from_error(e.into()))?.into_data().unwrap_or_default();
            self.unread = if self.unread.is_empty() {
                data
            } else {
                [&self.unread[..], &data].concat().into()
            };
        }
        if let (0, &[_, a, b, c, d, ..]) = (self.left, &self.unread[..]) {
            let size = u32::from_be_bytes([a, b, c, d]);
            self.admit(size).await?;
            self.left = PREFIX + size as usize;
        }
        let bytes = self.unread.split_to(self.left.min(self.unread.len()));
        self.left -= bytes.len();
        Ok(Some(bytes))
    }

    async fn admit(&mut self, size: u32) -> Result<(), Status> {
        let limit = std::mem::replace(&mut self.limit, MAX_MESSAGE);
        if size as usize > limit {
            let excess = format!("a message is {size} bytes; the limit is {limit}");
            return Err(Status::resource_exhausted(excess));
        }
        if size as usize > self.share.as_ref().map_or(SMALL, OwnedSemaphorePermit::num_permits) {
            // Waiting with a share in hand could block all of a user's requests on each other.
            self.share = None;
            let share = timeout(MAX_QUEUEING, self.memory.clone().acquire_many_owned(size)).await;
            let busy = || Status::resource_exhausted("this user is sending too much at once");
            self.share = Some(share.ok().and_then(Result::ok).ok_or_else(busy)?);
        }
        Ok(())
    }
}
