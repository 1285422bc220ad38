//! The environment that loads the shim into a program.

pub mod python;
pub mod undo;
pub mod unreached;
pub mod warnings;

use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{self, Path, PathBuf},
};

use jitcache_client::Endpoint;
use jitcache_drivers::compilers::CACHES_OFF;
use jitcache_flow::{Bypass, Reason};
use jitcache_proto::written::Place;

use crate::{
    daemon::{self, Found, Origin},
    install,
};

pub type Variables = Vec<(&'static str, OsString)>;

const ANY_LINK_ORDER: &str = "verify_asan_link_order=0";

#[derive(clap::Args, Default)]
pub struct Modes {
    /// Use what is cached, and store nothing
    #[arg(long)]
    pub read_only: bool,
    /// Build everything again, and replace what is cached
    #[arg(long, conflicts_with = "read_only")]
    pub rebuild: bool,
    /// Build even when there is a hit, compare the two, and use the fresh result
    #[arg(long, conflicts_with_all = ["read_only", "rebuild"])]
    pub audit: bool,
    /// Keep the inputs of each build, for `prewarm --recorded`
    #[arg(long, conflicts_with = "read_only")]
    pub record: bool,
}

/// What to add to this process's environment, for a program that is to use `endpoint`.
pub fn environment(modes: &Modes, endpoint: &Endpoint) -> anyhow::Result<Variables> {
    let shim = install::shim()?;
    preloading(&install::stub(&shim)?, shim, modes, endpoint)
}

/// The same for a container, into which one file is mounted.
pub fn environment_of_container(modes: &Modes, endpoint: &Endpoint) -> anyhow::Result<Variables> {
    let shim = install::shim()?;
    preloading(&shim.clone(), shim, modes, endpoint)
}

fn preloading(
    first: &Path,
    shim: PathBuf,
    modes: &Modes,
    endpoint: &Endpoint,
) -> anyhow::Result<Variables> {
    // The first preloaded library, and the last layer, are the ones nearest the application.
    let preload = [vec![first.into()], others("LD_PRELOAD", b" :")].concat();
    let layers = [others("OPENCL_LAYERS", b":"), vec![shim.clone().into()]].concat();
    let mut variables = vec![
        ("JITCACHE_ENDPOINT", endpoint.to_string().into()),
        ("LD_PRELOAD", preload.join(OsStr::new(":"))),
        ("OPENCL_LAYERS", layers.join(OsStr::new(":"))),
        // AddressSanitizer aborts when any library is loaded before it.
        ("ASAN_OPTIONS", with_option("ASAN_OPTIONS", ANY_LINK_ORDER)),
        // pyopencl's own cache makes every source unique.
        ("PYOPENCL_NO_CACHE", env::var_os("PYOPENCL_NO_CACHE").unwrap_or("1".into())),
        (python::LIBRARY, shim.into()),
    ];
    let flags = [
        (modes.read_only, "JITCACHE_MODE", "read-only"),
        (modes.rebuild, "JITCACHE_MODE", "rebuild"),
        (modes.audit, "JITCACHE_MODE", "audit"),
        (modes.record, "JITCACHE_RECORD", "1"),
    ];
    variables.extend(flags.iter().filter(|flag| flag.0).map(|flag| (flag.1, flag.2.into())));
    if modes.audit {
        variables.retain(|(name, _)| !CACHES_OFF.iter().any(|off| off.0 == *name));
        variables.extend(CACHES_OFF.map(|(name, value)| (name, value.into())));
    }
    variables.extend(absolute_paths());
    Ok(variables)
}

/// The settings that are relative paths, for a process that may leave the working folder.
fn absolute_paths() -> impl Iterator<Item = (&'static str, OsString)> {
    let names = [
        "JITCACHE_DIR",
        "JITCACHE_CA_FILE",
        "JITCACHE_CERT_FILE",
        "JITCACHE_KEY_FILE",
        "JITCACHE_TOKEN_FILE",
        "JITCACHE_SIGNING_KEY_FILE",
        "JITCACHE_TRUSTED_KEYS_FILE",
    ];
    names.into_iter().filter_map(|name| {
        let given = env::var_os(name).filter(|given| Path::new(given).is_relative())?;
        let place = Place::of(given.as_ref(), "".as_ref()).ok().filter(|_| !given.is_empty())?;
        Some((name, path::absolute(place.path).ok()?.into()))
    })
}

/// Like [`environment`], for a program on this machine, which may run `jitcache` in its turn. In a
/// container, our PYTHONPATH would replace the image's.
pub fn environment_for(modes: &Modes, found: &Found) -> anyhow::Result<Variables> {
    let mut variables = environment(modes, &found.endpoint)?;
    if found.origin != Origin::Named {
        variables.insert(1, (daemon::CHOSEN, found.endpoint.to_string().into()));
    }
    variables.extend(python::variables(&install::shim()?));
    Ok(variables)
}

/// The entries of a list of libraries.
fn listed(variable: &str, separators: &[u8]) -> Vec<OsString> {
    let list = env::var_os(variable).unwrap_or_default().into_vec();
    let entries = list.split(|byte| separators.contains(byte)).map(OsStr::from_bytes);
    entries.filter(|entry| !entry.is_empty()).map(Into::into).collect()
}

/// The same, without any installation's shim.
fn others(variable: &str, separators: &[u8]) -> Vec<OsString> {
    listed(variable, separators).into_iter().filter(|entry| !is_ours(entry.as_ref())).collect()
}

fn is_ours(library: &Path) -> bool {
    [install::SHIM, jitcache_preload::LIBRARY].iter().any(|name| library.ends_with(name))
}

/// What an installation that has been removed has left in `LD_PRELOAD`.
pub fn preloaded_and_gone() -> impl Iterator<Item = PathBuf> {
    listed("LD_PRELOAD", b" :").into_iter().map(PathBuf::from).filter(|library| {
        let file: PathBuf = library.iter().filter(|step| *step != "${PLATFORM}").collect();
        is_ours(library) && file.is_absolute() && !file.exists()
    })
}

fn with_option(variable: &str, option: &str) -> OsString {
    let mut options = env::var_os(variable).unwrap_or_default();
    if !options.to_string_lossy().contains(option.trim_end_matches("=0")) {
        options.push(format!("{}{option}", if options.is_empty() { "" } else { ":" }));
    }
    options
}

/// Whether the user has turned the cache off, as opposed to setting it up wrongly.
pub fn is_disabled(why_not: &Bypass) -> bool {
    why_not.reason() == Reason::Disabled.name()
}
