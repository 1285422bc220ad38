//! Finds the daemon, and starts the user's own when there is none.

use std::{
    env,
    io::{self, BufRead, BufReader},
    process::{Child, ChildStdout, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
pub use jitcache_client::discovery::{CHOSEN, Found, Origin, is_absent, listens};
use jitcache_client::{Connection, Endpoint, Error, SYSTEM_ONLY, discovery, is_system_only};
use jitcache_proto::{
    job::Job,
    v1::{FlushRequest, Problem, StatsRequest, StatsResponse},
};

use crate::{output, personal};

/// The hidden command that starts the user's daemon.
pub const STARTER: &str = "start-daemon";
/// How long a command bears a silent daemon.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// How long one wait for uploads lasts. The daemon is silent meanwhile.
const FLUSH_STEP: Duration = Duration::from_secs(5);

/// The daemon that is named or already runs.
pub fn find() -> anyhow::Result<Option<Found>> {
    match discovery::named().context("JITCACHE_ENDPOINT")?.or_else(discovery::system) {
        None if is_system_only() => Ok(None),
        None => running_personal(),
        found => Ok(found),
    }
}

pub fn running_personal() -> anyhow::Result<Option<Found>> {
    discovery::personal(|| Ok(personal::Settings::from_env()?.folder))
}

/// Like [`find`], but starts the user's daemon when there is none.
pub fn find_or_start() -> anyhow::Result<Found> {
    find()?.map_or_else(|| Starter::spawn()?.finish(), Ok)
}

/// The process that starts the user's daemon. It ends at once, or the daemon would be a child of the
/// program that this process becomes.
pub struct Starter {
    process: Child,
    said: BufReader<ChildStdout>,
}

impl Starter {
    pub fn spawn() -> anyhow::Result<Self> {
        ensure!(
            !is_system_only(),
            "the system's daemon does not answer, and {SYSTEM_ONLY} allows no other"
        );
        let mut starter = Command::new(env::current_exe()?);
        starter.arg(STARTER).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = starter.spawn().context("cannot start the daemon")?;
        Ok(Self { said: BufReader::new(process.stdout.take().expect("it is piped")), process })
    }

    /// Whether a daemon is on its way to the usual endpoint. A program's builds wait for that one.
    pub fn is_under_way(&mut self) -> bool {
        self.said.fill_buf().is_ok_and(|said| said.starts_with(b"\n"))
    }

    pub fn finish(mut self) -> anyhow::Result<Found> {
        let said = io::read_to_string(self.said)?;
        if !self.process.wait()?.success() {
            bail!("cannot start the daemon: {}", said.trim_start());
        }
        Ok(Found::personal(said.trim_start().parse()?))
    }
}

pub fn ensure() -> anyhow::Result<Endpoint> {
    Ok(find_or_start()?.endpoint)
}

pub fn open(endpoint: &Endpoint) -> Result<Connection, Error> {
    Ok(greet(endpoint, PATIENCE)?.0)
}

/// Also says which of this job's settings the daemon cannot follow.
pub fn greet(endpoint: &Endpoint, patience: Duration) -> Result<(Connection, Vec<Problem>), Error> {
    let mut daemon = Connection::open(endpoint, patience)?;
    let problems = daemon.hello(&Job::from_env())?;
    Ok((daemon, problems))
}

pub fn connect() -> anyhow::Result<Connection> {
    Ok(open(&ensure()?)?)
}

/// For a command that fills the cache, and so must say if that will not be shared as was asked.
pub fn connect_and_warn() -> anyhow::Result<Connection> {
    let (daemon, problems) = greet(&ensure()?, PATIENCE)?;
    warn_of(&problems);
    Ok(daemon)
}

pub fn warn_of(problems: &[Problem]) {
    for Problem { cause, remedy } in problems {
        output::warn(format_args!("{cause}; {remedy}"));
    }
}

pub fn stats(daemon: &mut Connection) -> Result<StatsResponse, Error> {
    Ok(daemon.call(daemon.admin().stats(StatsRequest {}))?.into_inner())
}

/// The daemon may end with this job, so this waits for as long as its uploads get on, and says so
/// if any are left.
pub fn await_uploads(daemon: &mut Connection) -> Result<(), Error> {
    loop {
        let request =
            FlushRequest { deadline_millis: FLUSH_STEP.as_millis() as u32, try_out: false };
        let reply = daemon.call(daemon.admin().flush(request))?.into_inner();
        if reply.progressing {
            continue;
        }
        let pending = reply.pending_uploads;
        if pending > 0 {
            let pending = output::count(pending, "entry has", "entries have");
            output::warn(format_args!(
                "{pending} not reached the remote store yet; see `jitcache stats`"
            ));
        }
        return Ok(());
    }
}
