//! Sends a call's frames in one piece.
//!
//! HTTP/2 flushes between a message and the end of its stream, which wakes the other side twice.
//! So both sides ignore those flushes on their socket, and flush when they are about to wait.

use std::{
    io::{self, IoSlice},
    sync::{Mutex, PoisonError},
    task::{Poll, ready},
};

/// Room for a reply with a payload that is not a file.
const ROOM: usize = 40 << 10;

/// What was written to a socket, and is not sent yet.
#[derive(Default)]
pub struct Gathered(Mutex<Vec<u8>>);

impl Gathered {
    /// Keeps `slices` if they fit. Otherwise they follow what was kept, through `send`.
    pub fn write(
        &self,
        slices: &[IoSlice<'_>],
        mut send: impl FnMut(&[IoSlice<'_>]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let size: usize = slices.iter().map(|slice| slice.len()).sum();
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if kept.len() + size <= ROOM {
            slices.iter().for_each(|slice| kept.extend_from_slice(slice));
            return Poll::Ready(Ok(size));
        }
        drop(kept);
        ready!(self.flush(&mut send))?;
        send(slices)
    }

    pub fn flush(
        &self,
        mut send: impl FnMut(&[IoSlice<'_>]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<()>> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        while !kept.is_empty() {
            let sent = ready!(send(&[IoSlice::new(&kept)]))?;
            kept.drain(..sent);
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn small_writes_leave_together() {
        let (gathered, mut sent) = (Gathered::default(), Vec::new());
        let mut send = |slices: &[IoSlice<'_>]| {
            sent.push(slices[0].to_vec());
            Poll::Ready(Ok(slices[0].len()))
        };
        for frame in ["headers ", "data ", "trailers"] {
            assert!(gathered.write(&[IoSlice::new(frame.as_bytes())], &mut send).is_ready());
        }
        assert!(gathered.flush(&mut send).is_ready());
        assert_eq!(sent, [b"headers data trailers"]);
    }

    #[test]
    fn all_sizes_arrive_in_order_through_a_socket_that_is_often_full() {
        let sizes = [1, 300, ROOM, 9, 3 * ROOM, ROOM - 1, 2].repeat(2);
        let pieces: Vec<_> = (0..).zip(sizes).map(|(byte, size)| vec![byte; size]).collect();
        let (gathered, mut arrived, mut is_full) = (Gathered::default(), Vec::new(), false);
        let mut send = |slices: &[IoSlice<'_>]| {
            is_full = !is_full;
            let some = &slices[0][..slices[0].len().min(5000)];
            if is_full { Poll::Pending } else { Poll::Ready(arrived.write(some)) }
        };
        for mut rest in pieces.iter().map(Vec::as_slice) {
            while !rest.is_empty() {
                if let Poll::Ready(size) = gathered.write(&[IoSlice::new(rest)], &mut send) {
                    rest = &rest[size.unwrap()..];
                }
            }
        }
        while gathered.flush(&mut send).is_pending() {}
        assert!(arrived == pieces.concat());
    }
}
