//! `jitcache rm`

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
};

use anyhow::ensure;
use jitcache_client::Connection;
use jitcache_proto::{
    Digest,
    v1::{Filter, Kind, Listing, RevokeRequest},
};

use super::clear::Removal;
use crate::{
    daemon,
    entries::{self, Prefix, Removed},
    output,
};

/// They fit in one request.
const KEYS_AT_ONCE: usize = 1024;

#[derive(clap::Args)]
pub struct Args {
    /// Keys, or enough of their first digits. Without any, the filters choose among your own entries
    keys: Vec<Prefix>,
    /// Also take their binaries out of the remote store, and off every node that shares it
    #[arg(long)]
    everywhere: bool,
    #[command(flatten)]
    removal: Removal,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { keys, everywhere, removal } = &args;
    ensure!(!keys.is_empty() || removal.scope.is_narrowed(), "give a key or a filter");
    let mut daemon = daemon::connect_and_warn()?;
    if keys.is_empty() {
        if *everywhere {
            let own = daemon::stats(&mut daemon)?.namespace;
            let mut listings = entries::list(&mut daemon, Filter::default(), false)?;
            listings.retain(|it| {
                removal.all || removal.scope.namespace.is_some() || it.namespace == own
            });
            revoke(&mut daemon, removal, &listings, &[])?;
        }
        return removal.run(&mut daemon, Filter::default());
    }
    // One mistyped key removes nothing.
    let (mut listings, mut elsewhere) = (Vec::new(), Vec::new());
    for prefix in keys {
        match prefix.whole().filter(|_| *everywhere) {
            Some(key) if entries::list(&mut daemon, prefix.filter(), false)?.is_empty() => {
                elsewhere.push(key)
            }
            _ => listings.extend(prefix.resolve(&mut daemon)?),
        }
    }
    if *everywhere {
        revoke(&mut daemon, removal, &listings, &elsewhere)?;
    }
    let keys = BTreeSet::from_iter(listings.iter().map(|found| hex::encode(&found.key)));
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
    let code = removal.finish(&mut daemon, &mut removed)?;
    ensure!(kept.is_empty(), "not yours to remove: {}", kept.join(", "));
    Ok(code)
}

/// Takes back the keys of the `listings` that the filters admit, and those that are only `elsewhere`.
fn revoke(
    daemon: &mut Connection,
    removal: &Removal,
    listings: &[Listing],
    elsewhere: &[Digest],
) -> anyhow::Result<()> {
    let stats = daemon::stats(daemon)?;
    let Some(remote) = stats.remote.filter(|remote| !remote.read_only) else {
        anyhow::bail!(
            "--everywhere needs a remote store that you may write to; see `jitcache doctor`"
        );
    };
    let mut owners = BTreeMap::<_, BTreeSet<_>>::new();
    for listing in listings.iter().filter(|it| removal.scope.admits(it)) {
        if listing.entry.as_ref().is_some_and(|entry| entry.kind() == Kind::Binary) {
            owners.entry(&listing.namespace).or_default().insert(listing.key.clone());
        }
    }
    let owner = removal.scope.namespace.as_ref().unwrap_or(&stats.namespace);
    owners.entry(owner).or_default().extend(elsewhere.iter().map(|key| key.to_bytes()));
    let count = output::count(owners.values().map(|keys| keys.len() as u64).sum(), "key", "keys");
    if removal.dry_run {
        output::warn(format_args!("would take {count} out of {}", remote.url));
        return Ok(());
    }
    for (namespace, keys) in owners {
        for keys in Vec::from_iter(keys).chunks(KEYS_AT_ONCE) {
            let request = RevokeRequest { namespace: namespace.clone(), keys: keys.into() };
            let mut stream = daemon.call(daemon.admin().revoke(request))?.into_inner();
            while daemon.call(stream.message())?.is_some() {}
        }
    }
    output::warn(format_args!("took {count} out of {}", remote.url));
    Ok(())
}
