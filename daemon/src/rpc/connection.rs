//! One HTTP/2 connection: it ties each request to a caller and a quota, and closes when it must.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{Arc, Mutex, OnceLock, Weak},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Notify,
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body, service::Routes};
use tower_service::Service as _;

use super::{
    Access, Service, intake,
    peer::Peer,
    quota::{Holder, Permit, Quota, Quotas},
};
use crate::{cache::Session, namespace::Caller, sync::lock};

/// How long a connection may stay without showing who made it.
pub const INTRODUCTION: Duration = Duration::from_secs(10);
/// When connections are short, one that has been unused for this long is closed. A client that
/// finds its connection closed opens another.
const IDLE: Duration = Duration::from_millis(500);
/// What a client may send on one request before the daemon reads it.
const WINDOW: u32 = 128 << 10;
/// The one call that needs no credential over TCP, for the probes of an orchestrator.
const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";

pub enum Identity {
    Local(Result<Arc<Peer>, Status>),
    /// With the caller that its certificate names.
    Remote(Option<Caller>, Arc<Mutex<Session>>),
}

struct State {
    permit: Permit,
    introduced: bool,
    requests: usize,
    last_used: Instant,
}

/// What all of a server's connections use.
pub struct Shared {
    pub service: Service,
    pub routes: Routes,
    pub access: Access,
    pub quotas: Quotas,
    /// Asks all idle connections to close.
    pub crowded: Notify,
    pub closing: CancellationToken,
}

pub struct Connection {
    shared: Arc<Shared>,
    identity: Identity,
    /// A connection outlives the token that it began with.
    pod: OnceLock<Caller>,
    state: Mutex<State>,
}

/// A request, from its arrival until its reply is sent.
struct InFlight {
    connection: Arc<Connection>,
    _permit: OwnedSemaphorePermit,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut state = lock(&self.connection.state);
        state.requests -= 1;
        state.last_used = Instant::now();
    }
}

impl Connection {
    pub fn new(shared: Arc<Shared>, identity: Identity, permit: Permit) -> Arc<Self> {
        let introduced = matches!(identity, Identity::Local(Ok(_)));
        let state = State { permit, introduced, requests: 0, last_used: Instant::now() };
        Arc::new(Self { shared, identity, pod: OnceLock::new(), state: state.into() })
    }

    pub async fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let streams = self.shared.quotas.limit as u32;
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.auto_date_header(false)
            .max_concurrent_streams(streams)
            .max_pending_accept_reset_streams(streams as usize)
            .initial_stream_window_size(WINDOW)
            // Requests that wait must not hold up the others on their connection.
            .initial_connection_window_size(WINDOW.saturating_mul(streams).min(i32::MAX as u32))
            .max_frame_size(WINDOW);
        let handler = service_fn(|request| self.clone().handle(request));
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), handler));
        // In a set of its own, this is polled only when woken: it takes locks that all share.
        let mut end = FuturesUnordered::from_iter([self
            .shared
            .closing
            .run_until_cancelled(self.until_evicted())]);
        let closed = tokio::select! {
            biased;
            closed = connection.as_mut() => closed,
            Some(evicted) = end.next() => {
                if evicted.is_some() {
                    return;
                }
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = closed {
            tracing::debug!(%error, "a connection broke");
        }
    }

    /// Returns when this connection should make way for others.
    async fn until_evicted(&self) {
        let mut introduction = pin!(sleep(INTRODUCTION));
        loop {
            let (quota, introduced) = {
                let state = lock(&self.state);
                (state.permit.quota.clone(), state.introduced)
            };
            tokio::select! {
                () = self.shared.crowded.notified() => {}
                () = quota.crowded.notified() => {}
                () = introduction.as_mut(), if !introduced => {
                    if lock(&self.state).introduced { continue } else { return }
                }
            }
            let state = lock(&self.state);
            if state.requests == 0 && state.last_used.elapsed() >= IDLE {
                return;
            }
        }
    }

    async fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        if matches!(self.identity, Identity::Remote(..))
            && self.pod.get().is_none()
            && let Some(pod) = self.shared.access.pod(request.headers()).await
        {
            _ = self.pod.set(pod);
        }
        let (in_flight, request) = match self.admit(request) {
            Ok(admitted) => admitted,
            Err(refusal) => return Ok(refusal.into_http()),
        };
        let response = self.shared.routes.clone().call(request).await?;
        Ok(response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                let _lives_as_long_as_the_reply = &in_flight;
                frame
            }))
        }))
    }

    fn admit(
        self: &Arc<Self>,
        mut request: Request<Incoming>,
    ) -> Result<(InFlight, Request<Body>), Status> {
        let (peer, quota) = match &self.identity {
            Identity::Local(peer) => (Some(peer.clone()?), lock(&self.state).permit.quota.clone()),
            Identity::Remote(certified, session) => {
                match self.shared.access.remote(
                    request.headers(),
                    certified.as_ref(),
                    self.pod.get(),
                ) {
                    Ok(caller) => {
                        let quota = self.introduce(&caller)?;
                        (
                            Some(
                                Peer {
                                    caller,
                                    pid: None,
                                    socket: Weak::new(),
                                    session: session.clone(),
                                }
                                .into(),
                            ),
                            quota,
                        )
                    }
                    Err(_) if request.uri().path() == HEALTH_CHECK => {
                        (None, lock(&self.state).permit.quota.clone())
                    }
                    Err(refusal) => return Err(refusal),
                }
            }
        };
        let permit = quota.requests.clone().try_acquire_owned();
        let permit =
            permit.map_err(|_| Status::resource_exhausted("this user has too many requests"))?;
        if let Some(peer) = peer {
            self.shared.service.lifecycle.note_request();
            request.extensions_mut().insert(peer);
        }
        lock(&self.state).requests += 1;
        let in_flight = InFlight { connection: self.clone(), _permit: permit };
        Ok((in_flight, request.map(|body| intake::guard(body, quota.intake.clone()))))
    }

    /// `caller`'s quota. A connection counts against that of its first caller.
    fn introduce(&self, caller: &Caller) -> Result<Arc<Quota>, Status> {
        let holder = Holder::Known(caller.namespace.clone());
        let mut state = lock(&self.state);
        if !state.introduced {
            let permit = self.shared.quotas.permit(holder.clone());
            state.permit = permit
                .ok_or_else(|| Status::resource_exhausted("this user has too many connections"))?;
            state.introduced = true;
        }
        Ok(self.shared.quotas.of(holder))
    }
}
