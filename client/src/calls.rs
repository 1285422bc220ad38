//! The streams of the `Cache` service, read and written as the contract says.

use std::{io, iter, os::fd::OwnedFd, time::Duration};

use bytes::Bytes;
use jitcache_proto::{
    Digest,
    limits::MAX_PAYLOAD,
    v1::{self, GetRequest, GetResponse, Part, PutHeader, PutRequest, get_response::Reply},
};
use tonic::Streaming;

use crate::{Artifact, Connection, Error};

/// An entry that the cache had.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Hit {
    pub artifact: Artifact,
    /// Names the payload in `GetRequest::rejected`.
    pub digest: Digest,
    /// How long the real build took.
    pub build_time: Duration,
    /// Whether the request waited for another's build.
    pub waited: bool,
    /// When the real build ended, in microseconds since 1970, or 0 if that is not known.
    pub built_at_micros: u64,
    pub timing: v1::Timing,
    /// How long the daemon took to fetch it from a remote store.
    pub download_time: Duration,
}

impl Hit {
    fn new(hit: v1::Hit, payload: Bytes) -> Result<Self, Error> {
        Ok(Self {
            artifact: Artifact::from_payload(hit.parts, payload)?,
            digest: Digest::try_from(&hit.digest[..])
                .map_err(|_| Error::Protocol("a bad digest"))?,
            build_time: Duration::from_micros(hit.build_micros),
            waited: hit.waited,
            built_at_micros: hit.built_at_micros,
            timing: hit
                .timing
                .unwrap_or(v1::Timing { span_micros: hit.build_micros, ahead_micros: 0 }),
            download_time: Duration::from_micros(hit.download_micros),
        })
    }
}

pub(crate) enum Answer {
    Hit(Hit),
    Candidates(v1::Candidates),
    /// The lease lasts while the stream is open.
    Lease(v1::Lease, Box<Streaming<GetResponse>>),
    Miss(v1::Miss),
}

pub(crate) fn get(connection: &mut Connection, request: GetRequest) -> Result<Answer, Error> {
    let (mut cache, socket) = (connection.cache(), connection.socket());
    connection.call(async move {
        let mut stream = cache.get(request).await?.into_inner();
        let answer = loop {
            match next(&mut stream).await? {
                Reply::KeepAlive(_) => {}
                Reply::Lease(lease) => return Ok(Answer::Lease(lease, Box::new(stream))),
                Reply::Miss(miss) => break Answer::Miss(miss),
                Reply::Candidates(candidates) => break Answer::Candidates(candidates),
                Reply::Hit(hit) => {
                    break Answer::Hit(receive(hit, socket.take_passed(), &mut stream).await?);
                }
                Reply::Chunk(_) => return Err(Error::Protocol("a chunk came before its hit")),
            }
        };
        // An unfinished stream would have to be reset, which costs the next call a write.
        while stream.message().await?.is_some() {}
        Ok(answer)
    })
}

async fn next(stream: &mut Streaming<GetResponse>) -> Result<Reply, Error> {
    let reply = stream.message().await?.and_then(|message| message.reply);
    reply.ok_or(Error::Protocol("the stream ended early"))
}

async fn receive(
    hit: v1::Hit,
    passed: Vec<OwnedFd>,
    stream: &mut Streaming<GetResponse>,
) -> Result<Hit, Error> {
    let size = Part::total(&hit.parts);
    if size > MAX_PAYLOAD {
        return Err(Error::Protocol("a payload is past the limit"));
    }
    let payload = match hit.descriptor {
        Some(descriptor) => map(passed, descriptor.inode)?,
        None => {
            let mut payload = Vec::new();
            payload.try_reserve_exact(size as usize).map_err(io::Error::other)?;
            payload.extend_from_slice(&hit.data);
            while (payload.len() as u64) < size {
                if let Reply::Chunk(chunk) = next(stream).await? {
                    payload.extend_from_slice(&chunk);
                }
            }
            payload.into()
        }
    };
    Hit::new(hit, payload)
}

pub(crate) const NO_DESCRIPTOR: &str = "a passed descriptor did not arrive";

fn map(passed: Vec<OwnedFd>, inode: u64) -> Result<Bytes, Error> {
    let with_size = |file: OwnedFd| {
        let found = rustix::fs::fstat(&file).ok().filter(|found| found.st_ino == inode)?;
        Some((file, found.st_size as usize))
    };
    let found = passed.into_iter().find_map(with_size);
    let (file, size) = found.ok_or(Error::Protocol(NO_DESCRIPTOR))?;
    // Faults map many pages at a time, in a third of the time that `MAP_POPULATE` takes.
    // SAFETY: the daemon never changes a file that it has published.
    let mapping = unsafe { memmap2::MmapOptions::new().len(size).map_copy_read_only(&file) }?;
    Ok(Bytes::from_owner(mapping))
}

/// Stores `artifact`, filling in the parts and the digest of `header`'s entry.
pub(crate) fn put(
    connection: &mut Connection,
    mut header: PutHeader,
    artifact: &Artifact,
) -> Result<(), Error> {
    use v1::{put_request::Piece, put_response::Reply};

    let entry = header.entry.get_or_insert_default();
    entry.parts = artifact.layout();
    // Past the limit the header alone is sent, unhashed, so that the daemon can record why.
    let fits = artifact.size() <= MAX_PAYLOAD;
    entry.digest = if fits { artifact.digest() } else { Digest([0; 32]) }.to_bytes();
    let chunks = if fits { artifact.chunks() } else { Vec::new() };
    let pieces = iter::once(Piece::Header(header)).chain(chunks.into_iter().map(Piece::Chunk));
    let requests = pieces.map(|piece| PutRequest { piece: Some(piece) }).collect::<Vec<_>>();
    let mut cache = connection.cache();
    connection.call(async move {
        let mut stream = cache.put(futures_util::stream::iter(requests)).await?.into_inner();
        let mut stored = false;
        while let Some(message) = stream.message().await? {
            stored |= matches!(message.reply, Some(Reply::Stored(_)));
        }
        if stored { Ok(()) } else { Err(Error::Protocol("the stream ended early")) }
    })
}
