//! The first step: a hit, or a ticket to build.

use std::time::Duration;

use jitcache_client::Artifact;

use super::{
    Mode, Receipt, Ticket,
    events::{Event, Original, Outcome, ShortKey},
    query::{Entry, Found, Query},
};
use crate::Bypass;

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
    query: Query<'c>,
    entry: Entry,
}

impl<'c> Lookup<'c> {
    pub(super) fn ask(mut query: Query<'c>) -> Self {
        let found = query.find();
        query.wait.answered(match &found {
            Ok(Found::Entry(entry)) => entry.hit.download_time,
            _ => Duration::ZERO,
        });
        Self::Ticket(match found {
            Ok(Found::Entry(entry)) if query.daemon.settings.mode == Mode::Audit => {
                Ticket::new(query, None, Some(entry))
            }
            Ok(Found::Entry(entry)) => return Self::Hit(Hit { query, entry }),
            Ok(Found::Nothing(lease)) => Ticket::new(query, lease, None),
            Ok(Found::Busy) => Ticket::busy(),
            Err(error) => Ticket::bypassed(None, query.wait, Bypass::daemon(error)),
        })
    }
}

impl<'c> Hit<'c> {
    pub fn artifact(&self) -> &Artifact {
        &self.entry.hit.artifact
    }

    /// Says that the artifact was used, which counts the hit.
    pub fn accept(self) -> Receipt {
        let Self { query, entry: Entry { hit, dependencies } } = self;
        let original = Original {
            end_micros: hit.built_at_micros,
            span_micros: hit.timing.span_micros,
            ahead_micros: hit.timing.ahead_micros,
        };
        let event = Event {
            waited: hit.waited,
            saved_micros: hit.build_time.as_micros() as u64,
            bytes: hit.artifact.size(),
            original: Some(original),
            ..query.event(Outcome::Hit)
        };
        let description = query.message.description.unwrap_or_default();
        event.publish(ShortKey(&description));
        Receipt { description, dependencies, build_time: hit.build_time, timing: hit.timing }
    }

    /// Says that the artifact cannot be loaded, and looks again. After a second refusal the caller
    /// builds.
    pub fn refuse(self) -> Lookup<'c> {
        let Self { mut query, entry } = self;
        if !query.message.rejected.is_empty() {
            return Lookup::Ticket(Ticket::new(query, None, None));
        }
        query.message.rejected = entry.hit.digest.to_bytes();
        Lookup::ask(query)
    }
}
