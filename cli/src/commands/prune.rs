//! `jitcache prune`. The daemon's program does the work, so this one needs no client of any store.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, bail};
use jitcache_proto::written;

use crate::{
    install,
    output::{self, Format},
    personal,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
pub struct Args {
    /// The store, as for `jitcached --remote` [default: $JITCACHE_REMOTE]
    url: Option<String>,
    /// Remove what has not been used for this long, such as 90d
    #[arg(long, value_name = "DURATION", group = "limit")]
    older_than: Option<humantime::Duration>,
    /// Remove the least recently used of the largest namespace until the rest fits in this, such as 100GiB
    #[arg(long, value_name = "SIZE", group = "limit", value_parser = written::size)]
    max_size: Option<u64>,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

/// A line of `jitcached prune`.
type Totals = BTreeMap<String, u64>;

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let totals = prune(&args).context("cannot prune")?;
    args.format.print(&totals, |totals| {
        output::line(format_args!(
            "{} {} of {}, {} of {}.",
            if args.dry_run { "Would remove" } else { "Removed" },
            totals["removed_keys"],
            output::count(totals["keys"], "key", "keys"),
            output::size(totals["removed_bytes"]),
            output::size(totals["bytes"]),
        ))?;
        if totals["unknown"] > 0 {
            let objects = output::count(totals["unknown"], "object", "objects");
            output::line(format_args!("Left {objects} of an unknown format untouched."))?;
        }
        Ok(())
    })
}

fn prune(args: &Args) -> anyhow::Result<Totals> {
    let url = args.url.clone().or(personal::remote()?);
    let url = url.context("give the store's URL, or set JITCACHE_REMOTE")?;
    let mut command = Command::new(install::daemon()?);
    command.arg("prune").args(args.dry_run.then_some("--dry-run"));
    command.args(args.older_than.map(|age| format!("--older-than-seconds={}", age.as_secs())));
    command.args(args.max_size.map(|size| format!("--max-bytes={size}")));
    command.arg("--").arg(url).env("JITCACHE_LOG", "off");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;

    let (bar, mut totals) = (output::count_bar("pruning", 0), Totals::default());
    for line in child.stdout.take().into_iter().flat_map(|lines| BufReader::new(lines).lines()) {
        totals = serde_json::from_str(&line?)?;
        bar.set_length(totals.remove("groups").unwrap_or_default());
        bar.set_position(totals.remove("groups_done").unwrap_or_default());
    }
    let ended = child.wait_with_output()?;
    if !ended.status.success() {
        let said = String::from_utf8_lossy(&ended.stderr);
        let cause = said.lines().next().and_then(|line| line.split_once(": "));
        bail!(cause.map_or(ended.status.to_string(), |(_, cause)| cause.into()));
    }
    Ok(totals)
}
