//! Which entries a job is served: those that it would have accepted from where they came.

use std::{sync::Arc, time::Duration};

use jitcache_proto::{
    Key,
    v1::{Entry, JobSettings},
};

use crate::{
    namespace::Namespace,
    remote::Remote,
    store::{Origin, Source},
};

#[derive(Default)]
pub struct Policy {
    pub job: JobSettings,
    pub remote: Option<Arc<Remote>>,
    /// How old the job's knowledge of that store's revocations may be.
    pub refresh: Duration,
}

impl Policy {
    pub fn accepts(&self, origin: &Origin) -> bool {
        let is_from_its_store = |remote: &Arc<Remote>| {
            let trust = &remote.link.trust;
            origin.store == remote.id.0[..]
                && !trust.trusts_nobody
                && trust.keys.admit(&origin.signer)
        };
        job_accepts(&self.job, origin)
            && (origin.source() != Source::Remote
                || self.remote.as_ref().is_some_and(is_from_its_store))
    }

    /// A job's bundle holds, and its key signs, nothing that is known to come from a stranger.
    pub fn may_export(&self, origin: &Origin) -> bool {
        origin.source() == Source::Unknown || job_accepts(&self.job, origin)
    }

    /// Whether the job's remote store has taken back `owner`'s entry, or may have.
    pub fn suspects(&self, reader: &Namespace, owner: &Namespace, key: Key, entry: &Entry) -> bool {
        self.remote.as_ref().is_some_and(|it| it.revocations.suspect(reader, owner, key, entry))
    }
}

/// As far as the job's own keys go.
fn job_accepts(job: &JobSettings, origin: &Origin) -> bool {
    let has_keys = !(job.trusted_keys.is_empty() && job.signer.is_empty());
    let is_trusted = !origin.signer.is_empty()
        && (job.trusted_keys.contains(&origin.signer) || job.signer == origin.signer);
    match origin.source() {
        Source::Built => true,
        _ if job.local_only => false,
        // An import asks for a signature only if there are trusted keys.
        Source::Bundle => is_trusted || job.trusted_keys.is_empty(),
        Source::Remote | Source::Unknown => is_trusted || !has_keys,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_each_job_accepts() {
        let plain = JobSettings::default;
        let jobs = [
            plain(),
            JobSettings { trusted_keys: vec!["ours".into()], ..plain() },
            JobSettings { signer: "ours".into(), ..plain() },
            JobSettings { local_only: true, ..plain() },
        ];
        for (source, signer, expected) in [
            (Source::Built, "", [true; 4]),
            (Source::Unknown, "", [true, false, false, false]),
            (Source::Bundle, "", [true, false, true, false]),
            (Source::Bundle, "ours", [true, true, true, false]),
            (Source::Remote, "", [true, false, false, false]),
            (Source::Remote, "theirs", [true, false, false, false]),
            (Source::Remote, "ours", [true, true, true, false]),
        ] {
            let origin = Origin { source: source.into(), signer: signer.into(), store: "a".into() };
            assert_eq!(
                jobs.each_ref().map(|job| job_accepts(job, &origin)),
                expected,
                "{origin:?}"
            );
            assert_eq!(Policy::default().accepts(&origin), source != Source::Remote);
        }
    }
}
