//! Finds the daemon that a tool should use, by looking at which ones run.

use std::{
    env,
    fs::{File, TryLockError},
    io::{self, BufRead, BufReader},
    os::unix::fs::OpenOptionsExt,
    path::{self, Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use crate::{Connection, Endpoint, Error};

/// Set beside `JITCACHE_ENDPOINT` when that is a launcher's choice and not the user's. A later
/// launcher, perhaps on another node, then chooses for itself and still starts a daemon.
pub const CHOSEN: &str = "JITCACHE_CHOSEN_ENDPOINT";

/// How long a program waits for the daemon that is starting beside it.
const MAX_START: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// `JITCACHE_ENDPOINT` names it, whether or not it is there.
    Named,
    System,
    Personal,
}

#[derive(Clone, Debug)]
pub struct Found {
    pub endpoint: Endpoint,
    pub origin: Origin,
}

impl Found {
    pub fn personal(endpoint: Endpoint) -> Self {
        Self { endpoint, origin: Origin::Personal }
    }
}

/// The daemon that the user named.
pub fn named() -> Result<Option<Found>, Error> {
    if env::var_os(CHOSEN) == env::var_os("JITCACHE_ENDPOINT") {
        return Ok(None);
    }
    let endpoint = match Endpoint::named()? {
        // A program may change its working folder.
        Some(Endpoint::Unix(socket)) => Some(Endpoint::Unix(path::absolute(socket)?)),
        other => other,
    };
    Ok(endpoint.map(|endpoint| Found { endpoint, origin: Origin::Named }))
}

/// The system's daemon, if it runs.
pub fn system() -> Option<Found> {
    let endpoint = Endpoint::system().filter(|endpoint| listens(endpoint).unwrap_or(false))?;
    Some(Found { endpoint, origin: Origin::System })
}

/// The user's own daemon, if it runs. Sessions that share a store can differ in where they look
/// for its socket, so failing the usual place, this asks who has the folder `store` open.
pub fn personal<E: From<Error>>(
    store: impl FnOnce() -> Result<PathBuf, E>,
) -> Result<Option<Found>, E> {
    let usual = Endpoint::user();
    if listens(&usual)? {
        return Ok(Some(Found::personal(usual)));
    }
    Ok(holder(&store()?).filter(|holder| listens(holder).unwrap_or(false)).map(Found::personal))
}

/// Whether something listens. This waits for no answer, so a frozen daemon costs nothing here.
pub fn listens(endpoint: &Endpoint) -> Result<bool, Error> {
    match Connection::open(endpoint, Duration::from_millis(50)) {
        Ok(_) | Err(Error::Silent(_)) => Ok(true),
        Err(error @ Error::Untrusted { .. }) => Err(error),
        Err(_) => Ok(false),
    }
}

/// The file that a launcher keeps locked while it starts the daemon of `socket`.
pub fn start_lock(socket: &Path) -> PathBuf {
    socket.with_extension("start")
}

/// Waits while that lock is held, unless this process has done so in vain.
pub(crate) fn await_start(socket: &Path) {
    static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);
    let is_held = || {
        let lock =
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(start_lock(socket));
        lock.is_ok_and(|lock| match lock.try_lock_shared() {
            // Closing is not enough, if a child was forked meanwhile.
            Ok(()) => {
                _ = lock.unlock();
                false
            }
            Err(error) => matches!(error, TryLockError::WouldBlock),
        })
    };
    let start = Instant::now();
    while !HAS_GIVEN_UP.load(Relaxed) && is_held() {
        HAS_GIVEN_UP.fetch_or(start.elapsed() > MAX_START, Relaxed);
        thread::sleep(Duration::from_millis(1));
    }
}

/// Whether a failure to connect means that no daemon is there.
pub fn is_absent(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

fn holder(store: &Path) -> Option<Endpoint> {
    let lock = File::open(store.join("lock")).ok()?;
    if !matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)) {
        return None;
    }
    let endpoint = BufReader::new(lock).lines().next()?.ok()?.parse().ok()?;
    matches!(endpoint, Endpoint::Unix(_)).then_some(endpoint)
}
