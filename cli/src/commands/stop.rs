//! `jitcache stop`

use std::{
    process::ExitCode,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::ensure;
use jitcache_client::{Connection, Error};
use jitcache_proto::v1::StopRequest;
use serde_json::json;

use crate::{
    daemon::{self, Found},
    output::{self, Format},
};

/// For the daemon to finish its calls and uploads.
const LIMIT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let stopped = daemon::find()?.as_ref().map_or(Ok(false), stop)?;
    args.format.print(&json!({ "stopped": stopped }), |_| {
        output::line(if stopped { "The daemon has stopped." } else { "No daemon is running." })
    })
}

/// Returns whether there was a daemon.
fn stop(Found { endpoint, origin }: &Found) -> anyhow::Result<bool> {
    // Without a Hello, since this is how a daemon of another protocol is replaced.
    let open = || Connection::open(endpoint, daemon::PATIENCE);
    let mut connection = match open() {
        Err(Error::Unreachable { cause, .. }) if daemon::is_absent(&cause) => return Ok(false),
        connection => connection?,
    };
    let pid = daemon::stats(&mut connection)?.pid;
    connection.call(connection.admin().stop(StopRequest {}))?;
    drop(connection);
    // Where systemd keeps the socket open, a look starts another daemon.
    let replaced = || {
        let stats = open().and_then(|mut daemon| daemon::stats(&mut daemon));
        stats.is_ok_and(|stats| stats.pid != pid)
    };
    let began = Instant::now();
    while *origin != daemon::Origin::System && daemon::listens(endpoint)? && !replaced() {
        ensure!(began.elapsed() < LIMIT, "the daemon at {endpoint} still runs after {LIMIT:?}");
        sleep(Duration::from_millis(10));
    }
    Ok(true)
}
