//! The ends of a build: a stored entry, a failure or a bypass.

use std::pin::pin;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use jitcache_proto::{
    Digest, Hasher, Invalid, Key, PROBE_PROGRAM, Variant, field,
    limits::{MAX_LABEL, MAX_TEXT, clip},
    v1::{
        Bypass, Entry, Explanation, Kind, Part, PutHeader, ReportAuditRequest, ReportBypassRequest,
        put_header::Audience, report_audit_request::Verdict,
    },
};

use super::{
    bans::BANS,
    cause::Cause,
    error::{Error, Result, blocking},
    lease::{Ending, Subject},
    parts::Cache,
    session::Session,
    writer::{Arrival, Put, Via},
};
use crate::{
    clock::now_micros,
    namespace::{Caller, EntryId, Namespace},
    remote::{self, Mode, Waiter},
    store::{Ghost, Origin, Source},
};

/// Keys that are taken back at the same time.
const AT_ONCE: usize = 16;

impl Cache {
    /// Stores an entry, and ends the lease that its header names, whatever the outcome.
    pub async fn put(
        &self,
        caller: &Caller,
        session: &Session,
        header: PutHeader,
        last_used: Option<u64>,
        chunks: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let (lease, absent) = (header.lease, Entry::default());
        let entry = header.entry.as_ref().unwrap_or(&absent);
        let binary = entry.description.as_ref().filter(|_| entry.kind() == Kind::Binary);
        let subject = caller.target().zip(binary.map(|description| description.key()));
        let size = entry.size();
        if let Some((_, key)) = subject.as_ref().filter(|_| last_used.is_none() && !header.extends)
        {
            self.ledger.time_miss(&caller.namespace, *key, entry.build_micros);
        }

        let result = self.admit(caller, session, header, last_used, chunks).await;
        let (ending, cause) = match &result {
            Ok(()) => (Ending::Stored, None),
            Err(Error::Abandoned) => (Ending::Lost, Some(Cause::NotStored)),
            Err(Error::Revoked | Error::NoEntry) => (Ending::Failed, None),
            Err(Error::Banned) => (Ending::Failed, Some(Cause::Distrusted)),
            Err(error) if error.is_too_large() => (Ending::Failed, Some(Cause::TooLarge)),
            Err(_) => (Ending::Failed, Some(Cause::NotStored)),
        };
        if let Err(Error::Store(error)) = &result {
            self.problems.note(error, size);
        }
        if let (Some(subject), Some(cause), Err(error)) = (subject, cause, &result) {
            self.leave_ghost(subject, cause.ghost(&error.to_string())).await;
        }
        self.leases.end(lease, &caller.namespace, ending);
        result
    }

    pub fn renew(&self, caller: &Caller, lease: u64) -> Result<()> {
        self.leases.renew(lease, &caller.namespace).then_some(()).ok_or(Error::NoLease)
    }

    /// Ends a lease whose build failed or, with a `bypass`, cannot be cached.
    pub async fn release(&self, caller: &Caller, lease: u64, bypass: Option<Bypass>) -> Result<()> {
        bypass.as_ref().map(Bypass::validate).transpose()?;
        let subject = self.leases.subject(lease, &caller.namespace).ok_or(Error::NoLease)?;
        // The waiters' own misses come after this one's record is complete.
        if let Some(Bypass { reason, detail, micros }) = bypass {
            let why = Explanation { micros, ..Cause::Bypass.explanation(&reason, &detail) };
            self.ledger.recount_as_bypass(&caller.namespace, subject.1, why);
        } else {
            let ghost =
                Cause::BuildFailed.ghost("its last build failed, and failures are not kept");
            self.leave_ghost(subject, ghost).await;
        }
        self.leases.end(lease, &caller.namespace, Ending::Failed);
        Ok(())
    }

    pub fn report_bypass(&self, caller: &Caller, report: ReportBypassRequest) -> Result<()> {
        let ReportBypassRequest { bypass, backend, program, run } = report;
        let bypass = bypass.unwrap_or_default();
        bypass.validate()?;
        Invalid::unless_within("the backend's name", backend.len(), MAX_LABEL)?;
        Invalid::unless_within("the program's name", program.len(), MAX_LABEL)?;
        Invalid::unless_within("the run's name", run.len(), MAX_LABEL)?;
        let cause = Cause::Bypass.explanation(&bypass.reason, &bypass.detail);
        let why = Explanation { backend, program, run, micros: bypass.micros, ..cause };
        self.ledger.count_bypass(&caller.namespace, why);
        Ok(())
    }

    pub async fn report_audit(
        &self,
        caller: &Caller,
        session: &Session,
        report: ReportAuditRequest,
    ) -> Result<()> {
        if !caller.rights.read {
            return Err(Error::Denied("read"));
        }
        let ReportAuditRequest { description, digest, verdict, detail, program } = report;
        let verdict = Verdict::try_from(verdict).ok().filter(|it| *it != Verdict::Unspecified);
        let verdict = verdict.ok_or(Error::Malformed("unknown verdict"))?;
        let key = description.as_ref().ok_or(Invalid::Missing("the description"))?.validate()?;
        Digest::try_from(&digest[..])?;
        Invalid::unless_within("the audit's detail", detail.len(), MAX_TEXT)?;
        Invalid::unless_within("the program's name", program.len(), MAX_LABEL)?;
        let backend = description.as_ref().map_or("", |it| it.summary(field::BACKEND));
        let explanation = Explanation {
            program,
            backend: clip(backend, MAX_LABEL).into(),
            key: key.0.to_bytes(),
            ..Cause::Mismatch.explanation("", &detail)
        };

        let (catalog, reader, payload) = (self.catalog.clone(), caller.clone(), digest.clone());
        let served = blocking(move || catalog.served(&reader, key, &payload)).await.ok().flatten();
        // The entry may have gone since the hit, and could still come back.
        let parts = vec![Part { name: String::new(), size: 1 }];
        let served = served.unwrap_or(Entry { description, digest, parts, ..Entry::default() });
        let namespace = caller.namespace.clone();
        let build = (&*explanation.program, &*explanation.backend);
        self.ledger.take_hit_back(&namespace, build, served.build_micros);
        self.ledger.count(&namespace, |counters| {
            counters.audits += u64::from(verdict != Verdict::Unjudged);
            counters.unjudged += u64::from(verdict == Verdict::Unjudged);
            counters.mismatches += u64::from(verdict == Verdict::Mismatch);
        });
        if verdict != Verdict::Mismatch {
            return Ok(());
        }
        tracing::warn!(%key, "an audit found an entry that differs from a real build");
        let mut note = Some(self.ledger.stamp(&namespace, explanation));
        let published = caller.rights.publish.then(Namespace::published);
        for namespace in [namespace].into_iter().chain(published) {
            let uploader = session.uploader().filter(|_| caller.may_write(&namespace));
            let pending =
                uploader.map(|it| it.upload_of(Mode::Add).destination).unwrap_or_default();
            let id = EntryId { namespace: namespace.clone(), key, variant: BANS };
            let (bans, served, note) = (self.bans.clone(), served.clone(), note.take());
            blocking(move || bans.add(&namespace, key, served, note, pending)).await?;
            uploader.into_iter().for_each(|uploader| uploader.queue.push(id.clone(), None));
        }
        Ok(())
    }

    /// Takes `keys` out of the job's remote store, and off the nodes that share it.
    pub async fn revoke(
        &self,
        caller: &Caller,
        session: &Session,
        namespace: &Namespace,
        keys: Vec<Key>,
    ) -> Result<()> {
        if !caller.may_remove(namespace) {
            return Err(Error::Denied("remove those entries"));
        }
        let remote =
            session.policy.remote.as_ref().filter(|it| it.is_writable()).ok_or(Error::NoRemote)?;
        let revoke = |key| async move {
            let (catalog, name) = (self.catalog.clone(), namespace.clone());
            let here = blocking(move || catalog.binaries(&name, key)).await?;
            let latest =
                here.iter().map(|(_, entry)| entry.built_at_micros).fold(now_micros(), u64::max);
            Ok(remote.writer.revoke(namespace, key, latest.saturating_add(1)).await?)
        };
        stream::iter(keys).map(Ok).try_for_each_concurrent(AT_ONCE, revoke).await
    }

    async fn leave_ghost(&self, (namespace, key): Subject, ghost: Ghost) {
        // Without its ghost, the next miss merely has a vaguer explanation.
        let store = self.store.clone();
        let _ = blocking(move || Ok(store.leave_ghost(&namespace, key, &ghost)?)).await;
    }

    async fn admit(
        &self,
        caller: &Caller,
        session: &Session,
        header: PutHeader,
        last_used: Option<u64>,
        chunks: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let PutHeader { entry, lease, audience, signer, extends } = header;
        let mut entry = entry.unwrap_or_default();
        let (key, digest) = entry.validate()?;
        let id = EntryId {
            namespace: destination(caller, &entry, audience)?,
            key,
            variant: variant(&entry),
        };
        let (is_binary, is_probe) = (entry.kind() == Kind::Binary, entry.program == PROBE_PROGRAM);
        if is_binary && self.bans.forbid(&caller.namespace, key, &entry) {
            return Err(Error::Banned);
        }
        let remote = session.policy.remote.as_ref().filter(|_| is_binary);
        let mut uploader = session.uploader().filter(|_| is_binary && !is_probe);
        let mut mode = self.leases.upload_mode(lease, &caller.namespace).unwrap_or(Mode::Overwrite);
        let kind = if let Some(last_used) = last_used {
            self.refuse_if_revoked(caller, session, &id, &entry).await?;
            let origin = Origin {
                source: Source::Bundle.into(),
                signer: signer.clone(),
                ..Origin::default()
            };
            uploader.take_if(|_| !session.policy.accepts(&origin));
            Put::Import {
                signer: Bytes::copy_from_slice(&signer[..signer.len().min(32)]),
                last_used,
            }
        } else if extends {
            mode = Mode::Add;
            Put::Extension(session.policy.clone())
        } else {
            // Its final value is set with the entry in place, and takes as much room.
            entry.built_at_micros = now_micros();
            let known = remote.iter().flat_map(|it| it.revocations.known(&id.namespace, key));
            Put::Build { not_before: known.map(|it| it.before_micros).max().unwrap_or(0) }
        };
        let charge = self.space.charge(&entry)?;
        let space = self.renewing(caller, lease, self.space.reserve(&id.namespace, charge)).await?;
        let chunks = chunks.inspect(|_| _ = self.leases.renew(lease, &caller.namespace));
        let content = self.writer.receive(entry.size(), digest, chunks).await?;
        remote
            .filter(|_| !is_probe)
            .inspect(|remote| remote.count_build(caller, entry.build_micros));
        let upload = uploader.map(|uploader| uploader.upload_of(mode));
        let via = Via::Client { writer: caller.namespace.clone(), kind, upload };
        let commit = self.writer.commit(Arrival { id: id.clone(), entry, content, space, via });
        self.renewing(caller, lease, commit).await?;
        if let Some(uploader) = uploader {
            uploader.queue.push(id, self.leases.take_claim(lease, &caller.namespace));
        }
        Ok(())
    }

    /// An old bundle must not bring back what the job's store has taken back. If the store cannot
    /// say, a later lookup finds it out.
    async fn refuse_if_revoked(
        &self,
        caller: &Caller,
        session: &Session,
        id: &EntryId,
        entry: &Entry,
    ) -> Result<()> {
        let Some(cluster) = &session.cluster else { return Ok(()) };
        if !cluster.revoker.is_settled(caller, session.policy.refresh) {
            cluster.revoker.settle(caller, session.policy.refresh).await;
        }
        let revocations = &cluster.remote.revocations;
        let _ = revocations
            .read(&id.namespace, id.key, entry.built_at_micros, Waiter::Application)
            .await;
        let is_revoked =
            revocations.known(&id.namespace, id.key).iter().any(|it| remote::covers(it, entry));
        if is_revoked { Err(Error::Revoked) } else { Ok(()) }
    }

    /// Keeps a lease alive while it is the daemon that takes time.
    async fn renewing<T>(&self, caller: &Caller, lease: u64, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            match tokio::time::timeout(self.limits.renewal, &mut work).await {
                Ok(result) => return result,
                Err(_) => self.leases.renew(lease, &caller.namespace),
            };
        }
    }
}

fn destination(caller: &Caller, entry: &Entry, audience: i32) -> Result<Namespace> {
    let audience =
        Audience::try_from(audience).map_err(|_| Error::Malformed("unknown audience"))?;
    let (namespace, right) = match (entry.kind(), audience) {
        (Kind::Recording, Audience::Published) => {
            return Err(Error::Malformed("a recording is never published"));
        }
        (Kind::Binary, Audience::Published) => (Namespace::published(), "publish"),
        (Kind::Binary, Audience::Default) if caller.rights.publish => {
            (Namespace::published(), "publish")
        }
        _ => (caller.namespace.clone(), "write"),
    };
    if caller.may_write(&namespace) { Ok(namespace) } else { Err(Error::Denied(right)) }
}

/// A recording may have the same description as its binary, and must not take its place.
fn variant(entry: &Entry) -> Variant {
    match entry.kind() {
        Kind::Binary => entry.variant(),
        Kind::Recording => {
            Variant(Hasher::default().piece("recording").piece(entry.variant().0.0).finish())
        }
    }
}
