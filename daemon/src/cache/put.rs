//! The ends of a build: a stored entry, a failure or a bypass.

use std::pin::pin;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use jitcache_proto::{
    Digest, Hasher, Invalid, PROBE_PROGRAM, Variant, field,
    limits::{MAX_LABEL, MAX_TEXT, clip},
    v1::{
        Bypass, Entry, Explanation, Kind, Part, PutHeader, ReportAuditRequest,
        put_header::Audience, report_audit_request::Verdict,
    },
};

use super::{
    bans::BANS,
    cause::Cause,
    error::{Error, Result, blocking},
    lease::{Ending, Subject},
    parts::Cache,
    writer::Origin,
};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    store::Ghost,
};

impl Cache {
    /// Stores an entry, and ends the lease that its header names, whatever the outcome.
    pub async fn put(
        &self,
        caller: &Caller,
        header: PutHeader,
        last_used: Option<u64>,
        chunks: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let PutHeader { entry, lease, audience } = header;
        let entry = entry.unwrap_or_default();
        let binary = entry.description.as_ref().filter(|_| entry.kind() == Kind::Binary);
        let subject = caller.target().zip(binary.map(|description| description.key()));
        let size = entry.size();

        let result = self.admit(caller, entry, audience, lease, last_used, chunks).await;
        let (ending, cause) = match &result {
            Ok(()) => (Ending::Stored, None),
            Err(Error::Abandoned) => (Ending::Lost, Some(Cause::NotStored)),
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
        if let Some(Bypass { reason, detail }) = bypass {
            let why = Cause::Bypass.explanation(&reason, &detail);
            self.ledger.recount_as_bypass(&caller.namespace, subject.1, why);
        } else {
            let ghost =
                Cause::BuildFailed.ghost("its last build failed, and failures are not kept");
            self.leave_ghost(subject, ghost).await;
        }
        self.leases.end(lease, &caller.namespace, Ending::Failed);
        Ok(())
    }

    pub fn report_bypass(
        &self,
        caller: &Caller,
        bypass: &Bypass,
        backend: String,
        program: String,
    ) -> Result<()> {
        bypass.validate()?;
        Invalid::unless_within("the backend's name", backend.len(), MAX_LABEL)?;
        Invalid::unless_within("the program's name", program.len(), MAX_LABEL)?;
        let cause = Cause::Bypass.explanation(&bypass.reason, &bypass.detail);
        self.ledger.count_bypass(&caller.namespace, Explanation { backend, program, ..cause });
        Ok(())
    }

    pub async fn report_audit(&self, caller: &Caller, report: ReportAuditRequest) -> Result<()> {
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
        let uploader = self.uploader().filter(|_| caller.rights.write);
        let (bans, note, unsent) =
            (self.bans.clone(), self.ledger.stamp(&namespace, explanation), uploader.is_some());
        let id = EntryId { namespace: namespace.clone(), key, variant: BANS };
        blocking(move || bans.add(&namespace, key, served, Some(note), unsent)).await?;
        uploader.into_iter().for_each(|uploader| uploader.queue.push(id.clone(), None));
        Ok(())
    }

    async fn leave_ghost(&self, (namespace, key): Subject, ghost: Ghost) {
        // Without its ghost, the next miss merely has a vaguer explanation.
        let store = self.store.clone();
        let _ = blocking(move || Ok(store.leave_ghost(&namespace, key, &ghost)?)).await;
    }

    async fn admit(
        &self,
        caller: &Caller,
        entry: Entry,
        audience: i32,
        lease: u64,
        last_used: Option<u64>,
        chunks: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let (key, digest) = entry.validate()?;
        let namespace = destination(caller, &entry, audience)?;
        if entry.kind() == Kind::Binary && self.bans.forbid(&caller.namespace, key, &entry) {
            return Err(Error::Banned);
        }
        let id = EntryId { namespace, key, variant: variant(&entry) };
        let size = entry.size();
        let charge = self.space.charge(&entry)?;
        let space = self.renewing(caller, lease, self.space.reserve(&id.namespace, charge)).await?;
        let chunks = chunks.inspect(|_| _ = self.leases.renew(lease, &caller.namespace));
        let content = self.writer.receive(size, digest, chunks).await?;
        let is_probe = entry.program == PROBE_PROGRAM;
        let uploader = self.uploader().filter(|_| entry.kind() == Kind::Binary && !is_probe);
        let upload = uploader.is_some();
        match self.cluster.as_ref().map(|it| &it.remote).filter(|_| entry.kind() == Kind::Binary) {
            Some(remote) if is_probe => {
                self.renewing(caller, lease, remote.writer.try_out(&id.namespace, key)).await;
            }
            Some(remote) => {
                remote.count_build(caller, entry.build_micros);
                if lease == 0 {
                    remote.will_replace(caller, key);
                }
            }
            None => {}
        }
        let origin = Origin::Client { writer: caller.namespace.clone(), upload, last_used };
        let queued = id.clone();
        let commit = self.writer.commit(origin, id, entry, content, space);
        self.renewing(caller, lease, commit).await?;
        if let Some(uploader) = uploader {
            uploader.queue.push(queued, self.leases.take_claim(lease, &caller.namespace));
        }
        Ok(())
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
