//! `jitcache rm`

use std::process::ExitCode;

use anyhow::ensure;
use jitcache_proto::v1::Filter;

use super::clear::Removal;
use crate::{
    daemon,
    entries::{self, Prefix, Removed},
};

#[derive(clap::Args)]
pub struct Args {
    /// Keys, or enough of their first digits. Without any, the filters choose among your own entries
    keys: Vec<Prefix>,
    #[command(flatten)]
    removal: Removal,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { keys, removal } = &args;
    ensure!(!keys.is_empty() || removal.scope.is_narrowed(), "give a key or a filter");
    let mut daemon = daemon::connect()?;
    if keys.is_empty() {
        return removal.run(&mut daemon, Filter::default());
    }
    // One mistyped key removes nothing.
    let mut keys = std::collections::BTreeSet::new();
    for prefix in &args.keys {
        keys.extend(prefix.resolve(&mut daemon)?.iter().map(|found| hex::encode(&found.key)));
    }
    let (mut removed, mut kept) = (Removed::default(), Vec::new());
    for key in keys {
        let before = removed.entries;
        let filter = Filter { key_prefix: key.clone(), kind: None };
        let listings = entries::list(&mut daemon, filter.clone(), false)?;
        let is_meant = |listing: &_| removal.scope.admits(listing);
        let meant = removal.remove(&mut daemon, filter, listings, is_meant, &mut removed)?;
        if meant > 0 && removed.entries == before {
            kept.push(entries::short(&key));
        }
    }
    let code = removal.print(&removed)?;
    ensure!(kept.is_empty(), "not yours to remove: {}", kept.join(", "));
    Ok(code)
}
