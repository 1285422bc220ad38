//! `jitcache why`

use std::{cmp::Reverse, collections::HashMap, process::ExitCode};

use jitcache_client::{Connection, Endpoint, Error};
use jitcache_proto::{
    limits::MAX_SILENCE,
    v1::{ExplainRequest, Explanation},
};
use serde_json::{Value, json};

use crate::{
    daemon, entries,
    output::{self, Format},
};

const USUAL_COUNT: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// How many of the latest to show; 0 for all that the daemon remembers [default: 20, and every mismatch]
    #[arg(short = 'n', long, value_name = "COUNT")]
    limit: Option<usize>,
    /// Show only the builds of programs whose name holds this text
    #[arg(long, value_name = "TEXT")]
    program: Option<String>,
    /// Show only one run: the id in its summary, or `last` for the latest that missed
    #[arg(long, value_name = "ID", num_args = 0..=1, default_missing_value = "last")]
    run: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut found = remembered(&mut daemon::connect()?)?;
    found.retain(|miss| args.program.as_ref().is_none_or(|text| miss.program.contains(text)));
    if let Some(run) = args.run {
        let last = found.iter().map(|miss| miss.run.clone()).find(|it| !it.is_empty());
        let run = last.filter(|_| run == "last").unwrap_or(run);
        found.retain(|miss| miss.run == run);
    }
    let is_shown = |at: usize, miss: &Explanation| match args.limit {
        Some(limit) => limit == 0 || at < limit,
        None => at < USUAL_COUNT || miss.cause == "mismatch",
    };
    let each = found.iter().enumerate().filter(|(at, miss)| is_shown(*at, miss));
    args.format.print(&Vec::from_iter(each.map(|it| json(it.1))), |_| {
        if found.is_empty() {
            return output::line("The daemon remembers no such miss or bypass.");
        }
        let groups = grouped(&found).into_iter().enumerate();
        let mut groups = Vec::from_iter(groups.filter(|it| is_shown(it.0, it.1[0])).map(|it| it.1));
        groups.sort_by_key(|group| Reverse(time_lost(group)));
        let heading = ["TIME", "PROGRAM", "BACKEND", "KEY", "BUILDS", "LOST", "CAUSE"];
        output::table(
            [heading.map(String::from)].into_iter().chain(groups.iter().map(|it| row(it))),
        )
    })
}

/// Newest first.
fn remembered(daemon: &mut Connection) -> Result<Vec<Explanation>, Error> {
    let request = ExplainRequest { limit: 0 };
    Ok(daemon.call(daemon.admin().explain(request))?.into_inner().explanations)
}

/// Of the latest miss of each key.
pub fn causes(endpoint: &Endpoint) -> Result<HashMap<String, String>, Error> {
    let found = remembered(&mut daemon::greet(endpoint, MAX_SILENCE)?.0)?;
    Ok(found.iter().rev().map(|miss| (hex::encode(&miss.key), cause(miss))).collect())
}

/// Those with one program, backend and cause, in the order of their first. Each mismatch stands alone.
fn grouped(found: &[Explanation]) -> Vec<Vec<&Explanation>> {
    let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
    for miss in found {
        let key = (miss.cause == "mismatch").then_some(&miss.key);
        let at =
            *places.entry((&miss.program, &miss.backend, cause(miss), key)).or_insert(groups.len());
        groups.resize(groups.len().max(at + 1), Vec::new());
        groups[at].push(miss);
    }
    groups
}

fn time_lost(group: &[&Explanation]) -> u64 {
    group.iter().map(|miss| miss.micros).fold(0, u64::saturating_add)
}

fn json(miss: &Explanation) -> Value {
    json!({
        "time": miss.time,
        "program": miss.program,
        "backend": miss.backend,
        "key": hex::encode(&miss.key),
        "cause": miss.cause,
        "field": miss.field,
        "detail": miss.detail,
        "run": miss.run,
        "name": miss.name,
        "lost_micros": miss.micros,
    })
}

/// For people.
pub fn cause(miss: &Explanation) -> String {
    let mut cause = match (miss.cause.as_str(), miss.field.as_str()) {
        ("changed", field) => format!("{} changed", field.replace('_', " ")),
        (cause, "") => cause.replace('-', " "),
        (cause, field) => format!("{} ({field})", cause.replace('-', " ")),
    };
    if !miss.detail.is_empty() {
        cause = format!("{cause}: {}", miss.detail.replace('\n', "; "));
    }
    cause
}

/// It has the time and the key of the latest.
fn row(group: &[&Explanation]) -> [String; 7] {
    let miss = group[0];
    let key =
        if miss.key.is_empty() { "-".into() } else { entries::short(&hex::encode(&miss.key)) };
    let builds = match group.iter().all(|it| it.name == miss.name) {
        true => format!("{} {}", group.len(), miss.name),
        false => group.len().to_string(),
    };
    let lost = Some(time_lost(group)).filter(|it| *it > 0).map_or("-".into(), output::micros);
    [
        entries::time(miss.time),
        miss.program.clone(),
        miss.backend.clone(),
        key,
        builds,
        lost,
        cause(miss),
    ]
}
