//! The other end of a connection.

use std::{
    fs::File,
    future::pending,
    sync::{Arc, Mutex, Weak},
};

use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};
use tokio::io::{Interest, unix::AsyncFd};
use tonic::{Request, Status};

use super::passing::Socket;
use crate::{cache::Session, namespace::Caller, sync::lock};

pub struct Peer {
    pub caller: Caller,
    /// Unknown over TCP, and from a PID namespace that the daemon cannot see into.
    pub pid: Option<Pid>,
    /// Dangles over TCP.
    pub socket: Weak<Socket>,
    /// What the connection's last Hello made of its job's settings.
    pub session: Arc<Mutex<Session>>,
}

impl Peer {
    /// Splits a request into its sender and its message.
    pub fn of<T>(request: Request<T>) -> Result<(Arc<Self>, T), Status> {
        let (_, mut extensions, message) = request.into_parts();
        let peer = extensions.remove().ok_or_else(|| Status::unauthenticated("unknown caller"))?;
        Ok((peer, message))
    }

    pub fn session(&self) -> Session {
        lock(&self.session).clone()
    }

    /// Sends `file` along with the next reply and returns its inode, or gives it back.
    pub fn pass(&self, file: File) -> Result<u64, File> {
        match self.socket.upgrade() {
            Some(socket) => socket.pass(file),
            None => Err(file),
        }
    }

    /// Returns when the process has died, if that can be known. Its connection says too little: a
    /// forked child may keep it open.
    pub async fn death(&self) {
        match self.pid.map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            Some(Err(Errno::SRCH)) => return,
            Some(Ok(process)) => {
                // SAFETY: the `AsyncFd` owns this descriptor, and nothing replaces it.
                let watch = unsafe { AsyncFd::register_with_interest(process, Interest::READABLE) };
                if let Ok(process) = watch
                    && process.readable().await.is_ok()
                {
                    return;
                }
            }
            _ => {}
        }
        pending().await
    }
}
