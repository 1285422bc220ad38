//! Finds the daemon, and starts the user's own when there is none.

use std::{
    env, io, path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, bail};
use jitcache_client::{Connection, Endpoint, Error};
use jitcache_proto::v1::{StatsRequest, StatsResponse};

use crate::{commands::start, personal};

/// Set beside `JITCACHE_ENDPOINT` when that is our choice and not the user's. A later `jitcache`,
/// perhaps on another node, then chooses for itself and still starts a daemon.
pub const CHOSEN: &str = "JITCACHE_CHOSEN_ENDPOINT";

/// How long a command bears a silent daemon.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// `JITCACHE_ENDPOINT` names it, whether or not it is there.
    Named,
    System,
    Personal,
}

pub struct Found {
    pub endpoint: Endpoint,
    pub origin: Origin,
}

impl Found {
    pub fn personal(endpoint: Endpoint) -> Self {
        Self { endpoint, origin: Origin::Personal }
    }
}

/// Whether something listens. This waits for no answer, so a frozen daemon costs nothing here.
pub fn listens(endpoint: &Endpoint) -> Result<bool, Error> {
    match Connection::open(endpoint, Duration::from_millis(50)) {
        Ok(_) | Err(Error::Silent(_)) => Ok(true),
        Err(error @ Error::Untrusted { .. }) => Err(error),
        Err(_) => Ok(false),
    }
}

/// Whether a failure to connect means that no daemon is there.
pub fn is_absent(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

fn named() -> anyhow::Result<Option<Endpoint>> {
    if env::var_os(CHOSEN) == env::var_os("JITCACHE_ENDPOINT") {
        return Ok(None);
    }
    Ok(match Endpoint::named().context("JITCACHE_ENDPOINT")? {
        // The program may change its working folder.
        Some(Endpoint::Unix(socket)) => Some(Endpoint::Unix(path::absolute(socket)?)),
        other => other,
    })
}

/// The daemon that is named or already runs.
pub fn find() -> anyhow::Result<Option<Found>> {
    if let Some(endpoint) = named()? {
        return Ok(Some(Found { endpoint, origin: Origin::Named }));
    }
    if let Some(endpoint) = Endpoint::system()
        && listens(&endpoint).unwrap_or(false)
    {
        return Ok(Some(Found { endpoint, origin: Origin::System }));
    }
    Ok(running_personal()?.map(Found::personal))
}

pub fn running_personal() -> anyhow::Result<Option<Endpoint>> {
    let usual = Endpoint::user();
    if listens(&usual)? {
        return Ok(Some(usual));
    }
    let holder = personal::Settings::from_env()?.holder();
    Ok(holder.filter(|holder| listens(holder).unwrap_or(false)))
}

/// Like [`find`], but starts the user's daemon when there is none.
pub fn find_or_start() -> anyhow::Result<Found> {
    if let Some(found) = find()? {
        return Ok(found);
    }
    // Through a process that ends at once, or the daemon would be a child of the program that this
    // process becomes.
    let mut starter = Command::new(env::current_exe()?);
    starter.arg(start::NAME).stdin(Stdio::null());
    let output = starter.output().context("cannot start the daemon")?;
    let said = String::from_utf8_lossy(&output.stdout);
    if !output.status.success() {
        bail!("cannot start the daemon: {said}");
    }
    Ok(Found::personal(said.parse()?))
}

pub fn ensure() -> anyhow::Result<Endpoint> {
    Ok(find_or_start()?.endpoint)
}

pub fn open(endpoint: &Endpoint) -> Result<Connection, Error> {
    Connection::open(endpoint, PATIENCE)
}

pub fn connect() -> anyhow::Result<Connection> {
    Ok(open(&ensure()?)?)
}

pub fn stats(daemon: &mut Connection) -> Result<StatsResponse, Error> {
    Ok(daemon.call(daemon.admin().stats(StatsRequest {}))?.into_inner())
}
