//! An entry that was banned, rebuilt or removed everywhere stays gone.

use jitcache_tests::{Run, need};

use crate::machine::{Machine, Settings, keys, using, with};
use crate::site::Site;

on_each_store!(
    a_ban_reaches_holders_and_outlasts_uploads_and_bundles,
    a_rebuild_reaches_holders_and_outlasts_a_queued_upload
);

fn machines<const N: usize>() -> Option<[Machine; N]> {
    Vec::from_iter((0..N).filter_map(|_| Machine::new())).try_into().ok()
}

fn in_mode(settings: &Settings, mode: &str) -> Settings {
    with(settings, "JITCACHE_MODE", mode)
}

fn a_ban_reaches_holders_and_outlasts_uploads_and_bundles(site: Site) {
    let ([holder, auditor, newcomer, importer], job) = (need!(machines()), using(&site));
    holder.gets(&job, "kernel", 'x');
    holder.jitcache(&["export", "old.bundle"]).succeed();
    let name = site.names(".records").remove(0);
    let before = site.read(&name);
    assert_eq!(auditor.gets(&in_mode(&job, "audit"), "kernel", 'y'), 'y');
    // What a node writes that read the records before the ban.
    site.write(&name, before);

    let reader = in_mode(&job, "read-only");
    assert_eq!(newcomer.gets(&reader, "kernel", 'y'), 'y');
    assert_eq!(holder.gets(&reader, "kernel", 'y'), 'y');
    assert_eq!(holder.gets(&Vec::new(), "kernel", 'y'), 'y');
    importer.jitcache(&["import"]).arg(holder.path("work/old.bundle")).succeed();
    assert_eq!(importer.gets(&job, "kernel", 'y'), 'y');
    assert_eq!(newcomer.gets(&job, "kernel", 'z'), 'y');
}

fn a_rebuild_reaches_holders_and_outlasts_a_queued_upload(mut site: Site) {
    let ([holder, late, rebuilder, newcomer], job) = (need!(machines()), using(&site));
    holder.gets(&job, "kernel", 'x');
    holder.jitcache(&["export", "old.bundle"]).succeed();
    site.stop();
    late.gets(&job, "kernel", 'w');
    late.jitcache(&["stop"]).succeed();
    site.start();
    for letter in ['v', 'y'] {
        assert_eq!(rebuilder.gets(&in_mode(&job, "rebuild"), "kernel", letter), letter);
    }
    late.ask(&job, &["run", "true"]).succeed();
    newcomer.ask(&job, &["import"]).arg(holder.path("work/old.bundle")).succeed();
    assert_eq!([newcomer, holder, late].map(|it| it.gets(&job, "kernel", 'z')), ['y'; 3]);
    assert_eq!(site.names(".revoked").len(), 1);
}

#[test]
fn rm_takes_a_key_or_a_filter_back_everywhere() {
    let (site, [holder, operator, outsider]) = (Site::file().unwrap(), need!(machines()));
    let job = using(&site);
    for name in ["first", "second", "third"] {
        holder.gets(&job, name, 'x');
    }
    operator.gets(&job, "first", 'y');
    let rm = |machine: &Machine, words: &[&str]| {
        machine.ask(&job, &["rm", "--everywhere"]).args(words).finish()
    };
    let dry = rm(&operator, &["--backend", "job", "--dry-run"]).success();
    assert!(dry.stderr.contains("would take 1 key") && keys(&site) == 3, "{dry}");
    assert!(rm(&operator, &["--backend", "job"]).success().stdout.starts_with("Removed 1 entry"));
    assert_eq!(["first", "second"].map(|name| holder.gets(&job, name, 'y')), ['y', 'x']);

    for listed in holder.jitcache(&["ls", "--json"]).succeed().json().as_array().unwrap() {
        rm(&outsider, &[listed["key"].as_str().unwrap()]).success();
    }
    let pruned = holder.ask(&job, &["prune", "--older-than", "0s", "--json"]).succeed().json();
    assert_eq!((keys(&site), &pruned["unknown"]), (0, &0.into()));
    assert_eq!(holder.gets(&job, "third", 'z'), 'z');
    let alone = holder.jitcache(&["rm", "--everywhere", "--backend", "job"]).finish();
    assert!(alone.stderr.contains("needs a remote store") && !alone.status.success(), "{alone}");
}

#[test]
fn a_revocation_needs_the_signature_that_an_entry_needs() {
    let (site, [holder, other]) = (Site::file().unwrap(), need!(machines()));
    let signed = with(&using(&site), "JITCACHE_SIGNING_KEY_FILE", &site.keys(1)[0]);
    holder.gets(&signed, "kernel", 'x');
    for (job, expected) in [(using(&site), 'x'), (signed.clone(), 'y')] {
        other.gets(&in_mode(&job, "rebuild"), "kernel", 'y');
        assert_eq!(holder.gets(&signed, "kernel", 'z'), expected);
    }
}

#[test]
fn local_hits_cost_one_listing_for_each_namespace() {
    let (site, machine) = (need!(Site::s3()), need!(Machine::new()));
    let job = with(&using(&site), "JITCACHE_REMOTE_REFRESH", "1h");
    machine.builds(&job, "kernel:0:10:1");
    machine.jitcache(&["stop"]).succeed();
    site.relay().take_requests();
    (0..3).for_each(|_| assert_eq!(machine.builds(&job, "kernel:0:10:1"), 0));
    let mut requests = site.relay().take_requests();
    requests.retain(|request| request != "PUT used");
    assert_eq!(requests, ["LIST"; 2]);
}
