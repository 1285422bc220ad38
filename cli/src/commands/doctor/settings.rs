//! The variables in force.

use std::env;

use jitcache_flow::{Mode, Settings, events};
use jitcache_proto::job;

use super::checks::Checks;
use crate::{daemon, launch, personal};

/// What the shim and the client read.
const VARIABLES: [&str; 15] = [
    "JITCACHE_ENDPOINT",
    launch::python::LIBRARY,
    "JITCACHE_DISABLE",
    "JITCACHE_MODE",
    "JITCACHE_RECORD",
    "JITCACHE_BASEDIR",
    "JITCACHE_SKIP",
    "JITCACHE_JOBS",
    "JITCACHE_LOG",
    "JITCACHE_EVENTS",
    "JITCACHE_TRUSTED_UID",
    "JITCACHE_CA_FILE",
    "JITCACHE_CERT_FILE",
    "JITCACHE_KEY_FILE",
    "JITCACHE_TOKEN_FILE",
];

pub fn check(checks: &mut Checks) {
    let mut set: Vec<_> =
        env::vars_os().map(|(name, value)| (name.display().to_string(), value)).collect();
    let internal = [
        daemon::CHOSEN,
        launch::python::SET_PYOPENCL,
        launch::undo::RECORD,
        events::RUN,
        events::PROGRESS,
        "JITCACHE_JOIN",
        "JITCACHE_COMPILER_PRELOAD",
    ];
    set.retain(|(name, _)| name.starts_with("JITCACHE_") && !internal.contains(&name.as_str()));
    set.sort();
    if set.is_empty() {
        checks.ok("settings", "all at their defaults");
    }
    for (name, value) in &set {
        if name == "JITCACHE_REMOTE" {
            // The daemon reports the URL, without any credentials.
            checks.ok("settings", "JITCACHE_REMOTE is set");
        } else if VARIABLES
            .iter()
            .chain(&personal::VARIABLES)
            .chain(&job::VARIABLES)
            .any(|known| known == name)
        {
            checks.ok("settings", format_args!("{name}={}", value.display()));
        } else {
            let detail = format!("{name} is not a setting of jitcache");
            checks.warning("settings", detail, "check its spelling against docs/settings.md");
        }
    }
    for (cause, remedy) in launch::warnings::of_variables() {
        checks.warning("settings", cause, &remedy);
    }
    for library in launch::preloaded_and_gone() {
        let detail = format!("LD_PRELOAD names {}, which is gone", library.display());
        checks.error(
            "settings",
            detail,
            "every program will report that: log in again, or unset it",
        );
    }
    match Settings::from_env() {
        Ok(settings) => check_shim(checks, &settings),
        Err(off) if launch::is_disabled(&off) => {
            checks.warning("settings", "the cache is turned off", "unset JITCACHE_DISABLE");
        }
        Err(bad) => checks.error("settings", bad, "correct it or unset it"),
    }
}

fn check_shim(checks: &mut Checks, settings: &Settings) {
    match settings.mode {
        Mode::ReadOnly => checks.warning("settings", "nothing is stored", "unset JITCACHE_MODE"),
        Mode::Rebuild => checks.warning("settings", "nothing is reused", "unset JITCACHE_MODE"),
        Mode::Audit => {
            checks.warning("settings", "every hit is built again", "unset JITCACHE_MODE")
        }
        _ => {}
    }
    if let Some(base) = settings.base_directory.as_ref().filter(|base| !base.is_dir()) {
        let detail = format!("{} is not a folder", base.display());
        checks.warning("settings", detail, "set JITCACHE_BASEDIR to the root of your sources");
    }
}
