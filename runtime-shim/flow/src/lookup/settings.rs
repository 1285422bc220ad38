//! What the environment says about caching.

use std::path::PathBuf;

use jitcache_client::Endpoint;

use crate::{
    Bypass, Reason,
    environ::{is_on, is_privileged, variable},
};

/// What a process may do with the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    #[default]
    Normal,
    /// Take hits, and store nothing.
    ReadOnly,
    /// Take no earlier result, and store the new one.
    Rebuild,
    /// Build even when there is a hit, and compare the two.
    Audit,
}

/// How a [`crate::Cache`] behaves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    pub endpoint: Endpoint,
    pub mode: Mode,
    /// Included files under this folder are shared with other processes' base folders.
    pub base_directory: Option<PathBuf>,
    /// Whether each build's inputs are stored too.
    pub record: bool,
    /// Backends to leave uncached: whole names such as `cuda/load`, or APIs such as `opencl`.
    pub skipped: Vec<String>,
}

impl Settings {
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            mode: Mode::Normal,
            base_directory: None,
            record: false,
            skipped: Vec::new(),
        }
    }

    /// The settings in the `JITCACHE_*` variables, or why nothing is to be cached.
    pub fn from_env() -> Result<Self, Bypass> {
        if is_privileged() || is_on("JITCACHE_DISABLE") {
            return Err(
                Reason::Disabled.because("JITCACHE_DISABLE is set, or the program is setuid")
            );
        }
        let bad = |detail: String| Reason::BadSetting.because(detail);
        let mode = match variable("JITCACHE_MODE") {
            None => Mode::Normal,
            Some(mode) if mode == "normal" => Mode::Normal,
            Some(mode) if mode == "read-only" => Mode::ReadOnly,
            Some(mode) if mode == "rebuild" => Mode::Rebuild,
            Some(mode) if mode == "audit" => Mode::Audit,
            Some(mode) => {
                return Err(bad(format!(
                    "JITCACHE_MODE is {mode:?}; write normal, read-only, rebuild or audit"
                )));
            }
        };
        let base_directory: Option<PathBuf> =
            variable("JITCACHE_BASEDIR").map(|base| PathBuf::from(base).components().collect());
        if let Some(base) = base_directory.as_ref().filter(|base| base.is_relative()) {
            return Err(bad(format!("JITCACHE_BASEDIR is {base:?}; write an absolute path")));
        }
        let skipped = variable("JITCACHE_SKIP").unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            endpoint: Endpoint::from_env().map_err(|error| Bypass::daemon(error.into()))?,
            mode,
            // Every reader has the same "/".
            base_directory: base_directory.filter(|base| base.parent().is_some()),
            record: is_on("JITCACHE_RECORD"),
            skipped: skipped
                .split([',', ' '])
                .filter(|it| !it.is_empty())
                .map(Into::into)
                .collect(),
        })
    }

    pub(crate) fn skips(&self, backend: &str) -> bool {
        let api = backend.split('/').next();
        self.skipped.iter().any(|name| name == backend || Some(name.as_str()) == api)
    }
}
