//! `jitcache stats`

use std::{fs, os::unix::fs::MetadataExt, process::ExitCode};

use jitcache_client::Endpoint;
use jitcache_proto::v1::{Problem, RemoteState, StatsResponse};
use serde_json::{Value, json};

use crate::{
    daemon,
    output::{self, Format},
    summary::Tally,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let endpoint = daemon::ensure()?;
    let (mut daemon, problems) = daemon::greet(&endpoint, daemon::PATIENCE)?;
    let stats = daemon::stats(&mut daemon)?;
    daemon::warn_of(&problems);
    let counters = stats.counters.clone().unwrap_or_default();
    let tally = Tally {
        hits: counters.hits,
        misses: counters.misses,
        waits: counters.waits,
        bypass_reasons: counters.bypasses.into_iter().collect(),
        saved_micros: counters.saved_micros,
    };
    let listed = |all: &[Problem]| {
        Vec::from_iter(all.iter().map(|p| json!({ "cause": p.cause, "remedy": p.remedy })))
    };
    let mut report = tally.json(json!({
        "endpoint": endpoint.to_string(),
        "version": stats.version,
        "pid": stats.pid,
        "uptime_seconds": stats.uptime_seconds,
        "directory": stats.directory,
        "shared": stats.shared,
        "namespace": stats.namespace,
        "entries": stats.entries,
        "bytes": stats.bytes,
        "max_bytes": stats.max_bytes,
        "stores": counters.stores,
        "evictions": counters.evictions,
        "damaged": counters.damaged,
        "rejected": counters.rejected,
        "leases": stats.leases,
        "waiters": stats.waiters,
        "problems": listed(&stats.problems),
        "warnings": listed(&stats.warnings),
        "remote": stats.remote.as_ref().map(remote_json),
    }));
    report["audits"] = counters.audits.into();
    report["mismatches"] = counters.mismatches.into();
    report["unjudged"] = counters.unjudged.into();
    args.format.print(&report, |_| output::table(rows(&endpoint, &stats, &tally)))
}

fn remote_json(remote: &RemoteState) -> Value {
    json!({
        "url": remote.url,
        "read_only": remote.read_only,
        "paused": remote.paused,
        "last_error": remote.last_error,
        "pending_uploads": remote.pending_uploads,
        "downloads": remote.downloads,
        "uploads": remote.uploads,
        "errors": remote.errors,
        "refused": remote.refused,
    })
}

fn rows(endpoint: &Endpoint, stats: &StatsResponse, tally: &Tally) -> Vec<[String; 2]> {
    let counters = stats.counters.clone().unwrap_or_default();
    let rate = tally.hit_rate().map(|rate| format!(" ({:.1}% of builds)", rate * 100.0));
    let reasons = tally.bypass_reasons.iter().map(|(reason, count)| format!("{count} {reason}"));
    let dropped = format!(
        "{} evicted, {} damaged, {} rejected by a driver",
        counters.evictions, counters.damaged, counters.rejected
    );
    let audits = (counters.audits + counters.unjudged > 0).then(|| {
        let mismatches = output::count(counters.mismatches, "mismatch", "mismatches");
        format!("{}, with {mismatches}; {} unjudged", counters.audits, counters.unjudged)
    });
    let told = |Problem { cause, remedy }: &Problem| match is_anothers(stats) {
        true => format!("{cause}: {}", for_administrator(remedy)),
        false => format!("{cause}: {remedy}"),
    };
    let sections = [
        ("hits", vec![format!("{}{}", tally.hits, rate.unwrap_or_default())]),
        ("misses", vec![tally.misses.to_string()]),
        ("waits", vec![tally.waits.to_string()]),
        ("bypasses", [tally.bypasses().to_string()].into_iter().chain(reasons).collect()),
        ("audits", Vec::from_iter(audits)),
        ("time saved", vec![output::micros(tally.saved_micros)]),
        ("size", vec![usage(stats)]),
        ("dropped", vec![dropped]),
        ("building", vec![format!("{}, with {} waiting", stats.leases, stats.waiters)]),
        ("store", vec![stats.directory.clone()]),
        ("daemon", vec![identity(endpoint, stats)]),
        ("remote", stats.remote.iter().flat_map(remote_lines).collect()),
        ("problems", stats.problems.iter().map(told).collect()),
        ("warnings", stats.warnings.iter().map(told).collect()),
    ];
    sections.into_iter().flat_map(|(label, lines)| output::labelled(label, lines)).collect()
}

/// Whether the daemon's problems are somebody else's to mend.
pub fn is_anothers(stats: &StatsResponse) -> bool {
    let user = rustix::process::geteuid();
    let is_owner = fs::metadata(&stats.directory).is_ok_and(|store| store.uid() == user.as_raw());
    stats.shared && !is_owner && !user.is_root()
}

pub fn for_administrator(remedy: &str) -> String {
    format!("not yours to mend; tell the daemon's administrator: {remedy}")
}

pub fn usage(stats: &StatsResponse) -> String {
    let entries = output::count(stats.entries, "entry", "entries");
    format!("{} of {}, {entries}", output::size(stats.bytes), output::size(stats.max_bytes))
}

pub fn identity(endpoint: &Endpoint, stats: &StatsResponse) -> String {
    let shared = if stats.shared { ", shared" } else { "" };
    format!("{endpoint}, version {}, process {}{shared}", stats.version, stats.pid)
}

pub fn remote_lines(remote: &RemoteState) -> Vec<String> {
    let notes = [(remote.read_only, ", read-only"), (remote.paused, ", paused after failures")];
    let notes: String = notes.iter().filter(|note| note.0).map(|note| note.1).collect();
    let RemoteState { url, downloads, uploads, pending_uploads, errors, refused, .. } = remote;
    let mut lines = vec![
        format!("{url}{notes}"),
        format!(
            "{downloads} downloaded, {uploads} uploaded, {pending_uploads} pending, {errors} \
             failed, {refused} refused"
        ),
    ];
    if !remote.last_error.is_empty() {
        lines.push(format!("last error: {}", remote.last_error));
    }
    lines
}
