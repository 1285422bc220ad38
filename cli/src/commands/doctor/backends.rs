//! A real miss and a real hit on each kind of device.

use std::{
    env,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus, Stdio},
    time::SystemTime,
};

use anyhow::{anyhow, bail};
use jitcache_client::Endpoint;
use jitcache_proto::{
    PROBE_PROGRAM as PROGRAM,
    v1::{ExplainRequest, Filter},
};

use super::checks::{Checks, Status};
use crate::{
    daemon,
    entries::{self, Removed},
    launch::{self, Modes},
    output,
    probe::{self, Answer},
    summary::{Events, Summary},
};

#[derive(Debug, thiserror::Error)]
enum Died {
    #[error("the probe gave no answer within {} seconds", probe::LIMIT_SECONDS)]
    Hung,
    #[error("the probe ended with {0}")]
    Crashed(ExitStatus),
}

struct Problem {
    detail: String,
    remedy: &'static str,
}

pub fn check(checks: &mut Checks, endpoint: &Endpoint) {
    let mut devices = Vec::new();
    let backends = match command(&[]).and_then(|mut command| ask(&mut command)) {
        Ok(backends) => backends,
        Err(error) => {
            return checks.error("shim", format_args!("{error:#}"), "install jitcache again");
        }
    };
    for backend in &backends {
        match list(backend) {
            Ok(names) => {
                // Identical devices share their entries.
                let firsts =
                    (0..names.len()).filter(|&index| !names[..index].contains(&names[index]));
                devices.extend(firsts.map(|index| (backend, index, names[index].clone())));
            }
            Err(error) if error.is::<Died>() => {
                checks.warning(backend, error, "check the driver's installation");
            }
            Err(error) => checks.add(Status::Absent, backend, error, None),
        }
    }
    if devices.is_empty() {
        let remedy =
            "run doctor where your program runs: on a compute node, with its modules loaded";
        return checks.warning("backends", "there is none to try", remedy);
    }
    let bar = output::count_bar("Building", devices.len() as u64);
    for (backend, index, device) in devices {
        match miss_and_hit(backend, index, endpoint) {
            Ok(detail) => checks.ok(backend, format_args!("{device}: {detail}")),
            Err(Problem { detail, remedy }) => {
                checks.error(backend, format_args!("{device}: {detail}"), remedy);
            }
        }
        bar.inc(1);
    }
    if let Err(error) = remove_probes(endpoint) {
        let detail = format!("the probes' entries are still there: {error:#}");
        checks.warning("store", detail, "none is needed, as eviction removes them in time");
    }
}

fn command(arguments: &[&str]) -> anyhow::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg0(PROGRAM).arg(probe::NAME).args(arguments).stdin(Stdio::null());
    // The settings check reports these. Here they would only hide whether the rest works.
    for name in ["JITCACHE_DISABLE", "JITCACHE_MODE", "JITCACHE_RECORD", "JITCACHE_SKIP"] {
        command.env_remove(name);
    }
    Ok(command)
}

fn ask(command: &mut Command) -> anyhow::Result<Vec<String>> {
    let output = command.output()?;
    if output.status.signal() == Some(libc::SIGALRM) {
        bail!(Died::Hung);
    }
    let stdout = String::from_utf8_lossy(&output.stdout);
    let line = stdout.lines().find_map(|line| line.strip_prefix(probe::MARK));
    let line = line.filter(|_| output.status.success());
    let answer: Answer = serde_json::from_str(line.ok_or(Died::Crashed(output.status))?)?;
    answer.map_err(|error| anyhow!(error))
}

fn list(backend: &str) -> anyhow::Result<Vec<String>> {
    match ask(&mut command(&[backend])?)? {
        names if !names.is_empty() => Ok(names),
        _ => bail!("no device"),
    }
}

/// Builds `number`'s code in a new process, with the shim if there is an `endpoint`.
fn build(
    backend: &str,
    device: usize,
    number: u32,
    endpoint: Option<&Endpoint>,
) -> anyhow::Result<Summary> {
    let (mut command, events) = (command(&[backend])?, Events::new()?);
    command.arg(device.to_string()).arg(number.to_string()).envs(events.variable());
    match endpoint {
        Some(endpoint) => command.envs(launch::environment(&Modes::default(), endpoint)?),
        None => command.env("JITCACHE_DISABLE", "1"),
    };
    ask(&mut command)?;
    events.summary()
}

fn miss_and_hit(backend: &str, device: usize, endpoint: &Endpoint) -> Result<String, Problem> {
    let number = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u32;
    let cached = || {
        build(backend, device, number, Some(endpoint)).map_err(|error| Problem {
            detail: format!("{error:#}"),
            remedy: match build(backend, device, number, None) {
                Ok(_) => "it works without the cache: set JITCACHE_DISABLE=1, and report this",
                Err(_) => "it fails without the cache too: check the driver's installation",
            },
        })
    };
    let cold = cached()?;
    if cold.tally.hit_rate().is_none() {
        return Err(Problem {
            detail: "the build did not pass through the shim".into(),
            remedy: "check that the shim loads, with `JITCACHE_LOG=debug jitcache run -- PROGRAM`",
        });
    }
    let warm = cached()?;
    if cold.tally.misses > 0 && warm.tally.hit_rate() == Some(1.0) {
        return Ok(format!("a miss, built in {}, then a hit", output::micros(cold.build_micros)));
    }
    let unexplained = || format!("the first run had {cold}, and the second {warm}");
    Err(Problem {
        detail: format!("no hit: {}", latest_cause(endpoint).unwrap_or_else(unexplained)),
        remedy: if warm.tally.bypasses() > 0 {
            "remove the cause of the bypass; until then such builds are not cached"
        } else {
            "check that the store has room, and that your credential may write"
        },
    })
}

fn latest_cause(endpoint: &Endpoint) -> Option<String> {
    let mut daemon = daemon::open(endpoint).ok()?;
    let recent = daemon.call(daemon.admin().explain(ExplainRequest { limit: 0 })).ok()?;
    let probe = recent.get_ref().explanations.iter().find(|miss| miss.program == PROGRAM);
    probe.map(crate::commands::why::cause)
}

fn remove_probes(endpoint: &Endpoint) -> anyhow::Result<()> {
    let mut daemon = daemon::open(endpoint)?;
    for listing in entries::list(&mut daemon, Filter::default(), false)? {
        if listing.entry.is_some_and(|entry| entry.program == PROGRAM) {
            let filter = Filter { key_prefix: hex::encode(listing.key), kind: None };
            Removed::default().remove(&mut daemon, filter, &listing.namespace, listing.variant)?;
        }
    }
    Ok(())
}
