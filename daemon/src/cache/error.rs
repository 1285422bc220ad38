//! How a request fails.

use std::time::Duration;

use bytesize::ByteSize;
use jitcache_proto::Invalid;

use crate::{advice, remote, store};

/// Keep-alives would otherwise make an application wait for ever on a disk that hangs.
const MAX_BLOCKING: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    Malformed(&'static str),
    #[error("the payload stopped short of its size")]
    Abandoned,
    #[error(
        "the entry takes {}, and the whole store is limited to {}; raise {}",
        ByteSize(*size), ByteSize(*limit), advice::setting("max-size")
    )]
    OverLimit { size: u64, limit: u64 },
    #[error("the entry takes {}, more than one user's share of the full store", ByteSize(*size))]
    Share { size: u64 },
    #[error("writes that are under way hold all the store's space")]
    Crowded,
    #[error("the store's disk does not answer")]
    Stuck,
    #[error("this caller lacks the right to {0}")]
    Denied(&'static str),
    #[error("an audit found that this payload differs from a real build")]
    Banned,
    #[error("this entry was rebuilt since, or taken back from all nodes")]
    Revoked,
    #[error("this entry is not signed by a key that this job trusts")]
    Untrusted,
    #[error("there is no remote store that this job may write to")]
    NoRemote,
    #[error("this user has too many mismatches for another to be remembered")]
    TooManyBans,
    #[error("there is no such lease")]
    NoLease,
    #[error("there is no such entry")]
    NoEntry,
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Remote(#[from] remote::Error),
    #[error("the request's work was cut short: {0}")]
    Interrupted(#[from] tokio::task::JoinError),
}

impl Error {
    pub fn is_too_large(&self) -> bool {
        matches!(
            self,
            Self::OverLimit { .. } | Self::Share { .. } | Self::Invalid(Invalid::TooLarge { .. })
        )
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Runs `work` on a thread that may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let work = tokio::task::spawn_blocking(work);
    tokio::time::timeout(MAX_BLOCKING, work).await.map_err(|_| Error::Stuck)??
}
