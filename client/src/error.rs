use std::{io, time::Duration};

use crate::{Endpoint, NoEndpoint};

/// Why a call did not reach its end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Endpoint(#[from] NoEndpoint),
    #[error("no daemon answers at {endpoint}: {cause}")]
    Unreachable { endpoint: Endpoint, cause: io::Error },
    #[error(
        "the daemon at {endpoint} is run by user {uid}, who is not root, the jitcache account or \
         you; set JITCACHE_TRUSTED_UID={uid} if you trust that user with your code"
    )]
    Untrusted { endpoint: Endpoint, uid: u32 },
    #[error(
        "the daemon belongs to another release of jitcache; end it with `jitcache stop`, or have \
         its service restarted"
    )]
    Incompatible,
    #[error("{variable}: {cause}")]
    Credentials { variable: &'static str, cause: String },
    #[error("the daemon said nothing for {0:?}")]
    Silent(Duration),
    #[error("the connection to the daemon failed: {0}")]
    Io(#[from] io::Error),
    #[error("{}", .0.message())]
    Status(#[from] tonic::Status),
    #[error("the daemon's answer breaks the contract: {0}")]
    Protocol(&'static str),
}
