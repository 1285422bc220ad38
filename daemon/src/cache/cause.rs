//! The causes that `jitcache why` gives.

use jitcache_proto::{limits::clip, v1::Explanation};

use crate::{clock::now_seconds, store::Ghost};

/// Keeps all the notes together within one gRPC message.
const MAX_DETAIL: usize = 1024;

#[derive(Clone, Copy)]
pub enum Cause {
    NewCode,
    Changed,
    Evicted,
    Removed,
    Damaged,
    Rejected,
    TooLarge,
    NotStored,
    BuildFailed,
    Rebuild,
    Remote,
    Untrusted,
    Bypass,
    Mismatch,
    Distrusted,
    Outdated,
    Unverified,
}

impl Cause {
    fn name(self) -> &'static str {
        match self {
            Self::NewCode => "new-code",
            Self::Changed => "changed",
            Self::Evicted => "evicted",
            Self::Removed => "removed",
            Self::Damaged => "damaged",
            Self::Rejected => "rejected",
            Self::TooLarge => "too-large",
            Self::NotStored => "not-stored",
            Self::BuildFailed => "build-failed",
            Self::Rebuild => "rebuild",
            Self::Remote => "remote",
            Self::Untrusted => "untrusted",
            Self::Bypass => "bypass",
            Self::Mismatch => "mismatch",
            Self::Distrusted => "distrusted",
            Self::Outdated => "outdated",
            Self::Unverified => "unverified",
        }
    }

    pub fn distrusted() -> Ghost {
        Self::Distrusted.ghost("an audit found that its entry differs from a real build")
    }

    pub fn revoked() -> Ghost {
        Self::Removed.ghost("its entry was rebuilt on another node, or taken back from all of them")
    }

    /// What a later miss of the same key will be explained by.
    pub fn ghost(self, detail: &str) -> Ghost {
        Ghost { cause: self.name().into(), detail: clip(detail, MAX_DETAIL).into() }
    }

    /// An explanation that does not yet say whose build it was.
    pub fn explanation(self, field: &str, detail: &str) -> Explanation {
        Explanation { field: field.into(), ..self.ghost(detail).into() }
    }
}

impl From<Ghost> for Explanation {
    fn from(Ghost { cause, detail }: Ghost) -> Self {
        Self { time: now_seconds(), cause, detail, ..Self::default() }
    }
}
