//! The remote store's settings. A user's daemon has no file, so variables fill in what is unset.

use std::{env, fmt::Display, str::FromStr};

use jitcache_proto::seal;

use super::{Error, Period, Settings};
use crate::remote::{DEFAULT_PATIENCE, Options};

impl Settings {
    pub fn remote(&self) -> Result<Option<Options>, Error> {
        // The parsers of flags and files would quote the URL, with any password in it.
        let Some(location) = parsed("--remote", self.remote.as_deref())? else { return Ok(None) };
        let read_only = variable::<Switch>("JITCACHE_REMOTE_READ_ONLY")?;
        let patience = self.remote_patience.or(variable::<Period>("JITCACHE_REMOTE_PATIENCE")?);
        Ok(Some(Options {
            location,
            read_only: self.remote_read_only || read_only.is_some_and(|switch| switch.0),
            patience: patience.map_or(DEFAULT_PATIENCE, |time| time.0),
            renewal: 2 * self.limits().renewal,
            signing_key_file: self.signing_key_file.clone().or_else(seal::signing_key_file),
            trusted_keys_file: self.trusted_keys_file.clone().or_else(seal::trusted_keys_file),
            trust_writers: self.trust_remote_writers
                || (!self.shared && self.credentials.is_empty()),
        }))
    }
}

struct Switch(bool);

impl FromStr for Switch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "1" | "true" | "yes" | "on" => Ok(Self(true)),
            "0" | "false" | "no" | "off" => Ok(Self(false)),
            _ => Err(format!("{text:?} is neither 1 nor 0")),
        }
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
