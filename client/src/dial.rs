//! Opens a socket to a daemon that we trust, within a deadline.

use std::{
    io,
    mem::MaybeUninit,
    net::{TcpStream, ToSocketAddrs},
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
    ptr,
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use rustix::{
    io::Errno,
    net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt},
};

use crate::{Endpoint, Error, endpoint::variable, without_signals};

/// A connected, non-blocking socket, and on a Unix socket the daemon's user.
pub(crate) fn dial(
    endpoint: &Endpoint,
    patience: Duration,
) -> Result<(OwnedFd, Option<u32>), Error> {
    let socket = match endpoint {
        Endpoint::Unix(path) => unix(path, patience),
        Endpoint::Tcp { host, port, .. } => tcp(host.clone(), *port, patience),
    };
    let socket = socket.map_err(|cause| match cause.kind() {
        io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => Error::Silent(patience),
        _ => Error::Unreachable { endpoint: endpoint.clone(), cause },
    })?;
    let user = matches!(endpoint, Endpoint::Unix(_)).then(|| peer_uid(&socket)).transpose()?;
    if let Some(uid) = user.filter(|uid| !is_trusted(*uid)) {
        return Err(Error::Untrusted { endpoint: endpoint.clone(), uid });
    }
    rustix::io::ioctl_fionbio(&socket, true).map_err(io::Error::from)?;
    Ok((socket, user))
}

fn unix(path: &Path, patience: Duration) -> io::Result<OwnedFd> {
    let address = SocketAddrUnix::new(path)?;
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // `connect` waits when a frozen daemon's backlog is full. It does so in steps, because a
    // signal would start one long wait afresh.
    let step = patience / 16;
    sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(step))?;
    for _ in 0..16 {
        match net::connect(&socket, &address) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            result => return Ok(result.map(|()| socket)?),
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// Name resolution has no deadline of its own, so it runs on a thread that we can walk away from.
fn tcp(host: String, port: u16, patience: Duration) -> io::Result<OwnedFd> {
    let outcome = Arc::new((Mutex::new(None), Condvar::new()));
    let report = Arc::clone(&outcome);
    let connect = move || {
        let stream = first_that_answers(&host, port, patience);
        if let Ok(mut slot) = report.0.lock() {
            *slot = Some(stream);
            report.1.notify_one();
        }
    };
    without_signals(|thread| thread.spawn(connect))?;
    let waited = outcome.0.lock().ok().and_then(|slot| {
        outcome.1.wait_timeout_while(slot, patience, |slot| slot.is_none()).ok()?.0.take()
    });
    let stream = waited.ok_or(io::ErrorKind::TimedOut)??;
    stream.set_nodelay(true)?;
    Ok(stream.into())
}

fn first_that_answers(host: &str, port: u16, patience: Duration) -> io::Result<TcpStream> {
    let addresses = (host, port).to_socket_addrs()?;
    let each = patience / addresses.len().max(1) as u32;
    let mut last = io::ErrorKind::AddrNotAvailable.into();
    for address in addresses {
        match TcpStream::connect_timeout(&address, each) {
            Ok(stream) => return Ok(stream),
            Err(error) => last = error,
        }
    }
    Err(last)
}

/// Through libc, because a daemon outside our container has process id 0, which rustix forbids.
fn peer_uid(socket: &OwnedFd) -> io::Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: `peer` is as large as `size` says.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, option, (&raw mut peer).cast(), &mut size)
    };
    if status == 0 { Ok(peer.uid) } else { Err(io::Error::last_os_error()) }
}

fn is_trusted(uid: u32) -> bool {
    uid == 0
        || uid == rustix::process::geteuid().as_raw()
        || variable("JITCACHE_TRUSTED_UID").is_some_and(|set| set == Path::new(&uid.to_string()))
        || service_account() == Some(uid)
}

fn service_account() -> Option<u32> {
    let (mut account, mut text, mut found) = (MaybeUninit::uninit(), [0; 4096], ptr::null_mut());
    // SAFETY: the buffers are as large as stated, and `found` is null or points into them.
    unsafe {
        let name = c"jitcache".as_ptr();
        libc::getpwnam_r(name, account.as_mut_ptr(), text.as_mut_ptr(), text.len(), &mut found);
        found.as_ref().map(|account| account.pw_uid)
    }
}
