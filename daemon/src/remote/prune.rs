//! `jitcached prune`, which `jitcache prune` runs. It prints its totals as lines of JSON.
//!
//! A record goes before its content, so a reader finds a whole entry or none. One that is caught
//! in between has a miss, and its build repairs the entry.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    io::{self, Write},
    pin::pin,
    time::{Duration, Instant, SystemTime},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use jitcache_proto::{
    job,
    v1::{Record, RemoteSettings},
};
use prost::Message;
use serde::Serialize;
use tokio::time::timeout;

use super::{
    bucket::{Bucket, Listed, Retries},
    error::{Error, Result},
    folder,
    layout::{self, MAX_RECORDS, ROOT, Role, Stem, USED},
    location::Location,
    marks::{self, Mark},
    options::Target,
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
    /// When its records were written, or else its hint or pack.
    written: Option<SystemTime>,
    /// That, or when a node last told of its use.
    used: Option<SystemTime>,
    is_selected: bool,
    objects: Vec<(Role, Listed)>,
}

impl Group {
    fn size(&self) -> u64 {
        self.objects.iter().map(|(_, object)| object.size).sum()
    }
}

pub async fn run(args: Args) -> Result<()> {
    args.remote.parse::<Location>().map_err(io::Error::other)?;
    let target = Target::resolve(RemoteSettings::new(&args.remote, job::environment())).await?;
    let bucket = Bucket::open(&target.location, &target.variables, Retries::Many)?;
    let mut totals = Totals::default();
    let mut groups = list_groups(&bucket, &mut totals).await?;
    let max_age = args.older_than_seconds.map_or(Duration::MAX, Duration::from_secs);
    let marked_by = read_marks(&bucket, &mut groups).await?;
    select(&mut groups, max_age, args.max_bytes.unwrap_or(u64::MAX));
    // Marks stay while they are the latest word on something that stays.
    let needed: HashSet<_> =
        marked_by.into_iter().filter(|(of, _)| !groups[*of].is_selected).map(|it| it.1).collect();
    for (index, group) in
        groups.iter_mut().enumerate().filter(|(_, it)| it.objects[0].0 == Role::Used)
    {
        group.is_selected = !needed.contains(&index);
    }
    remove_staged(&bucket, args.dry_run, &mut totals)?;
    let jobs = groups.iter().map(|group| in_time(prune(&bucket, group, args.dry_run)));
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

async fn list_groups(bucket: &Bucket, totals: &mut Totals) -> Result<Vec<Group>> {
    let mut groups = BTreeMap::new();
    let mut listing = pin!(bucket.list(ROOT));
    while let Some(object) = in_time(listing.try_next()).await? {
        let Some((stem, role)) = Stem::parse(&object.name) else {
            // A revocation stays, since a node may hold its entry for any length of time.
            totals.unknown += u64::from(layout::parse_revocation(&object.name).is_none());
            continue;
        };
        let group = groups.entry(stem.as_str().to_owned());
        let group = group.or_insert(Group {
            stem,
            written: None,
            used: None,
            is_selected: false,
            objects: Vec::new(),
        });
        totals.bytes += object.size;
        if role == Role::Records {
            totals.keys += 1;
            group.written = Some(object.modified);
            group.objects.insert(0, (role, object));
        } else {
            if matches!(role, Role::Hint | Role::Pack) {
                group.written.get_or_insert(object.modified);
            }
            group.objects.push((role, object));
        }
        group.used = group.written;
    }
    totals.groups = groups.len() as u64;
    Ok(groups.into_values().collect())
}

/// Moves each group's `used` up to its latest mark. Returns those groups, each with that mark's.
async fn read_marks(bucket: &Bucket, groups: &mut [Group]) -> Result<HashMap<usize, usize>> {
    let places: HashMap<Mark, usize> =
        groups.iter().map(|it| marks::mark(&it.stem)).zip(0..).collect();
    let objects = groups.iter().enumerate().filter(|(_, group)| group.objects[0].0 == Role::Used);
    let objects =
        objects.map(|(index, group)| (index, group.stem.used(), group.objects[0].1.modified));
    let reads = stream::iter(Vec::from_iter(objects)).map(|(index, name, time)| async move {
        in_time(bucket.read(&name, marks::MAX_OBJECT)).await.map(|object| (index, time, object))
    });
    let (mut reads, mut marked_by) = (reads.buffer_unordered(AT_ONCE), HashMap::new());
    while let Some((marks_index, time, object)) = reads.try_next().await? {
        let Some(marks) = object.as_ref().and_then(|(object, _)| object.strip_prefix(USED)) else {
            // Those of another format are left alone.
            marked_by.insert(marks_index, marks_index);
            continue;
        };
        for &index in marks.as_chunks().0.iter().filter_map(|mark| places.get(mark)) {
            if groups[index].used.is_some_and(|used| used < time) {
                groups[index].used = Some(time);
                marked_by.insert(index, marks_index);
            }
        }
    }
    Ok(marked_by)
}

/// Picks what is too old, and then the least recently used of the largest namespace until all fits.
fn select(groups: &mut [Group], max_age: Duration, max_bytes: u64) {
    let mut namespaces: HashMap<String, (u64, Vec<&mut Group>)> = HashMap::new();
    for group in groups {
        let Some(used) = group.used else { continue };
        group.is_selected = age(used) >= max_age;
        if !group.is_selected {
            let (bytes, kept) = namespaces.entry(group.stem.namespace().into()).or_default();
            *bytes += group.size();
            kept.push(group);
        }
    }
    let mut namespaces = Vec::from_iter(namespaces.into_values());
    namespaces.iter_mut().for_each(|(_, kept)| kept.sort_by_key(|it| std::cmp::Reverse(it.used)));
    let mut total: u64 = namespaces.iter().map(|(bytes, _)| bytes).sum();
    while total > max_bytes
        && let Some((bytes, kept)) = namespaces.iter_mut().max_by_key(|(bytes, _)| *bytes)
        && let Some(group) = kept.pop()
    {
        group.is_selected = true;
        (*bytes, total) = (*bytes - group.size(), total - group.size());
    }
}

/// Removes what writes to a `file://` store left when they were cut short.
fn remove_staged(bucket: &Bucket, dry_run: bool, totals: &mut Totals) -> Result<()> {
    let Some(root) = &bucket.folder else { return Ok(()) };
    let mut staged = Vec::new();
    folder::staged(&root.join(ROOT), &mut staged);
    for (path, size, modified) in staged {
        let name = path.strip_prefix(root).unwrap_or(&path).to_string_lossy();
        let is_ours = name.rsplit_once('#').and_then(|(name, _)| Stem::parse(name)).is_some();
        if is_ours && age(modified) > GRACE {
            if !dry_run {
                fs::remove_file(&path)?;
            }
            totals.bytes += size;
            totals.removed_objects += 1;
            totals.removed_bytes += size;
        }
    }
    Ok(())
}

/// Returns what was removed, or `None` for records of an unknown format.
async fn prune<'a>(
    bucket: &Bucket,
    group: &'a Group,
    dry_run: bool,
) -> Result<Option<Vec<&'a (Role, Listed)>>> {
    let is_old = |object: &Listed| age(object.modified) > GRACE;
    let selected = group.is_selected;
    if let [only @ (Role::Pack | Role::Used, object)] = &group.objects[..] {
        if selected && !dry_run {
            bucket.delete(&object.name).await?;
        }
        return Ok(Some(Vec::from_iter(selected.then_some(only))));
    }
    let plain = group.objects.iter().filter(|(role, _)| *role != Role::Hint).count();
    let is_whole = group.objects[0].0 == Role::Records && plain == 2;
    if !selected && (is_whole || !group.objects.iter().any(|(_, object)| is_old(object))) {
        return Ok(Some(Vec::new()));
    }
    let (mut named, mut selected) = (Vec::new(), selected);
    if let Some(mut download) = bucket.get(&group.stem.records()).await? {
        // A listing can be more exact than a header, which has whole seconds.
        selected &= group.written.is_some_and(|listed| download.modified <= listed);
        let records = match layout::decode(&bucket.more(&mut download, MAX_RECORDS).await?) {
            Err(Error::Format(_)) => return Ok(None),
            records => records.unwrap_or_default(),
        };
        for record in records.into_iter().flat_map(|one| Record::decode(one.record)) {
            // The entry that a ban is about may be a published one, which stays.
            selected &= !record.place.starts_with(layout::BANNED);
            named.extend(record.entry.map(|entry| entry.digest));
        }
    }
    let goes = |(role, object): &&(Role, Listed)| match role {
        Role::Records | Role::Hint | Role::Pack | Role::Used => selected,
        Role::Content(digest) if named.contains(&digest.to_bytes()) => selected,
        Role::Content(_) => is_old(object) || (selected && Some(object.modified) <= group.written),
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
