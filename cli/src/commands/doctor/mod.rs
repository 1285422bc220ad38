//! `jitcache doctor`

mod backends;
mod checks;
mod commands;
mod frameworks;
mod service;
mod settings;

use std::process::ExitCode;

use serde::Serialize;

use self::checks::{Check, Checks, Status};
use crate::{
    install,
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    checks: Vec<Check>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut checks = Checks::default();
    let shim = install::shim();
    match &shim {
        Ok(shim) => checks.ok("shim", shim.display()),
        Err(error) => checks.error("shim", error, "install jitcache again, with its lib folder"),
    }
    settings::check(&mut checks);
    if let Some(found) = service::reach(&mut checks) {
        let mut probes = Checks::default();
        if shim.is_ok() {
            backends::check(&mut probes, &found.endpoint);
            commands::check(&mut probes);
            frameworks::check(&mut probes, &found);
        }
        // After the probes, whose writes bring a full disk or a failing remote store to light.
        service::check(&mut checks, &found);
        checks.0.append(&mut probes.0);
    }
    let ok = checks.0.iter().all(|check| check.status != Status::Error);
    args.format.print(&Report { ok, checks: checks.0 }, |report| {
        output::table(report.checks.iter().flat_map(rows))
    })?;
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn rows(check: &Check) -> impl Iterator<Item = [String; 3]> {
    let status = match check.status {
        Status::Ok => "ok",
        Status::Absent => "-",
        Status::Warning => "warning",
        Status::Error => "ERROR",
    };
    let remedy = check.remedy.iter().map(|text| ["".into(), "".into(), format!("remedy: {text}")]);
    [[status.into(), check.topic.clone(), check.detail.clone()]].into_iter().chain(remedy)
}
