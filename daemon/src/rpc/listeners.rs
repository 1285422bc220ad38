//! The sockets that the daemon listens on: its own, and those that systemd passes.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    os::unix::net::UnixListener,
};

use listenfd::ListenFd;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use super::socket_file::{self, SocketFile};
use crate::settings::{Endpoint, Settings};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65535;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is nowhere to listen; give --listen unix:PATH")]
    Nowhere,
    #[error("{0} is plain TCP beyond loopback; use https://, or give --allow-plain-tcp")]
    Plain(SocketAddr),
    #[error("https://{0} needs a [tls] table in the --config file")]
    NoTls(SocketAddr),
    #[error("nobody could use {0}: the --config file has no [[credential]]")]
    NoCredential(SocketAddr),
    #[error("a socket that was passed to the daemon is not a Unix or TCP listener: {0}")]
    Passed(io::Error),
    #[error("cannot listen on {0}: {1}")]
    Tcp(SocketAddr, io::Error),
    #[error(transparent)]
    Unix(#[from] socket_file::Error),
}

pub enum Listener {
    Unix(UnixListener),
    Tcp { socket: TcpListener, tls: bool },
}

/// Where the daemon will listen, checked before it opens its store.
pub struct Plan(Vec<(Endpoint, Option<Listener>)>);

/// Dropping this takes the daemon's own sockets out of the file system.
#[derive(Default)]
pub struct Listeners {
    pub sockets: Vec<(Endpoint, Listener)>,
    pub files: Vec<SocketFile>,
}

impl Plan {
    pub fn new(settings: &Settings, mut passed: ListenFd) -> Result<Self, Error> {
        let mut plan = Vec::new();
        for index in 0..passed.len() {
            plan.extend(inherit(&mut passed, index, settings).map_err(Error::Passed)?);
        }
        for endpoint in &settings.listen {
            if !plan.iter().any(|(known, _)| known == endpoint) {
                plan.push((endpoint.clone(), None));
            }
        }
        for (endpoint, _) in &plan {
            let &Endpoint::Tcp { address, tls } = endpoint else { continue };
            if !tls {
                check_plain(address, settings)?;
            } else if settings.tls.is_none() {
                return Err(Error::NoTls(address));
            }
            if !settings.has_network_clients() {
                return Err(Error::NoCredential(address));
            }
        }
        if let Some(metrics) = settings.metrics {
            check_plain(metrics.0, settings)?;
        }
        if plan.is_empty() { Err(Error::Nowhere) } else { Ok(Self(plan)) }
    }

    pub fn first(&self) -> &Endpoint {
        &self.0[0].0
    }

    /// The daemon's own Unix sockets come last, so that they appear only when nothing else can fail.
    pub fn bind(mut self, shared: bool) -> Result<Listeners, Error> {
        self.0.sort_by_key(|(endpoint, _)| matches!(endpoint, Endpoint::Unix(_)));
        let mut listeners = Listeners::default();
        for (mut endpoint, passed) in self.0 {
            let listener = match (passed, &mut endpoint) {
                (Some(listener), _) => listener,
                (None, Endpoint::Unix(path)) => {
                    let (file, socket) = SocketFile::bind(path, shared)?;
                    listeners.files.push(file);
                    Listener::Unix(socket)
                }
                (None, Endpoint::Tcp { address, tls }) => {
                    let socket = bind_tcp(*address)?;
                    *address = socket.local_addr().unwrap_or(*address);
                    Listener::Tcp { socket, tls: *tls }
                }
            };
            listeners.sockets.push((endpoint, listener));
        }
        Ok(listeners)
    }
}

/// Unlike `TcpListener::bind`, this has room for a whole job's connections at once.
pub fn bind_tcp(address: SocketAddr) -> Result<TcpListener, Error> {
    let bind = || {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        rustix::net::bind(&socket, &address)?;
        rustix::net::listen(&socket, BACKLOG)?;
        Ok(socket.into())
    };
    bind().map_err(|error| Error::Tcp(address, error))
}

fn check_plain(address: SocketAddr, settings: &Settings) -> Result<(), Error> {
    let allowed = settings.allow_plain_tcp || address.ip().to_canonical().is_loopback();
    if allowed { Ok(()) } else { Err(Error::Plain(address)) }
}

/// A passed TCP socket speaks TLS if the daemon has a certificate.
fn inherit(
    passed: &mut ListenFd,
    index: usize,
    settings: &Settings,
) -> io::Result<Option<(Endpoint, Option<Listener>)>> {
    if let Ok(Some(socket)) = passed.take_unix_listener(index) {
        let path = socket.local_addr()?.as_pathname().map(Into::into).unwrap_or_default();
        return Ok(Some((Endpoint::Unix(path), Some(Listener::Unix(socket)))));
    }
    let Some(socket) = passed.take_tcp_listener(index)? else { return Ok(None) };
    let (address, tls) = (socket.local_addr()?, settings.tls.is_some());
    Ok(Some((Endpoint::Tcp { address, tls }, Some(Listener::Tcp { socket, tls }))))
}
