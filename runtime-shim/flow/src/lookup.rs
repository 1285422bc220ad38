//! The first step: a hit, or a ticket to build.

use std::path::Path;

use jitcache_client::Artifact;
use jitcache_proto::v1::{GetRequest, get_request};

use crate::{
    Bypass, Cache, Description, KeyFormat, Mode, Reason, Receipt, Ticket,
    cache::announce_bypass,
    events::{Event, Outcome, ShortKey},
    files::{Checker, Root, Sources},
    question::{Entry, Found, Question, Request},
};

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

    /// The same for a command, whose files under `base` may lie elsewhere for another reader. Its
    /// ticket ends with [`Ticket::store_command`].
    pub fn look_up_command(
        &self,
        backend: &str,
        base: Option<&Path>,
        describe: impl FnOnce() -> Result<Description, Bypass>,
    ) -> Lookup<'_> {
        let roots = Vec::from_iter(base.map(|base| Root::base(base, &|_, _| true)));
        let request = Request { is_command: true, ..Request::new(backend) };
        self.look_up_with(request, Some(Sources { roots, ..Sources::default() }), describe)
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
        if sources.is_some() {
            description.require_format(KeyFormat::Observed);
        }
        let compiler = description.watched.take();
        let description = description.into_message(&request.backend);
        let roots = sources.unwrap_or_default().roots;
        let mut checker = Checker::new(description.key(), compiler, &roots);
        checker.is_command = request.is_command;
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
