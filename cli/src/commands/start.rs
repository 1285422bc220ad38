//! Starts the user's daemon. Other commands run this; it is not for people.
//!
//! It prints the endpoint, or why there is none. An empty line before that says that a daemon is
//! on its way.

mod reset;

use std::{
    env,
    ffi::OsStr,
    fs::{self, File, TryLockError},
    io::{Read, Seek, SeekFrom},
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::Path,
    process::{Child, Command, ExitCode, ExitStatus, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use jitcache_client::{Endpoint, discovery};

use crate::{
    daemon, folders, install, output,
    personal::{self, Settings},
    process,
};

pub const NAME: &str = daemon::STARTER;

/// For a daemon to open its store, on a machine where a whole job is starting.
const START_LIMIT: Duration = Duration::from_secs(30);
/// For a daemon that holds the store to answer or to leave.
const HOLDER_LIMIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(1);
/// The exit status of a daemon that found another one on its store or socket.
const TAKEN: i32 = 3;
const LONGEST_LOG: u64 = 1 << 20;
/// The daemon serves other jobs too, so it gets only the variables that describe the machine.
const KEPT: [&str; 9] = [
    "JITCACHE_LOG",
    "JITCACHE_TRUST_FILE_SYSTEM",
    "PATH",
    "LD_LIBRARY_PATH",
    "SSL_CERT_",
    "GCE_METADATA_",
    "IDENTITY_HEADER",
    "QEMU_",
    "RUST_BACKTRACE",
];

pub fn run() -> anyhow::Result<ExitCode> {
    let (said, code) = match start() {
        Ok(endpoint) => (endpoint.to_string(), ExitCode::SUCCESS),
        Err(error) => (format!("{error:#}"), ExitCode::FAILURE),
    };
    output::raw(said.as_bytes())?;
    Ok(code)
}

fn start() -> anyhow::Result<Endpoint> {
    let began = Instant::now();
    reset::limits_and_priorities();
    let settings = Settings::from_env()?;
    let endpoint = Endpoint::user();
    let Endpoint::Unix(socket) = &endpoint else { unreachable!("a user's endpoint is a socket") };
    let folder = socket.parent().context("the socket has no folder")?;
    folders::create_own(folder).with_context(|| format!("cannot use {}", folder.display()))?;

    // Launchers take turns, so that the first one starts a daemon and the rest find it.
    let turn = append_to(&discovery::start_lock(socket))?;
    loop {
        if let Some(running) = daemon::running_personal()? {
            return Ok(running.endpoint);
        }
        if matches!(turn.try_lock(), Err(TryLockError::WouldBlock)) {
            if began.elapsed() > START_LIMIT {
                bail!("another jitcache has been starting it for {START_LIMIT:?}");
            }
            sleep(16 * POLL);
            continue;
        }
        // The last holder of the turn may have finished since the look above.
        if daemon::listens(&endpoint)? {
            return Ok(endpoint);
        }
        let log = personal::log(socket);
        let (child, log_start) = spawn(&settings, &endpoint, &log)?;
        // From here on, a program can wait for the turn to end.
        _ = output::raw(b"\n");
        let Some(status) = wait_until_ready(child, &endpoint, began)
            .with_context(|| format!("see {}", log.display()))?
        else {
            return Ok(endpoint);
        };
        if status.code() != Some(TAKEN) || began.elapsed() > HOLDER_LIMIT {
            let failure = last_line(&log, log_start).unwrap_or(format!("jitcached: {status}"));
            return daemon::running_personal()?.map(|found| found.endpoint).context(failure);
        }
        sleep(100 * POLL);
    }
}

fn append_to(path: &Path) -> anyhow::Result<File> {
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot write {}", path.display()))
}

/// Also returns where in the log this daemon's lines begin.
fn spawn(settings: &Settings, endpoint: &Endpoint, log: &Path) -> anyhow::Result<(Child, u64)> {
    if fs::metadata(log).is_ok_and(|log| log.len() > LONGEST_LOG) {
        fs::rename(log, log.with_extension("log.old"))?;
    }
    let log = append_to(log)?;
    let log_start = log.metadata()?.len();
    let program = install::daemon()?;
    let mut command = Command::new(&program);
    command.arg("--from-variables").arg("--dir").arg(&settings.folder);
    command.arg(format!("--listen={endpoint}")).arg(format!("--max-size={}B", settings.max_size));
    command.args(settings.idle_exit.map(|idle| format!("--idle-exit={}ms", idle.as_millis())));
    let is_kept =
        |name: &OsStr| KEPT.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()));
    command.env_clear().envs(env::vars_os().filter(|(name, _)| is_kept(name)));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    process::detach(&mut command)?;
    let child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    Ok((child, log_start))
}

/// None when it listens, or else how it ended.
fn wait_until_ready(
    mut child: Child,
    endpoint: &Endpoint,
    began: Instant,
) -> anyhow::Result<Option<ExitStatus>> {
    while !daemon::listens(endpoint)? {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        if began.elapsed() > START_LIMIT {
            bail!("it is not ready after {START_LIMIT:?}");
        }
        sleep(POLL);
    }
    Ok(None)
}

fn last_line(log: &Path, start: u64) -> Option<String> {
    let (mut file, mut text) = (File::open(log).ok()?, Vec::new());
    file.seek(SeekFrom::Start(start)).and_then(|_| file.read_to_end(&mut text)).ok()?;
    // A usage error ends with advice, and begins with the cause.
    let text = String::from_utf8_lossy(&text);
    let usage = text.lines().find_map(|line| line.strip_prefix("error: "));
    usage.or(text.lines().rfind(|line| !line.trim().is_empty())).map(str::to_owned)
}
