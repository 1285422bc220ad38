//! Comparing a hit with a real build.

use std::time::Duration;

use jitcache_client::{Artifact, Hit};
use jitcache_image::{Comparison, compare};
use jitcache_proto::{
    limits::{MAX_TEXT, clip},
    v1::{ReportAuditRequest, report_audit_request},
};

use crate::{
    events::{Audit, Event, Level, Outcome, ShortKey, log},
    question::Question,
};

/// How a cached artifact compares with a fresh one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// They agree in all that two real builds agree in.
    Same,
    /// They differ where two real builds do not. The text says where.
    Mismatch(String),
    /// Nothing in them is known to be stable.
    Unjudged,
}

impl Verdict {
    /// For a compiler of which nothing is known: a difference proves nothing.
    pub fn unless_equal(cached: &Artifact, fresh: &Artifact) -> Self {
        if cached == fresh { Self::Same } else { Self::Unjudged }
    }

    /// For device binaries, by their instructions and data. Each pair is a cached and a fresh one.
    pub fn of_code<'a>(pairs: impl IntoIterator<Item = [&'a [u8]; 2]>) -> Self {
        let mut verdict = Self::Same;
        for [cached, fresh] in pairs {
            match compare(cached, fresh) {
                Comparison::Same => {}
                Comparison::Unknown => verdict = Self::Unjudged,
                Comparison::Differs(what) => {
                    return Self::Mismatch(format!("a difference in {what}"));
                }
            }
        }
        verdict
    }

    /// For something that two real builds give byte for byte, which people know as `what`.
    pub fn of_stable(what: &str, cached: &[u8], fresh: &[u8]) -> Self {
        if cached == fresh {
            return Self::Same;
        }
        let at = cached.iter().zip(fresh).take_while(|(cached, fresh)| cached == fresh).count();
        let (cached, fresh) = (cached.len(), fresh.len());
        Self::Mismatch(format!("{what} differs at byte {at}: {cached} bytes cached, {fresh} built"))
    }
}

impl Question<'_> {
    pub(crate) fn report_audit(&self, hit: &Hit, verdict: &Verdict, build_time: Duration) {
        use report_audit_request::Verdict as Sent;

        let (audit, sent, detail) = match verdict {
            Verdict::Same => (Audit::Same, Sent::Same, "the same"),
            Verdict::Mismatch(detail) => (Audit::Mismatch, Sent::Mismatch, &detail[..]),
            Verdict::Unjudged => (Audit::Unjudged, Sent::Unjudged, "unjudged"),
        };
        let description = self.message.description.clone().unwrap_or_default();
        let event = Event {
            audit: Some(audit),
            reason: (audit == Audit::Mismatch).then(|| "mismatch".to_owned()),
            build_micros: build_time.as_micros() as u64,
            ..Event::new(Outcome::Hit, &self.request.backend)
        };
        event.publish(format_args!("{}: audited: {detail}", ShortKey(&description)));
        let reported = self.daemon.client.report_audit(ReportAuditRequest {
            description: Some(description),
            digest: hit.digest.to_bytes(),
            verdict: sent.into(),
            detail: clip(detail, MAX_TEXT).to_owned(),
            program: self.daemon.program.clone(),
        });
        if let Err(error) = reported {
            log(Level::Warning, format_args!("the daemon did not record an audit: {error}"));
        }
    }
}
