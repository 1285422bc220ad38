//! A Unix stream that sends file descriptors along with the bytes that HTTP/2 writes.

use std::{
    fs::File,
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::MetadataExt,
    },
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
};

use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, sendmsg};
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::UnixStream,
};

use super::authority::AuthorityFilter;
use crate::sync::lock;

/// Descriptors that one connection may leave unread. Each keeps a file on the disk, and counts
/// against a limit of the daemon's in the kernel. Further payloads are streamed.
const MAX_IN_FLIGHT: usize = 4;

#[derive(Default)]
struct Outbox {
    queued: Option<File>,
    /// Sent since the peer was last seen to have read everything.
    sent: usize,
}

pub struct Socket {
    stream: UnixStream,
    outbox: Mutex<Outbox>,
}

impl Socket {
    pub fn new(stream: UnixStream) -> Arc<Self> {
        Arc::new(Self { stream, outbox: Mutex::default() })
    }

    pub fn transport(self: Arc<Self>) -> Transport {
        Transport { socket: self, filter: AuthorityFilter::default() }
    }

    /// Queues `file` for the next write and returns its inode, or gives it back.
    pub fn pass(&self, file: File) -> Result<u64, File> {
        let mut outbox = lock(&self.outbox);
        match file.metadata() {
            Ok(metadata) if outbox.queued.is_none() && outbox.sent < MAX_IN_FLIGHT => {
                outbox.queued = Some(file);
                Ok(metadata.ino())
            }
            _ => Err(file),
        }
    }

    fn is_all_read(&self) -> bool {
        let mut unread: libc::c_int = 0;
        // SAFETY: the socket is open, and TIOCOUTQ writes one int through the pointer.
        let result = unsafe { libc::ioctl(self.stream.as_raw_fd(), libc::TIOCOUTQ, &mut unread) };
        result == 0 && unread == 0
    }

    fn send(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut outbox = lock(&self.outbox);
        // Asked before each write, since a reply's own headers are unread when its file is passed.
        if outbox.sent > 0 && self.is_all_read() {
            outbox.sent = 0;
        }
        let send = |mut control| sendmsg(&self.stream, buffers, &mut control, SendFlags::NOSIGNAL);
        let Some(file) = &outbox.queued else { return Ok(send(SendAncillaryBuffer::default())?) };
        let descriptors = [file.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let written = match sendmsg(&self.stream, buffers, &mut control, SendFlags::NOSIGNAL) {
            // The kernel holds too many already. A client that misses its descriptor asks again.
            Err(Errno::TOOMANYREFS) => send(SendAncillaryBuffer::default())?,
            written => written?,
        };
        outbox.queued = None;
        outbox.sent += 1;
        Ok(written)
    }
}

/// The byte stream of a `Socket`.
pub struct Transport {
    socket: Arc<Socket>,
    filter: AuthorityFilter,
}

impl AsyncRead for Transport {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.socket.stream.poll_read_ready(context))?;
            match self.socket.stream.try_read_buf(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error)),
                Ok(size) => {
                    let start = buffer.filled().len() - size;
                    self.filter.rewrite(&mut buffer.filled_mut()[start..]);
                    return Poll::Ready(Ok(()));
                }
            }
        }
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(buffer)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.socket.stream.poll_write_ready(context))?;
            match self.socket.stream.try_io(Interest::WRITABLE, || self.socket.send(buffers)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(rustix::net::shutdown(&self.socket.stream, Shutdown::Write)?))
    }
}
