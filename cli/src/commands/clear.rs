//! `jitcache clear`

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::ensure;
use bytes::Bytes;
use jitcache_client::Connection;
use jitcache_proto::v1::{Filter, Kind, Listing};

use super::export::scope::Scope;
use crate::{
    daemon,
    entries::{self, Removed},
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    /// Remove only the binaries, and keep the recordings that `prewarm --recorded` builds from
    #[arg(long)]
    binaries: bool,
    #[command(flatten)]
    removal: Removal,
}

// What `rm` has too. A doc comment would replace each command's own in its help.
#[derive(clap::Args)]
pub struct Removal {
    /// Not only your own entries, but all that you may remove
    #[arg(long, conflicts_with = "namespace")]
    pub all: bool,
    /// Only say what would be removed
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    pub scope: Scope,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let filter = Filter { kind: args.binaries.then_some(Kind::Binary.into()), ..Filter::default() };
    args.removal.run(&mut daemon::connect()?, filter)
}

impl Removal {
    /// Removes the caller's own entries that match, or those that the flags name.
    pub fn run(&self, daemon: &mut Connection, filter: Filter) -> anyhow::Result<ExitCode> {
        let own = daemon::stats(daemon)?.namespace;
        let is_wide = self.all || self.scope.namespace.is_some();
        let is_meant = |it: &Listing| (is_wide || it.namespace == own) && self.scope.admits(it);
        let mut removed = Removed::default();
        let listings = entries::list(daemon, filter.clone(), false)?;
        let meant = self.remove(daemon, filter, listings, is_meant, &mut removed)?;
        let code = self.finish(daemon, &mut removed)?;
        ensure!(self.all || meant == 0 || removed.entries > 0, "those are not yours to remove");
        Ok(code)
    }

    /// Removes those of the `listings` of `filter` that are meant, and returns how many were.
    pub fn remove(
        &self,
        daemon: &mut Connection,
        filter: Filter,
        listings: Vec<Listing>,
        is_meant: impl Fn(&Listing) -> bool,
        removed: &mut Removed,
    ) -> anyhow::Result<usize> {
        // For each namespace, those that are meant, and whether any are not.
        let mut owners = BTreeMap::<String, (Vec<Listing>, bool)>::new();
        for listing in listings {
            let (meant, has_others) = owners.entry(listing.namespace.clone()).or_default();
            if is_meant(&listing) { meant.push(listing) } else { *has_others = true }
        }
        let count = owners.values().map(|(meant, _)| meant.len()).sum();
        for (namespace, (meant, has_others)) in owners {
            if self.dry_run {
                removed.entries += meant.len() as u64;
                removed.bytes += meant.iter().map(|it| it.charge).sum::<u64>();
            } else if !has_others && !self.scope.picks_entries() {
                // This also takes what was stored since the listing.
                removed.remove(daemon, filter.clone(), &namespace, Bytes::new())?;
            } else {
                for Listing { key, variant, .. } in meant {
                    let filter = Filter { key_prefix: hex::encode(key), ..filter.clone() };
                    removed.remove(daemon, filter, &namespace, variant)?;
                }
            }
        }
        Ok(count)
    }

    pub fn finish(
        &self,
        daemon: &mut Connection,
        removed: &mut Removed,
    ) -> anyhow::Result<ExitCode> {
        if !self.dry_run {
            removed.finish(daemon)?;
        }
        self.format.print(&*removed, |Removed { entries, bytes }| {
            let verb = if self.dry_run { "Would remove" } else { "Removed" };
            let entries = output::count(*entries, "entry", "entries");
            output::line(format_args!("{verb} {entries}, {}.", output::size(*bytes)))
        })
    }
}
