//! The daemon, its store and its remote store.

use std::path::Path;

use jitcache_client::{Endpoint, Error, is_system_only};
use jitcache_proto::v1::{FlushRequest, RemoteState, StatsResponse};

use super::checks::{Check, Checks, Status};
use crate::{
    commands::stats,
    daemon::{self, Found, Origin},
    folders::{Medium, Storage},
    output, personal,
};

const RESTART: &str = "`jitcache stop`; the next command starts it with the present settings";
const ASK: &str = "ask an administrator to look at the jitcache service";
/// How long pending uploads get to succeed or fail.
const UPLOAD_MILLIS: u32 = 3000;

/// The daemon, if it answers.
pub fn reach(checks: &mut Checks) -> Option<Found> {
    let remedy = match is_system_only() {
        true => ASK,
        false => "mend that, or point JITCACHE_ENDPOINT at a daemon that runs",
    };
    let found =
        daemon::find_or_start().map_err(|error| checks.error("daemon", error, remedy)).ok()?;
    if found.origin == Origin::Personal
        && let Some(system) = Endpoint::system()
    {
        let detail = format!("{system} does not answer, so your own daemon is used");
        checks.warning("daemon", detail, ASK);
    }
    ask(checks, &found).map(|_| found)
}

fn ask(checks: &mut Checks, found: &Found) -> Option<StatsResponse> {
    let answer = daemon::open(&found.endpoint).and_then(|mut daemon| daemon::stats(&mut daemon));
    let error = match answer {
        Ok(stats) => return Some(stats),
        Err(error) => error,
    };
    let remedy = match (&error, &found.endpoint) {
        (Error::Unreachable { .. }, _) => {
            "start jitcached there, or unset JITCACHE_ENDPOINT to get a daemon of your own"
        }
        (Error::Silent(_), _) => "it is stopped or overloaded: continue or restart that jitcached",
        (Error::Incompatible, _) => "restart the daemon after an upgrade",
        (Error::Untrusted { .. }, _) => "use a daemon of your own or of the system",
        (_, Endpoint::Tcp { .. }) => {
            "check JITCACHE_CA_FILE, and JITCACHE_TOKEN_FILE or JITCACHE_CERT_FILE and \
             JITCACHE_KEY_FILE"
        }
        (_, Endpoint::Unix(_)) => "see the daemon's log; it serves other users only with --shared",
    };
    checks.error("daemon", error, remedy);
    None
}

pub fn check(checks: &mut Checks, found: &Found) {
    if let Ok((mut daemon, problems)) = daemon::greet(&found.endpoint, daemon::PATIENCE) {
        for problem in problems {
            checks.error("settings", problem.cause, &problem.remedy);
        }
        // What fails here shows in the statistics.
        let _ = daemon.call(
            daemon.admin().flush(FlushRequest { deadline_millis: UPLOAD_MILLIS, try_out: true }),
        );
    }
    let Some(stats) = ask(checks, found) else { return };
    checks.ok("daemon", stats::identity(&found.endpoint, &stats));
    if stats::is_anothers(&stats) {
        let mut theirs = Checks::default();
        check_state(&mut theirs, &stats);
        checks.0.extend(theirs.0.into_iter().map(blame_the_administrator));
    } else {
        check_state(checks, &stats);
    }
    match (found.origin, &found.endpoint) {
        (Origin::Personal, Endpoint::Unix(socket)) => check_personal(checks, &stats, socket),
        _ => check_unused_settings(checks),
    }
}

/// What the user cannot mend is no error of theirs. The probes tell whether it harms them.
fn blame_the_administrator(check: Check) -> Check {
    let Some(remedy) = &check.remedy else { return check };
    Check { status: Status::Warning, remedy: Some(stats::for_administrator(remedy)), ..check }
}

fn check_state(checks: &mut Checks, stats: &StatsResponse) {
    if stats.problems.is_empty() {
        checks.ok("store", format_args!("{}: {}", stats.directory, stats::usage(stats)));
    }
    for problem in &stats.problems {
        checks.error("store", &problem.cause, &problem.remedy);
    }
    for warning in &stats.warnings {
        checks.warning("daemon", &warning.cause, &warning.remedy);
    }
    if let Some(remote) = &stats.remote {
        check_remote(checks, remote);
    }
}

fn check_personal(checks: &mut Checks, stats: &StatsResponse, socket: &Path) {
    let log = personal::log(socket);
    if log.exists() {
        checks.ok("log", log.display());
    }
    if Storage::of(stats.directory.as_ref()).is_ok_and(|storage| storage.medium == Medium::Memory) {
        let detail = "it lies in memory, so it is small and is lost at a reboot";
        checks.warning("store", detail, "set JITCACHE_DIR to a folder on a local disk");
    }
    let wanted = match personal::Settings::from_env() {
        Ok(wanted) => wanted,
        Err(error) => return checks.error("settings", error, "correct it or unset it"),
    };
    let real = |path: &Path| path.canonicalize().ok();
    let differences = [
        (real(&wanted.folder) != real(stats.directory.as_ref()))
            .then(|| format!("the folder {}", wanted.folder.display())),
        (wanted.max_size != stats.max_bytes)
            .then(|| format!("a limit of {}", output::size(wanted.max_size))),
    ];
    for difference in differences.into_iter().flatten() {
        checks.warning("daemon", format_args!("it was started without {difference}"), RESTART);
    }
}

fn check_unused_settings(checks: &mut Checks) {
    for name in personal::VARIABLES.into_iter().filter(|name| std::env::var_os(name).is_some()) {
        let detail = format!("{name} has no effect, because jitcache does not start this daemon");
        checks.warning("settings", detail, "unset it, and set this where the daemon is started");
    }
}

fn check_remote(checks: &mut Checks, remote: &RemoteState) {
    let detail = stats::remote_lines(remote).join("; ");
    let remedy = "check the URL, the network and the credentials";
    if remote.paused || (remote.errors > 0 && remote.downloads + remote.uploads == 0) {
        checks.error("remote", detail, remedy);
    } else if remote.errors > 0 {
        checks.warning("remote", detail, remedy);
    } else if remote.refused > 0 {
        checks.warning("remote", detail, "`jitcache why` says which objects were refused");
    } else {
        checks.ok("remote", detail);
    }
}
