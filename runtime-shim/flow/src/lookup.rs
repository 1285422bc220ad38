//! The first step: a hit, or a ticket to build.

use std::time::Duration;

use jitcache_client::{Artifact, Lease, Reply};
use jitcache_proto::{
    limits::{MAX_STALE, MAX_TEXT, clip},
    v1::{self, GetRequest, Stale, get_request},
};

use crate::{
    Bypass, Cache, Description, Mode, Reason, Receipt, Ticket,
    cache::{Daemon, announce_bypass},
    events::{Event, Outcome, ShortKey},
    files::{Checker, Sources},
};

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
}

impl Request {
    pub fn new(backend: impl Into<String>) -> Self {
        Self { backend: backend.into(), lease: true, replace: false, deadline: None }
    }
}

/// What a lookup comes to.
#[must_use]
#[allow(clippy::large_enum_variant, reason = "a hit is the common case, and is not moved far")]
pub enum Lookup<'c> {
    Hit(Hit<'c>),
    /// The caller builds.
    Ticket(Ticket<'c>),
}

/// An entry whose inputs hold in this process. Dropping it counts nothing.
#[must_use]
pub struct Hit<'c> {
    question: Question<'c>,
    entry: Entry,
}

/// A lookup, as it goes on from one answer to the next.
pub(crate) struct Question<'c> {
    pub daemon: &'c Daemon,
    pub request: Request,
    pub message: GetRequest,
    pub checker: Checker,
}

pub(crate) struct Entry {
    pub hit: jitcache_client::Hit,
    pub dependencies: Vec<v1::Dependency>,
}

enum Found {
    Entry(Entry),
    Nothing(Option<Lease>),
}

impl Cache {
    /// Looks for the build that `describe` states, waiting if somebody else is building it. Any
    /// failure of the cache gives a ticket that stores nothing.
    pub fn look_up(
        &self,
        request: Request,
        describe: impl FnOnce() -> Result<Description, Bypass>,
    ) -> Lookup<'_> {
        self.look_up_with(request, None, describe)
    }

    pub(crate) fn look_up_with(
        &self,
        request: Request,
        sources: Option<Sources<'_>>,
        describe: impl FnOnce() -> Result<Description, Bypass>,
    ) -> Lookup<'_> {
        let prepare = || {
            let daemon = self.daemon.as_ref().map_err(Bypass::clone)?;
            if daemon.settings.skips(&request.backend) {
                return Err(Reason::Skipped.because("JITCACHE_SKIP names this backend"));
            }
            // Without a daemon, nothing need be hashed.
            daemon.client.connect().map_err(Bypass::daemon)?;
            Ok((daemon, describe()?))
        };
        let (daemon, mut description) = match prepare() {
            Ok(prepared) => prepared,
            Err(bypass) => {
                self.bypass(&request.backend, &bypass);
                return Lookup::Ticket(Ticket::inert());
            }
        };
        let is_fresh = request.replace || daemon.settings.mode == Mode::Rebuild;
        let mode = match (request.lease && daemon.may_write(), is_fresh) {
            (false, _) => get_request::Mode::ReadOnly,
            (true, false) => get_request::Mode::Normal,
            (true, true) => get_request::Mode::Rebuild,
        };
        description.distrusts_format_1 |= sources.is_some();
        let compiler = description.watched.take();
        let description = description.into_message(&request.backend);
        let checker = Checker::new(description.key(), compiler, &sources.unwrap_or_default().roots);
        let message = GetRequest {
            description: Some(description),
            mode: mode.into(),
            program: daemon.program.clone(),
            ..GetRequest::default()
        };
        let question = Question { daemon, request, message, checker };
        if is_fresh && mode == get_request::Mode::ReadOnly {
            return Lookup::Ticket(Ticket::new(question, None, None));
        }
        question.ask()
    }
}

impl<'c> Question<'c> {
    fn ask(mut self) -> Lookup<'c> {
        Lookup::Ticket(match self.find() {
            Ok(Found::Entry(entry)) if self.daemon.settings.mode == Mode::Audit => {
                Ticket::new(self, None, Some(entry))
            }
            Ok(Found::Entry(entry)) => return Lookup::Hit(Hit { question: self, entry }),
            Ok(Found::Nothing(lease)) => Ticket::new(self, lease, None),
            Err(error) => {
                announce_bypass(&self.request.backend, &Bypass::daemon(error));
                Ticket::inert()
            }
        })
    }

    /// Asks until there is an entry whose inputs hold, or none.
    fn find(&mut self) -> Result<Found, jitcache_client::Error> {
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
}

impl<'c> Hit<'c> {
    pub fn artifact(&self) -> &Artifact {
        &self.entry.hit.artifact
    }

    /// Says that the artifact was used, which counts the hit.
    pub fn accept(self) -> Receipt {
        let Self { question, entry: Entry { hit, dependencies } } = self;
        let description = question.message.description.unwrap_or_default();
        let event = Event {
            waited: hit.waited,
            saved_micros: hit.build_time.as_micros() as u64,
            bytes: hit.artifact.size(),
            ..Event::new(Outcome::Hit, &question.request.backend)
        };
        event.publish(ShortKey(&description));
        Receipt { description, dependencies, build_time: hit.build_time }
    }

    /// Says that the artifact cannot be loaded, and looks again. After a second refusal the caller
    /// builds.
    pub fn refuse(self) -> Lookup<'c> {
        let Self { mut question, entry } = self;
        if !question.message.rejected.is_empty() {
            return Lookup::Ticket(Ticket::new(question, None, None));
        }
        question.message.rejected = entry.hit.digest.to_bytes();
        question.ask()
    }
}
