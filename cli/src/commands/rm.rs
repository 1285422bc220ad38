//! `jitcache rm`

use std::process::ExitCode;

use anyhow::ensure;
use jitcache_proto::v1::Filter;

use crate::{
    daemon,
    entries::{self, Prefix, Removed},
    output::Format,
};

#[derive(clap::Args)]
pub struct Args {
    /// Keys, or enough of their first digits
    #[arg(required = true)]
    keys: Vec<Prefix>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut daemon = daemon::connect()?;
    // One mistyped key removes nothing.
    let mut keys = std::collections::BTreeSet::new();
    for prefix in &args.keys {
        keys.extend(prefix.resolve(&mut daemon)?.iter().map(|found| hex::encode(&found.key)));
    }
    let (mut removed, mut kept) = (Removed::default(), Vec::new());
    for key in keys {
        let before = removed.entries;
        removed.remove(&mut daemon, Filter { key_prefix: key.clone(), kind: None })?;
        if removed.entries == before {
            kept.push(entries::short(&key));
        }
    }
    let code = args.format.print(&removed, Removed::print)?;
    ensure!(kept.is_empty(), "not yours to remove: {}", kept.join(", "));
    Ok(code)
}
