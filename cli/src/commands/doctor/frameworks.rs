//! Whether the Python on PATH has frameworks or kernel libraries, in releases that can be cached.

use std::{
    io::ErrorKind,
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};
use serde::Deserialize;

use super::checks::{Checks, Status};
use crate::{
    daemon::Found,
    launch::{self, Modes},
};

/// As `python -m jitcache` reports it.
#[derive(Deserialize)]
struct Framework {
    name: String,
    version: Option<String>,
    problem: Option<String>,
}

pub fn check(checks: &mut Checks, daemon: &Found) {
    let found = match ask(daemon) {
        Ok(found) => found,
        Err(error) => {
            let remedy = "put a Python from 3.9 on, with ctypes, first on PATH";
            return checks.warning("python", error, remedy);
        }
    };
    if found.is_empty() {
        checks.add(
            Status::Absent,
            "python",
            "no python3 on PATH has a framework or a kernel library that is served",
            None,
        );
    }
    for Framework { name, version, problem } in found {
        match problem {
            None => checks.ok(&name, format_args!("{} is hooked", version.unwrap_or_default())),
            Some(problem) => {
                checks.warning(
                    &name,
                    problem,
                    "install a release that docs/python.md or docs/inference.md lists",
                );
            }
        }
    }
}

fn ask(daemon: &Found) -> anyhow::Result<Vec<Framework>> {
    let mut python = Command::new("python3");
    python.args(["-m", "jitcache"]).stdin(Stdio::null());
    // `-m` looks in the working folder first. No device is needed.
    python.current_dir("/").env("JAX_PLATFORMS", "cpu");
    python.envs(launch::environment_for(&Modes::default(), daemon)?);
    python.env_remove("JITCACHE_DISABLE").env_remove("JITCACHE_SKIP");
    let output = match python.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        output => output.context("cannot run python3")?,
    };
    let last_line = |text| String::from_utf8_lossy(text).lines().last().map(str::to_owned);
    let complaint = last_line(&output.stderr).unwrap_or_default();
    ensure!(output.status.success(), "python3 ended with {}: {complaint}", output.status);
    Ok(serde_json::from_str(&last_line(&output.stdout).unwrap_or_default())?)
}
