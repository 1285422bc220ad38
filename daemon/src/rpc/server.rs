//! Accepts connections, and serves gRPC on them.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use jitcache_proto::{
    DESCRIPTORS,
    limits::MAX_MESSAGE,
    v1::{admin_server::AdminServer, cache_server::CacheServer},
};
use rustix::process::Pid;
use tokio::{
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{Status, service::Routes};
use tower_service::Service as _;

use super::{
    Service,
    passing::{Socket, Transport},
    peer::Peer,
};
use crate::namespace::{Caller, Namespace, Rights};

pub struct Server {
    service: Service,
    routes: Routes,
    connections: TaskTracker,
    closing: CancellationToken,
}

impl Server {
    pub async fn new(service: Service) -> Result<Arc<Self>, tonic_reflection::server::Error> {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<CacheServer<Service>>().await;
        reporter.set_serving::<AdminServer<Service>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let routes = Routes::new(health)
            .add_service(CacheServer::new(service.clone()).max_decoding_message_size(MAX_MESSAGE))
            .add_service(AdminServer::new(service.clone()).max_decoding_message_size(MAX_MESSAGE))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .prepare();
        let (connections, closing) = Default::default();
        Ok(Arc::new(Self { service, routes, connections, closing }))
    }

    pub async fn accept_unix(self: Arc<Self>, listener: UnixListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(self.connections.spawn(self.clone().serve(stream))),
                Err(_) => sleep(Duration::from_millis(20)).await,
            }
        }
    }

    /// Lets the last replies go out.
    pub async fn close(&self) {
        self.closing.cancel();
        self.connections.close();
        let _ = timeout(Duration::from_millis(200), self.connections.wait()).await;
    }

    async fn serve(self: Arc<Self>, stream: UnixStream) {
        self.service.lifecycle.note_request();
        let Ok(credentials) = stream.peer_cred() else { return };
        let socket = Socket::new(stream);
        let rights = Rights { read: true, write: true, publish: false, administer: true };
        let peer = (credentials.uid() == rustix::process::geteuid().as_raw()).then(|| {
            Arc::new(Peer {
                caller: Caller { namespace: Namespace::user(credentials.uid()), rights },
                pid: credentials.pid().and_then(Pid::from_raw),
                socket: Arc::downgrade(&socket),
            })
        });
        let handle = service_fn(|mut request: http::Request<Incoming>| {
            self.service.lifecycle.note_request();
            let response = peer.clone().map(|peer| {
                request.extensions_mut().insert(peer);
                self.routes.clone().call(request)
            });
            async move {
                match response {
                    Some(response) => response.await,
                    None => Ok::<_, Infallible>(
                        Status::permission_denied("this daemon serves only its owner").into_http(),
                    ),
                }
            }
        });
        let mut connection = pin!(
            http2::Builder::new(TokioExecutor::new())
                .auto_date_header(false)
                .serve_connection(TokioIo::new(Transport(socket)), handle)
        );
        tokio::select! {
            _ = connection.as_mut() => return,
            () = self.closing.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}
