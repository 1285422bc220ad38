//! A socket in a process that may fork, close our descriptor, or reuse its number.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{BorrowedFd, IntoRawFd, OwnedFd, RawFd},
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{FileType, fstat},
    io::Errno,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendFlags,
        recvmsg, sendmsg,
    },
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A descriptor's number, and the low half of the inode that it must still lead to.
#[derive(Clone, Copy)]
struct Identity(u64);

impl Identity {
    fn new(fd: RawFd, inode: u64) -> Self {
        Self(inode << 32 | u64::from(fd.cast_unsigned()))
    }

    fn number(self) -> RawFd {
        (self.0 as u32).cast_signed()
    }

    /// The descriptor, unless the host has closed it.
    fn get(&self) -> io::Result<BorrowedFd<'_>> {
        // SAFETY: `fstat` is harmless on any number, and only our own socket is handed on.
        let fd = unsafe { BorrowedFd::borrow_raw(self.number()) };
        let found = fstat(fd)?;
        let is_ours = FileType::from_raw_mode(found.st_mode) == FileType::Socket
            && Self::new(self.number(), found.st_ino).0 == self.0;
        if is_ours { Ok(fd) } else { Err(Errno::BADF.into()) }
    }

    fn close(self) {
        if self.get().is_ok() {
            // SAFETY: the number still leads to our socket.
            unsafe { libc::close(self.number()) };
        }
    }
}

/// Open sockets, for a forked child to close: its copies would keep its parent's leases alive.
/// Sockets that find no slot are left to the daemon's own watch on their holder.
static OPEN: [AtomicU64; 128] = [const { AtomicU64::new(0) }; 128];

extern "C" fn close_all() {
    for slot in &OPEN {
        match slot.swap(0, Relaxed) {
            0 => {}
            identity => Identity(identity).close(),
        }
    }
}

/// Replaces the first slot that holds `old`.
fn replace_slot(old: u64, new: u64) {
    OPEN.iter().find(|slot| slot.compare_exchange(old, new, Relaxed, Relaxed).is_ok());
}

/// A connected, non-blocking socket.
pub(crate) struct Socket {
    identity: Identity,
    /// False from a read that found nothing more until `wait` sees data.
    readable: AtomicBool,
    write_blocked: AtomicBool,
    passed: Mutex<Vec<OwnedFd>>,
}

impl Socket {
    pub fn new(mut fd: OwnedFd) -> io::Result<Self> {
        static HAS_HANDLER: AtomicBool = AtomicBool::new(false);
        if !HAS_HANDLER.load(Relaxed) {
            // SAFETY: `close_all` makes only async-signal-safe calls, and may run twice.
            unsafe { libc::pthread_atfork(None, None, Some(close_all)) };
            HAS_HANDLER.store(true, Relaxed);
        }
        // A host with a closed standard stream would otherwise print into the connection.
        fd = rustix::io::fcntl_dupfd_cloexec(&fd, 3)?;
        let inode = fstat(&fd)?.st_ino;
        let identity = Identity::new(fd.into_raw_fd(), inode);
        replace_slot(0, identity.0);
        Ok(Self {
            identity,
            readable: false.into(),
            write_blocked: false.into(),
            passed: Mutex::default(),
        })
    }

    /// Whether the descriptor is still ours, and the daemon has not hung up.
    pub fn is_open(&self) -> bool {
        self.poll(PollFlags::RDHUP, Duration::ZERO).is_ok_and(|events| events.is_empty())
    }

    /// Waits until there is something to do. Returns whether there is.
    pub fn wait(&self, limit: Duration) -> io::Result<bool> {
        let mut wanted = PollFlags::IN;
        wanted.set(PollFlags::OUT, self.write_blocked.load(Relaxed));
        let events = self.poll(wanted, limit)?;
        self.readable.fetch_or(!(events - PollFlags::OUT).is_empty(), Relaxed);
        Ok(!events.is_empty())
    }

    fn poll(&self, wanted: PollFlags, limit: Duration) -> io::Result<PollFlags> {
        let mut watched = [PollFd::from_borrowed_fd(self.identity.get()?, wanted)];
        let limit = Timespec::try_from(limit).map_err(io::Error::other)?;
        match poll(&mut watched, Some(&limit)) {
            Ok(_) | Err(Errno::INTR) => Ok(watched[0].revents()),
            Err(error) => Err(error.into()),
        }
    }

    /// The descriptors that the daemon has passed since the last call.
    pub fn take_passed(&self) -> Vec<OwnedFd> {
        self.passed.lock().map(|mut passed| std::mem::take(&mut *passed)).unwrap_or_default()
    }

    fn read(&self, into: &mut [u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
        let into = &mut [IoSliceMut::new(into)];
        let received = recvmsg(self.identity.get()?, into, &mut control, flags)?;
        for message in control.drain() {
            if let (RecvAncillaryMessage::ScmRights(fds), Ok(mut passed)) =
                (message, self.passed.lock())
            {
                passed.extend(fds);
            }
        }
        Ok(received.bytes)
    }

    fn send(&self, from: &[IoSlice<'_>]) -> io::Result<usize> {
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        Ok(sendmsg(self.identity.get()?, from, &mut SendAncillaryBuffer::default(), flags)?)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        replace_slot(self.identity.0, 0);
        self.identity.close();
    }
}

/// The socket as a stream. It registers no waker: its driver polls again after `Socket::wait`.
pub(crate) struct Stream(pub Arc<Socket>);

fn pending_if_blocked(result: io::Result<usize>) -> Poll<io::Result<usize>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        result => Poll::Ready(result),
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.0.readable.load(Relaxed) {
            return Poll::Pending;
        }
        let room = buffer.remaining().min(256 << 10);
        let result = pending_if_blocked(self.0.read(buffer.initialize_unfilled_to(room)));
        self.0.readable.store(matches!(result, Poll::Ready(Ok(count)) if count == room), Relaxed);
        result.map_ok(|count| buffer.advance(count))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = pending_if_blocked(self.0.send(slices));
        self.0.write_blocked.store(result.is_pending(), Relaxed);
        result
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::{fs::File, os::fd::AsRawFd, os::unix::net::UnixStream};

    use super::*;

    #[test]
    fn a_number_that_the_host_reused_is_neither_written_nor_closed() {
        let (ours, _theirs) = UnixStream::pair().unwrap();
        let socket = Socket::new(ours.into()).unwrap();
        let number = socket.identity.number();
        let file = tempfile::tempfile().unwrap();
        // SAFETY: the number is the socket's, which is what a careless host would replace.
        let reused = unsafe {
            libc::dup2(file.as_raw_fd(), number);
            <File as std::os::fd::FromRawFd>::from_raw_fd(number)
        };
        assert!(socket.send(&[IoSlice::new(b"frame")]).is_err());
        assert!(!socket.is_open());
        drop(socket);
        assert_eq!(reused.metadata().unwrap().len(), 0);
    }
}
