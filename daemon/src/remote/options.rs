//! Which store a `Remote` uses, and on what terms.

use std::time::Duration;

use jitcache_proto::{Digest, Hasher, v1::RemoteSettings};

use super::{
    credentials::{self, PROFILE, Variables},
    error::{Error, Result},
    location::Location,
    trust::Trust,
};

/// A store, and the means to reach it.
#[derive(Clone)]
pub struct Target {
    pub location: Location,
    pub variables: Variables,
    /// The same for every way of signing in to this store. It is no secret.
    pub id: Digest,
}

impl Target {
    /// It reads the AWS profile, which can name the server.
    pub async fn resolve(mut settings: RemoteSettings) -> Result<Self> {
        let location: Location = settings
            .url
            .parse()
            .map_err(|cause| Error::Setting(format!("JITCACHE_REMOTE: {cause}")))?;
        if location.0.scheme() == "s3" {
            credentials::apply_aws_profile(&mut settings.variables).await?;
        }
        let variables = settings.variables.clone();
        settings.variables.remove(PROFILE);
        settings.url = location.to_string();
        Ok(Self { location, variables, id: settings.address() })
    }
}

#[derive(Clone)]
pub struct Options {
    pub target: Target,
    pub trust: Trust,
    pub read_only: bool,
    pub patience: Duration,
    /// How often a lease is rewritten.
    pub renewal: Duration,
}

impl Options {
    /// Equal for options that can share a `Remote`.
    pub fn fingerprint(&self) -> Digest {
        let Self { target, trust, read_only, patience, .. } = self;
        let mut hasher = Hasher::default();
        hasher.piece(self.destination().0).piece(patience.as_nanos().to_le_bytes());
        hasher.piece([u8::from(*read_only), u8::from(trust.trusts_nobody)]);
        hasher.piece(trust.keys.to_bytes().concat());
        for (name, value) in target.variables.iter().filter(|(name, _)| *name != "PATH") {
            hasher.piece(name).piece(value);
        }
        hasher.finish()
    }

    /// What an upload is meant for: a store, and the key to sign with.
    pub fn destination(&self) -> Digest {
        Hasher::default().piece(self.target.id.0).piece(self.trust.signer()).finish()
    }
}
