//! `jitcache ls`

use std::{cmp::Reverse, process::ExitCode};

use jitcache_proto::v1::Filter;

use super::export::scope::Scope;
use crate::{
    daemon,
    entries::{self, Overview, Prefix},
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    /// List only the keys that start with these digits
    #[arg(id = "prefix", value_name = "KEY")]
    key: Option<Prefix>,
    /// What comes first
    #[arg(long, value_enum, default_value_t = Order::Used)]
    sort: Order,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    /// The most recently used
    Used,
    /// The largest
    Size,
    /// The slowest to build
    Build,
    /// The most often used
    Hits,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let filter = args.key.map_or_else(Filter::default, |key| key.filter());
    let listings = entries::list(&mut daemon::connect()?, filter, false)?;
    let mut entries: Vec<_> =
        listings.iter().filter(|it| args.scope.admits(it)).map(Overview::from).collect();
    entries.sort_by_key(|entry| {
        Reverse(match args.sort {
            Order::Used => entry.last_used,
            Order::Size => entry.bytes,
            Order::Build => entry.build_micros,
            Order::Hits => entry.hits,
        })
    });
    args.format.print(&entries, |entries| {
        let heading =
            ["KEY", "BACKEND", "FORMAT", "SIZE", "BUILD", "HITS", "LAST USED", "OWNER", "PROGRAM"];
        output::table([heading.map(String::from)].into_iter().chain(entries.iter().map(row)))
    })
}

fn row(entry: &Overview) -> [String; 9] {
    let format = match (entry.kind, entry.format.as_str()) {
        ("binary", "") => "-",
        ("binary", format) => format,
        (kind, _) => kind,
    };
    [
        entries::short(&entry.key),
        entry.backend.lines().next().unwrap_or("-").into(),
        format.into(),
        output::size(entry.bytes),
        output::micros(entry.build_micros),
        entry.hits.to_string(),
        entries::time(entry.last_used),
        entry.namespace.clone(),
        entry.program.clone(),
    ]
}
