//! `jitcache doctor`

mod backends;
mod commands;
mod frameworks;
mod service;
mod settings;

use std::{fmt::Display, process::ExitCode};

use serde::Serialize;

use crate::{
    install,
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// A backend that this machine does not have.
    Absent,
    Warning,
    Error,
}

#[derive(Serialize)]
struct Check {
    status: Status,
    topic: String,
    detail: String,
    remedy: Option<String>,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn add(&mut self, status: Status, topic: &str, detail: impl Display, remedy: Option<&str>) {
        // The alternate form gives an error's causes too.
        let (topic, detail) = (topic.to_owned(), format!("{detail:#}"));
        self.0.push(Check { status, topic, detail, remedy: remedy.map(str::to_owned) });
    }

    fn ok(&mut self, topic: &str, detail: impl Display) {
        self.add(Status::Ok, topic, detail, None);
    }

    fn warning(&mut self, topic: &str, detail: impl Display, remedy: &str) {
        self.add(Status::Warning, topic, detail, Some(remedy));
    }

    fn error(&mut self, topic: &str, detail: impl Display, remedy: &str) {
        self.add(Status::Error, topic, detail, Some(remedy));
    }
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
