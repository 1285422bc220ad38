//! Where the daemon is.

use std::{
    env, fmt, fs,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileTypeExt, MetadataExt},
    },
    path::{self, Path, PathBuf},
    str::FromStr,
};

use jitcache_proto::{Digest, written::Place};

/// The socket of the system's service.
pub const SYSTEM_SOCKET: &str = "/run/jitcache/jitcache.sock";

/// While this file exists, no user's own daemon is started or used.
pub const SYSTEM_ONLY: &str = "/etc/jitcache/system-only";

/// The longest runtime folder that leaves room for our names in a socket address.
const MAX_RUNTIME_FOLDER: usize = 64;

/// A daemon's address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// `unix:PATH`
    Unix(PathBuf),
    /// `https://HOST:PORT`, or `http://HOST:PORT` without TLS.
    Tcp { host: String, port: u16, tls: bool },
}

/// A text that names no daemon.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is no endpoint: write unix:PATH or https://HOST:PORT")]
pub struct NoEndpoint(pub(crate) String);

impl Endpoint {
    /// The one that `JITCACHE_ENDPOINT` names, else the system's if there is one, else the usual one.
    pub fn from_env() -> Result<Self, NoEndpoint> {
        Ok(Self::named()?.or_else(Self::system).unwrap_or_else(Self::usual))
    }

    /// Where a daemon that does not run yet will be: the user's, unless the site allows none.
    pub fn usual() -> Self {
        if is_system_only() { Self::Unix(SYSTEM_SOCKET.into()) } else { Self::user() }
    }

    /// The one that `JITCACHE_ENDPOINT` names.
    pub fn named() -> Result<Option<Self>, NoEndpoint> {
        variable("JITCACHE_ENDPOINT").map(|text| text.to_string_lossy().parse()).transpose()
    }

    /// The system's socket, if there is one.
    pub fn system() -> Option<Self> {
        let socket = fs::metadata(SYSTEM_SOCKET).ok()?;
        socket.file_type().is_socket().then(|| Self::Unix(SYSTEM_SOCKET.into()))
    }

    /// The socket of the user's own daemon. Each `JITCACHE_DIR` has a daemon of its own.
    pub fn user() -> Self {
        let uid = rustix::process::geteuid().as_raw();
        // Batch jobs and `su` inherit a runtime folder that is gone, or is somebody else's.
        let runtime = variable("XDG_RUNTIME_DIR").filter(|folder| {
            folder.is_absolute()
                && folder.as_os_str().len() <= MAX_RUNTIME_FOLDER
                && fs::metadata(folder).is_ok_and(|found| found.is_dir() && found.uid() == uid)
        });
        let mut store = variable("JITCACHE_DIR")
            .map(|written| Place::of(&written, "".as_ref()).map_or(written, |place| place.path));
        let folder = match runtime {
            Some(runtime) => runtime.join("jitcache"),
            None => {
                store = store.or_else(|| variable("XDG_CACHE_HOME")).or_else(|| variable("HOME"));
                PathBuf::from(format!("/tmp/jitcache-{uid}"))
            }
        };
        let name = store.map_or_else(|| "jitcache".to_owned(), |store| fingerprint(&store));
        Self::Unix(folder.join(name).with_extension("sock"))
    }
}

/// Whether the site allows the system's daemon or nothing.
pub fn is_system_only() -> bool {
    Path::new(SYSTEM_ONLY).exists()
}

/// The value of a variable that is set and not empty.
pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn fingerprint(folder: &Path) -> String {
    let absolute = path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
    Digest::of(absolute.components().collect::<PathBuf>().as_os_str().as_bytes()).short()
}

impl FromStr for Endpoint {
    type Err = NoEndpoint;

    fn from_str(text: &str) -> Result<Self, NoEndpoint> {
        let parsed = match text.strip_prefix("unix:") {
            Some(path) => Some(path.strip_prefix("//").unwrap_or(path))
                .filter(|path| !path.is_empty())
                .map(|path| Self::Unix(path.into())),
            None => text.parse().ok().and_then(|uri| tcp(&uri)),
        };
        parsed.ok_or_else(|| NoEndpoint(text.to_owned()))
    }
}

fn tcp(uri: &http::Uri) -> Option<Endpoint> {
    let (tls, usual_port) = match uri.scheme_str()? {
        "https" => (true, 443),
        "http" => (false, 80),
        _ => return None,
    };
    let host = uri.host().filter(|host| !host.is_empty() && uri.path() == "/")?;
    let port = match uri.authority()?.as_str().strip_prefix(host)? {
        "" => usual_port,
        _ => uri.port_u16()?,
    };
    Some(Endpoint::Tcp { host: host.trim_matches(['[', ']']).to_owned(), port, tls })
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Tcp { host, port, tls } => {
                let scheme = if *tls { "https" } else { "http" };
                if host.contains(':') {
                    write!(f, "{scheme}://[{host}]:{port}")
                } else {
                    write!(f, "{scheme}://{host}:{port}")
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_are_read_as_people_write_them() {
        for (written, meant) in [
            ("unix:/run/a b.sock", "unix:/run/a b.sock"),
            ("unix:///run/a.sock", "unix:/run/a.sock"),
            ("https://cache.example:7000/", "https://cache.example:7000"),
            ("https://cache.example", "https://cache.example:443"),
            ("http://[::1]:7000", "http://[::1]:7000"),
        ] {
            assert_eq!(written.parse::<Endpoint>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn anything_else_is_refused_by_name() {
        for text in ["", "unix:", "/a.sock", "a:1", "ftp://a:1", "https://a:99999", "https://a/b"] {
            let error = text.parse::<Endpoint>().unwrap_err().to_string();
            assert!(error.contains(&format!("{text:?}")), "{error}");
        }
    }
}
