//! `jitcached prune`, which `jitcache prune` runs. It prints its totals as lines of JSON.
//!
//! A record goes before its content, so a reader finds a whole entry or none. One that is caught
//! in between has a miss, and its build repairs the entry.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    pin::pin,
    time::{Duration, Instant, SystemTime},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use jitcache_proto::v1::Record;
use prost::Message;
use serde::Serialize;
use tokio::time::timeout;

use super::{
    Error, Result,
    bucket::{Bucket, Listed},
    layout::{self, MAX_RECORDS, ROOT, Role, Stem},
};

/// Leases and unnamed content may belong to a build or an upload under way for this long.
const GRACE: Duration = Duration::from_secs(3600);
const AT_ONCE: usize = 16;
const MAX_SILENCE: Duration = Duration::from_secs(60);
const REPORT_PERIOD: Duration = Duration::from_millis(200);

#[derive(clap::Parser)]
pub struct Args {
    remote: String,
    #[arg(long)]
    older_than_seconds: Option<u64>,
    #[arg(long)]
    max_bytes: Option<u64>,
    #[arg(long)]
    dry_run: bool,
}

#[derive(Default, Serialize)]
struct Totals {
    keys: u64,
    bytes: u64,
    removed_keys: u64,
    removed_objects: u64,
    removed_bytes: u64,
    /// Objects of another format or purpose, and keys whose records are.
    unknown: u64,
    groups: u64,
    groups_done: u64,
}

/// The objects of one key in one namespace.
struct Group {
    stem: Stem,
    /// When its records were written, if it has any.
    written: Option<SystemTime>,
    objects: Vec<(Role, Listed)>,
}

pub async fn run(args: Args) -> Result<()> {
    let bucket = Bucket::open(&args.remote.parse().map_err(io::Error::other)?)?;
    let mut totals = Totals::default();
    let mut groups = survey(&bucket, &mut totals).await?;
    groups.sort_by_key(|group| std::cmp::Reverse(group.written));
    let max_age = args.older_than_seconds.map_or(Duration::MAX, Duration::from_secs);
    let mut bytes = 0;
    let jobs = groups.iter().map(|group| {
        bytes += group.objects.iter().map(|(_, object)| object.size).sum::<u64>();
        let doomed = group.written.is_some_and(|written| {
            age(written) >= max_age || args.max_bytes.is_some_and(|limit| bytes > limit)
        });
        in_time(prune(&bucket, group, doomed, args.dry_run))
    });
    let mut outcomes = stream::iter(jobs).buffer_unordered(AT_ONCE);
    let mut reported = Instant::now();
    while let Some(removed) = outcomes.try_next().await? {
        totals.groups_done += 1;
        totals.unknown += u64::from(removed.is_none());
        for (role, object) in removed.into_iter().flatten() {
            totals.removed_keys += u64::from(*role == Role::Records);
            totals.removed_objects += 1;
            totals.removed_bytes += object.size;
        }
        if reported.elapsed() > REPORT_PERIOD {
            reported = Instant::now();
            report(&totals)?;
        }
    }
    Ok(report(&totals)?)
}

async fn survey(bucket: &Bucket, totals: &mut Totals) -> Result<Vec<Group>> {
    let mut groups = BTreeMap::new();
    let mut listing = pin!(bucket.list(ROOT));
    while let Some(object) = in_time(listing.try_next()).await? {
        let Some((stem, role)) = Stem::parse(&object.name) else {
            totals.unknown += 1;
            continue;
        };
        let group = groups.entry(stem.as_str().to_owned());
        let group = group.or_insert(Group { stem, written: None, objects: Vec::new() });
        totals.bytes += object.size;
        if role == Role::Records {
            totals.keys += 1;
            group.written = Some(object.modified);
            group.objects.insert(0, (role, object));
        } else {
            group.objects.push((role, object));
        }
    }
    totals.groups = groups.len() as u64;
    Ok(groups.into_values().collect())
}

/// Returns what was removed, or `None` for records of an unknown format.
async fn prune<'a>(
    bucket: &Bucket,
    group: &'a Group,
    doomed: bool,
    dry_run: bool,
) -> Result<Option<Vec<&'a (Role, Listed)>>> {
    let is_old = |object: &Listed| age(object.modified) > GRACE;
    let is_whole = group.written.is_some() && group.objects.len() == 2;
    if !doomed && (is_whole || !group.objects.iter().any(|(_, object)| is_old(object))) {
        return Ok(Some(Vec::new()));
    }
    let (mut named, mut doomed) = (Vec::new(), doomed);
    if let Some(mut download) = bucket.get(&group.stem.records()).await? {
        // A listing can be more exact than a header, which has whole seconds.
        doomed &= group.written.is_some_and(|listed| download.modified <= listed);
        let records = match layout::decode(&bucket.more(&mut download, MAX_RECORDS).await?) {
            Err(Error::Format(_)) => return Ok(None),
            records => records.unwrap_or_default(),
        };
        let entries = records.into_iter().flat_map(|one| Record::decode(one.record).ok()?.entry);
        named.extend(entries.map(|entry| entry.digest));
    }
    let goes = |(role, object): &&(Role, Listed)| match role {
        Role::Records => doomed,
        Role::Content(digest) if named.contains(&digest.to_bytes()) => doomed,
        Role::Content(_) => is_old(object) || (doomed && Some(object.modified) <= group.written),
        Role::Lease => is_old(object),
    };
    let removed: Vec<_> = group.objects.iter().filter(goes).collect();
    for (_, object) in removed.iter().filter(|_| !dry_run) {
        bucket.delete(&object.name).await?;
    }
    Ok(Some(removed))
}

fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| Error::Failed(format!("no answer within {MAX_SILENCE:?}"));
    timeout(MAX_SILENCE, work).await.map_err(silent)?
}

fn report(totals: &Totals) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(totals)?)
}
