//! `make bench`: jitcache against what a user would pick instead. `docs/performance.md` has the
//! method.

mod bystander;
mod commands;
mod distance;
mod fleet;
mod hits;
mod measure;
mod programs;
mod ranks;
mod report;
mod scale;
mod usage;

use std::{env, process::ExitCode};

use report::Report;

type Group = (&'static str, fn(&mut Report));

const GROUPS: [Group; 20] = [
    ("sycl", programs::warm_sycl),
    ("dpnp", programs::warm_dpnp),
    ("pocl", programs::warm_pocl),
    ("pocl-cold", programs::cold_pocl),
    ("node", programs::new_node),
    ("eight", programs::eight_cold),
    ("cold", programs::cold),
    ("nvcc", commands::thrust),
    ("cmake", fleet::cmake),
    ("fleet", fleet::frameworks),
    ("ranks", ranks::two_nodes),
    ("hits", hits::latency),
    ("start", bystander::costs),
    ("million", scale::million),
    ("clients", scale::clients),
    ("usage", usage::year),
    ("distance", distance::near_and_far),
    ("crowd", distance::crowd),
    ("trouble", distance::trouble),
    ("remote-million", distance::million),
];

fn main() -> ExitCode {
    let chosen: Vec<_> = env::args().skip(1).filter(|word| word != "--bench").collect();
    let names = GROUPS.map(|group| group.0);
    if let Some(unknown) = chosen.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("there is no group {unknown:?}; choose from: {}", names.join(" "));
        return ExitCode::FAILURE;
    }
    let mut report = Report::new();
    for (name, measure) in GROUPS {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            eprintln!("measuring {name}");
            measure(&mut report);
        }
    }
    report.publish();
    ExitCode::SUCCESS
}
