//! Asking the daemon until it has an entry whose inputs hold here, or none.

use std::time::Duration;

use jitcache_client::{Hit, Lease, Reply};
use jitcache_proto::{
    limits::{MAX_STALE, MAX_TEXT, clip},
    v1::{self, GetRequest, ReportAuditRequest, Stale, get_request, report_audit_request},
};

use super::{
    Verdict,
    daemon::Daemon,
    events::{Audit, Event, Level, Outcome, ShortKey, log},
};
use crate::dependencies::Checker;

/// How to look a build up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The API and the step, such as `opencl/link`.
    pub backend: String,
    /// Whether to wait for another's build, and on a miss to make others wait for this one.
    pub lease: bool,
    /// Whether to pass over what is cached, so that the new result replaces it.
    pub replace: bool,
    /// How long others wait for the ticket at most. The daemon has a limit too.
    pub deadline: Option<Duration>,
    pub(crate) is_command: bool,
}

impl Request {
    pub fn new(backend: impl Into<String>) -> Self {
        Self {
            backend: backend.into(),
            lease: true,
            replace: false,
            deadline: None,
            is_command: false,
        }
    }
}

/// A lookup, as it goes on from one answer to the next.
pub(crate) struct Query<'c> {
    pub daemon: &'c Daemon,
    pub request: Request,
    pub message: GetRequest,
    pub checker: Checker,
}

pub(crate) struct Entry {
    pub hit: Hit,
    pub dependencies: Vec<v1::Dependency>,
}

pub(crate) enum Found {
    Entry(Entry),
    Nothing(Option<Lease>),
}

impl Query<'_> {
    /// Asks until there is an entry whose inputs hold, or none.
    pub fn find(&mut self) -> Result<Found, jitcache_client::Error> {
        let Self { daemon, message, checker, .. } = self;
        let (mut dependencies, mut waited) = (Vec::new(), false);
        message.variant.clear();
        for _ in 0..MAX_STALE {
            let offer = match daemon.client.get(message)? {
                Reply::Hit(mut hit) => {
                    hit.waited |= waited;
                    return Ok(Found::Entry(Entry { hit, dependencies }));
                }
                Reply::Lease(lease) => return Ok(Found::Nothing(Some(lease))),
                Reply::Miss => break,
                Reply::Candidates(offer) => offer,
            };
            waited |= offer.waited;
            message.variant.clear();
            dependencies.clear();
            for candidate in offer.candidates {
                let Err(reason) = checker.check(&candidate.dependencies) else {
                    (message.variant, dependencies) = (candidate.variant, candidate.dependencies);
                    // What is offered to a rebuild is new, and the next request must not skip it.
                    if message.mode() == get_request::Mode::Rebuild {
                        message.set_mode(get_request::Mode::Normal);
                    }
                    break;
                };
                if message.stale.len() == MAX_STALE {
                    return Ok(Found::Nothing(None));
                }
                let reason = clip(&reason, MAX_TEXT).to_owned();
                message.stale.push(Stale { variant: candidate.variant, reason });
            }
        }
        Ok(Found::Nothing(None))
    }

    pub fn report_audit(&self, hit: &Hit, verdict: &Verdict, build_time: Duration) {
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
