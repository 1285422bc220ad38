//! The settings of a user's own daemon: where its store goes, and how large it may grow.

use std::{
    env,
    fmt::Display,
    path::{self, Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use bytesize::GIB;
use jitcache_proto::{
    limits::is_file_system_trusted,
    written::{self, Place},
};

use crate::folders::{self, Medium, Storage};

/// What a daemon that we start goes by.
pub const VARIABLES: [&str; 4] =
    ["JITCACHE_DIR", "JITCACHE_MAX_SIZE", "JITCACHE_IDLE_EXIT", "JITCACHE_TRUST_FILE_SYSTEM"];

const DEFAULT_SIZE: u64 = 10 * GIB;
const DEFAULT_SIZE_IN_MEMORY: u64 = GIB;
const DEFAULT_IDLE_EXIT: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Settings {
    pub folder: PathBuf,
    pub max_size: u64,
    /// None to stay until stopped.
    pub idle_exit: Option<Duration>,
}

impl Settings {
    pub fn from_env() -> anyhow::Result<Self> {
        let size = text("JITCACHE_MAX_SIZE")?.map(|text| {
            let wrong = |_| {
                anyhow!(
                    "JITCACHE_MAX_SIZE is '{text}', but must be a size with its unit, such as 10GiB"
                )
            };
            written::size(&text).map_err(wrong)
        });
        let idle_exit = match text("JITCACHE_IDLE_EXIT")?.as_deref() {
            Some("never") => None,
            _ => Some(
                parsed::<humantime::Duration>("JITCACHE_IDLE_EXIT", "a time such as 2h, or never")?
                    .map_or(DEFAULT_IDLE_EXIT, Into::into),
            ),
        };
        let (folder, storage) = match named_folder()? {
            Some(place) => given_folder(path::absolute(place.path)?)?,
            None => default_folder()?,
        };
        let max_size = size_limit(size.transpose()?, storage);
        Ok(Self { folder, max_size, idle_exit })
    }
}

/// The log lies beside the socket, so that it can still be written when the store's disk is full.
pub fn log(socket: &Path) -> PathBuf {
    socket.with_extension("log")
}

/// What `JITCACHE_DIR` names.
pub fn named_folder() -> anyhow::Result<Option<Place>> {
    let written = env::var_os("JITCACHE_DIR").filter(|folder| !folder.is_empty());
    let place = written.map(|folder| Place::of(folder.as_ref(), "".as_ref()));
    place.transpose().map_err(|error| anyhow!("JITCACHE_DIR: {error}"))
}

pub fn remote() -> anyhow::Result<Option<String>> {
    text("JITCACHE_REMOTE")
}

/// A variable's value. An empty one counts as unset.
fn text(name: &str) -> anyhow::Result<Option<String>> {
    let value = env::var_os(name).unwrap_or_default();
    let value = value.to_str().with_context(|| format!("{name} is not UTF-8"))?.trim();
    Ok((!value.is_empty()).then(|| value.to_owned()))
}

fn parsed<T: FromStr<Err: Display>>(name: &str, wanted: &str) -> anyhow::Result<Option<T>> {
    let parse = |value: String| {
        value.parse().map_err(|_| anyhow!("{name} is '{value}', but must be {wanted}"))
    };
    text(name)?.map(parse).transpose()
}

fn given_folder(folder: PathBuf) -> anyhow::Result<(PathBuf, Storage)> {
    let storage = Storage::of(&folder)
        .with_context(|| format!("cannot use JITCACHE_DIR {}", folder.display()))?;
    if storage.medium == Medium::Network && !is_file_system_trusted() {
        bail!(
            "JITCACHE_DIR {} is on a network file system, where the index is not safe: name a \
             local folder, and share through JITCACHE_REMOTE; or, if no other machine uses it, set \
             JITCACHE_TRUST_FILE_SYSTEM=1",
            folder.display()
        );
    }
    Ok((folder, storage))
}

/// The first place on a local disk, or else the first that is at least not on a network.
fn default_folder() -> anyhow::Result<(PathBuf, Storage)> {
    let mut places: Vec<_> = folders::candidates("jitcache")
        .filter_map(|folder| Storage::of(&folder).ok().map(|storage| (folder, storage)))
        .filter(|(_, storage)| storage.medium != Medium::Network || is_file_system_trusted())
        .collect();
    places.sort_by_key(|(_, storage)| storage.medium);
    places.into_iter().find(|(folder, _)| folders::create_own(folder).is_ok()).context(
        "there is no writable local folder for the store: set JITCACHE_DIR to one, or vouch for a \
             network file system with JITCACHE_TRUST_FILE_SYSTEM=1",
    )
}

/// A store in memory takes that memory from the job, so even a size that was asked for gives way.
fn size_limit(asked: Option<u64>, storage: Storage) -> u64 {
    // A file system without a limit reports no capacity.
    let share = |parts: u64| Some(storage.capacity / parts).filter(|&s| s > 0).unwrap_or(u64::MAX);
    match (asked, storage.medium) {
        (Some(asked), Medium::Memory) => asked.min(share(2)),
        (None, Medium::Memory) => DEFAULT_SIZE_IN_MEMORY.min(share(4)),
        (Some(asked), _) => asked,
        (None, _) => DEFAULT_SIZE.min(share(2)),
    }
}
