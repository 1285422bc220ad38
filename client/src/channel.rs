//! gRPC over one HTTP/2 connection, on whatever runs its tasks.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use http::{HeaderValue, Request, Response, Uri};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::TokioIo;
use jitcache_proto::{
    limits::MAX_MESSAGE,
    v1::{admin_client::AdminClient, cache_client::CacheClient},
};
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::body::Body;

use crate::{Endpoint, Error, credentials};

pub(crate) type Task<T = ()> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Takes a connection's background tasks.
#[derive(Clone)]
pub(crate) struct Spawner(pub Arc<dyn Fn(Task) + Send + Sync>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, task: F) {
        (self.0)(Box::pin(task));
    }
}

trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// The transport of the generated clients.
#[derive(Clone, Debug)]
pub struct Channel {
    sender: http2::SendRequest<Body>,
    origin: Uri,
    authorization: Option<HeaderValue>,
}

impl Channel {
    pub(crate) async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        endpoint: &Endpoint,
        spawner: Spawner,
    ) -> Result<Self, Error> {
        let mut stream: Box<dyn Transport> = Box::new(stream);
        let (mut origin, mut authorization) = (Uri::from_static("http://localhost"), None);
        if let Endpoint::Tcp { host, tls, .. } = endpoint {
            let malformed = || Error::Endpoint(crate::NoEndpoint(endpoint.to_string()));
            origin = endpoint.to_string().parse().map_err(|_| malformed())?;
            authorization = credentials::authorization()?;
            if *tls {
                let name = host.clone().try_into().map_err(|_| malformed())?;
                stream = Box::new(credentials::tls()?.connect(name, stream).await?);
            }
        }
        let (sender, connection) = http2::Builder::new(spawner.clone())
            .initial_stream_window_size(MAX_MESSAGE as u32)
            .initial_connection_window_size(4 * MAX_MESSAGE as u32)
            .max_frame_size(1 << 20)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        // A failure of the connection reaches the calls that it ends.
        (spawner.0)(Box::pin(async { _ = connection.await }));
        Ok(Self { sender, origin, authorization })
    }

    pub fn cache(&self) -> CacheClient<Self> {
        CacheClient::with_origin(self.clone(), self.origin.clone())
    }

    pub fn admin(&self) -> AdminClient<Self> {
        AdminClient::with_origin(self.clone(), self.origin.clone())
    }
}

impl tower_service::Service<Request<Body>> for Channel {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = Task<hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.sender.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(http::header::AUTHORIZATION, authorization.clone());
        }
        Box::pin(self.sender.send_request(request))
    }
}
