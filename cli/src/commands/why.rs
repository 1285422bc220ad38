//! `jitcache why`

use std::process::ExitCode;

use jitcache_proto::v1::{ExplainRequest, Explanation};
use serde_json::{Value, json};

use crate::{
    daemon, entries,
    output::{self, Format},
};

const USUAL_COUNT: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// How many to show; 0 for all that the daemon remembers [default: 20, and every mismatch]
    #[arg(short = 'n', long, value_name = "COUNT")]
    limit: Option<usize>,
    /// Show only the builds of programs whose name holds this text
    #[arg(long, value_name = "TEXT")]
    program: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut daemon = daemon::connect()?;
    let request = ExplainRequest { limit: 0 };
    let mut found = daemon.call(daemon.admin().explain(request))?.into_inner().explanations;
    found.retain(|miss| args.program.as_ref().is_none_or(|text| miss.program.contains(text)));
    match args.limit {
        Some(0) => {}
        Some(limit) => found.truncate(limit),
        None => {
            let older = found.split_off(found.len().min(USUAL_COUNT));
            found.extend(older.into_iter().filter(|miss| miss.cause == "mismatch"));
        }
    }
    args.format.print(&Vec::from_iter(found.iter().map(json)), |_| {
        if found.is_empty() {
            return output::line("The daemon remembers no such miss or bypass.");
        }
        let heading = ["TIME", "PROGRAM", "BACKEND", "KEY", "CAUSE"].map(String::from);
        output::table([heading].into_iter().chain(found.iter().map(row)))
    })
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

fn row(miss: &Explanation) -> [String; 5] {
    let key =
        if miss.key.is_empty() { "-".into() } else { entries::short(&hex::encode(&miss.key)) };
    [entries::time(miss.time), miss.program.clone(), miss.backend.clone(), key, cause(miss)]
}
