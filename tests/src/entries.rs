//! Reads a daemon's entries, and makes them stale on purpose.

use std::{ffi::OsStr, process::Command};

use crate::{Rig, Run, gpu::in_new_home};
use jitcache_client::{Artifact, Client, Reply};
use jitcache_proto::v1::{Entry, GetRequest, Kind, ListRequest, Listing};

pub struct Stored {
    pub listing: Listing,
    pub artifact: Artifact,
}

impl Stored {
    pub fn entry(&self) -> Entry {
        self.listing.entry.clone().unwrap()
    }
}

fn client(rig: &Rig) -> Client {
    Client::new(rig.endpoint().parse().unwrap())
}

/// The binaries of one backend.
pub fn stored(rig: &Rig, backend: &str) -> Vec<Stored> {
    let (mut connection, mut listings) = (rig.daemon.connect(), Vec::new());
    let request = ListRequest { filter: None, dependencies: true };
    let mut stream = connection.call(connection.admin().list(request)).unwrap().into_inner();
    while let Some(batch) = connection.call(stream.message()).unwrap() {
        listings.extend(batch.listings);
    }
    let fetch = |listing: Listing| {
        let entry = listing.entry.clone().filter(|entry| entry.kind() == Kind::Binary)?;
        let description = entry.description.filter(|it| it.fields[0].summary == backend)?;
        let (description, variant) = (Some(description), listing.variant.clone());
        match client(rig).get(&GetRequest { description, variant, ..GetRequest::default() }) {
            Ok(Reply::Hit(hit)) => Some(Stored { listing, artifact: hit.artifact }),
            _ => panic!("a listed entry is not served: {listing:?}"),
        }
    };
    listings.into_iter().filter_map(fetch).collect()
}

/// Gives the entry `right` the artifact of `wrong`.
pub fn spoil(rig: &Rig, right: &Stored, wrong: &Stored) {
    client(rig).put(right.entry(), &wrong.artifact).unwrap();
}

/// The audits so far, the mismatches among them, and what was unjudged.
pub fn verdicts(rig: &Rig) -> [u64; 3] {
    let counters = rig.daemon.stats().counters.unwrap_or_default();
    [counters.audits, counters.mismatches, counters.unjudged]
}

/// `jitcache run --audit -- PROGRAM`, with another home and temporary folder.
pub fn audited(rig: &Rig, program: impl AsRef<OsStr>) -> Command {
    let mut command = in_new_home(rig, rig.jitcache(&["run", "--audit", "--"]));
    command.arg(program).env("TMPDIR", tempfile::tempdir_in(rig.root()).unwrap().keep());
    command
}

/// Runs a command that must really compile, and returns its output and the verdicts that it added.
#[track_caller]
pub fn audit(rig: &Rig, command: &mut Command) -> (String, [u64; 3]) {
    let (before, output, after) = (verdicts(rig), rig.miss(command), verdicts(rig));
    (output, [0, 1, 2].map(|at| after[at] - before[at]))
}

/// Audits `backend`'s honest entry for a run with the arguments `right`. Then gives it the code of
/// a run with `wrong`, which an audit must find and put right.
#[track_caller]
pub fn finds_a_stale_entry(
    rig: &Rig,
    backend: &str,
    program: impl AsRef<OsStr>,
    [right, wrong]: [&[&str]; 2],
) {
    let cached = |arguments| {
        let mut command = in_new_home(rig, rig.cached(&program));
        command.args::<&[&str], _>(arguments);
        command
    };
    let (expected, honest) = (rig.miss(&mut cached(right)), stored(rig, backend).remove(0));
    let is_honest = |it: &Stored| it.listing.key == honest.listing.key;
    let other_output = rig.miss(&mut cached(wrong));
    let other = stored(rig, backend).into_iter().find(|it| !is_honest(it)).unwrap();
    assert_ne!(expected, other_output);

    let (output, [audits, alarms, unjudged]) = audit(rig, audited(rig, &program).args(right));
    assert!(
        audits > 0 && alarms + unjudged == 0,
        "{audits}, {unjudged}\n{}",
        rig.daemon.explanations()
    );
    assert_eq!(output, expected);

    spoil(rig, &honest, &other);
    let stale = rig.hit(&mut cached(right));
    // An object's code reaches the program only through a link, whose entry is honest.
    assert!(stale != expected || backend == "opencl/compile", "the spoilt entry was not served");
    assert_eq!(audit(rig, audited(rig, &program).args(right)), (expected.clone(), [audits, 1, 0]));
    let why = rig.jitcache(&["why"]).succeed().stdout;
    assert!(why.lines().any(|line| line.contains(backend) && line.contains("mismatch")), "{why}");

    assert_eq!(rig.hit(&mut cached(right)), expected);
    let mended = stored(rig, backend).into_iter().find(is_honest).unwrap();
    assert!(mended.artifact.binary() != other.artifact.binary());
}
