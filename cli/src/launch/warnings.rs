//! The settings that work, but hardly as they were meant.

use std::{collections::BTreeSet, env};

use jitcache_client::Endpoint;
use jitcache_drivers::compilers::commands::COMMANDS;
use jitcache_flow::Settings;
use jitcache_proto::{job::Job, limits::MAX_SILENCE};

use crate::{daemon, output, personal};

/// Each API that jitcache itself serves, with its steps. The commands are in their own table.
const BACKENDS: [(&str, &[&str]); 17] = [
    ("cuda", &["load", "add", "link"]),
    ("cute", &["module"]),
    ("flashinfer", &["autotune"]),
    ("hiprtc", &["compile", "link"]),
    ("jax", &["executable"]),
    ("level-zero", &["build", "link"]),
    ("llvm", &["link"]),
    ("nvjitlink", &["add", "link"]),
    ("nvrtc", &["compile"]),
    ("nvvm", &["compile"]),
    ("opencl", &["build", "compile", "link"]),
    ("program-manager", &["opencl"]),
    ("tilelang", &["kernel", "autotune"]),
    ("torch", &["graph", "autograd", "autotune", "cpp", "probe"]),
    ("triton", &["kernel", "launcher", "autotune", "version"]),
    ("vllm", &["model", "inspection"]),
    ("warp", &["module"]),
];

/// Each as a cause and its remedy.
pub fn of_variables() -> Vec<(String, String)> {
    let skipped = Settings::from_env().map(|settings| settings.skipped).unwrap_or_default();
    let folder = personal::named_folder().ok().flatten().and_then(|place| place.warning);
    let folder = folder.map(|warning| {
        (format!("JITCACHE_DIR: {warning}"), "move it, if it is not the one that you meant".into())
    });
    let jobs = env::var("JITCACHE_JOBS")
        .ok()
        .filter(|it| !it.is_empty() && it.trim().parse::<u32>().is_err());
    let jobs = jobs.map(|jobs| {
        (
            format!("JITCACHE_JOBS is {jobs:?}, so nothing is compiled ahead"),
            "write a whole number, or unset it".into(),
        )
    });
    skipped.iter().filter_map(|name| unknown_backend(name)).chain(folder).chain(jobs).collect()
}

/// A runtime that embeds the cache chooses its own name, so an unknown one is no error.
fn unknown_backend(name: &str) -> Option<(String, String)> {
    let (api, step) = name.split_once('/').map_or((name, None), |(api, step)| (api, Some(step)));
    let listed = BACKENDS.iter().flat_map(|(api, steps)| steps.iter().map(move |it| (*api, *it)));
    let all = BTreeSet::from_iter(
        listed.chain(COMMANDS.iter().filter_map(|it| it.backend.split_once('/'))),
    );
    let steps = Vec::from_iter(all.iter().filter(|it| it.0 == api).map(|it| it.1));
    let mut choices = match steps[..] {
        [] => Vec::from_iter(all.iter().map(|it| it.0.to_owned())),
        _ if step.is_none_or(|step| steps.contains(&step)) => return None,
        _ => Vec::from_iter(steps.iter().map(|step| format!("{api}/{step}"))),
    };
    choices.dedup();
    let cause = format!("JITCACHE_SKIP names {name:?}, which is none of jitcache's own backends");
    Some((cause, format!("write one of {}", choices.join(", "))))
}

/// Says them on standard error.
pub fn warn() {
    for (cause, remedy) in of_variables() {
        output::warn(format_args!("{cause}; {remedy}"));
    }
}

/// Gives the daemon this job's settings for sharing, and says which of them it cannot follow.
pub fn introduce_job(endpoint: &Endpoint) {
    let job = Job::from_env();
    if !job.is_default() {
        let answer = daemon::greet(endpoint, MAX_SILENCE);
        daemon::warn_of(&answer.map_or(job.problems, |(_, problems)| problems));
    }
}
