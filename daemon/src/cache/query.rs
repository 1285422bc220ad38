//! A lookup, and what it meets on its way.

use std::{sync::Arc, time::Duration};

use jitcache_proto::{
    Digest, Invalid, Key, Variant, field,
    limits::{MAX_LABEL, MAX_MESSAGE, MAX_STALE, MAX_TEXT, clip},
    v1::{Candidate, Description, Entry, GetRequest, Kind, get_request::Mode},
};
use prost::Message;

use super::{
    error::{Error, Result},
    policy::Policy,
};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    remote,
    store::{Payload, Stored},
};

/// A well-formed `GetRequest`.
pub struct Query {
    pub(super) description: Description,
    pub key: Key,
    pub(super) reader: Namespace,
    pub(super) policy: Arc<Policy>,
    pub(super) program: String,
    pub(super) run: String,
    pub(super) name: String,
    pub(super) read_only: bool,
    pub(super) no_wait: bool,
    pub(super) has_waited: bool,
    pub(super) in_own_cache: bool,
    /// For a rebuild, the store's clock when the request came.
    pub(super) newer_than: Option<u64>,
    pub(super) variant: Option<Variant>,
    pub(super) stale: Vec<(Variant, String)>,
    pub(super) rejected: Option<Digest>,
    /// What an earlier key format had as its `inputs`.
    pub(super) former_inputs: Option<Digest>,
    /// Whether the client maps a large payload.
    pub(super) maps: bool,
}

/// What a request has met that it could not use.
#[derive(Clone, Default)]
pub(super) struct Obstacles {
    /// By `Slot::born`.
    pub unusable: Vec<u64>,
    pub damage: Option<String>,
    /// Whether an audit has ruled an entry out.
    pub banned: bool,
    /// Whether a revocation has.
    pub revoked: bool,
    /// Whether the job does not accept an entry from where it came.
    pub untrusted: bool,
    /// The build time of the payload that the driver refused.
    pub rejected_micros: u64,
    pub remote: Option<RemoteMiss>,
    /// The remote entries that have been tried.
    pub downloaded: Vec<Entry>,
    /// Whether it waited for another node's build.
    pub waited: bool,
    /// Whether it found such a build, and would not wait.
    pub busy: bool,
    pub download_time: Duration,
}

pub(super) enum Found {
    Hit(EntryId, Box<Entry>, Payload),
    Candidates(Vec<Candidate>),
    Nothing,
    /// Finding out takes a hash or a write.
    Undecided,
}

impl Found {
    /// Offers as many of `entries` as fit in a message.
    pub fn offer(entries: impl IntoIterator<Item = Candidate>) -> Self {
        let (mut candidates, mut room) = (Vec::new(), MAX_MESSAGE - 1024);
        for candidate in entries {
            let Some(left) = room.checked_sub(candidate.encoded_len()) else { break };
            if !candidates.contains(&candidate) {
                room = left;
                candidates.push(candidate);
            }
        }
        if candidates.is_empty() { Self::Nothing } else { Self::Candidates(candidates) }
    }
}

/// Why the remote store gave nothing.
#[derive(Clone)]
pub(super) struct RemoteMiss {
    pub text: String,
    pub is_refusal: bool,
}

impl From<remote::Error> for RemoteMiss {
    fn from(error: remote::Error) -> Self {
        let text = match &error {
            remote::Error::Failed(how) => format!("the remote store failed: {how}"),
            other => other.to_string(),
        };
        Self { text, is_refusal: error.is_refusal() }
    }
}

impl Obstacles {
    /// Whether the remote store gave no answer.
    pub fn remote_failed(&self) -> bool {
        self.remote.as_ref().is_some_and(|miss| !miss.is_refusal)
    }
}

impl Query {
    /// `clock` reads the store's clock.
    pub(super) fn new(
        caller: &Caller,
        policy: Arc<Policy>,
        request: GetRequest,
        clock: impl FnOnce() -> u64,
    ) -> Result<Self> {
        if !caller.rights.read {
            return Err(Error::Denied("read"));
        }
        let optional = |bytes: &[u8]| (!bytes.is_empty()).then(|| Digest::try_from(bytes));
        let mode = Mode::try_from(request.mode).map_err(|_| Error::Malformed("unknown mode"))?;
        let description = request.description.ok_or(Invalid::Missing("the description"))?;
        Invalid::unless_within("the program's name", request.program.len(), MAX_LABEL)?;
        Invalid::unless_within("the run's name", request.run.len(), MAX_LABEL)?;
        Invalid::unless_within("the build's name", request.name.len(), MAX_LABEL)?;
        if request.stale.len() > MAX_STALE {
            return Err(Error::Malformed("too many stale variants"));
        }
        let stale = request.stale.into_iter().map(|stale| {
            Invalid::unless_within("a stale variant's reason", stale.reason.len(), MAX_TEXT)?;
            Ok((Variant(Digest::try_from(&stale.variant[..])?), stale.reason))
        });
        Ok(Self {
            key: description.validate()?,
            description,
            reader: caller.namespace.clone(),
            policy,
            program: request.program,
            run: request.run,
            name: request.name,
            read_only: mode == Mode::ReadOnly,
            no_wait: request.no_wait,
            has_waited: request.has_waited,
            in_own_cache: request.in_own_cache,
            newer_than: (mode == Mode::Rebuild).then(clock),
            variant: optional(&request.variant).transpose()?.map(Variant),
            stale: stale.collect::<Result<_>>()?,
            rejected: optional(&request.rejected).transpose()?,
            former_inputs: optional(&request.former_inputs).transpose()?,
            maps: request.accept_descriptor,
        })
    }

    pub(super) fn backend(&self) -> &str {
        clip(self.description.summary(field::BACKEND), MAX_LABEL)
    }

    /// The namespaces to look in, in order. A publisher's run must leave a published entry, and a
    /// private one may have been imported from anywhere, so it builds afresh.
    pub(super) fn sources(&self, caller: &Caller) -> impl Iterator<Item = Namespace> + use<> {
        let reads_own = self.read_only || !caller.rights.publish;
        caller.sources().into_iter().filter(move |source| reads_own || source.is_published())
    }

    pub(super) fn admits(&self, Stored { id, slot }: &Stored) -> bool {
        // A rebuild is offered only fresh candidates, so the one that it names was fresh then.
        let fresh = self.newer_than.is_none_or(|start| slot.born > start);
        slot.kind() == Kind::Binary
            && (fresh || self.variant == Some(id.variant))
            && !self.is_stale(id.variant)
    }

    fn is_stale(&self, variant: Variant) -> bool {
        self.stale.iter().any(|(stale, _)| *stale == variant)
    }

    /// What the upload of this request's build does about an entry that the store has.
    pub(super) fn upload_mode(&self, obstacles: &Obstacles) -> remote::Mode {
        let is_refused = obstacles.remote.as_ref().is_some_and(|miss| miss.is_refusal);
        match self.newer_than {
            Some(_) => remote::Mode::Replace,
            None if is_refused || self.rejected.is_some() => remote::Mode::Overwrite,
            None => remote::Mode::Add,
        }
    }

    /// Whether a remote entry is worth a download.
    pub(super) fn could_use(&self, entry: &Entry, obstacles: &Obstacles) -> bool {
        !self.is_stale(entry.variant())
            && self.rejected.is_none_or(|digest| entry.digest != digest.0[..])
            && !obstacles.downloaded.contains(entry)
    }
}
