//! Asking the daemon until it has an entry whose inputs hold here, or none.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use jitcache_client::{Client, Hit, Lease, Reply};
use jitcache_proto::{
    Hasher, field,
    limits::{MAX_STALE, MAX_TEXT, clip},
    v1::{self, GetRequest, ReportAuditRequest, Stale, get_request, report_audit_request},
};

use super::{
    Request, Verdict,
    daemon::Daemon,
    events::{Audit, Event, Level, Outcome, ShortKey, log},
    wait::Wait,
};
use crate::{dependencies::Checker, environ::bytes_of};

/// A lookup, as it goes on from one answer to the next.
pub(crate) struct Query<'c> {
    pub daemon: &'c Daemon,
    pub request: Request,
    pub message: GetRequest,
    pub checker: Checker,
    pub wait: Wait,
}

pub(crate) struct Entry {
    pub hit: Hit,
    pub dependencies: Vec<v1::Dependency>,
}

pub(crate) enum Found {
    Entry(Entry),
    Nothing(Option<Lease>),
    Busy,
}

impl Query<'_> {
    /// Asks until there is an entry whose inputs hold, or none.
    pub fn find(&mut self) -> Result<Found, jitcache_client::Error> {
        let Self { daemon, request, message, checker, .. } = self;
        let mut dependencies = Vec::new();
        let mut may_move = checker.is_command;
        message.variant.clear();
        message.has_waited = false;
        for _ in 0..MAX_STALE {
            let get = if request.forks { Client::get_without_thread } else { Client::get };
            let offer = match get(&daemon.client, message)? {
                Reply::Hit(hit) => return Ok(Found::Entry(Entry { hit, dependencies })),
                Reply::Lease(lease) => return Ok(Found::Nothing(Some(lease))),
                Reply::Miss => break,
                Reply::Busy => return Ok(Found::Busy),
                Reply::Candidates(offer) => offer,
            };
            message.has_waited |= offer.waited;
            message.variant.clear();
            dependencies.clear();
            let mut ties = BTreeSet::new();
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
                if may_move {
                    ties.extend(checker.other_ties(&candidate.dependencies));
                }
            }
            if message.variant.is_empty() && !ties.is_empty() {
                let description = message.description.get_or_insert_default();
                add_ties(description, &ties);
                (checker.key, may_move) = (description.key(), false);
                message.stale.clear();
            } else if message.variant.is_empty() && offer.waited && checker.is_command {
                // Jobs that differ only in their headers would go on taking turns.
                message.set_mode(get_request::Mode::ReadOnly);
            }
        }
        Ok(Found::Nothing(None))
    }

    /// It ends now.
    pub fn event(&self, outcome: Outcome) -> Event {
        Event { key: self.checker.key.0.to_string(), ..self.wait.event(outcome) }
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
            ..self.event(Outcome::Hit)
        };
        event.publish(format_args!("{}: audited: {detail}", ShortKey(&description)));
        let reported = self.daemon.client.report_audit(ReportAuditRequest {
            description: Some(description),
            digest: hit.digest.to_bytes(),
            verdict: sent.into(),
            detail: clip(detail, MAX_TEXT).to_owned(),
            program: self.daemon.job.clone(),
        });
        if let Err(error) = reported {
            log(Level::Warning, format_args!("the daemon did not record an audit: {error}"));
        }
    }
}

/// The first entry that is tied to a folder lies under the plain key, and tells other callers to put
/// their own folder into theirs. So each has its own lease, and its own room for variants.
fn add_ties(description: &mut v1::Description, ties: &BTreeSet<(String, PathBuf, String)>) {
    let Some(field) = description.fields.iter_mut().find(|it| it.name == field::ENVIRONMENT) else {
        return;
    };
    let (mut hasher, mut lines) = (Hasher::default(), BTreeSet::new());
    hasher.piece(&field.digest);
    for (name, path, cause) in ties {
        hasher.piece(name).piece(bytes_of(path));
        lines.insert(format!("tied to {} by {cause}", path.display()));
    }
    let lines = field.summary.lines().map(String::from).chain(lines);
    field.summary = clip(&Vec::from_iter(lines).join("\n"), MAX_TEXT).to_owned();
    field.digest = hasher.finish().to_bytes();
}
