//! Accepts connections, and establishes who made them.

use std::{
    io,
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use jitcache_proto::{
    DESCRIPTORS,
    limits::MAX_MESSAGE,
    v1::{admin_server::AdminServer, cache_server::CacheServer},
};
use rustix::{net::sockopt, process::Pid};
use tokio::{
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;
use tonic::service::Routes;

use super::{
    Access, Service,
    connection::{Connection, INTRODUCTION, Identity, Shared},
    listeners::Listener,
    passing::Socket,
    peer::Peer,
    quota::{Holder, Permit, Quotas},
};
use crate::cache::Session;

pub struct Server {
    shared: Arc<Shared>,
    connections: TaskTracker,
}

impl Server {
    pub async fn new(
        service: Service,
        access: Access,
        connections_per_user: usize,
    ) -> Result<Arc<Self>, tonic_reflection::server::Error> {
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
            .add_service(AdminServer::new(service.clone()))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .prepare();
        let quotas = Quotas::new(connections_per_user);
        let (crowded, closing, connections) = Default::default();
        let shared = Arc::new(Shared { service, routes, access, quotas, crowded, closing });
        Ok(Arc::new(Self { shared, connections }))
    }

    /// Accepts connections from now on.
    pub fn listen(self: &Arc<Self>, listener: Listener) -> io::Result<()> {
        let server = self.clone();
        match listener {
            Listener::Unix(socket) => {
                socket.set_nonblocking(true)?;
                let socket = UnixListener::from_std(socket)?;
                tokio::spawn(async move {
                    loop {
                        let (stream, _) = server.accept(|| socket.accept()).await;
                        server.admit_local(stream);
                    }
                });
            }
            Listener::Tcp { socket, tls } => {
                socket.set_nonblocking(true)?;
                let socket = TcpListener::from_std(socket)?;
                tokio::spawn(async move {
                    loop {
                        let (stream, from) = server.accept(|| socket.accept()).await;
                        server.admit_remote(stream, from.ip(), tls);
                    }
                });
            }
        }
        Ok(())
    }

    /// Lets the last replies go out.
    pub async fn close(&self) {
        self.shared.closing.cancel();
        self.connections.close();
        // An idle client reads nothing, and so never agrees to close.
        let _ = timeout(Duration::from_millis(100), self.connections.wait()).await;
    }

    async fn accept<T, F: Future<Output = io::Result<T>>>(&self, accept: impl Fn() -> F) -> T {
        loop {
            let error = match accept().await {
                Ok(accepted) => return accepted,
                Err(error) => error,
            };
            tracing::debug!(%error, "a connection was not accepted");
            if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
                self.shared.service.cache.problems.out_of_descriptors();
                self.shared.crowded.notify_waiters();
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    fn new_session(&self) -> Arc<Mutex<Session>> {
        Arc::new(self.shared.service.cache.sessions.default.clone().into())
    }

    fn admit_local(&self, stream: UnixStream) {
        let caller = self.shared.access.local(&stream);
        let namespace = caller.as_ref().map(|caller| caller.namespace.clone());
        let Some(permit) =
            self.shared.quotas.permit(namespace.map_or(Holder::Stranger(None), Holder::Known))
        else {
            return;
        };
        let pid = stream.peer_cred().ok().and_then(|peer| Pid::from_raw(peer.pid()?));
        let socket = Socket::new(stream);
        let peer = caller.map(|caller| Peer {
            caller,
            pid,
            socket: Arc::downgrade(&socket),
            session: self.new_session(),
        });
        if peer.is_ok() {
            // A launcher only connects, and counts on the daemon to stay for its program.
            self.shared.service.lifecycle.note_request();
        }
        let connection =
            Connection::new(self.shared.clone(), Identity::Local(peer.map(Arc::new)), permit);
        self.connections.spawn(connection.serve(socket.transport()));
    }

    fn admit_remote(self: &Arc<Self>, stream: TcpStream, from: IpAddr, tls: bool) {
        let Some(permit) = self.shared.quotas.permit(Holder::Stranger(Some(from))) else { return };
        let serve = self.clone().serve_remote(stream, tls, permit);
        self.connections.spawn(async move {
            if let Err(error) = serve.await {
                tracing::debug!(%from, %error, "a connection failed its handshake");
            }
        });
    }

    async fn serve_remote(
        self: Arc<Self>,
        stream: TcpStream,
        tls: bool,
        permit: Permit,
    ) -> io::Result<()> {
        let session = self.new_session();
        stream.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        if !tls {
            Connection::new(self.shared.clone(), Identity::Remote(None, session), permit)
                .serve(stream)
                .await;
        } else if let Some(acceptor) = &self.shared.access.tls {
            let stream = timeout(INTRODUCTION, acceptor.accept(stream)).await??;
            let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let caller =
                certificate.and_then(|certificate| self.shared.access.certified(certificate));
            Connection::new(self.shared.clone(), Identity::Remote(caller, session), permit)
                .serve(stream)
                .await;
        }
        Ok(())
    }
}
