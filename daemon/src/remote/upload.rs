//! Writing an entry: first its content, then the record that names it.

use std::{
    io::{self, Read},
    sync::atomic::Ordering::Relaxed,
};

use bytes::Bytes;
use jitcache_proto::{
    Digest,
    seal::TrustedKeys,
    v1::{Entry, SealedRecord},
};

use super::{
    Error, Remote, Result,
    bucket::Parts,
    health::Waiter,
    layout::{self, Stem},
};
use crate::namespace::EntryId;

/// The smallest part that S3 takes.
const PART: usize = 5 << 20;

type Source = Box<dyn Read + Send>;

impl Remote {
    /// Puts an entry in place of any with its id.
    pub async fn upload(&self, id: &EntryId, entry: Entry, payload: Source) -> Result<()> {
        let stem = Stem::new(&id.namespace, id.key);
        let mut records = self.replaceable(&stem).await?;
        let accepted = records.iter().flat_map(|one| self.accept(one, &id.namespace, id.key));
        if { accepted }.any(|theirs| covers(&theirs, &entry)) {
            return Ok(());
        }
        let digest = Digest::try_from(&entry.digest[..]).map_err(io::Error::other)?;
        self.write_content(&stem.content(digest), payload).await?;
        // Two nodes that add variants at the same moment can lose one, so keep that moment short.
        if !entry.dependencies.is_empty() {
            records = self.replaceable(&stem).await?;
        }
        // Other nodes may trust signers that this one does not.
        records.retain(|record| {
            let theirs = record.open(id.namespace.as_str(), &TrustedKeys::default());
            theirs.is_ok_and(|theirs| {
                theirs.variant() != id.variant
                    && theirs.description.is_some_and(|description| description.key() == id.key)
            })
        });
        records.insert(0, SealedRecord::new(entry, id.namespace.as_str(), self.signing.as_ref()));
        let (name, object) = (stem.records(), layout::encode(records));
        self.send(object.len(), self.bucket.put(&name, object)).await?;
        self.uploads.fetch_add(1, Relaxed);
        self.failed_bids.store(0, Relaxed);
        Ok(())
    }

    /// A damaged object is as good as none. One of an unknown format is an error.
    async fn replaceable(&self, stem: &Stem) -> Result<Vec<SealedRecord>> {
        match self.records(stem, Waiter::Uploader).await {
            Err(Error::Refused(_)) => Ok(Vec::new()),
            other => other,
        }
    }

    async fn write_content(&self, name: &str, payload: Source) -> Result<()> {
        let packer = zstd::stream::read::Encoder::new(payload, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        let (first, rest) = next_part(Box::new(packer)).await?;
        if first.len() < PART {
            return self.send(first.len(), self.bucket.put(name, first)).await;
        }
        let mut parts = self.send(0, self.bucket.begin(name)).await?;
        let outcome = self.write_parts(&mut parts, first, rest).await;
        if outcome.is_err() {
            let _ = self.send(0, self.bucket.abort(parts)).await;
        }
        outcome
    }

    async fn write_parts(
        &self,
        parts: &mut Parts,
        mut part: Bytes,
        mut rest: Source,
    ) -> Result<()> {
        while !part.is_empty() {
            self.send(part.len(), self.bucket.append(parts, part)).await?;
            (part, rest) = next_part(rest).await?;
        }
        self.send(PART, self.bucket.complete(parts)).await
    }

    async fn send<T>(&self, bytes: usize, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.health.watch(Waiter::Uploader, bytes, request).await
    }
}

/// Whether `theirs` comes from the same build and has all the parts of `ours`. With PoCL, every
/// node that uses an entry adds the same parts to it, and one upload of them is enough.
fn covers(theirs: &Entry, ours: &Entry) -> bool {
    let extended = ours.parts.len() > 1 && ours.build_micros > 0;
    theirs.build_micros == ours.build_micros
        && theirs.dependencies == ours.dependencies
        && theirs.parts.first() == ours.parts.first()
        && (theirs.digest == ours.digest || extended)
        && ours.parts.iter().all(|part| theirs.parts.iter().any(|same| same.name == part.name))
}

async fn next_part(mut source: Source) -> io::Result<(Bytes, Source)> {
    let read = tokio::task::spawn_blocking(move || {
        let mut part = Vec::new();
        (&mut source).take(PART as u64).read_to_end(&mut part)?;
        Ok((part.into(), source))
    });
    read.await?
}
