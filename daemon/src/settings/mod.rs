//! The daemon's flags and its configuration file. A flag wins over the file.

mod cluster;
mod network;
mod values;

use std::{
    fs, io,
    num::NonZeroU16,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Parser;
use jitcache_proto::{seal::KeyError, v1::Problem, written::Place};
pub use network::{Credential, Kubernetes, Proof, Tls};
use serde::Deserialize;
pub use values::Endpoint;
use values::{Address, Group, Period, Size};

use crate::{
    advice::{self, Source},
    cache::Limits,
};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {0:?}: {1}")]
    Unreadable(PathBuf, io::Error),
    // The line itself is not shown, since a secret may have been put there by mistake.
    #[error("{}, line {line}: {message}", path.display())]
    Invalid { path: PathBuf, line: usize, message: String },
    #[error("{0}")]
    Path(String),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("{name}: {message}")]
    Setting { name: &'static str, message: String },
}

/// The jitcache daemon: it keeps compiled GPU programs, so that each is built once.
#[derive(Debug, Default, Deserialize, Parser)]
#[command(version, after_help = "JITCACHE_LOG sets what is logged, such as \"debug\" or \"warn\".")]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// A TOML file with these settings, and those for TLS and credentials
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// `jitcache` made these flags from a user's variables
    #[arg(long, hide = true)]
    #[serde(skip)]
    from_variables: bool,
    /// The store's folder, on a local file system
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// unix:PATH, https://HOST:PORT or http://HOST:PORT. May be repeated
    #[arg(long, value_name = "ENDPOINT")]
    pub listen: Vec<Endpoint>,
    /// The store's size limit [default: 10GiB]
    #[arg(long, value_name = "SIZE")]
    max_size: Option<Size>,
    /// Accept a --dir on a network file system that no other machine uses [or JITCACHE_TRUST_FILE_SYSTEM=1]
    #[arg(long)]
    pub trust_file_system: bool,
    /// Serve every local user, each with entries of their own
    #[arg(long)]
    pub shared: bool,
    /// The group whose members' builds are served to everybody
    #[arg(long, value_name = "GROUP")]
    pub publishers: Option<Group>,
    /// The longest that others wait for one build [default: 1h]
    #[arg(long, value_name = "DURATION")]
    max_lease: Option<Period>,
    /// How often a builder shows that it lives. All of a lease's times scale with it, so it must
    /// be the same on all nodes of a remote store. For tests
    #[arg(long, value_name = "DURATION", hide = true)]
    #[serde(skip)]
    lease_renewal: Option<Period>,
    /// Exit after this long without work, or once the daemon's socket is deleted
    #[arg(long, value_name = "DURATION")]
    pub idle_exit: Option<Period>,
    /// Serve Prometheus metrics at http://HOST:PORT/metrics
    #[arg(long, value_name = "HOST:PORT")]
    pub metrics: Option<Address>,
    /// Allow listening without TLS on an address other than loopback
    #[arg(long)]
    pub allow_plain_tcp: bool,
    /// An object store to share entries through: s3://, gs://, az:// or file://
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
    /// Read the remote store, and never write to it [or JITCACHE_REMOTE_READ_ONLY=1]
    #[arg(long)]
    remote_read_only: bool,
    /// How long the remote store may be silent [or JITCACHE_REMOTE_PATIENCE] [default: 1200ms]
    #[arg(long, value_name = "DURATION")]
    remote_patience: Option<Period>,
    /// How soon this node drops what was taken back from the remote store [or JITCACHE_REMOTE_REFRESH] [default: 5m]
    #[arg(long, value_name = "DURATION")]
    remote_refresh: Option<Period>,
    /// Sign uploads with this Ed25519 private key, and trust it [or JITCACHE_SIGNING_KEY_FILE]
    #[arg(long, value_name = "FILE")]
    signing_key_file: Option<PathBuf>,
    /// Accept only remote entries that these public keys signed [or JITCACHE_TRUSTED_KEYS_FILE]
    #[arg(long, value_name = "FILE")]
    trusted_keys_file: Option<PathBuf>,
    /// Serve unsigned remote entries to several users: all who can write the store are trusted
    #[arg(long)]
    trust_remote_writers: bool,
    #[arg(skip)]
    connections_per_user: Option<NonZeroU16>,
    #[arg(skip)]
    leases_per_user: Option<NonZeroU16>,
    #[arg(skip)]
    scrub_period: Option<Period>,
    #[arg(skip)]
    pub tls: Option<Tls>,
    #[arg(skip)]
    pub kubernetes: Option<Kubernetes>,
    #[arg(skip)]
    #[serde(rename = "credential")]
    pub credentials: Vec<Credential>,
    #[arg(skip)]
    #[serde(skip)]
    warnings: Vec<Problem>,
}

impl Settings {
    /// Exits on a bad flag.
    pub fn load() -> Result<Self, Error> {
        let mut settings = Self::parse();
        let mut source = Source::Variables;
        if !settings.from_variables {
            source = Source::Flags;
            settings.place_paths("".as_ref())?;
        }
        if let Some(path) = settings.config.clone() {
            let text = fs::read_to_string(&path).map_err(|e| Error::Unreadable(path.clone(), e))?;
            let file = Self::from_text(&path, &text)?;
            // A flag would override what is changed in the file.
            if settings.max_size.is_none() {
                source = Source::File(path);
            }
            settings = settings.over(file);
        }
        if settings.publishers.is_some() && !settings.shared {
            settings.warnings.push(Problem {
                cause: "`publishers` is set without `shared`, so no other local user is served"
                    .into(),
                remedy: "set `shared` too".into(),
            });
        }
        advice::adopt(source, settings.warnings.clone());
        Ok(settings)
    }

    pub fn limits(&self) -> Limits {
        Limits {
            max_bytes: self.max_size.map_or(10 << 30, |size| size.0),
            max_lease: self.max_lease.map_or(HOUR, |time| time.0),
            renewal: self.lease_renewal.map_or(Duration::from_secs(1), |time| time.0),
            leases_per_user: self.leases_per_user.map_or(1024, NonZeroU16::get).into(),
        }
    }

    pub fn has_network_clients(&self) -> bool {
        !self.credentials.is_empty() || self.kubernetes.is_some()
    }

    pub fn connections_per_user(&self) -> usize {
        self.connections_per_user.map_or(4096, NonZeroU16::get).into()
    }

    pub fn scrub_period(&self) -> Duration {
        self.scrub_period.map_or(7 * 24 * HOUR, |time| time.0)
    }

    fn from_text(path: &Path, text: &str) -> Result<Self, Error> {
        let mut file: Self = toml::from_str(text).map_err(|error| {
            let before = &text.as_bytes()[..error.span().unwrap_or_default().start];
            let line = 1 + before.iter().filter(|byte| **byte == b'\n').count();
            Error::Invalid { path: path.into(), line, message: error.message().into() }
        })?;
        file.place_paths(path.parent().unwrap_or(path))?;
        Ok(file)
    }

    fn place_paths(&mut self, base: &Path) -> Result<(), Error> {
        if self.dir.as_ref().is_some_and(|dir| dir.to_string_lossy().trim().is_empty()) {
            return Err(Error::Setting {
                name: "dir",
                message: "it is empty; name the store's folder".into(),
            });
        }
        let mut warnings = Vec::new();
        for written in self.paths() {
            let Place { path, warning } = Place::of(written, base).map_err(Error::Path)?;
            *written = path;
            warnings.extend(warning.map(|cause| Problem {
                cause,
                remedy: "move it, if it is not the one that you meant".into(),
            }));
        }
        self.warnings = warnings;
        Ok(())
    }

    fn paths(&mut self) -> Vec<&mut PathBuf> {
        let mut paths = Vec::from_iter(&mut self.dir);
        paths.extend(self.signing_key_file.iter_mut().chain(&mut self.trusted_keys_file));
        for endpoint in &mut self.listen {
            if let Endpoint::Unix(path) = endpoint {
                paths.push(path);
            }
        }
        if let Some(Tls { certificate_file, key_file, client_ca_file }) = &mut self.tls {
            paths.extend([certificate_file, key_file].into_iter().chain(client_ca_file));
        }
        for credential in &mut self.credentials {
            if let Proof::TokenFile(path) = &mut credential.proof {
                paths.push(path);
            }
        }
        paths
    }

    fn over(self, file: Self) -> Self {
        Self {
            dir: self.dir.or(file.dir),
            listen: if self.listen.is_empty() { file.listen } else { self.listen },
            max_size: self.max_size.or(file.max_size),
            trust_file_system: self.trust_file_system || file.trust_file_system,
            lease_renewal: self.lease_renewal,
            shared: self.shared || file.shared,
            publishers: self.publishers.or(file.publishers),
            max_lease: self.max_lease.or(file.max_lease),
            idle_exit: self.idle_exit.or(file.idle_exit),
            metrics: self.metrics.or(file.metrics),
            allow_plain_tcp: self.allow_plain_tcp || file.allow_plain_tcp,
            remote: self.remote.or(file.remote),
            remote_read_only: self.remote_read_only || file.remote_read_only,
            remote_patience: self.remote_patience.or(file.remote_patience),
            remote_refresh: self.remote_refresh.or(file.remote_refresh),
            signing_key_file: self.signing_key_file.or(file.signing_key_file),
            trusted_keys_file: self.trusted_keys_file.or(file.trusted_keys_file),
            trust_remote_writers: self.trust_remote_writers || file.trust_remote_writers,
            warnings: [self.warnings, file.warnings].concat(),
            ..file
        }
    }
}

#[cfg(test)]
mod tests;
