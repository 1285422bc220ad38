//! Selecting, listing and removing the daemon's entries.

use std::{
    collections::BTreeSet,
    str::FromStr,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::bail;
use bytes::Bytes;
use jitcache_client::Connection;
use jitcache_proto::{
    Digest, field,
    v1::{Filter, Kind, ListRequest, Listing, RemoveFromRequest},
};
use serde::Serialize;

/// The start of a key, in lower-case hexadecimal.
#[derive(Clone)]
pub struct Prefix(String);

impl FromStr for Prefix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if (1..=64).contains(&text.len()) && text.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Ok(Self(text.to_ascii_lowercase()));
        }
        Err("a key is up to 64 hexadecimal digits, as `jitcache ls` prints them")
    }
}

impl Prefix {
    /// The key, if all of its digits are given.
    pub fn whole(&self) -> Option<Digest> {
        self.0.parse().ok()
    }

    pub fn filter(&self) -> Filter {
        Filter { key_prefix: self.0.clone(), kind: None }
    }

    /// The entries of the one key that starts so, with their dependencies.
    pub fn resolve(&self, daemon: &mut Connection) -> anyhow::Result<Vec<Listing>> {
        let listings = list(daemon, self.filter(), true)?;
        match listings.iter().map(|listing| &listing.key).collect::<BTreeSet<_>>().len() {
            0 => bail!("no key starts with {}", self.0),
            1 => Ok(listings),
            many => bail!("{many} keys start with {}: give more digits", self.0),
        }
    }
}

/// Most recently used first.
pub fn list(
    daemon: &mut Connection,
    filter: Filter,
    dependencies: bool,
) -> anyhow::Result<Vec<Listing>> {
    let request = ListRequest { filter: Some(filter), dependencies };
    let mut stream = daemon.call(daemon.admin().list(request))?.into_inner();
    let mut listings = Vec::new();
    while let Some(batch) = daemon.call(stream.message())? {
        listings.extend(batch.listings);
    }
    listings.sort_by(|a, b| b.last_used.cmp(&a.last_used).then_with(|| a.key.cmp(&b.key)));
    Ok(listings)
}

/// An entry as reports show it.
#[derive(Serialize)]
pub struct Overview {
    pub key: String,
    pub variant: String,
    pub namespace: String,
    pub kind: &'static str,
    pub backend: String,
    pub device: String,
    pub format: String,
    pub program: String,
    pub bytes: u64,
    pub build_micros: u64,
    pub hits: u64,
    pub created: u64,
    pub last_used: u64,
}

impl From<&Listing> for Overview {
    fn from(listing: &Listing) -> Self {
        let absent = Default::default();
        let entry = listing.entry.as_ref().unwrap_or(&absent);
        let summary = |name| entry.description.as_ref().map_or("", |key| key.summary(name)).into();
        Self {
            key: hex::encode(&listing.key),
            variant: hex::encode(&listing.variant),
            namespace: listing.namespace.clone(),
            kind: if entry.kind() == Kind::Recording { "recording" } else { "binary" },
            backend: summary(field::BACKEND),
            device: summary(field::DEVICE),
            format: entry.format.clone(),
            program: entry.program.clone(),
            bytes: entry.size(),
            build_micros: entry.build_micros,
            hits: listing.hits,
            created: listing.created,
            last_used: listing.last_used,
        }
    }
}

/// Enough of a key to tell it from others.
pub fn short(key: &str) -> String {
    key.chars().take(12).collect()
}

/// Seconds since 1970, in UTC.
pub fn time(seconds: u64) -> String {
    // The formatter refuses a year past 9999.
    let time = UNIX_EPOCH + Duration::from_secs(seconds.min(253_402_300_799));
    humantime::format_rfc3339_seconds(time).to_string()
}

#[derive(Default, Serialize)]
pub struct Removed {
    pub entries: u64,
    pub bytes: u64,
}

impl Removed {
    /// Removes what matches in one namespace, and adds it to the totals.
    pub fn remove(
        &mut self,
        daemon: &mut Connection,
        filter: Filter,
        namespace: &str,
        variant: Bytes,
    ) -> anyhow::Result<()> {
        let (filter, namespace) = (Some(filter), namespace.into());
        self.send(daemon, RemoveFromRequest { filter, namespace, variant, more_follow: true })
    }

    /// Has the daemon wipe what was removed from its files. This fails for a caller who may not remove.
    pub fn finish(&mut self, daemon: &mut Connection) -> anyhow::Result<()> {
        self.send(daemon, RemoveFromRequest::default())
    }

    fn send(&mut self, daemon: &mut Connection, request: RemoveFromRequest) -> anyhow::Result<()> {
        let mut stream = daemon.call(daemon.admin().remove_from(request))?.into_inner();
        let mut totals = Default::default();
        while let Some(so_far) = daemon.call(stream.message())? {
            totals = so_far;
        }
        self.entries += totals.entries;
        self.bytes += totals.bytes;
        Ok(())
    }
}
