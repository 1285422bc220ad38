//! The filters that `ls`, `rm`, `clear` and `export` share.

use std::time::SystemTime;

use jitcache_proto::v1::Listing;

use super::selection::Selection;

#[derive(clap::Args)]
pub struct Scope {
    #[command(flatten)]
    selection: Selection,
    /// Only this owner's entries, named as in `jitcache ls`, such as uid:1000 or published. Also --owner
    #[arg(long, alias = "owner")]
    pub namespace: Option<String>,
    /// Only entries that were built or used in this time, such as 2h
    #[arg(long, value_name = "DURATION")]
    used_within: Option<humantime::Duration>,
    /// Only entries that have been neither built nor used for this long, such as 90d
    #[arg(long, value_name = "DURATION")]
    unused_for: Option<humantime::Duration>,
}

impl Scope {
    pub fn admits(&self, listing: &Listing) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let idle = now.saturating_sub(listing.last_used.max(listing.created));
        self.namespace.as_ref().is_none_or(|name| *name == listing.namespace)
            && self.used_within.is_none_or(|time| idle <= time.as_secs())
            && self.unused_for.is_none_or(|time| idle >= time.as_secs())
            && listing.entry.as_ref().is_some_and(|entry| self.selection.admits(entry))
    }

    /// Whether any filter is given.
    pub fn is_narrowed(&self) -> bool {
        self.namespace.is_some() || self.picks_entries()
    }

    /// Whether it may leave out some of a namespace's entries.
    pub fn picks_entries(&self) -> bool {
        self.used_within.or(self.unused_for).is_some() || self.selection.is_narrowed()
    }
}
