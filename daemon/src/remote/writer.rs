//! Writing an entry: first its content, then the record that names it.

use std::{
    io::{self, Read},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use jitcache_proto::{
    Digest, Key,
    seal::TrustedKeys,
    v1::{Entry, Revocation, SealedRecord},
};
use tokio::sync::Semaphore;

use super::{
    breaker::Waiter,
    bucket::Parts,
    error::{Error, Result},
    job::Jobs,
    layout::{self, Stem},
    lease::Leases,
    link::Link,
    listing::Listings,
    pool::MAX_PACKED,
    reader::Reader,
    revocations::Revocations,
    trust::{self, Held},
};
use crate::namespace::{EntryId, Namespace};

/// The smallest part that S3 takes.
const PART: usize = 5 << 20;
/// For the payloads that are being compressed or sent.
const MEMORY: usize = 4 * PART;

/// Bans share a key's records with its variants.
const MAX_BANS: usize = 8;
/// How long `jitcache doctor` waits for its requests.
const TRY_OUT: Duration = Duration::from_secs(5);

type Opened = Vec<(Entry, SealedRecord)>;
type Source = Box<dyn Read + Send>;

/// What an upload does about an entry that the store has for its variant. The index holds these
/// numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
pub enum Mode {
    /// It leaves it there.
    Add = 0,
    /// It takes its place, unless that was built later.
    Overwrite = 1,
    /// It also makes other nodes drop their copies.
    Replace = 2,
}

pub struct Writer {
    link: Arc<Link>,
    listings: Arc<Listings>,
    jobs: Arc<Jobs>,
    leases: Arc<Leases>,
    revocations: Arc<Revocations>,
    memory: Semaphore,
    pub(super) read_only: bool,
    pub(super) uploads: AtomicU64,
}

impl Writer {
    pub(super) fn new(
        link: Arc<Link>,
        listings: Arc<Listings>,
        jobs: Arc<Jobs>,
        leases: Arc<Leases>,
        revocations: Arc<Revocations>,
        read_only: bool,
    ) -> Self {
        Self {
            link,
            listings,
            jobs,
            leases,
            revocations,
            memory: Semaphore::new(MEMORY),
            read_only,
            uploads: 0.into(),
        }
    }

    /// Puts an entry into the store, unless that has one that should stay. `is_wrong` knows the
    /// entries that this node's audits have ruled out.
    pub async fn upload(
        &self,
        id: &EntryId,
        entry: Entry,
        payload: Source,
        mode: Mode,
        is_wrong: &(dyn Fn(&Entry) -> bool + Sync),
    ) -> Result<()> {
        let (entry, is_replacement) = (entry.redacted(), mode == Mode::Replace);
        let (before_micros, variant) = (entry.built_at_micros, id.variant.0.to_bytes());
        self.write_entry(id, entry, payload, mode, is_wrong).await?;
        if is_replacement {
            // Only now, so that a node that drops its copy finds the new one.
            let revocation = Revocation { before_micros, variant, ..Revocation::default() };
            self.revocations.publish(&id.namespace, id.key, revocation).await?;
        }
        Ok(())
    }

    async fn write_entry(
        &self,
        id: &EntryId,
        entry: Entry,
        payload: Source,
        mode: Mode,
        is_wrong: &(dyn Fn(&Entry) -> bool + Sync),
    ) -> Result<()> {
        let (namespace, key) = (&id.namespace, id.key);
        let is_new = self.listings.recent(namespace).is_some_and(|listing| {
            listing.keys.get(&key).is_none_or(|seen| seen.records.is_none())
        }) && self.link.pool.get(namespace, key).records.is_none();
        let mut records =
            if is_new { Vec::new() } else { self.replaceable(namespace, key).await? };
        if self.is_superfluous(id, &entry, &records, mode, is_wrong).await? {
            return Ok(());
        }
        let digest = Digest::try_from(&entry.digest[..]).map_err(io::Error::other)?;
        self.write_content(id, digest, entry.size(), payload).await?;
        let ours =
            SealedRecord::new(entry.clone(), namespace.as_str(), self.link.trust.signing.as_ref());
        if !(is_new && self.write_records(namespace, key, vec![ours.clone()], true).await?) {
            // Two nodes that write a key's records at the same moment can lose one entry, so keep that
            // moment short. A revocation is never lost.
            let earlier = std::mem::replace(&mut records, self.replaceable(namespace, key).await?);
            if records != earlier
                && self.is_superfluous(id, &entry, &records, mode, is_wrong).await?
            {
                return Ok(());
            }
            let (mut bans, mut entries) = sort(records, namespace, key);
            entries.retain(|(theirs, _)| theirs.variant() != id.variant);
            bans.push((entry, ours));
            let records = bans.into_iter().chain(entries).map(|(_, record)| record).collect();
            self.write_records(namespace, key, records, false).await?;
        }
        self.uploads.fetch_add(1, Relaxed);
        self.leases.note_upload();
        Ok(())
    }

    /// Tries to read `source` and to write `target`, and leaves nothing there. A failure counts among
    /// the errors.
    pub async fn try_out(&self, source: &Namespace, target: Option<&Namespace>) {
        // Any writer may remove a lease, and `prune` collects one that stays.
        let key = Key(Digest(std::array::from_fn(|_| fastrand::u8(..))));
        let (name, bucket) = (Stem::new(target.unwrap_or(source), key).lease(), &self.link.bucket);
        let attempt = async {
            self.revocations.refresh(source, Duration::ZERO, Waiter::Uploader).await?;
            self.send(0, bucket.exists(&name)).await?;
            if target.is_some() && !self.read_only {
                self.send(0, bucket.put(&name, Bytes::new())).await?;
                self.send(0, bucket.delete(&name)).await?;
                self.send(0, bucket.abort(self.send(0, bucket.begin(&name)).await?)).await?;
            }
            Result::Ok(())
        };
        if tokio::time::timeout(TRY_OUT, attempt).await.is_err() {
            self.link.breaker.note(&Error::Failed(format!("no answer within {TRY_OUT:?}")));
        }
    }

    /// Whether `records` ban the entry, or have one that should stay and whose content is there.
    async fn is_superfluous(
        &self,
        id: &EntryId,
        ours: &Entry,
        records: &[SealedRecord],
        mode: Mode,
        is_wrong: &(dyn Fn(&Entry) -> bool + Sync),
    ) -> Result<bool> {
        let (EntryId { namespace, key, .. }, mut equal) = (id, None);
        for held in records.iter().flat_map(|one| self.link.trust.accept(one, namespace, *key)) {
            match held {
                Held::Ban(wrong) if wrong.has_the_code_of(ours) => return Ok(true),
                Held::Entry(theirs, _) if theirs.variant() == id.variant => equal = Some(theirs),
                _ => {}
            }
        }
        let Some(theirs) = equal.filter(|theirs| stays(theirs, ours, mode) && !is_wrong(theirs))
        else {
            return Ok(false);
        };
        self.revocations.read(namespace, *key, theirs.built_at_micros, Waiter::Uploader).await?;
        if self.revocations.suspect(namespace, namespace, *key, &theirs) {
            return Ok(false);
        }
        self.jobs.unasked(id, |job| job.cost.learn(true));
        let digest = Digest::try_from(&theirs.digest[..]).map_err(io::Error::other)?;
        self.send(0, self.link.bucket.exists(&Stem::new(namespace, *key).content(digest))).await
    }

    /// Says whether it wrote them, which it does not if they must be `new` and are not.
    async fn write_records(
        &self,
        namespace: &Namespace,
        key: Key,
        records: Vec<SealedRecord>,
        new: bool,
    ) -> Result<bool> {
        let (name, object) = (Stem::new(namespace, key).records(), layout::encode(records));
        let tag = match new {
            true => self.send(object.len(), self.link.bucket.create(&name, object.clone())).await?,
            false => {
                Some(self.send(object.len(), self.link.bucket.put(&name, object.clone())).await?)
            }
        };
        let Some(tag) = tag else { return Ok(false) };
        self.link.pool.change(namespace, key, |ours| ours.set_records(Some((object, tag))));
        Ok(true)
    }

    /// Takes `wrong` entries out of a key's records, and tells the namespace's other nodes of them.
    pub async fn upload_bans(&self, owner: &Namespace, key: Key, wrong: Vec<Entry>) -> Result<()> {
        for entry in &wrong {
            let ban = Revocation { banned: Some(entry.clone()), ..Revocation::default() };
            self.revocations.publish(owner, key, ban).await?;
        }
        // A lookup sees the records at once, and the revocations only at its next listing.
        let (mut bans, mut entries) = sort(self.replaceable(owner, key).await?, owner, key);
        for entry in wrong {
            bans.retain(|(known, _)| known.digest != entry.digest);
            entries.retain(|(theirs, _)| !entry.has_the_code_of(theirs));
            let ban = SealedRecord::new(
                entry.clone(),
                &layout::bans(owner),
                self.link.trust.signing.as_ref(),
            );
            bans.insert(0, (entry, ban));
        }
        bans.truncate(MAX_BANS);
        let records = bans.into_iter().chain(entries).map(|(_, record)| record).collect();
        self.write_records(owner, key, records, false).await.map(drop)
    }

    /// Takes all of a key's entries out of the store, and off every node, unless they are built at
    /// `before_micros` or later.
    pub async fn revoke(&self, owner: &Namespace, key: Key, before_micros: u64) -> Result<()> {
        let (bans, entries) = sort(self.replaceable(owner, key).await?, owner, key);
        // Another node's clock may be ahead of ours.
        let trusted =
            entries.iter().filter(|(_, record)| self.link.trust.accept(record, owner, key).is_ok());
        let before_micros = trusted
            .map(|(entry, _)| entry.built_at_micros.saturating_add(1))
            .fold(before_micros, u64::max);
        self.revocations
            .publish(owner, key, Revocation { before_micros, ..Revocation::default() })
            .await?;
        if !bans.is_empty() {
            return self
                .write_records(owner, key, bans.into_iter().map(|it| it.1).collect(), false)
                .await
                .map(drop);
        }
        self.link.pool.change(owner, key, |ours| ours.set_records(None));
        self.send(0, self.link.bucket.delete(&Stem::new(owner, key).records())).await
    }

    /// A damaged object is as good as none. One of an unknown format is an error.
    async fn replaceable(&self, namespace: &Namespace, key: Key) -> Result<Vec<SealedRecord>> {
        let reader = Reader { link: self.link.clone() };
        match reader.records(namespace, key, Waiter::Uploader).await {
            Err(Error::Refused(_)) => Ok(Vec::new()),
            other => other,
        }
    }

    async fn write_content(
        &self,
        id: &EntryId,
        digest: Digest,
        size: u64,
        payload: Source,
    ) -> Result<()> {
        let name = &Stem::new(&id.namespace, id.key).content(digest);
        let _memory = self.memory.acquire_many(size.min(PART as u64) as u32).await;
        let mut packer =
            zstd::stream::read::Encoder::new(payload, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        // That makes its tables no larger than this payload needs.
        packer.set_pledged_src_size(Some(size))?;
        let (first, rest) = next_part(Box::new(packer)).await?;
        if first.len() < PART {
            drop(rest);
            self.send(first.len(), self.link.bucket.put(name, first.clone())).await?;
            let content =
                (first.len() <= MAX_PACKED).then(|| (digest, Bytes::copy_from_slice(&first)));
            self.link.pool.change(&id.namespace, id.key, |ours| ours.content = content);
            return Ok(());
        }
        let mut parts = self.send(0, self.link.bucket.begin(name)).await?;
        let outcome = self.write_parts(&mut parts, first, rest).await;
        if outcome.is_err() {
            let _ = self.send(0, self.link.bucket.abort(parts)).await;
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
            self.send(part.len(), self.link.bucket.append(parts, part)).await?;
            (part, rest) = next_part(rest).await?;
        }
        self.send(PART, self.link.bucket.complete(parts)).await
    }

    async fn send<T>(&self, bytes: usize, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.link.breaker.watch(Waiter::Uploader, bytes, request).await
    }
}

/// The bans and the entries among a key's sound records. Other nodes may trust signers that this
/// one does not.
fn sort(records: Vec<SealedRecord>, namespace: &Namespace, key: Key) -> (Opened, Opened) {
    let (mut bans, mut entries) = (Vec::new(), Vec::new());
    for record in records {
        match trust::open(&record, namespace, key, &TrustedKeys::default()) {
            Ok(Held::Ban(entry)) => bans.push((entry, record)),
            Ok(Held::Entry(entry, _)) => entries.push((entry, record)),
            Err(_) => {}
        }
    }
    (bans, entries)
}

/// Whether the store's entry stays, in place of ours.
fn stays(theirs: &Entry, ours: &Entry, mode: Mode) -> bool {
    let is_same_build =
        (theirs.built_at_micros, theirs.build_micros) == (ours.built_at_micros, ours.build_micros);
    let is_later = theirs.built_at_micros > ours.built_at_micros;
    match mode {
        _ if is_same_build => covers(theirs, ours),
        Mode::Add => true,
        Mode::Overwrite => is_later || covers(theirs, ours),
        Mode::Replace => is_later,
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

#[cfg(test)]
mod tests {
    use jitcache_proto::v1::Part;

    use super::*;

    #[test]
    fn which_of_two_entries_stays() {
        let build = |time: u64, parts: &[&str]| Entry {
            built_at_micros: time,
            build_micros: time,
            parts: parts.iter().map(|name| Part { name: (*name).into(), size: 1 }).collect(),
            digest: format!("{time}{parts:?}").into(),
            ..Entry::default()
        };
        let (old, new, extended) =
            (build(1, &["binary"]), build(2, &["binary"]), build(1, &["binary", "launch"]));
        for (theirs, ours, expected) in [
            (&old, &new, [true, false, false]),
            (&new, &old, [true; 3]),
            (&old, &old, [true; 3]),
            (&old, &extended, [false; 3]),
            (&new, &extended, [true; 3]),
        ] {
            let modes = [Mode::Add, Mode::Overwrite, Mode::Replace];
            assert_eq!(
                modes.map(|mode| stays(theirs, ours, mode)),
                expected,
                "{theirs:?} {ours:?}"
            );
        }
    }
}
