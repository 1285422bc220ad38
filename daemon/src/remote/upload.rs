//! Writing an entry: first its content, then the record that names it.

use std::{
    io::{self, Read},
    sync::atomic::Ordering::Relaxed,
};

use bytes::Bytes;
use jitcache_proto::{
    Digest, Key,
    seal::TrustedKeys,
    v1::{Entry, SealedRecord},
};

use super::{
    Error, Remote, Result,
    bucket::Parts,
    download::{self, Held},
    health::Waiter,
    layout::{self, Stem},
};
use crate::namespace::{EntryId, Namespace};

/// The smallest part that S3 takes.
const PART: usize = 5 << 20;

/// Bans share a key's records with its variants.
const MAX_BANS: usize = 8;

type Opened = Vec<(Entry, SealedRecord)>;
type Source = Box<dyn Read + Send>;

impl Remote {
    /// Puts an entry in place of any with its id.
    pub async fn upload(&self, id: &EntryId, entry: Entry, payload: Source) -> Result<()> {
        let stem = Stem::new(&id.namespace, id.key);
        let mut records = self.replaceable(&stem).await?;
        let mut accepted = records.iter().flat_map(|one| self.accept(one, &id.namespace, id.key));
        if accepted.any(|held| match held {
            Held::Entry(theirs) => covers(&theirs, &entry),
            Held::Ban(wrong) => wrong.has_the_code_of(&entry),
        }) {
            return Ok(());
        }
        let digest = Digest::try_from(&entry.digest[..]).map_err(io::Error::other)?;
        self.write_content(&stem.content(digest), payload).await?;
        // Two nodes that add variants at the same moment can lose one, so keep that moment short.
        if !entry.dependencies.is_empty() {
            records = self.replaceable(&stem).await?;
        }
        let (mut bans, mut entries) = sort(records, &id.namespace, id.key);
        entries.retain(|(theirs, _)| theirs.variant() != id.variant);
        let ours = SealedRecord::new(entry.clone(), id.namespace.as_str(), self.signing.as_ref());
        bans.push((entry, ours));
        let records = bans.into_iter().chain(entries).map(|(_, record)| record).collect();
        let (name, object) = (stem.records(), layout::encode(records));
        self.send(object.len(), self.bucket.put(&name, object)).await?;
        self.uploads.fetch_add(1, Relaxed);
        self.failed_bids.store(0, Relaxed);
        Ok(())
    }

    /// Takes `wrong` entries out of a key's records, and tells the namespace's other nodes of them.
    pub async fn upload_bans(&self, owner: &Namespace, key: Key, wrong: Vec<Entry>) -> Result<()> {
        let stem = Stem::new(owner, key);
        let (mut bans, mut entries) = sort(self.replaceable(&stem).await?, owner, key);
        for entry in wrong {
            bans.retain(|(known, _)| known.digest != entry.digest);
            entries.retain(|(theirs, _)| !entry.has_the_code_of(theirs));
            let ban = SealedRecord::new(entry.clone(), &layout::bans(owner), self.signing.as_ref());
            bans.insert(0, (entry, ban));
        }
        bans.truncate(MAX_BANS);
        let object = layout::encode(bans.into_iter().chain(entries).map(|it| it.1).collect());
        self.send(object.len(), self.bucket.put(&stem.records(), object)).await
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

/// The bans and the entries among a key's sound records. Other nodes may trust signers that this
/// one does not.
fn sort(records: Vec<SealedRecord>, namespace: &Namespace, key: Key) -> (Opened, Opened) {
    let (mut bans, mut entries) = (Vec::new(), Vec::new());
    for record in records {
        match download::open(&record, namespace, key, &TrustedKeys::default()) {
            Ok(Held::Ban(entry)) => bans.push((entry, record)),
            Ok(Held::Entry(entry)) => entries.push((entry, record)),
            Err(_) => {}
        }
    }
    (bans, entries)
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
