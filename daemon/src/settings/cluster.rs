//! The daemon's own remote store. Variables fill in what its flags and file leave unset.

use std::{env, fmt::Display, str::FromStr};

use jitcache_proto::{
    job,
    seal::{self, SigningKey, TrustedKeys},
    v1::RemoteSettings,
};

use super::{Error, Period, Settings};
use crate::{
    cache::Configured,
    remote::{DEFAULT_PATIENCE, DEFAULT_REFRESH, Location, Trust},
};

impl Settings {
    pub fn remote(&self) -> Result<Option<Configured>, Error> {
        // The parsers of flags and files would quote the URL, with any password in it.
        let location = parsed::<Location>("--remote", self.remote.as_deref())?;
        let Some(url) = location.and(self.remote.as_ref()) else { return Ok(None) };
        let read_only = variable::<String>("JITCACHE_REMOTE_READ_ONLY")?;
        let patience = self.remote_patience.or(variable::<Period>("JITCACHE_REMOTE_PATIENCE")?);
        let refresh = self.remote_refresh.or(variable::<Period>("JITCACHE_REMOTE_REFRESH")?);
        let signing = self.signing_key_file.clone().or_else(seal::signing_key_file);
        let trusted = self.trusted_keys_file.clone().or_else(seal::trusted_keys_file);
        let trust = Trust::new(
            signing.as_deref().map(SigningKey::read).transpose()?,
            trusted.as_deref().map(TrustedKeys::read).transpose()?.unwrap_or_default(),
            self.trust_remote_writers || !(self.shared || self.has_network_clients()),
        );
        Ok(Some(Configured {
            settings: RemoteSettings::new(url, job::environment()),
            trust,
            read_only: self.remote_read_only || read_only.is_some_and(|text| job::is_on(&text)),
            patience: patience.map_or(DEFAULT_PATIENCE, |time| time.0),
            refresh: refresh.map_or(DEFAULT_REFRESH, |time| time.0),
        }))
    }
}

fn variable<T: FromStr<Err: Display>>(name: &'static str) -> Result<Option<T>, Error> {
    parsed(name, Some(&env::var_os(name).unwrap_or_default().to_string_lossy()))
}

/// Empty text counts as none.
fn parsed<T: FromStr<Err: Display>>(
    name: &'static str,
    text: Option<&str>,
) -> Result<Option<T>, Error> {
    let value = text.map(str::trim).filter(|text| !text.is_empty()).map(str::parse::<T>);
    value.transpose().map_err(|error| Error::Setting { name, message: error.to_string() })
}
