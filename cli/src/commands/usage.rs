//! `jitcache usage`

use std::{process::ExitCode, time::SystemTime};

use jitcache_proto::v1::{UsageRequest, UsageRow, usage_request::Grouping};
use serde_json::{Value, json};

use crate::{
    daemon,
    output::{self, Format},
};

const BAR: u128 = 20;

#[derive(clap::Args)]
pub struct Args {
    /// What a row stands for
    #[arg(long, value_enum, default_value_t = By::User)]
    by: By,
    /// Count from the start of the day (in UTC) that was this long ago
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    since: humantime::Duration,
    /// Print comma-separated values
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    User,
    Program,
    Backend,
    Day,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (by, column) = match args.by {
        By::User => (Grouping::Namespace, "namespace"),
        By::Program => (Grouping::Program, "program"),
        By::Backend => (Grouping::Backend, "backend"),
        By::Day => (Grouping::Day, "day"),
    };
    let since = SystemTime::UNIX_EPOCH.elapsed()?.saturating_sub(*args.since).as_secs();
    let mut daemon = daemon::connect()?;
    let request = UsageRequest { by: by.into(), since };
    let rows = daemon.call(daemon.admin().usage(request))?.into_inner().rows;
    if args.csv {
        output::line(format_args!("{column},hits,misses,bypasses,saved_micros"))?;
        for UsageRow { name, hits, misses, bypasses, saved_micros } in &rows {
            output::line(format_args!("{},{hits},{misses},{bypasses},{saved_micros}", cell(name)))?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let json = |row: &UsageRow| -> Value {
        let UsageRow { name, hits, misses, bypasses, saved_micros } = row;
        json!({ column: name, "hits": hits, "misses": misses, "bypasses": bypasses, "saved_micros": saved_micros })
    };
    args.format.print(&Vec::from_iter(rows.iter().map(json)), |_| {
        let most = rows.iter().map(|row| u128::from(row.saved_micros)).max().unwrap_or(0).max(1);
        let heading = [&column.to_uppercase(), "HITS", "MISSES", "BYPASSES", "SAVED", ""];
        let lines = rows.iter().map(|row| {
            let bar = "█".repeat((u128::from(row.saved_micros) * BAR).div_ceil(most) as usize);
            let [hits, misses, bypasses] =
                [row.hits, row.misses, row.bypasses].map(|it| it.to_string());
            [row.name.clone(), hits, misses, bypasses, output::micros(row.saved_micros), bar]
        });
        output::table([heading.map(String::from)].into_iter().chain(lines))
    })
}

/// Text that a spreadsheet takes for no formula, and a terminal for no command.
fn cell(name: &str) -> String {
    let text = name.replace(char::is_control, " ").replace('"', "\"\"");
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("\"{guard}{text}\"")
}
